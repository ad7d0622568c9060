"""Run with Matplotlib installed: PYTHONPATH=bench python3 -m unittest report.test_report"""

import contextlib
import io
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from report import chart, curves, learning, markdown, page, rnn_targets, schedule, thread_targets
from report.model import Pair, Results, Row, Sample, Table, at_least, at_most, evaluate


def timed(**runs: list[float]) -> Results:
    return {name: [{"seconds": value} for value in values] for name, values in runs.items()}


class Ratios(unittest.TestCase):
    def test_samples_are_compared_within_their_round(self) -> None:
        row = Row("", [Pair("a{t}", "b{t}")], at_most(2))
        outcome = evaluate(Table("", [row]), row, 1, timed(a1=[2, 20, 60], b1=[1, 10, 2]))
        assert outcome
        self.assertEqual((outcome.ratio, outcome.met, outcome.seconds), (2, True, [20, 2]))

    def test_a_mean_is_geometric_and_needs_every_shape(self) -> None:
        row = Row("", [Pair("a", "b"), Pair("c", "d")], at_least(4.5))
        table = Table("", [row], speedup=True)
        outcome = evaluate(table, row, 1, timed(a=[1], b=[2], c=[1], d=[8]))
        assert outcome
        self.assertAlmostEqual(outcome.ratio, 4)
        self.assertFalse(outcome.met)
        self.assertIsNone(evaluate(table, row, 1, timed(a=[1], b=[2], c=[1])))

    def test_the_faster_of_two_peers_counts(self) -> None:
        row = Row("", [Pair("a", "b", "c"), Pair("a", "c", "b")])
        outcome = evaluate(Table("", [row], speedup=True), row, 1, timed(a=[1], b=[9], c=[4]))
        assert outcome
        self.assertEqual((outcome.lowest, outcome.highest), (4, 4))


class Schedule(unittest.TestCase):
    def test_the_sides_of_a_comparison_take_turns(self) -> None:
        order: list[str] = []

        def run(name: str) -> Sample:
            order.append(name)
            return {}

        with contextlib.redirect_stderr(io.StringIO()):
            schedule.measure([["a", "b"], ["x", "y"], ["c", "d"], ["b", "c"]], 2, run, {})
        self.assertEqual("".join(order), "abcddcbaxyyx")

    def test_real_threads_go_up_to_the_machines_count(self) -> None:
        names = ["pool_round/12", "pool_round/2", "real_sessions/9724/4", "modelled_sessions/9724/64"]
        self.assertEqual(thread_targets.real_counts(names), [2, 4, 12])


class Output(unittest.TestCase):
    tables = (
        Table(
            "Against a peer",
            [Row("win", [Pair("a", "b")], at_least(1)), Row("loss", [Pair("b", "a")], at_least(1))],
            speedup=True,
            threads=[1],
        ),
        Table("Absent", [Row("", [Pair("a", "z")], at_least(1))]),
    )
    results = timed(a=[0.001], b=[0.002])

    def test_each_target_is_met_missed_or_not_measured(self) -> None:
        report = markdown.render(self.tables, self.results)
        self.assertRegex(report, r"win .* 2\.00 met .* 1\.00 / 2\.00")
        self.assertRegex(report, r"loss .* \*\*0\.500 missed")
        self.assertIn("Not measured\n\n- Absent", report)
        self.assertIn("1 met, 1 missed", report)

    def test_a_loss_is_drawn_as_long_as_a_like_win(self) -> None:
        (axes,) = chart.summary_bars(self.tables[0], self.results).axes
        axes.autoscale_view()
        win, loss = (bar.get_window_extent() for bar in axes.patches)
        self.assertAlmostEqual(abs(win.width), abs(loss.width))
        self.assertLess(loss.xmin, win.xmin)

    def test_the_summary_shows_a_loss_that_the_mean_hides(self) -> None:
        row = Row("Work", [Pair("a", "b"), Pair("b", "c")], peer="Peer")
        table = Table("", [row], speedup=True, threads=[1])
        summary = markdown.render_summary(table, timed(a=[1], b=[8], c=[4]))
        self.assertIn("| Peer | 2.0 (**0.50** to 8.0) |", summary)

    def test_a_page_keeps_its_prose(self) -> None:
        text = markdown.spliced("before\n", "old") + "after\n"
        self.assertEqual(markdown.spliced(text, "new"), text.replace("old", "new"))
        with self.assertRaises(ValueError):
            markdown.spliced(f"{markdown.BEGIN} prose", "new")


class Plots(unittest.TestCase):
    def test_half_the_time_is_plotted_as_twice_the_speed(self) -> None:
        row = rnn_targets.dropout_cost("gru", "by_batch", 50)
        results: Results = {pair.runs(1)[0]: [{"ratio": 0.5}] for pair in row.pairs}
        lines = curves.dropout_rates(results).lines
        self.assertEqual(lines, {"GRU, masks shared by the batch": [(0, 1), (0.5, 2)]})

    def test_losses_are_weighted_by_their_samples(self) -> None:
        lines = ["step,epoch,samples,loss", "1,1,3,4", "2,1,1,8", "3,1,2,1"]
        self.assertEqual(learning.smoothed(lines, 2), [{"step": 2, "loss": 5}, {"step": 3, "loss": 1}])

    def test_a_page_gets_the_pictures_of_what_was_measured(self) -> None:
        results = Output.results | {
            "real_sessions/9724/2": [{"gain": 1.8}],
            "modelled_sessions/9724/16": [{"gain": 12.0}],
        }
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            page.write(folder / "speed.md", Output.tables[0], results)
            self.assertIn("(plots/summary.svg)", (folder / "speed.md").read_text())
            self.assertEqual({file.stem for file in (folder / "plots").iterdir()}, {"summary", "threads"})
            words = set(ElementTree.parse(folder / "plots/threads.svg").getroot().itertext())
        self.assertLessEqual({"Session recommender", "From a model, not from real cores"}, words)
