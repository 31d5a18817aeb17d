"""Fuzzes one target: `python -m benchmarks.fuzz.worker NAME [libFuzzer's arguments]`."""

import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["api", "channels", "fetcher"]):
    from benchmarks.fuzz import catalogue
    from benchmarks.fuzz.target import Target


def _try(target: Target, findings: Path, data: bytes) -> None:
    try:
        target.run(data)
    except target.refusals:
        pass
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in a Rust extension is not an Exception.
        _keep(findings, error, data)


def _keep(findings: Path, error: BaseException, data: bytes) -> None:
    """Save the shortest input for each line that fails. Fuzzing continues, to find others."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    path = findings / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)


def main() -> None:
    name = sys.argv.pop(1)
    target, findings = catalogue.targets()[name], catalogue.FOLDER / name / "findings"
    atheris.Setup(sys.argv, lambda data: _try(target, findings, data))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
