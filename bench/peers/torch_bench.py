"""Times PyTorch on the work that our benchmarks do, and prints the median seconds of a call.

A name is KERNEL/SIZE/.../THREADS, as in torch_lstm_train/50/64/256/256/1. Without names it answers
those on its standard input, one a line, so that the report imports PyTorch once.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch

Step = Callable[[], object]


def bias_dropout_add(rows: int, cols: int) -> Step:
    x, residual = torch.randn(2, rows, cols)
    bias = torch.randn(cols)
    # In place wherever it can be, which spares PyTorch two allocations.
    return lambda: torch.nn.functional.dropout(x + bias, p=0.1, inplace=True).add_(residual)


def sparse_adam(rows: int, cols: int, ids: int) -> Step:
    table = torch.nn.Parameter(torch.ones(rows, cols))
    adam = torch.optim.SparseAdam([table])
    values = torch.randn(ids, cols)
    # Enough batches that a row has left the caches before its turn comes again.
    grads = [
        torch.sparse_coo_tensor(torch.randint(rows, (1, ids)), values, (rows, cols), check_invariants=False)
        for _ in range(32)
    ]

    def step() -> None:
        table.grad = grads.pop(0)
        grads.append(table.grad)
        adam.step()

    return step


def train(
    kind: Callable[[int, int], torch.nn.Module], steps: int, batch: int, inputs: int, units: int
) -> Step:
    """Forward and all gradients. PyTorch has no recurrent dropout."""
    layer = kind(inputs, units)
    x = torch.randn(steps, batch, inputs, requires_grad=True)
    d_y = torch.randn(steps, batch, units)

    def step() -> None:
        x.grad = None
        y, _ = layer(x)
        y.backward(d_y)

    return step


KERNELS: dict[str, Callable[..., Step]] = {
    "torch_bias_dropout_add": bias_dropout_add,
    "torch_sparse_adam": sparse_adam,
    "torch_lstm_train": partial(train, torch.nn.LSTM),
    "torch_gru_train": partial(train, torch.nn.GRU),
}


def seconds_of(name: str, min_time: float) -> float:
    kernel, *sizes, threads = name.split("/")
    torch.set_num_threads(int(threads))
    step = KERNELS[kernel](*map(int, sizes))
    step()
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < min_time:
        step()
        marks.append(time.perf_counter())
    return statistics.median(end - start for start, end in pairwise(marks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Kernels: {', '.join(KERNELS)}")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--min-time", type=float, default=0.3, help="seconds to spend on each name")
    arguments = parser.parse_args()
    for name in arguments.names or sys.stdin:
        print(seconds_of(name.strip(), arguments.min_time), flush=True)


if __name__ == "__main__":
    main()
