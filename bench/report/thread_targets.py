"""Whole steps on many threads: in a model, on the machine's own cores, and beside a busy process."""

import re
from collections.abc import Iterable, Sequence

from report.model import Goal, Pair, Row, Table, at_least, at_most
from report.rows import run

# units, steps, batch
WORD_MODELS = (200, 20, 20), (650, 35, 20), (256, 35, 64)
SESSION_ITEMS = (9724,)


def real_counts(names: Iterable[str]) -> list[int]:
    """The numbers of threads that the benchmarks of these names offer, which are up to the machine's own."""
    found = (re.match(r"pool_round/(\d+)|real_sessions/\d+/(\d+)", name) for name in names)
    return sorted({int(match[1] or match[2]) for match in found if match}) or [2]


def steps(family: str, counter: str, goal: Goal | None = None, prefix: str = "") -> list[Row]:
    """The goal is for the word models."""
    rows = [
        Row(
            f"{prefix} {shape[0]} units at batch {shape[2]}".strip(),
            [Pair(run(f"{family}_words", shape))],
            goal,
            counter=counter,
        )
        for shape in WORD_MODELS
    ]
    sessions = [Pair(run(f"{family}_sessions", SESSION_ITEMS))]
    return [*rows, Row(f"{prefix} Session recommender".strip(), sessions, counter=counter)]


def modelled_rows(gain: Goal | None, serial: Goal | None) -> list[Row]:
    return [
        *steps("modelled", "gain", gain, "Gain:"),
        *steps("modelled", "serial_percent", serial, "Serial %:"),
        *steps("modelled", "rounds", None, "Rounds:"),
    ]


def thread_tables(counts: Sequence[int]) -> list[Table]:
    model = "Threads, in a model that charges each round its longest task and 3 µs"
    return [
        Table(f"{model}: a whole step on 16", modelled_rows(at_least(10), at_most(1.5)), threads=[16]),
        Table(f"{model}: on 4 and 64", modelled_rows(None, None), threads=[4, 64]),
        Table("Threads, real: a whole step's gain over one", steps("real", "gain"), threads=counts),
        Table(
            "Threads, real: that gain over the gain of a bare loop of multiply-adds",
            steps("real", "share", at_least(0.9)),
            threads=counts,
        ),
        Table(
            "Threads, real: on two cores beside a busy thread, time over that of one",
            steps("busy", "ratio", at_most(1.1)),
            threads=[2],
        ),
        Table(
            "Threads, real: microseconds of a round of `ThreadPool` that needs all its threads",
            [Row("Warm", [Pair("pool_round/{t}")], at_most(3), counter="real_time")],
            threads=counts,
        ),
    ]
