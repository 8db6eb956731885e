"""Time stepwell beside LangGraph, DBOS and bare commits.

With no names, the default groups run and rewrite the tables and charts of docs/performance.md.
"""

import argparse
import os
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench import catalog, charts, scripts, tables
from bench.cases import PROFILED, STEPWELL, Case
from bench.sampling import Sampler

ROOT = Path(__file__).parent.parent
GROUPS = [*catalog.COMPARISONS, "encryption", *catalog.GROWTH, "store", *scripts.PRINTING]
SLOW = ["store", "scale-elsewhere", *scripts.PRINTING]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(GROUPS)}")
    add("-k", default="", metavar="TEXT", help="only the rows whose name has all these words")
    add("--rounds", type=int, default=3, help="samples per contender (default 3)")
    add("--full", action="store_true", help="add the slowest groups and sizes")
    add("--profile", action="store_true", help="print a profile of stepwell's calling thread")
    add("--write", action="store_true", help="put the tables of the named groups on the page")
    add("--docs", type=Path, default=ROOT / "docs", help="the folder of performance.md")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}. Choose from {', '.join(GROUPS)}.")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.write and options.k:
        parser.error("--write takes whole groups, so it cannot go with -k")
    if not options.groups:
        options.write = not options.k
        left_out = [
            *([] if options.full else SLOW),
            *(["store", *scripts.PRINTING] if options.k else []),
        ]
        options.groups = [group for group in GROUPS if group not in left_out]
    return options


def start_postgres(stack: ExitStack):
    sys.path.append(str(ROOT / "tests"))
    from servers import PostgresCluster, find_postgres

    if find_postgres():
        return stack.enter_context(PostgresCluster())
    print("PostgreSQL is not installed, so its rows are SKIPPED.", file=sys.stderr)
    return None


class Run:
    def __init__(self, options: argparse.Namespace, sampler: Sampler) -> None:
        self.options, self.sampler = options, sampler
        self.comparisons: dict[str, list[tables.Comparison]] = {}
        self.growth: dict[str, list[tables.Growth]] = {}
        self.failures: list[str] = []

    def wants(self, case: Case) -> bool:
        can_run = case.backend != "postgres" or self.sampler.server is not None
        return can_run and all(word in case.name.lower() for word in self.options.k.lower().split())

    def measure(self, case: Case, rounds: int):
        """None if the case fails, so that one broken row does not cost the whole run."""
        try:
            figures = self.sampler.measure(case, rounds)
        except Exception as error:
            self.failures.append(f"FAILED {case.name}: {error!r}")
            print(self.failures[-1], error.__cause__ or "", file=sys.stderr)
            return None
        cells = (f"{who.name} {tables.quantity('time', f['time'])}" for who, f in figures.items())
        print(f"{case.name}: {'; '.join(cells)}", file=sys.stderr)
        if self.options.profile:
            self.sampler.sample(case, PROFILED)
        return figures

    def compare(self, cases: list[Case], rounds: int) -> list[tables.Comparison]:
        results = (tables.Comparison(c, self.measure(c, rounds)) for c in filter(self.wants, cases))
        return [result for result in results if result.figures]

    def grow(self, series: catalog.Series) -> tables.Growth | None:
        found = [self.measure(case, self.options.rounds) for case in series.cases]
        return tables.Growth(series, [each[STEPWELL] for each in found]) if all(found) else None

    def table(self, group: str) -> str | None:
        if group in scripts.PRINTING:
            print(f"\n## {group}\n", flush=True)
            if not scripts.run_script(group):
                self.failures.append(f"FAILED {group}")
            return None
        if group == "store":
            return scripts.store_table(self.sampler.server)
        if group in catalog.GROWTH:
            wanted = [series for series in catalog.GROWTH[group] if self.wants(series.case)]
            self.growth[group] = list(filter(None, map(self.grow, wanted)))
            return tables.growth(self.growth[group]) if self.growth[group] else None
        if group == "encryption":
            # The difference is small beside the disk's noise.
            results = self.compare(catalog.ENCRYPTION, 3 * self.options.rounds)
            return tables.encryption(results) if results else None
        self.comparisons[group] = self.compare(catalog.COMPARISONS[group], self.options.rounds)
        return tables.times(self.comparisons[group]) if self.comparisons[group] else None

    def write_overview(self, page: Path) -> None:
        images = page.parent / "images"
        if self.growth.get("scale"):
            charts.growth(self.growth["scale"], images / "growth.png")
        if all(map(self.comparisons.get, catalog.COMPARISONS)):
            charts.speedups(self.comparisons, images / "speedups.png")
            sections = {
                "machine": tables.machine(self.sampler.server),
                "summary": tables.summary([r for rs in self.comparisons.values() for r in rs]),
                "sizes": tables.sizes(self.comparisons["chats"] + self.comparisons["states"]),
            }
            tables.fill(page, sections)


def main() -> int:
    options = parse_arguments()
    page = options.docs / "performance.md"
    # Unwinding stops the PostgreSQL server, which would otherwise outlive this process.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        # Installed libraries come compiled. A checkout must not pay for compiling in each sample.
        if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
            os.environ["PYTHONPYCACHEPREFIX"] = stack.enter_context(tempfile.TemporaryDirectory())
            sys.dont_write_bytecode = False
        run = Run(options, stack.enter_context(Sampler(start_postgres(stack))))
        for group in options.groups:
            earlier_failures = len(run.failures)
            if table := run.table(group):
                print(f"\n## {group}\n\n{table}\n", flush=True)
                # A table that lacked its failed rows would pass for a whole one.
                if options.write and len(run.failures) == earlier_failures:
                    tables.fill(page, {group: table})
        if options.write and not run.failures:
            run.write_overview(page)
    print(*run.failures, sep="\n", file=sys.stderr)
    return 1 if run.failures else 0


if __name__ == "__main__":
    sys.exit(main())
