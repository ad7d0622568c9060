"""The speedups over the peers as SVG bars, on a log scale: a loss is as long as a like win."""

import math
from html import escape

from report.markdown import threads_heading, two_digits
from report.model import Results, Table, evaluate

WIDTH, PLOT_LEFT, PLOT_RIGHT = 920, 440, 890
TOP, BAR, ROW_GAP = 56, 11, 8
COLOURS = {1: "#2a6fb0", 2: "#8fbde4"}
INK, FAINT, LOSS = "#1f2328", "#d8dde3", "#b3261e"


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(content)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def render(table: Table, results: Results) -> str:
    """A bar for the mean of each row's shapes, and a line from the worst to the best."""
    outcomes = {
        f"{row.label} vs. {row.peer}".replace("`", ""): {
            threads: outcome
            for threads in table.threads
            if (outcome := evaluate(table, row, threads, results))
        }
        for row in table.rows
    }
    measured = [outcome for row in outcomes.values() for outcome in row.values()]
    doublings = [math.log2(ratio) for outcome in measured for ratio in (outcome.lowest, outcome.highest)]
    low, high = math.floor(min([0.0, *doublings])), math.ceil(max([1.0, *doublings]))

    def x_of(ratio: float) -> float:
        return PLOT_LEFT + (math.log2(ratio) - low) / (high - low) * (PLOT_RIGHT - PLOT_LEFT)

    marks, y = [], TOP + ROW_GAP
    for label, row in outcomes.items():
        if not row:
            continue
        marks.append(text(PLOT_LEFT - 10, y + BAR * len(row) / 2 + 4, label, 'text-anchor="end"'))
        for threads, outcome in row.items():
            start, end = sorted((x_of(1), x_of(outcome.ratio)))
            marks.append(box(start, y, end - start, BAR - 1, COLOURS[threads]))
            worst, best = x_of(outcome.lowest), x_of(outcome.highest)
            marks.append(box(worst, y + BAR / 2 - 1, best - worst, 1, INK))
            style = f'font-size="10" fill="{INK if outcome.ratio >= 1 else LOSS}"'
            marks.append(text(max(best, end) + 4, y + BAR - 2, two_digits(outcome.ratio), style))
            y += BAR
        y += ROW_GAP

    frame = [box(0, 0, WIDTH, y + 10, "white")]
    frame.append(
        text(12, 24, "How many times faster trainkern is than its peers", 'font-size="15" font-weight="bold"')
    )
    for threads, colour in COLOURS.items():
        x = PLOT_RIGHT - 270 + 90 * threads
        frame += [box(x, 14, 12, BAR, colour), text(x + 17, 23, threads_heading(threads))]
    for tick in (2.0**power for power in range(low, high + 1)):
        frame.append(box(x_of(tick) - 0.5, TOP, 1, y - TOP, INK if tick == 1 else FAINT))
        frame.append(text(x_of(tick), TOP - 6, f"{tick:g}x", 'text-anchor="middle"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 10}" width="{WIDTH}"'
        f' font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, *frame, *marks, "</svg>\n"])
