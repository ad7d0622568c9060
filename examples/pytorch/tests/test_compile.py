"""The recurrent layers under torch.compile, export and tracing, and on devices without data."""

import contextlib

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_padded_sequence

import trainkern_torch as tk
from support import (
    LAYERS,
    alive,
    assert_all_close,
    assert_all_equal,
    flat,
    gradients,
    write_through_data,
)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_compiles_into_one_graph_that_keeps_its_tapes(kind, compiled, tapes):
    layer = LAYERS[kind](3, 4, batch_first=True, bidirectional=True)

    def model(x):
        return layer(x.sin(), lengths=(x[:, :, 0] > -0.5).sum(1), resets=x[:, :, 1] > 1)

    fast = compiled(model, fullgraph=True, dynamic=True)
    for batch, steps in (2, 5), (6, 7):
        x = torch.randn(batch, steps, 3)
        expected = gradients(layer, x, model)
        tapes.clear()
        assert_all_close(gradients(layer, x, fast), expected)
        assert (len(tapes), alive(tapes)) == (2, 0)
        write_through_data(layer)
    with torch.no_grad():
        assert_all_close(flat(fast(x)), flat(model(x)))


def test_compiled_masks_are_new_in_each_call_and_follow_the_seed(compiled):
    fast, x = compiled(tk.GRU(8, 8, recurrent_dropout=0.5), fullgraph=True), torch.randn(3, 4, 8)
    fast(x)
    torch.manual_seed(1)
    first, second = fast(x)[0], fast(x)[0]
    torch.manual_seed(1)
    assert torch.equal(fast(x)[0], first) and not torch.equal(second, first)


def test_compiles_around_a_packed_sequence(compiled):
    layer, x = tk.GRU(3, 4), pack_padded_sequence(torch.randn(5, 2, 3), [3, 5], enforce_sorted=False)
    assert_all_close(gradients(layer, x, compiled(layer)), gradients(layer, x))


def test_exports():
    layer, x = tk.LSTM(3, 4), torch.randn(5, 2, 3)
    assert_all_equal(flat(torch.export.export(layer, (x,)).module()(x)), flat(layer(x)))


@pytest.mark.parametrize("kind, steps, has_all", [("lstm", 5, True), ("gru", 1, False)])
def test_opcheck(kind, steps, has_all):
    weights = list(LAYERS[kind](3, 4).parameters())
    x, h0, c0 = (torch.randn(shape, requires_grad=True) for shape in [(steps, 2, 3), (1, 2, 4), (1, 2, 4)])
    optional = h0, c0, torch.tensor([5, 2]), torch.rand(5, 2) < 0.3, torch.tensor([1, 2])
    options = kind, has_all, False, 0.2, 0.3, False
    tensors = x, *(optional if has_all else [None] * len(optional))
    ops = torch.ops.trainkern
    torch.library.opcheck(ops.recurrent.default, (*tensors, weights, *options))

    # Those below it have no derivative.
    call = *(t if t is None else t.detach() for t in tensors), [w.detach() for w in weights], *options
    torch.library.opcheck(ops.recurrent_inference.default, call)
    torch.library.opcheck(ops.recurrent_forward.default, call)
    y, h, _, tape_handle = ops.recurrent_forward(*call)
    wanted = [True, has_all, has_all, True]
    torch.library.opcheck(ops.recurrent_backward.default, (tape_handle, y, h, None, wanted, *call))


def test_a_dispatch_mode_sees_the_operator():
    layer, x = tk.GRU(3, 4).requires_grad_(False), torch.randn(5, 2, 3)
    assert_all_equal(make_fx(layer)(torch.zeros_like(x))(x), layer(x))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
def test_torch_jit_trace_sees_the_operator():
    layer, x = tk.GRU(3, 4), torch.randn(5, 2, 3)
    assert_all_equal(torch.jit.trace(layer, torch.zeros_like(x))(x), layer(x))


def test_the_meta_device_gives_shapes():
    output, (h_n, c_n) = tk.LSTM(3, 4, proj_size=2, device="meta")(torch.empty(5, 6, 3, device="meta"))
    assert (output.shape, h_n.shape, c_n.shape) == ((5, 6, 2), (1, 6, 2), (1, 6, 4))


@pytest.mark.parametrize("x_device, layer_device", [("cuda", "cpu"), ("cpu", "meta")])
def test_refuses_other_devices(x_device, layer_device):
    layer = tk.GRU(3, 4, device=layer_device)
    without_a_gpu = (
        FakeTensorMode(allow_non_fake_inputs=True) if x_device == "cuda" else contextlib.nullcontext()
    )
    with without_a_gpu, pytest.raises(NotImplementedError, match="runs on the CPU alone"):
        layer(torch.empty(5, 2, 3, device=x_device))
