"""The tables, as Markdown that also lines up in a terminal."""

from collections.abc import Sequence

from report.model import Outcome, Results, Table, evaluate

BEGIN, END = "<!-- report:begin -->", "<!-- report:end -->"


def three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def threads_heading(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def cells_of(outcome: Outcome | None) -> list[str]:
    if outcome is None:
        return ["not measured", ""]
    ratio = three_digits(outcome.ratio)
    verdict = {None: ratio, True: f"{ratio} met", False: f"**{ratio} missed**"}[outcome.met]
    return [verdict, " / ".join(three_digits(1000 * seconds) for seconds in outcome.seconds)]


def aligned(rows: list[list[str]]) -> str:
    """Leaves out the columns that have nothing under their heading."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = []
    for heading, *cells in columns:
        width = max(map(len, [heading, *cells]))
        padded.append([cell.ljust(width) for cell in [heading, "-" * width, *cells]])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))


def render(tables: Sequence[Table], results: Results) -> str:
    parts, unmeasured = [], []
    verdicts: list[bool] = []
    for table in tables:
        outcomes = [
            [evaluate(table, row, threads, results) for threads in table.threads] for row in table.rows
        ]
        measured = [outcome for line in outcomes for outcome in line if outcome]
        if not measured:
            unmeasured.append(f"- {table.title}")
            continue
        verdicts += [outcome.met for outcome in measured if outcome.met is not None]
        lines = [["Case", "Target"]]
        for threads in table.threads:
            lines[0] += [threads_heading(threads), "ms, ours / other"]
        for row, line in zip(table.rows, outcomes, strict=True):
            lines.append(
                [row.label, str(row.goal or ""), *(cell for each in line for cell in cells_of(each))]
            )
        parts.append(f"### {table.title}\n\n{aligned(lines)}")
    if unmeasured:
        parts.append("### Not measured\n\n" + "\n".join(unmeasured))
    parts.append(f"Targets: {verdicts.count(True)} met, {verdicts.count(False)} missed.")
    return "\n\n".join(parts)


def two_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:#.2g}".rstrip(".")


def summary_cell(outcome: Outcome | None) -> str:
    """The mean, and the worst and the best shape. A loss is bold."""
    if outcome is None:
        return "not measured"
    mean, lowest, highest = (
        f"**{two_digits(ratio)}**" if round(ratio, 2) < 1 else two_digits(ratio)
        for ratio in (outcome.ratio, outcome.lowest, outcome.highest)
    )
    return mean if lowest == highest else f"{mean} ({lowest} to {highest})"


def render_summary(table: Table, results: Results) -> str:
    lines = [["Times faster at", "Than", *map(threads_heading, table.threads)]]
    for row in table.rows:
        outcomes = (evaluate(table, row, threads, results) for threads in table.threads)
        lines.append([row.label, row.peer, *map(summary_cell, outcomes)])
    return aligned(lines)


def spliced(page: str, report: str) -> str:
    """The page with the report between its two markers, or at its end if it has none yet."""
    before, _, rest = page.partition(BEGIN)
    if rest and END not in rest:
        raise ValueError(f"the page has {BEGIN} but no {END}")
    after = rest.partition(END)[2] or "\n"
    return f"{before}{BEGIN}\n{report}\n{END}{after}"
