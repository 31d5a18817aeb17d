"""Fuzzes each parser for a while. Any exception other than its expected errors is a finding."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.fuzz import catalogue
from benchmarks.fuzz.target import Target

_LIMITS = ("-max_len=8192", "-timeout=10", "-rss_limit_mb=1024")
_GRACE_SECONDS = 300


def main() -> None:
    targets = catalogue.targets()
    parser = report.options(__doc__, targets)
    parser.add_argument("--seconds", type=report.positive, default=15, help="for each target")
    parser.add_argument("--replay", type=Path, help="a finding, whose traceback is then shown")
    given = parser.parse_args()
    if given.replay:
        targets[given.replay.resolve().parents[1].name].run(given.replay.read_bytes())
        return
    names = given.only or list(targets)
    rows = [_fuzz(name, targets[name], given.seconds) for name in names]
    report.print_table(["Target", "Inputs", "Edges covered", "Findings"], rows)
    if found := [path for name in names for path in _findings(name)]:
        sys.exit("\n".join(f'make fuzz ARGS="--replay {path}"' for path in found))


def _fuzz(name: str, target: Target, seconds: int) -> list[object]:
    report.progress(name)
    folder = catalogue.FOLDER / name
    _lay_out(folder, target)
    command = [sys.executable, "-m", "benchmarks.fuzz.worker", name, f"{folder}/corpus", *_LIMITS]
    command += [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/findings/"]
    done = subprocess.run(command, capture_output=True, timeout=seconds + _GRACE_SECONDS)
    log = done.stderr.decode(errors="replace")
    progress = re.findall(r"(?m)^#(\d+)\s.*?cov: (\d+)", log)
    if not _findings(name) and (done.returncode or not progress):
        raise ChildProcessError(log)
    inputs, edges = progress[-1] if progress else (0, 0)
    return [name, f"{int(inputs):,}", edges, len(_findings(name))]


def _lay_out(folder: Path, target: Target) -> None:
    """Add the seeds and earlier findings to the corpus, which is kept from run to run."""
    corpus, findings = folder / "corpus", folder / "findings"
    corpus.mkdir(parents=True, exist_ok=True)
    findings.mkdir(exist_ok=True)
    for finding in findings.iterdir():
        shutil.move(finding, corpus / finding.name)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)


def _findings(name: str) -> list[Path]:
    return sorted((catalogue.FOLDER / name / "findings").iterdir())


if __name__ == "__main__":
    main()
