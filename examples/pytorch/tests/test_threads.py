"""The recurrent layers on several threads."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import trainkern_torch as tk
from support import LAYERS, assert_all_close, assert_all_equal, each_kind, flat, gradients
from trainkern_torch import _native

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@each_kind
def test_the_bits_do_not_depend_on_the_threads(kind):
    layer, x = LAYERS[kind](30, 90), torch.randn(20, 24, 30)

    def run():
        with torch.no_grad():
            step = flat(layer(x[:1]))
        return [*step, *torch.autograd.grad(layer(x)[0], list(layer.parameters()), d_y)]

    d_y = torch.randn_like(layer(x)[0])
    expected = run()
    torch.set_num_threads(3)
    assert_all_equal(run(), expected)


@on_linux
def test_runs_on_the_threads_of_torch_alone():
    def threads():
        return {task.name for task in Path("/proc/self/task").iterdir()}

    torch.set_num_threads(3)
    torch.randn(1 << 17).sin()
    before = threads()
    gradients(tk.GRU(30, 90), torch.randn(20, 24, 30))
    assert threads() <= before
    assert not re.search(rb"lib(g|i)?omp|libtorch|libc10", Path(_native.__file__).read_bytes())


def test_many_threads_may_call_one_layer():
    layer, batches = tk.LSTM(8, 40), torch.randn(24, 12, 6, 8)

    def run(x):
        with torch.no_grad():
            step = flat(layer(x[:1]))
        return [*step, *gradients(layer, x)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, batches))
    for x, result in zip(batches, results, strict=True):
        assert_all_close(result, run(x))
