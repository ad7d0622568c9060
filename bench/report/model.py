"""What a comparison is, and how measurements become its ratio."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

# For each run, a sample a round. A sample holds "seconds" and the benchmark's counters.
Sample = dict[str, float]
Results = dict[str, list[Sample]]


@dataclass(frozen=True)
class Goal:
    bound: float
    at_least: bool

    def met_by(self, ratio: float) -> bool:
        return ratio >= self.bound if self.at_least else ratio <= self.bound

    def __str__(self) -> str:
        return f"{'≥' if self.at_least else '≤'} {self.bound:g}"


def at_least(bound: float) -> Goal:
    return Goal(bound, at_least=True)


def at_most(bound: float) -> Goal:
    return Goal(bound, at_least=False)


@dataclass(frozen=True)
class Pair:
    """The names of two runs, with {t} for the number of threads. One without `other` is a plain figure.

    Where `other` has an alternative, the faster of the two counts.
    """

    ours: str
    other: str | None = None
    alternative: str | None = None

    def runs(self, threads: int) -> list[str]:
        return [name.format(t=threads) for name in (self.ours, self.other, self.alternative) if name]


@dataclass(frozen=True)
class Row:
    """One ratio, or those of several pairs put together by `combine`."""

    label: str
    pairs: Sequence[Pair]
    goal: Goal | None = None
    combine: Callable[[list[float]], float] = statistics.geometric_mean
    counter: str = "seconds"
    peer: str = ""  # for the summary


@dataclass(frozen=True)
class Table:
    """Its ratios are ours / other, or with `speedup`, other / ours."""

    title: str
    rows: Sequence[Row]
    speedup: bool = False
    threads: Sequence[int] = (1, 2)

    def pairs(self) -> Iterator[list[str]]:
        for row in self.rows:
            for threads in self.threads:
                yield from (pair.runs(threads) for pair in row.pairs)


@dataclass(frozen=True)
class Outcome:
    ratio: float
    met: bool | None
    lowest: float  # among the ratios of the pairs
    highest: float
    seconds: list[float] = field(default_factory=list)  # ours, then the other's; for a single pair of times


def evaluate(table: Table, row: Row, threads: int, results: Results) -> Outcome | None:
    """None unless every run of the row was measured: a mean over some of its shapes would mislead."""
    ratios = []
    sides: list[list[float]] = []
    for pair in row.pairs:
        sides = [[sample[row.counter] for sample in results.get(run, [])] for run in pair.runs(threads)]
        if not all(sides):
            return None
        if pair.alternative:
            sides[1:] = [min(sides[1:], key=statistics.median)]
        # Samples of one round are close in time, so their ratio cancels most of the machine's drift.
        rounds = zip(*(reversed(sides) if table.speedup else sides), strict=False)
        ratios.append(statistics.median(top / bottom[0] if bottom else top for top, *bottom in rounds))
    ratio = ratios[0] if len(ratios) == 1 else row.combine(ratios)
    timed = len(row.pairs) == 1 and row.counter == "seconds"
    return Outcome(
        ratio,
        row.goal.met_by(ratio) if row.goal else None,
        min(ratios),
        max(ratios),
        [statistics.median(side) for side in sides] if timed else [],
    )
