"""Turns the name of a run into a sample. Each kind of program has a runner."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from report.model import Sample

# Every program's large arrays get huge pages where the system allows, as trainkern's own always do.
HUGE_PAGES = "glibc.malloc.hugetlb=1"
# PyTorch allocates in each step. With these it reuses its pages, as the programs that allocate nothing do.
TORCH_MEMORY = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "GLIBC_TUNABLES": f"{HUGE_PAGES}:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184",
}
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


class RunError(Exception):
    pass


class Runner(Protocol):
    def has(self, name: str) -> bool: ...
    def run(self, name: str) -> Sample: ...


def output_of(command: Sequence[str | Path], folder: str | None = None, **environment: str) -> str:
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"GLIBC_TUNABLES": HUGE_PAGES} | environment,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode != 0:
        raise RunError(f"{shlex.join(map(str, command))} ended with status {done.returncode}\n{done.stderr}")
    return done.stdout


class GoogleBenchmarks:
    """A process for each sample, so that none inherits another's memory or threads."""

    def __init__(self, programs: Sequence[Path], min_time: float) -> None:
        self.min_time = min_time
        self.found: dict[str, tuple[Path, str]] = {}
        for program in programs:
            for full_name in output_of([program, "--benchmark_list_tests"]).splitlines():
                name = re.sub(r"/(real_time|manual_time|process_time|[a-z_]+:[\d.]+)", "", full_name)
                self.found[name] = program, full_name

    def has(self, name: str) -> bool:
        return name in self.found

    def run(self, name: str) -> Sample:
        program, full_name = self.found[name]
        flags = [f"--benchmark_filter=^{full_name}$", f"--benchmark_min_time={self.min_time}"]
        (record,) = json.loads(output_of([program, *flags, "--benchmark_format=json"]))["benchmarks"]
        if record.get("error_occurred"):
            raise RunError(f"{name}: {record['error_message']}")
        counters = {key: value for key, value in record.items() if isinstance(value, float)}
        return counters | {"seconds": record["real_time"] * SECONDS[record["time_unit"]]}


class PythonPeer:
    """bench/peers/PEER_bench.py. One process answers every name, since PyTorch takes seconds to import."""

    def __init__(self, peer: str, python: str, min_time: float, has_threads: bool = True) -> None:
        self.peer = peer
        self.has_threads = has_threads
        script = Path(__file__).parents[1] / "peers" / f"{peer}_bench.py"
        self.process = subprocess.Popen(
            [python, "-B", script, f"--min-time={min_time}"],
            env=os.environ | TORCH_MEMORY,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def has(self, name: str) -> bool:
        return name.startswith(f"{self.peer}_") and (self.has_threads or name.endswith("/1"))

    def run(self, name: str) -> Sample:
        assert self.process.stdin and self.process.stdout
        print(name, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise RunError(f"{self.peer} stopped at {name}")
        return {"seconds": float(answer)}


class Compiler:
    """compile/NAME is the time that the build's own command takes on bench/compile_time/NAME.cpp."""

    def __init__(self, build: Path) -> None:
        database = build / "compile_commands.json"
        entries = json.loads(database.read_text()) if database.exists() else []
        self.entries = {
            f"compile/{Path(entry['file']).stem}": entry
            for entry in entries
            if Path(entry["file"]).parent.name == "compile_time"
        }

    def has(self, name: str) -> bool:
        return name in self.entries

    def run(self, name: str) -> Sample:
        start = time.perf_counter()
        output_of(
            shlex.split(self.entries[name]["command"]), self.entries[name]["directory"], CCACHE_DISABLE="1"
        )
        return {"seconds": time.perf_counter() - start}


class LanguageModels:
    """The seconds that a thousand characters take in training, over one epoch of the start of a text."""

    TEXT_BYTES = 200_000

    def __init__(self, build: Path, python: str, text: Path, baseline: Path) -> None:
        self.text = text.read_bytes()[: self.TEXT_BYTES]
        self.commands: dict[str, list[str | Path]] = {
            "language_model": [build / "examples/language_model/language_model", "--threads", "1", "--text"],
            "language_model_baseline": [python, baseline],
        }

    def has(self, name: str) -> bool:
        return name in self.commands

    def run(self, name: str) -> Sample:
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.text)
            file.flush()
            printed = output_of([*self.commands[name], file.name, "--epochs", "1"])
        speeds = re.findall(r"([\d.]+)(k?) chars/s", printed)
        if not speeds:
            raise RunError(f"{name} printed no speed in chars/s")
        number, thousands = speeds[-1]
        return {"seconds": (1 if thousands else 1000) / float(number)}
