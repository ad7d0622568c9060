"""Times trainkern_torch against PyTorch's own layers, and prints how many times as fast it is."""

import argparse
import re
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from types import ModuleType

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import trainkern_torch

Shape = tuple[int, ...]
Work = Callable[[], object]

RECURRENT_SHAPES = [
    (1000, 40, 1, 32),
    (100, 32, 64, 128),
    (128, 128, 256, 256),
]  # steps, batch, inputs, units
STEP_SHAPES = [(1, 32), (64, 128), (256, 256), (1024, 1024)]  # inputs, units
TABLE_SHAPES = [(4_000_000, 16, 65536), (2_000_000, 64, 65536), (1_000_000, 128, 8192)]  # rows, columns, ids
DROPOUT_SHAPES = [(64, 768), (2048, 1024)]


def training(name: str, packed: bool, package: ModuleType, shape: Shape) -> Work:
    """Forward, and backward with all gradients. The weights change each time, as in training."""
    steps, batch, inputs, units = shape
    layer = getattr(package, name)(inputs, units)
    x = torch.randn(steps, batch, inputs)
    if packed:
        x = pack_padded_sequence(x, torch.linspace(steps, 1, batch).long())
    values = (x.data if packed else x).requires_grad_()
    d_y = torch.randn(*values.shape[:-1], units)

    def work() -> None:
        layer.bias_hh_l0.data.neg_()
        y = layer(x)[0]
        torch.autograd.grad(y.data if packed else y, [values, *layer.parameters()], d_y)

    return work


def single_step(name: str, with_grad: bool, package: ModuleType, shape: Shape) -> Work:
    layer, x = getattr(package, name)(*shape), torch.randn(1, 1, shape[0])
    with torch.no_grad():
        state = layer(x)[1]

    def evaluate() -> None:
        with torch.no_grad():
            layer(x, state)

    def train() -> None:
        torch.autograd.grad(layer(x, state)[0].sum(), list(layer.parameters()))

    return train if with_grad else evaluate


def sparse_step(package: ModuleType, shape: Shape) -> Work:
    rows, cols, count = shape
    table = nn.Embedding.from_pretrained(torch.ones(rows, cols), freeze=False, sparse=True)
    optimizer = (torch.optim.SparseAdam if package is nn else package.LazyAdam)(table.parameters())
    d_rows = torch.randn(count, cols)
    batches = torch.randint(rows, (32, count))
    gradients = cycle([torch.autograd.grad(table(ids), table.weight, d_rows)[0] for ids in batches])

    def work() -> None:
        table.weight.grad = next(gradients)
        optimizer.step()

    return work


def residual_dropout(package: ModuleType, shape: Shape) -> Work:
    x, bias, residual = (torch.randn(size, requires_grad=True) for size in (shape, shape[-1:], shape))
    d_out = torch.randn(shape)

    def work() -> None:
        if package is nn:
            out = residual + nn.functional.dropout(x + bias, 0.1)
        else:
            out = package.bias_dropout_add(x, bias, residual, 0.1, True)
        torch.autograd.grad(out, [x, bias, residual], d_out)

    return work


@dataclass
class Row:
    title: str
    prepare: Callable[[ModuleType, Shape], Work]
    shapes: list[Shape]


def rows() -> Iterator[Row]:
    for name in "LSTM", "GRU":
        yield Row(f"{name} training", partial(training, name, False), [*RECURRENT_SHAPES])
        yield Row(f"{name} packed", partial(training, name, True), [*RECURRENT_SHAPES])
        yield Row(f"{name} step", partial(single_step, name, False), [*STEP_SHAPES])
        yield Row(f"{name} step and backward", partial(single_step, name, True), [*STEP_SHAPES])
    yield Row("LazyAdam", sparse_step, [*TABLE_SHAPES])
    yield Row("bias_dropout_add", residual_dropout, [*DROPOUT_SHAPES])


def seconds_of(work: Work, least_seconds: float) -> float:
    start, calls = time.perf_counter(), 0
    while calls == 0 or time.perf_counter() - start < least_seconds:
        work()
        calls += 1
    return (time.perf_counter() - start) / calls


def compare(row: Row, shape: Shape, rounds: int, least_seconds: float) -> float:
    """The sides take turns after a call of warm-up. The ratio is the median over the rounds."""
    sides = [row.prepare(package, shape) for package in (trainkern_torch, nn)]
    for work in sides:
        work()
    samples = [[seconds_of(work, least_seconds) for work in sides] for _ in range(rounds)]
    ratio = statistics.median(theirs / ours for ours, theirs in samples)
    ours, theirs = (1000 * statistics.median(side) for side in zip(*samples, strict=True))
    print(f"  {shape}: {ours:.3f} ms against {theirs:.3f} ms, {ratio:.2f}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="the titles to measure")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each side (default 3)")
    parser.add_argument("--min-time", type=float, default=0.1, help="seconds in a sample (default 0.1)")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        for row in rows():
            if arguments.only.search(row.title):
                print(f"{row.title}, {threads} thread(s)")
                ratios = [compare(row, shape, arguments.rounds, arguments.min_time) for shape in row.shapes]
                print(f"  geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
