"""Measures the kernels beside the machine's limits and their peers, and prints the ratios."""

import argparse
import json
import os
import platform
import re
import sys
from pathlib import Path

from report import learning, markdown, schedule, summary, targets, thread_targets
from report.model import Results, Sample, Table
from report.runners import (
    Compiler,
    GoogleBenchmarks,
    LanguageModels,
    PythonPeer,
    RunError,
    Runner,
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cmake/quickstart bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the CMake build folder")
    parser.add_argument("--onednn", action="store_true", help="compare with the build's onednn_bench")
    parser.add_argument("--torch", metavar="PYTHON", help="compare with the PyTorch of this interpreter")
    parser.add_argument("--fbgemm", metavar="PYTHON", help="compare with the FBGEMM of this interpreter")
    parser.add_argument(
        "--language-model",
        nargs=2,
        type=Path,
        metavar=("TEXT", "SCRIPT"),
        help="compare the example with a PyTorch script that takes TEXT --epochs 1 and prints chars/s",
    )
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="the titles to measure")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each side (default 3)")
    parser.add_argument("--min-time", type=float, default=0.2, help="seconds in a sample (default 0.2)")
    parser.add_argument(
        "--results", type=Path, help="a JSON file to keep samples in; with --rounds 0, only read"
    )
    parser.add_argument(
        "--page", type=Path, help="a Markdown page to put the summary in; the plots go beside it"
    )
    parser.add_argument(
        "--learning-curves",
        type=Path,
        metavar="TEXT",
        help="train each cell for an epoch of TEXT, for its plot",
    )
    arguments = parser.parse_args()
    if arguments.language_model and not arguments.torch:
        parser.error("--language-model needs PyTorch: add --peers")
    return arguments


def cpu_field(name: str) -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^{name}\s*: (.*)", info.read_text() if info.exists() else "", re.MULTILINE)
    return found[1] if found else ""


def runners_for(arguments: argparse.Namespace) -> list[Runner]:
    programs = [
        program
        for program in sorted((arguments.build / "bench/bin").iterdir())
        if arguments.onednn or program.name != "onednn_bench"
    ]
    runners: list[Runner] = [GoogleBenchmarks(programs, arguments.min_time), Compiler(arguments.build)]
    if arguments.torch:
        runners.append(PythonPeer("torch", arguments.torch, arguments.min_time))
    if arguments.fbgemm:
        # PyPI's build has no OpenMP, so a comparison on two threads would flatter us.
        runners.append(PythonPeer("fbgemm", arguments.fbgemm, arguments.min_time, has_threads=False))
    if arguments.language_model:
        runners.append(LanguageModels(arguments.build, arguments.torch, *arguments.language_model))
    return runners


def measure(arguments: argparse.Namespace, tables: list[Table], results: Results) -> None:
    runners = runners_for(arguments)

    def runner_of(name: str) -> Runner | None:
        return next((runner for runner in runners if runner.has(name)), None)

    def run(name: str) -> Sample:
        runner = runner_of(name)
        assert runner
        return runner.run(name)

    chosen = [table for table in tables if arguments.only.search(table.title)]
    if not chosen:
        raise RunError(f"no title matches {arguments.only.pattern}")
    pairs = [pair for table in chosen for pair in table.pairs() if all(map(runner_of, pair))]
    schedule.measure(pairs, arguments.rounds, run, results)


def main() -> None:
    arguments = parse_arguments()
    wide = "avx512vl" in cpu_field("flags").split()
    fast_bf16 = "avx512_bf16" in cpu_field("flags").split() and cpu_field("vendor_id") == "AuthenticAMD"
    amx = "amx_bf16" in cpu_field("flags").split()
    headlines = summary.summary_table(has_bf16="avx512_bf16" in cpu_field("flags").split())
    kept = arguments.results and arguments.results.exists()
    results: Results = json.loads(arguments.results.read_text()) if kept else {}
    names = list(results)
    if arguments.rounds > 0:
        names += GoogleBenchmarks([arguments.build / "bench/bin/threads_bench"], arguments.min_time).found
    tables = targets.all_tables(fast_bf16, amx, threads=thread_targets.real_counts(names))
    try:
        if arguments.learning_curves:
            learning.measure(arguments.build, arguments.learning_curves, results)
        if arguments.rounds > 0:
            measure(arguments, [*tables, headlines], results)
    finally:
        if arguments.results:
            arguments.results.write_text(json.dumps(results))

    isa = os.environ.get("TRAINKERN_ISA") or ("avx512" if wide else "avx2" * ("avx2" in cpu_field("flags")))
    machine = ", ".join(filter(None, [cpu_field("model name") or platform.machine(), isa]))
    overview = markdown.render_summary(headlines, results)
    report = f"CPU: {machine}.\n\n{markdown.render(tables, results)}\n\n### {headlines.title}\n\n{overview}"
    print(report)
    (arguments.build / "report.md").write_text(f"{report}\n", "utf-8")
    if arguments.page:
        from report import page  # here, so that a run without plots needs no Matplotlib

        page.write(arguments.page, headlines, results)


if __name__ == "__main__":
    try:
        main()
    except (RunError, OSError, ValueError) as error:
        sys.exit(f"report: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
