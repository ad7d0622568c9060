"""The command line of a peer's benchmarks, which prints the seconds of a call for each name.

A name is KERNEL/SIZE/.../THREADS, as in torch_lstm_train/50/64/256/256/1. Without names it answers
those on its standard input, one a line, so that the report imports PyTorch once.
"""

import argparse
import sys
import time
from collections.abc import Callable, Mapping

import torch

Step = Callable[[], object]
Kernels = Mapping[str, Callable[..., Step]]


def seconds_of(kernels: Kernels, name: str, min_time: float) -> float:
    """The mean after two calls that warm up, as on our side."""
    kernel, *sizes, threads = name.split("/")
    torch.set_num_threads(int(threads))
    step = kernels[kernel](*map(int, sizes))
    step()
    step()
    start = time.perf_counter()
    calls = 0
    while calls == 0 or time.perf_counter() - start < min_time:
        step()
        calls += 1
    return (time.perf_counter() - start) / calls


def serve(kernels: Kernels) -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Kernels: {', '.join(kernels)}")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--min-time", type=float, default=0.3, help="seconds to spend on each name")
    arguments = parser.parse_args()
    for name in arguments.names or sys.stdin:
        print(seconds_of(kernels, name.strip(), arguments.min_time), flush=True)
