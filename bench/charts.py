"""Draws the measurements."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bench.cases import BACKEND_NAMES, BARE, CORE
from bench.tables import Comparison, Growth

COLOURS = {"none": "#777777", "memory": "#009e73", "sqlite": "#0072b2", "postgres": "#d55e00"}
# Backends sit a little apart within a line, so that equal ratios do not hide each other.
OFFSETS = dict(zip(COLOURS, (-0.21, -0.07, 0.07, 0.21), strict=True))
TICKS = [0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]


def speedups(groups: dict[str, list[Comparison]], path: Path) -> None:
    """One line per workload and one dot per saver and driver."""
    lines = {
        group: list(dict.fromkeys(result.case.subject for result in results))
        for group, results in groups.items()
    }
    heights = [len(subjects) + 1 for subjects in lines.values()]
    figure = Figure(figsize=(10, 1.2 + 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (group, results) in zip(panels, groups.items(), strict=True):
        for result in results:
            case = result.case
            y, colour = (
                lines[group].index(case.subject) + OFFSETS[case.backend],
                COLOURS[case.backend],
            )
            axes.plot(
                result.speedup, y, "o", color=colour, mfc="white" if case.is_async else colour
            )
            if limits := [result.lead_of(who) for who in (BARE, CORE) if who in result.figures]:
                axes.plot(min(limits), y, "|", color=colour, markersize=7)
        axes.set_xscale("log")
        axes.set_yticks(range(len(lines[group])), [line.replace("`", "") for line in lines[group]])
        axes.set_ylim(len(lines[group]) - 0.4, -0.6)
        axes.set_title(group, loc="left", fontsize=10, fontweight="bold")
        axes.axvline(1, color="black", linewidth=1)
        axes.grid(color="#e8e8e8")
        axes.tick_params(which="both", length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    low, high = panels[0].get_xlim()
    ticks = [tick for tick in TICKS if min(low, 1) <= tick <= high]
    panels[0].set_xticks(ticks, [f"{tick}x" for tick in ticks])
    panels[0].set_xticks([], minor=True)
    panels[0].tick_params(labeltop=True)
    panels[-1].set_xlabel("Times faster than LangGraph's best (logarithmic; LangGraph is at 1x)")
    figure.legend(handles=_legend(), loc="outside upper center", ncols=6, frameon=False, fontsize=9)
    figure.savefig(path, dpi=90)


def _legend() -> list[Line2D]:
    def mark(label, marker="o", color="black", **style):
        return Line2D([], [], linestyle="", label=label, marker=marker, color=color, **style)

    return [
        *(mark(name, color=COLOURS[backend]) for backend, name in BACKEND_NAMES.items()),
        mark("async", mfc="white"),
        mark("bare commits or langchain-core alone", "|"),
    ]


def growth(results: list[Growth], path: Path) -> None:
    """Each figure as a multiple of its value at the smallest size, beside the data's own growth."""
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    colours, drawn = {}, {}
    for axes, (series, figures) in zip(panels, results, strict=True):
        sizes = [case.size for case in series.cases]
        relative = [size / sizes[0] for size in sizes]
        (drawn["the data"],) = axes.loglog(sizes, relative, "--", color="#999999")
        # The smallest size often adds no memory at all, which leaves no ratio to draw.
        for name in (name for name in series.figures if name != "memory"):
            title, values = series.figures[name], [f[name] / figures[0][name] for f in figures]
            colour = colours.setdefault(name, f"C{len(colours)}")
            (drawn[title],) = axes.loglog(sizes, values, "o-", color=colour)
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.set_yticks([1, 10, 100], ["1x", "10x", "100x"])
        axes.set_xlabel(series.case.title.format(size="").strip())
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(drawn.values(), drawn, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=90)
