"""The recurrent layers among PyTorch's other machinery."""

import contextlib
import copy
import io
import pickle
import re
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

import trainkern_torch as tk
from support import LAYERS, assert_all_close, assert_all_equal, flat, loss_of, twins, with_gradients
from trainkern_torch import _native, _recurrent

each_kind = pytest.mark.parametrize("kind", LAYERS)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def tapes(monkeypatch):
    """A weak reference to each tape that has been recorded."""
    recorded, record = [], _recurrent._record

    def watched(*arguments):
        tape = record(*arguments)
        recorded.append(weakref.ref(tape))
        return tape

    monkeypatch.setattr(_recurrent, "_record", watched)
    return recorded


def alive(references):
    return sum(reference() is not None for reference in references)


def gradients(layer, x, call=None):
    return with_gradients(flat(layer(x) if call is None else call(x)), layer.parameters())


def write_through_data(layer):
    layer.weight_hh_l0.data[-1, -1] += 1


def write_through_storage(layer):
    layer.share_memory()(torch.zeros(2, 3))
    torch.empty(0).set_(layer.bias_hh_l0.untyped_storage())[0] = 3


def replace_data(layer):
    layer.weight_ih_l0.data = torch.ones_like(layer.weight_ih_l0)


def replace_parameter(layer):
    layer.bias_ih_l0 = nn.Parameter(torch.ones_like(layer.bias_ih_l0))


def load_state(layer):
    layer.load_state_dict({name: 2 * value for name, value in layer.state_dict().items()})


def flatten_into_one_vector(layer):
    nn.utils.vector_to_parameters(
        -nn.utils.parameters_to_vector(layer.parameters()).detach(), layer.parameters()
    )


def normalise_weight(layer):
    nn.utils.parametrizations.weight_norm(layer, "weight_hh_l0")
    layer.parametrizations.weight_hh_l0.original0.data *= 2


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize(
    "change",
    [
        write_through_data,
        write_through_storage,
        replace_data,
        replace_parameter,
        load_state,
        flatten_into_one_vector,
        normalise_weight,
    ],
)
def test_sees_every_change_of_its_weights(name, change):
    layers, x = twins(name, 3, 4, bidirectional=True), torch.randn(5, 2, 3)
    for layer in layers:
        layer(x)
        change(layer)
    assert_all_close(gradients(layers[0], x), gradients(layers[1], x))


def test_functional_call_uses_the_given_weights():
    ours, theirs = tk.LSTM(3, 4), nn.LSTM(3, 4)
    x = torch.randn(5, 2, 3)
    ours(x)
    assert_all_close(
        flat(torch.func.functional_call(ours, dict(theirs.named_parameters()), x)), flat(theirs(x))
    )


def test_packs_once_for_equal_weights_and_frees_that_with_them(monkeypatch):
    made, make_cell = [], _native.make_cell

    def watched(*arguments):
        cell = make_cell(*arguments)
        made.append(weakref.ref(cell))
        return cell

    monkeypatch.setattr(_native, "make_cell", watched)
    layer, x = tk.LSTM(3, 4), torch.randn(5, 2, 3)
    for _ in range(3):
        gradients(layer, x)
    assert (len(made), alive(made)) == (1, 1)
    del layer
    assert alive(made) == 0


def test_a_tape_is_freed_with_its_backward_or_its_graph(tapes):
    layer, x = tk.GRU(3, 4), torch.randn(5, 2, 3)
    loss = layer(x)[0].sum()
    assert alive(tapes) == 1
    loss.backward()
    assert (len(tapes), alive(tapes)) == (1, 0)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()
    layer(x)
    assert (len(tapes), alive(tapes)) == (2, 0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_keeps_no_tape_without_gradients(mode, tapes):
    layer, x = tk.LSTM(3, 4), torch.randn(5, 2, 3)
    with mode():
        results = flat(layer(x))
    assert not tapes and not any(result.requires_grad for result in results)
    assert_all_equal(results, flat(layer(x)))


@each_kind
@pytest.mark.parametrize("steps, rate", [(5, 0.3), (1, 0)])
def test_retain_graph_gives_the_same_gradients_again(kind, steps, rate):
    layer = LAYERS[kind](3, 4, input_dropout=rate, recurrent_dropout=rate)
    loss = loss_of(flat(layer(torch.randn(steps, 2, 3))))
    first = torch.autograd.grad(loss, list(layer.parameters()), retain_graph=True)
    assert_all_equal(torch.autograd.grad(loss, list(layer.parameters())), first)


def test_a_step_before_the_backward_is_refused():
    layer = tk.LSTM(3, 4)
    loss = layer(torch.randn(5, 2, 3))[0].sum()
    with torch.no_grad():
        layer.weight_hh_l0 += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("kind", ["lstm", "gru", "projected"])
@pytest.mark.parametrize("batch", [1, 11])
def test_a_loop_over_steps_equals_one_call(kind, batch):
    layer, x, resets = LAYERS[kind](3, 21, num_layers=2), torch.randn(5, batch, 3), torch.rand(5, batch) < 0.3

    def loop(x):
        outputs, hx = [], None
        for step, its_resets in zip(x.split(1), resets.split(1), strict=True):
            output, hx = layer(step, hx, resets=its_resets)
            outputs.append(output)
        return torch.cat(outputs), hx

    assert_all_close(gradients(layer, x, loop), gradients(layer, x, lambda x: layer(x, resets=resets)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_drops_the_tape_and_repeats_the_masks(reentrant, tapes):
    layer = tk.LSTM(3, 4, num_layers=2, dropout=0.3, recurrent_dropout=0.3)
    x = torch.randn(5, 2, 3, requires_grad=True)
    torch.manual_seed(1)
    expected = with_gradients([layer(x)[0]], [x, *layer.parameters()])

    torch.manual_seed(1)
    output = checkpoint(lambda x: layer(x)[0], x, use_reentrant=reentrant)
    assert alive(tapes) == 0
    tapes.clear()
    loss_of([output]).backward()
    assert (len(tapes), alive(tapes)) == (layer.num_layers, 0)
    assert_all_equal([output, x.grad, *(parameter.grad for parameter in layer.parameters())], expected)


def test_hooks_may_copy_what_is_saved():
    layer, x = tk.GRU(3, 4), torch.randn(5, 2, 3)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: saved.detach().clone(), lambda copied: copied
    ):
        results = flat(layer(x))
    assert_all_equal(with_gradients(results, layer.parameters()), gradients(layer, x))


def saved_and_loaded(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@each_kind
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it)), saved_and_loaded]
)
def test_a_copy_is_equal_and_independent(kind, duplicate):
    layer, x = LAYERS[kind](3, 4, recurrent_dropout=0.25).eval(), torch.randn(5, 2, 3)
    expected = gradients(layer, x)
    twin = duplicate(layer)
    write_through_data(layer)
    assert_all_equal(gradients(twin, x), expected)
    assert repr(twin) == repr(layer) and "recurrent_dropout=0.25" in repr(twin)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize("x_type", [torch.float32, torch.bfloat16])
def test_autocast_takes_either_type_of_input(name, x_type):
    ours, theirs = twins(name, 20, 80)
    x = torch.randn(5, 12, 20).to(x_type)
    with torch.autocast("cpu", torch.bfloat16):
        results = flat(ours(x))
    assert all(result.dtype == x_type for result in results)
    actual = with_gradients([result.float() for result in results], ours.parameters())
    assert_all_close(actual, gradients(theirs, x.float()), tolerance=0.03)  # the bound of bf16 in docs/rnn.md


@pytest.mark.parametrize("dtype, tolerance", [(torch.bfloat16, 0.03), (torch.float16, 0.002)])
def test_weights_of_sixteen_bits(dtype, tolerance):
    ours, theirs = twins("LSTM", 6, 10, dtype=dtype)
    x = torch.randn(5, 3, 6, dtype=dtype)
    actual = gradients(ours, x)
    assert all(result.dtype == dtype for result in actual)
    assert_all_close([result.float() for result in actual], gradients(theirs.float(), x.float()), tolerance)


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


def test_refuses_a_second_derivative():
    x = torch.randn(5, 2, 3, requires_grad=True)
    output = tk.LSTM(3, 4)(x)[0]
    (d_x,) = torch.autograd.grad(output.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (output.sum() + d_x.square().sum()).backward()


def test_refuses_a_forward_mode_derivative():
    x = torch.randn(5, 2, 3)
    with (
        torch.no_grad(),
        forward_ad.dual_level(),
        pytest.raises(NotImplementedError, match="no forward-mode"),
    ):
        tk.GRU(3, 4)(forward_ad.make_dual(x, x))


def test_refuses_transforms_and_other_layouts():
    layer, x = tk.GRU(3, 4), torch.randn(5, 2, 3)
    for transform in torch.func.grad, torch.func.vmap:
        with pytest.raises(NotImplementedError, match="transforms"):
            transform(lambda x: layer(x)[0].sum())(x)
    with pytest.raises(NotImplementedError, match="batched gradients"):
        torch.autograd.functional.jacobian(lambda x: layer(x)[0], x, vectorize=True)
    with pytest.raises(NotImplementedError, match="sparse"):
        layer(x.to_sparse())
