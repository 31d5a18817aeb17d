"""Measures the service beside its targets, and prints Markdown tables. A wrong answer ends it."""

import time
from collections.abc import Callable

from benchmarks import compare, fairness, growth, held, report, review
from benchmarks.lab import Lab
from benchmarks.report import Options, Table

GROUPS: dict[str, Callable[[Lab, Options], Table]] = {
    **compare.GROUPS,
    "held": held.measure,
    "fairness": fairness.measure,
    "review": review.measure,
    **growth.GROUPS,
}


def main() -> None:
    parser = report.options(__doc__, GROUPS)
    parser.add_argument("--runs", type=report.positive, default=3, help="beside Argo CD")
    parser.add_argument("--scale", type=float, default=1, help="of the large workloads' sizes")
    parser.add_argument("--ours-only", action="store_true", help="leave Argo CD out")
    given = parser.parse_args()
    options = Options(given.runs, given.scale, given.ours_only)
    tables: dict[tuple[str, ...], list[report.Row]] = {}
    try:
        with Lab(options.scale) as lab:
            for name in given.only or GROUPS:
                began = time.monotonic()
                table = GROUPS[name](lab, options)
                tables.setdefault(tuple(table.header), []).extend(table.rows)
                report.progress(f"{name} took {time.monotonic() - began:.0f} s")
    finally:
        for header, rows in tables.items():
            report.print_table(header, rows)
    with_argocd = not options.ours_only and bool({*compare.GROUPS} & {*(given.only or GROUPS)})
    print(f"On {report.hardware()}. {compare.versions(with_argocd)}.")


if __name__ == "__main__":
    main()
