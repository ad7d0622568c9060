"""Orders the runs so that the sides of each comparison take turns."""

import sys
from collections.abc import Callable, Iterable

from report.model import Results, Sample


def groups(pairs: Iterable[list[str]]) -> list[list[str]]:
    """Runs that are compared, directly or through others, form a group. Each run is in one group."""
    found: list[list[str]] = []
    for pair in pairs:
        joined = [group for group in found if set(group) & set(pair)]
        if not joined:
            found.append(list(dict.fromkeys(pair)))
            continue
        for group in joined[1:]:
            joined[0] += group
            found.remove(group)
        joined[0] += [run for run in pair if run not in joined[0]]
    return found


def measure(pairs: Iterable[list[str]], rounds: int, run: Callable[[str], Sample], results: Results) -> None:
    """Measures a group at a time. Every other round goes backwards, so that no side is always first."""
    planned = groups(pairs)
    for number, group in enumerate(planned, 1):
        print(f"[{number}/{len(planned)}] {group[0]} and {len(group) - 1} more", file=sys.stderr)
        samples: Results = {name: [] for name in group}
        for turn in range(rounds):
            for name in reversed(group) if turn % 2 else group:
                samples[name].append(run(name))
        results.update(samples)
