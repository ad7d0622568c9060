"""Trains the language model with each cell, for the plot of their learning curves."""

import csv
import statistics
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from report.model import Results, Sample
from report.runners import output_of

CELLS = "lstm", "gru", "simple_rnn", "layer_norm_lstm", "layer_norm_gru", "projected_lstm", "min_gru", "slstm"
POINTS = 40


def name_of(cell: str) -> str:
    return f"learning/{cell}"


def smoothed(lines: Iterable[str], points: int = POINTS) -> list[Sample]:
    """At most that many means over runs of steps, from the lines of a file that --loss-csv wrote."""
    rows = list(csv.DictReader(lines))
    length = max(1, -(-len(rows) // points))
    runs = (rows[start : start + length] for start in range(0, len(rows), length))
    return [
        {
            "step": float(run[-1]["step"]),
            "loss": statistics.fmean(
                [float(row["loss"]) for row in run], weights=[float(row["samples"]) for row in run]
            ),
        }
        for run in runs
    ]


def measure(build: Path, text: Path, results: Results) -> None:
    """One epoch for each cell."""
    program = build / "examples/language_model/language_model"
    for cell in CELLS:
        with tempfile.TemporaryDirectory() as folder:
            losses = Path(folder) / "losses.csv"
            printed = output_of(
                [program, "--text", text, "--epochs", "1", "--cell", cell, "--loss-csv", losses]
            )
            results[name_of(cell)] = smoothed(losses.read_text("utf-8").splitlines())
        print(f"{cell}: {printed.splitlines()[-1]}", file=sys.stderr)
