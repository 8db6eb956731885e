"""Turns measurements into Markdown, and puts it on the page of figures."""

import datetime
import os
import platform
import re
import sqlite3
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from bench.cases import BACKEND_NAMES, BARE, ENCRYPTED, STEPWELL, Case, Contender
from bench.catalog import Series
from bench.sampling import Figures


class Comparison(NamedTuple):
    case: Case
    figures: dict[Contender, Figures]

    def best_langgraph(self, figure="time") -> float:
        return min(f[figure] for who, f in self.figures.items() if who.library == "langgraph")

    def lead_of(self, contender: Contender, figure="time") -> float:
        return self.best_langgraph(figure) / self.figures[contender][figure]

    @property
    def speedup(self) -> float:
        return self.lead_of(STEPWELL)


class Growth(NamedTuple):
    series: Series
    figures: list[Figures]


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 2}f}"


def quantity(figure: str, value: float) -> str:
    if figure in ("disk", "memory"):
        return f"{number(value / 1e6)} MB"
    unit, scale = ("s", 1) if value >= 1 else ("ms", 1e3) if value >= 1e-3 else ("µs", 1e6)
    return f"{number(value * scale)} {unit}"


def table(header: list[str], rows: list[list[str]], text_columns: int = 2) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def times(results: list[Comparison]) -> str:
    present = dict.fromkeys(who for result in results for who in result.figures)
    rivals = sorted(present, key=lambda who: (who.library != "langgraph", who == BARE))
    rivals.remove(STEPWELL)

    def cell(result, who):
        return number(result.figures[who]["time"] * 1000) if who in result.figures else ""

    rows = [
        [r.case.label, BACKEND_NAMES[r.case.backend], f"**{r.speedup:.1f}x**"]
        + [cell(r, who) for who in [STEPWELL, *rivals]]
        for r in results
    ]
    return table(["Workload", "Saver", "Speed-up", "stepwell", *(who.name for who in rivals)], rows)


def sizes(results: list[Comparison]) -> str:
    rows = [
        [
            r.case.label,
            quantity("disk", r.figures[STEPWELL]["disk"]),
            quantity("disk", r.best_langgraph("disk")),
            f"{r.lead_of(STEPWELL, 'disk'):.1f}x",
        ]
        for r in results
        if r.case.backend == "sqlite" and r.case.commits and not r.case.is_async
    ]
    return table(["SQLite file after", "stepwell", "LangGraph's smallest", "Smaller by"], rows, 1)


def summary(results: list[Comparison]) -> str:
    rows = []
    for backend, name in BACKEND_NAMES.items():
        if found := sorted(r.speedup for r in results if r.case.backend == backend):
            spread = (found[0], found[len(found) // 2], found[-1])
            rows.append([name, str(len(found)), *(f"{ratio:.1f}x" for ratio in spread)])
    return table(["Saver", "Workloads", "Least speed-up", "Median", "Greatest"], rows, 1)


def encryption(results: list[Comparison]) -> str:
    rows = []
    for case, figures in results:
        plain, sealed = (figures[who]["time"] for who in (STEPWELL, ENCRYPTED))
        cells = [quantity("time", plain), quantity("time", sealed), f"{sealed / plain - 1:+.0%}"]
        rows.append([case.label, BACKEND_NAMES[case.backend], *cells])
    return table(["Workload", "Saver", "Plain", "Encrypted", "Cost"], rows)


def growth(results: list[Growth]) -> str:
    rows = [
        [series.case.name, title, *(quantity(figure, found[figure]) for found in figures)]
        for series, figures in results
        for figure, title in series.figures.items()
    ]
    return table(["Workload", "Figure", "At 1/100", "At 1/10", "At full size"], rows)


def machine(server) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    software = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    if server:
        import psycopg

        with psycopg.connect(server.dsn) as connection:
            software.append(f"PostgreSQL {connection.info.server_version // 10_000}")
    software += [f"{name} {version(name)}" for name in ("langgraph", "langchain-core", "dbos")]
    return (
        f"Measured on {datetime.date.today()}, on {os.cpu_count()} cores of "
        f"{model[1] if model else platform.machine()} under {platform.system()}, with\n"
        f"{', '.join(software)}."
    )


def fill(page: Path, sections: dict[str, str]) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- /name -->`."""
    text = page.read_text()
    for name, content in sections.items():
        opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
        start, end = text.index(opening) + len(opening), text.index(closing)
        text = f"{text[:start]}\n\n{content}\n\n{text[end:]}"
    page.write_text(text)
