"""Draws the report's pictures as SVG. It alone needs Matplotlib."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from report.curves import Plot
from report.markdown import threads_heading, two_digits
from report.model import Results, Table, evaluate

MOST_POINTS_WITH_MARKERS = 8


def summary_bars(table: Table, results: Results) -> Figure:
    """A bar for the mean of each row's shapes, and a line from the worst to the best.

    The scale is logarithmic, so that a loss is as long as a like win.
    """
    rows = [row for row in table.rows if any(evaluate(table, row, each, results) for each in table.threads)]
    figure = Figure(figsize=(10, 1 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(table.threads)
    for place, threads in enumerate(table.threads):
        label = threads_heading(threads)
        for number, row in enumerate(rows):
            outcome = evaluate(table, row, threads, results)
            if not outcome:
                continue
            y = number - 0.4 + (place + 0.5) * height
            axes.barh(y, outcome.ratio - 1, height, left=1, color=f"C{place}", label=label)
            axes.hlines(y, outcome.lowest, outcome.highest, color="black", linewidth=0.8)
            axes.text(max(outcome.highest, 1), y, f" {two_digits(outcome.ratio)}", va="center", size=8)
            label = ""
    axes.set_yticks(range(len(rows)), [f"{row.label} vs. {row.peer}".replace("`", "") for row in rows])
    axes.invert_yaxis()
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Times faster than the peer")
    axes.legend()
    return figure


def line_plots(plots: Sequence[Plot]) -> Figure:
    figure = Figure(figsize=(4.5 + 2.5 * len(plots), 4), layout="constrained")
    for axes, plot in zip(figure.subplots(ncols=len(plots), squeeze=False)[0], plots, strict=True):
        for label, line in plot.lines.items():
            marker = "o" if len(line) <= MOST_POINTS_WITH_MARKERS else ""
            axes.plot(*zip(*line, strict=True), label=label, marker=marker)
        if plot.doublings:
            axes.loglog(base=2)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.axline((1, 1), (2, 2), color="grey", linestyle=":", label="Perfect scaling")
        axes.set(title=plot.title, xlabel=plot.x_label, ylabel=plot.y_label)
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def save(figure: Figure, path: Path) -> None:
    """The same figure gives the same bytes, so that an unchanged picture makes no diff."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "trainkern"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
