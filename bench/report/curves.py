"""The points of the line plots. A line that was not measured is left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from report import learning, rnn_targets, thread_targets
from report.model import Results, Row, Table, evaluate

Line = list[tuple[float, float]]


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    lines: dict[str, Line]
    doublings: bool = False  # both axes are logarithmic, with a tick at each power of two


def figure_of(row: Row, threads: int, results: Results) -> float | None:
    outcome = evaluate(Table("", [row]), row, threads, results)
    return outcome.ratio if outcome else None


def dropout_rates(results: Results) -> Plot:
    lines = {}
    for cell, (masks, words) in product(rnn_targets.CELLS, rnn_targets.MASKS.items()):
        line = [
            (percent / 100, 1 / time)
            for percent in rnn_targets.DROPOUT_PERCENTS
            if (time := figure_of(rnn_targets.dropout_cost(cell, masks, percent), 1, results))
        ]
        if line:
            lines[f"{cell.upper()}, {words}"] = [(0.0, 1.0), *line]
    title = "Speed of a training step against the dropout rate"
    return Plot(title, "Rate of both dropouts", "Times faster than without dropout", lines)


def thread_gains(family: str, title: str, counts: Sequence[int], results: Results) -> Plot:
    lines = {}
    for row in thread_targets.steps(family, "gain"):
        line = [(float(count), gain) for count in counts if (gain := figure_of(row, count, results))]
        if line:
            lines[row.label] = [(1.0, 1.0), *line]
    return Plot(title, "Threads", "Times faster than one thread", lines, doublings=True)


def learning_curves(results: Results) -> Plot:
    lines = {
        cell: [(point["step"], point["loss"]) for point in points]
        for cell in learning.CELLS
        if (points := results.get(learning.name_of(cell)))
    }
    return Plot("The language model with each cell", "Step", "Training loss, in nats a character", lines)


def pictures(results: Results) -> dict[str, list[Plot]]:
    """For the name of each picture, the plots that stand side by side in it."""
    found = {
        "dropout_rates": [dropout_rates(results)],
        "threads": [
            thread_gains("real", "Measured on real cores", thread_targets.real_counts(results), results),
            thread_gains("modelled", "From a model, not from real cores", (4, 16, 64), results),
        ],
        "learning_curves": [learning_curves(results)],
    }
    return {name: plots for name, plots in found.items() if all(plot.lines for plot in plots)}
