"""The cells of rnn/cells, written again in PyTorch, with masks and padding."""

from collections.abc import Callable, Iterator

import torch
from draws import Case, Tensors, gradients_of, leaf, normal
from torch import Tensor
from torch.nn import functional

STEPS, BATCH, INPUTS, UNITS, PROJECTION, HEADS, RATE = 6, 3, 5, 18, 7, 3, 0.25
LENGTHS = 6, 2, 4

# From the weights, x through its mask, h through its mask, h and c, to the new h and c.
Step = Callable[[Tensors, Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def norm(x: Tensor, gain: Tensor, shift: Tensor | None = None) -> Tensor:
    return functional.layer_norm(x, x.shape[1:], gain, shift)


def simple_rnn(w: Tensors, x: Tensor, dropped_h: Tensor, _h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    return (x @ w["kernel"] + dropped_h @ w["recurrent_kernel"] + w["bias"]).tanh(), c


def layer_norm_lstm(w: Tensors, x: Tensor, dropped_h: Tensor, _h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    sums = norm(x @ w["kernel"], w["input_gain"]) + norm(
        dropped_h @ w["recurrent_kernel"], w["recurrent_gain"]
    )
    i, f, g, o = (sums + w["bias"]).chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * norm(c, w["c_gain"], w["c_bias"]).tanh(), c


def layer_norm_gru(w: Tensors, x: Tensor, dropped_h: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    def from_x(part: slice) -> Tensor:
        return norm(x @ w["kernel"][:, part], w["input_gain"][part], w["bias"][part])

    def from_h(part: slice) -> Tensor:
        return norm(
            dropped_h @ w["recurrent_kernel"][:, part], w["recurrent_gain"][part], w["recurrent_bias"][part]
        )

    gates, candidate = slice(2 * UNITS), slice(2 * UNITS, None)
    z, r = (from_x(gates) + from_h(gates)).sigmoid().chunk(2, 1)
    return (1 - z) * h + z * (from_x(candidate) + r * from_h(candidate)).tanh(), c


def projected_lstm(w: Tensors, x: Tensor, dropped_h: Tensor, _h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = (x @ w["kernel"] + dropped_h @ w["recurrent_kernel"] + w["bias"]).chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return (o.sigmoid() * c.tanh()) @ w["projection"], c


def min_gru(w: Tensors, x: Tensor, _dropped_h: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    z, g = (x @ w["kernel"] + w["bias"]).chunk(2, 1)
    return (1 - z.sigmoid()) * h + z.sigmoid() * g, c


def slstm(w: Tensors, x: Tensor, dropped_h: Tensor, _h: Tensor, rest: Tensor) -> tuple[Tensor, Tensor]:
    c, n, m = rest.chunk(3, 1)
    recurrent = torch.cat([torch.block_diag(*w[f"recurrent_{gate}"].chunk(HEADS)) for gate in "ifzo"], 1)
    i, f, z, o = (x @ w["kernel"] + dropped_h @ recurrent + w["bias"]).chunk(4, 1)
    new_m = torch.maximum(functional.logsigmoid(f) + m, i)
    i, f = (i - new_m).exp(), (functional.logsigmoid(f) + m - new_m).exp()
    c, n = f * c + i * z.tanh(), f * n + i
    return o.sigmoid() * c / n, torch.cat([c, n, new_m], 1)


def augru(w: Tensors, x: Tensor, dropped_h: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    x_u, x_r, x_g = (x[:, :-1] @ w["kernel"] + w["bias"]).chunk(3, 1)
    h_u, h_r, h_g = (dropped_h @ w["recurrent_kernel"]).chunk(3, 1)
    u = x[:, -1:] * (x_u + h_u).sigmoid()
    return (1 - u) * h + u * (x_g + (x_r + h_r).sigmoid() * h_g).tanh(), c


def solve(step: Step, shapes: dict[str, tuple[int, ...]], h_size: int = UNITS, c_size: int = 0) -> Case:
    inputs = {
        name: normal(*shape, scale=shape[0] ** -0.5 if len(shape) == 2 else 1)
        for name, shape in shapes.items()
    }
    inputs |= {"x": normal(STEPS, BATCH, INPUTS), "h0": normal(BATCH, h_size)}
    if c_size:
        inputs["c0"] = 0.5 + torch.rand(BATCH, c_size)
    leaves = {name: leaf(value) for name, value in inputs.items()}
    inputs["lengths"] = torch.tensor(LENGTHS, dtype=torch.int32)

    # The mask of x leaves out what the kernel does not multiply: an attention score.
    x_factor = torch.ones(BATCH, INPUTS, dtype=torch.float64)
    inputs["input_masks"] = torch.rand(1, BATCH, shapes["kernel"][0]) > RATE
    x_factor[:, : shapes["kernel"][0]] = inputs["input_masks"][0].double() / (1 - RATE)
    kept_h = torch.rand(1, BATCH, h_size) > RATE
    if step is not min_gru:
        inputs["recurrent_masks"] = kept_h

    h, c = leaves["h0"], leaves.get("c0", torch.zeros(BATCH, 0))
    outputs = []
    for t, x in enumerate(leaves["x"]):
        valid = (t < inputs["lengths"])[:, None]
        new_h, new_c = step(leaves, x * x_factor, h * kept_h[0] / (1 - RATE), h, c)
        h, c = new_h.where(valid, h), new_c.where(valid, c)
        outputs.append(h * valid)

    expected = {"y": torch.stack(outputs), "h": h} | ({"c": c} if c_size else {})
    inputs |= {f"d_{name}": normal(*value.shape) for name, value in expected.items()}
    loss = torch.stack([(value * inputs[f"d_{name}"]).sum() for name, value in expected.items()]).sum()
    options = {"units": UNITS, "projection": PROJECTION, "heads": HEADS, "rate": RATE}
    return Case("traced", step.__name__, options, inputs, expected | gradients_of(loss, leaves))


def cases() -> Iterator[Case]:
    n = UNITS

    def usual(gates: int, inputs: int = INPUTS, h_size: int = n) -> dict[str, tuple[int, ...]]:
        return {"kernel": (inputs, gates * n), "recurrent_kernel": (h_size, gates * n), "bias": (gates * n,)}

    def vectors(size: int, *names: str) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(names, (size,))

    yield solve(simple_rnn, usual(1))
    gains = vectors(4 * n, "input_gain", "recurrent_gain") | vectors(n, "c_gain", "c_bias")
    yield solve(layer_norm_lstm, usual(4) | gains, c_size=n)
    yield solve(layer_norm_gru, usual(3) | vectors(3 * n, "input_gain", "recurrent_gain", "recurrent_bias"))
    yield solve(projected_lstm, usual(4, h_size=PROJECTION) | {"projection": (n, PROJECTION)}, PROJECTION, n)
    yield solve(min_gru, {"kernel": (INPUTS, 2 * n), "bias": (2 * n,)})
    heads: dict[str, tuple[int, ...]] = {f"recurrent_{gate}": (n, n // HEADS) for gate in "ifzo"}
    yield solve(slstm, {"kernel": (INPUTS, 4 * n), "bias": (4 * n,), **heads}, c_size=3 * n)
    yield solve(augru, usual(3, inputs=INPUTS - 1))
