"""Short ways to write the rows of a table."""

from collections.abc import Iterable, Sequence

from report.model import Goal, Pair, Row

Shape = tuple[int, ...]


def run(kernel: str, shape: Shape, threads: int | str = "{t}") -> str:
    return "/".join(map(str, [kernel, *shape, threads]))


def label_of(shape: Shape, prefix: str = "") -> str:
    return f"{prefix} {' x '.join(map(str, shape))}".strip()


def compare(ours: str, other: str, shape: Shape, goal: Goal | None, prefix: str = "") -> Row:
    return Row(label_of(shape, prefix), [Pair(run(ours, shape), run(other, shape))], goal)


def each(ours: str, other: str, shapes: Iterable[Shape], goal: Goal | None, prefix: str = "") -> list[Row]:
    return [compare(ours, other, shape, goal, prefix) for shape in shapes]


def own_ratio(label: str, kernel: str, shapes: Sequence[Shape], goal: Goal | None) -> Row:
    """Of a benchmark that runs both sides in turn."""
    return Row(label, [Pair(run(kernel, shape)) for shape in shapes], goal, counter="ratio")


def with_mean(rows: Sequence[Row], label: str, goal: Goal | None) -> list[Row]:
    return [*rows, Row(f"{label} geometric mean", [pair for row in rows for pair in row.pairs], goal)]
