"""Puts the summary into a page of the manual, and the pictures into the folder `plots` beside it."""

from pathlib import Path

from report import chart, curves, markdown
from report.model import Results, Table


def write(path: Path, summary: Table, results: Results) -> None:
    overview = markdown.render_summary(summary, results)
    page = path.read_text("utf-8") if path.exists() else ""
    page = markdown.spliced(page, f"{overview}\n\n![The same as a chart](plots/summary.svg)")
    folder = path.parent / "plots"
    folder.mkdir(exist_ok=True)
    chart.save(chart.summary_bars(summary, results), folder / "summary.svg")
    for name, plots in curves.pictures(results).items():
        chart.save(chart.line_plots(plots), folder / f"{name}.svg")
    path.write_text(page, "utf-8")
