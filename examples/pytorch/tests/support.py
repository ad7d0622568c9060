"""What the tests of the recurrent layers share."""

import weakref

import pytest
import torch
from torch import nn
from torch.nn.functional import layer_norm, linear
from torch.nn.utils.rnn import PackedSequence

import trainkern_torch as tk

LAYERS = {
    "lstm": tk.LSTM,
    "gru": tk.GRU,
    "projected": lambda *sizes, **options: tk.LSTM(*sizes, proj_size=2, **options),
    "layer_norm": tk.LayerNormLSTM,
}
TOLERANCES = {torch.float32: 2e-5, torch.float64: 1e-12}

each_kind = pytest.mark.parametrize("kind", LAYERS)


def twins(name, *sizes, **options):
    """Our layer and torch.nn's, with equal weights."""
    ours, theirs = getattr(tk, name)(*sizes, **options), getattr(nn, name)(*sizes, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def flat(result):
    """The output and the states of a call, as a list of tensors."""
    output, states = result
    output = output.data if isinstance(output, PackedSequence) else output
    return [output, *(states if isinstance(states, tuple) else [states])]


def random_states(layer, *batch):
    cells = layer.num_layers * (2 if layer.bidirectional else 1)
    widths = [layer.proj_size or layer.hidden_size] + [layer.hidden_size] * (layer.mode == "LSTM")
    dtype = layer.weight_hh_l0.dtype
    return [torch.randn(cells, *batch, width, dtype=dtype, requires_grad=True) for width in widths]


def as_hx(states):
    return None if not states else states[0] if len(states) == 1 else tuple(states)


def loss_of(tensors):
    """Each element gets a gradient of its own."""
    return sum((tensor + i).sin().sum() for i, tensor in enumerate(tensors))


def with_gradients(tensors, inputs):
    return [*tensors, *torch.autograd.grad(loss_of(tensors), list(inputs))]


def watch_results(monkeypatch, module, name):
    """A list that gains a weak reference to each result of the module's function."""
    references, function = [], getattr(module, name)

    def watched(*arguments):
        result = function(*arguments)
        references.append(weakref.ref(result))
        return result

    monkeypatch.setattr(module, name, watched)
    return references


def alive(references):
    return sum(reference() is not None for reference in references)


def gradients(layer, x, call=None):
    return with_gradients(flat(layer(x) if call is None else call(x)), layer.parameters())


def write_through_data(layer):
    layer.weight_hh_l0.data[-1, -1] += 1


def assert_all_close(actual, expected, tolerance=None):
    """An error counts as a share of the tensor's largest element, or of 1 if that is smaller."""
    for got, wanted in zip(actual, expected, strict=True):
        largest = max(1.0, wanted.detach().abs().max().item()) if wanted.numel() else 1.0
        torch.testing.assert_close(
            got, wanted, rtol=0, atol=(tolerance or TOLERANCES[wanted.dtype]) * largest
        )


def assert_all_equal(actual, expected):
    torch.testing.assert_close(list(actual), list(expected), rtol=0, atol=0)


def plain_step(layer, suffix, x, masked_h, states):
    """The equations of one cell. Returns its new states."""

    def weight(stem):
        return getattr(layer, stem + suffix, None)

    def norm(value, gain, bias=None):
        return value if gain is None else layer_norm(value, gain.shape, gain, bias)

    from_x = norm(linear(x, weight("weight_ih")), weight("input_gain"))
    from_h = norm(linear(masked_h, weight("weight_hh")), weight("recurrent_gain"))
    if layer.bias:
        from_x, from_h = from_x + weight("bias_ih"), from_h + weight("bias_hh")
    if layer.mode == "GRU":
        (x_r, x_z, x_n), (h_r, h_z, h_n) = from_x.chunk(3, 1), from_h.chunk(3, 1)
        z = (x_z + h_z).sigmoid()
        return [z * states[0] + (1 - z) * (x_n + (x_r + h_r).sigmoid() * h_n).tanh()]
    i, f, g, o = (from_x + from_h).chunk(4, 1)
    c = f.sigmoid() * states[1] + i.sigmoid() * g.tanh()
    h = o.sigmoid() * norm(c, weight("c_gain"), weight("c_bias")).tanh()
    return [linear(h, weight("weight_hr")) if layer.proj_size else h, c]


def plain_masks(layer, x, h):
    """Draws the two masks of one cell from the generator, as the layer does."""
    if not layer.training or layer.input_dropout == layer.recurrent_dropout == 0:
        return 1, 1
    masks = []
    rates = layer.input_dropout, layer.recurrent_dropout
    for seed, rate, like in zip(torch.randint(2**63 - 1, (2,)), rates, (x[0], h), strict=True):
        ones = torch.ones_like(like[:1] if layer.shared_by_batch else like)
        masks.append(torch.ops.trainkern.bias_dropout_add(ones, None, 0 * ones, seed, rate))
    return masks


def plain_run(layer, x, states, lengths=None, resets=None):
    """A loop over the steps of a time-major batch. Returns what flat() gives for the layer's own result."""
    steps, batch, _ = x.shape
    valid = torch.arange(steps).unsqueeze(1) < torch.as_tensor(
        [steps] * batch if lengths is None else lengths
    )
    starts = torch.zeros_like(valid) if resets is None else resets.bool() & valid
    directions = ["", "_reverse"] if layer.bidirectional else [""]
    finals = []
    for depth in range(layer.num_layers):
        outputs = []
        for direction in directions:
            own = [state[len(finals)] for state in states]
            input_mask, recurrent_mask = plain_masks(layer, x, own[0])
            y = [None] * steps
            for t in reversed(range(steps)) if direction else range(steps):
                boundary = t + 1 if direction else t
                if boundary < steps:
                    own = [state * ~starts[boundary, :, None] for state in own]
                new = plain_step(
                    layer, f"_l{depth}{direction}", x[t] * input_mask, own[0] * recurrent_mask, own
                )
                own = [torch.where(valid[t, :, None], *pair) for pair in zip(new, own, strict=True)]
                y[t] = new[0] * valid[t, :, None]
            outputs.append(torch.stack(y))
            finals.append(own)
        x = torch.cat(outputs, 2)
    return [x, *(torch.stack(state) for state in zip(*finals, strict=True))]
