"""The speedups over the peers as SVG bars, on a log scale: a loss is as long as a like win."""

import math
from collections.abc import Sequence
from html import escape

from report.markdown import three_digits
from report.model import Results, Table, evaluate

WIDTH, PLOT_LEFT, PLOT_RIGHT = 820, 300, 770
TOP, BAR, ROW_GAP, HEADING = 62, 10, 6, 28
COLOURS = {1: "#2a6fb0", 2: "#8fbde4"}
INK, FAINT, LOSS = "#1f2328", "#d8dde3", "#b3261e"


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(content)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def speedups(tables: Sequence[Table], results: Results) -> dict[str, dict[str, dict[int, float]]]:
    """By title, row and threads."""
    found: dict[str, dict[str, dict[int, float]]] = {}
    for table in (table for table in tables if table.chart_title):
        for row in table.rows:
            for threads in table.threads:
                if outcome := evaluate(table, row, threads, results):
                    found.setdefault(table.chart_title, {}).setdefault(row.label, {})[threads] = outcome.ratio
    return found


def render(tables: Sequence[Table], results: Results) -> str:
    sections = speedups(tables, results)
    doublings = [
        math.log2(ratio) for rows in sections.values() for row in rows.values() for ratio in row.values()
    ]
    low, high = math.floor(min([0.0, *doublings]) - 0.4), math.ceil(max([1.0, *doublings]))

    def x_of(ratio: float) -> float:
        return PLOT_LEFT + (math.log2(ratio) - low) / (high - low) * (PLOT_RIGHT - PLOT_LEFT)

    marks, y = [], TOP
    for title, rows in sections.items():
        y += HEADING
        marks.append(text(12, y - 8, title, 'font-weight="bold"'))
        for label, ratios in rows.items():
            marks.append(text(PLOT_LEFT - 10, y + BAR * len(ratios) / 2 + 4, label, 'text-anchor="end"'))
            for threads, ratio in ratios.items():
                start, end = sorted((x_of(1), x_of(ratio)))
                marks.append(box(start, y, end - start, BAR - 1, COLOURS[threads]))
                x, style = (end + 4, "") if ratio >= 1 else (start - 4, f'text-anchor="end" fill="{LOSS}"')
                marks.append(text(x, y + BAR - 2, three_digits(ratio), f'font-size="10" {style}'))
                y += BAR
            y += ROW_GAP

    frame = [box(0, 0, WIDTH, y + 10, "white")]
    frame.append(
        text(12, 24, "How many times faster trainkern is than its peers", 'font-size="15" font-weight="bold"')
    )
    for threads, colour in COLOURS.items():
        x = PLOT_RIGHT - 270 + 90 * threads
        frame += [box(x, 14, 12, BAR, colour), text(x + 17, 23, f"{threads} thread{'s' * (threads > 1)}")]
    for tick in (2.0**power for power in range(low, high + 1)):
        frame.append(box(x_of(tick) - 0.5, TOP, 1, y - TOP, INK if tick == 1 else FAINT))
        frame.append(text(x_of(tick), TOP - 6, f"{tick:g}x", 'text-anchor="middle"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 10}" width="{WIDTH}"'
        f' font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, *frame, *marks, "</svg>\n"])
