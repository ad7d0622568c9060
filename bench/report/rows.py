"""Short ways to write the rows of a table."""

from collections.abc import Iterable, Sequence

from report.model import Goal, Pair, Row

Shape = tuple[int, ...]


def run(kernel: str, shape: Shape, threads: int | str = "{t}") -> str:
    return "/".join(map(str, [kernel, *shape, threads]))


def compare(ours: str, other: str, shape: Shape, goal: Goal | None, prefix: str = "") -> Row:
    label = " x ".join(map(str, shape))
    return Row(f"{prefix} {label}".strip(), [Pair(run(ours, shape), run(other, shape))], goal)


def each(ours: str, other: str, shapes: Iterable[Shape], goal: Goal | None, prefix: str = "") -> list[Row]:
    return [compare(ours, other, shape, goal, prefix) for shape in shapes]


def with_mean(rows: Sequence[Row], label: str, goal: Goal | None) -> list[Row]:
    return [*rows, Row(f"{label} geometric mean", [pair for row in rows for pair in row.pairs], goal)]
