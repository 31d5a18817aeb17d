PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/installed
INSTALL := $(BIN)/pip install -q --disable-pip-version-check -c constraints.txt
export AWS_EC2_METADATA_DISABLED := true
export FETCHER_TOOLS_DIR := $(CURDIR)/.tools/pinned
# The tests start Python hundreds of times, and each start would compile the same modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all lint bench bench-reconciler bench-hub soak fuzz generated constraints

demo: $(READY)-demo
	$(BIN)/channel-fetcher tools install
	PATH="$(FETCHER_TOOLS_DIR)/bin:$$PATH" $(BIN)/channel-fetcher demo

test: $(READY)
	$(BIN)/pytest -q -n 3 --dist worksteal -m "not slow" $(ARGS)

test-slow: $(READY)
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder -m slow $(ARGS)

test-all: test test-slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry .

bench: $(READY)-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-reconciler: $(READY)
	$(BIN)/python -m benchmarks.reconciler $(ARGS)

bench-hub: $(READY)
	$(BIN)/python -m benchmarks.hub $(ARGS)

soak: $(READY)
	$(BIN)/python -m benchmarks.soak $(ARGS)

fuzz: $(READY)-fuzz
	$(BIN)/python -m benchmarks.fuzz $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The demo imports little of what it installs, so compiling all of it first would only add time.
$(READY)-demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --no-compile -e ".[demo]"
	touch $@

$(READY): pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e ".[dev]"
	touch $@

$(READY)-%: $(READY)
	$(INSTALL) -e ".[$*]"
	touch $@

constraints:
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip > constraints.txt

generated: $(READY)
	$(BIN)/python -m tests.docs.generated
