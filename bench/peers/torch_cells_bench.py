"""Our other cells as PyTorch's users write them: the input's product at once, and then a loop over steps.

They do the work of bench/rnn/cells_bench.cpp, with both dropouts at 0.1.
"""

from collections.abc import Callable

import torch
from serve import Step
from torch import Tensor, nn
from torch.nn import functional

State = tuple[Tensor, ...]  # h comes first
RATE, PROJECTION, HEADS = 0.1, 128, 4


class Cell(nn.Module):  # type: ignore[misc]  # mypy runs without PyTorch
    """A subclass gives the sums that depend on x alone, and one step."""

    gates, states = 1, 1

    def __init__(self, inputs: int, units: int, h_size: int = 0) -> None:
        super().__init__()
        self.units, self.h_size = units, h_size or units
        self.kernel = nn.Linear(inputs, self.gates * units)
        self.recurrent_kernel = nn.Linear(self.h_size, self.gates * units, bias=False)

    def sums(self, x: Tensor) -> Tensor:
        return functional.linear(x * mask_for(x[0]), self.kernel.weight, self.kernel.bias)

    def step(self, sums: Tensor, dropped_h: Tensor, state: State) -> State:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        widths = [self.h_size] + [self.units] * (self.states - 1)
        state = tuple(x.new_zeros(x.shape[1], width) for width in widths)
        mask = mask_for(state[0])
        outputs = []
        for sums in self.sums(x).unbind():
            state = self.step(sums, state[0] * mask, state)
            outputs.append(state[0])
        return torch.stack(outputs)


def mask_for(rows: Tensor) -> Tensor:
    return functional.dropout(torch.ones_like(rows), RATE)


def lstm_gates(sums: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """The output gate and the new c."""
    i, f, g, o = sums.chunk(4, 1)
    return o.sigmoid(), f.sigmoid() * c + i.sigmoid() * g.tanh()


class SimpleRnn(Cell):
    def step(self, sums: Tensor, dropped_h: Tensor, _state: State) -> State:
        return ((sums + self.recurrent_kernel(dropped_h)).tanh(),)


class LayerNormLstm(Cell):
    gates, states = 4, 2

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__(inputs, units)
        self.x_norm, self.h_norm, self.c_norm = (nn.LayerNorm(size * units) for size in (4, 4, 1))

    def sums(self, x: Tensor) -> Tensor:
        return self.x_norm.forward(super().sums(x))

    def step(self, sums: Tensor, dropped_h: Tensor, state: State) -> State:
        o, c = lstm_gates(sums + self.h_norm(self.recurrent_kernel(dropped_h)), state[1])
        return o * self.c_norm(c).tanh(), c


class LayerNormGru(Cell):
    gates = 3

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__(inputs, units)
        self.norms = nn.ModuleList(nn.LayerNorm(size * units) for size in (2, 1, 2, 1))

    def sums(self, x: Tensor) -> Tensor:
        gates, candidate = super().sums(x).split(2 * self.units, -1)
        return torch.cat([self.norms[0](gates), self.norms[1](candidate)], -1)

    def step(self, sums: Tensor, dropped_h: Tensor, state: State) -> State:
        x_gates, x_candidate = sums.split(2 * self.units, 1)
        h_gates, h_candidate = self.recurrent_kernel(dropped_h).split(2 * self.units, 1)
        z, r = (x_gates + self.norms[2](h_gates)).sigmoid().chunk(2, 1)
        return (state[0].lerp((x_candidate + r * self.norms[3](h_candidate)).tanh(), z),)


class ProjectedLstm(Cell):
    gates, states = 4, 2

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__(inputs, units, PROJECTION)
        self.projection = nn.Linear(units, PROJECTION, bias=False)

    def step(self, sums: Tensor, dropped_h: Tensor, state: State) -> State:
        o, c = lstm_gates(sums + self.recurrent_kernel(dropped_h), state[1])
        return self.projection(o * c.tanh()), c


class MinGru(Cell):
    gates = 2

    def forward(self, x: Tensor) -> Tensor:
        z, g = self.sums(x).chunk(2, -1)
        h = x.new_zeros(x.shape[1], self.units)
        outputs = []
        for gate, candidate in zip(z.sigmoid().unbind(), g.unbind(), strict=True):
            h = h.lerp(candidate, gate)
            outputs.append(h)
        return torch.stack(outputs)


class Slstm(Cell):
    gates, states = 4, 4

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__(inputs, units)
        self.heads = nn.Parameter(0.05 * torch.randn(HEADS, units // HEADS, 4 * units // HEADS))

    def step(self, sums: Tensor, dropped_h: Tensor, state: State) -> State:
        by_head = dropped_h.unflatten(1, (HEADS, -1)).transpose(0, 1) @ self.heads
        i, f, z, o = (sums + by_head.unflatten(2, (4, -1)).permute(1, 2, 0, 3).flatten(1)).chunk(4, 1)
        _, c, n, m = state
        log_f = functional.logsigmoid(f) + m
        m = torch.maximum(log_f, i)
        i, f = (i - m).exp(), (log_f - m).exp()
        c, n = f * c + i * z.tanh(), f * n + i
        return o.sigmoid() * c / n, c, n, m


class Augru(Cell):
    gates = 3

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__(inputs - 1, units)

    def sums(self, x: Tensor) -> Tensor:
        return torch.cat([super().sums(x[..., :-1]), x[..., -1:]], -1)

    def step(self, sums: Tensor, dropped_h: Tensor, state: State) -> State:
        x_u, x_r, x_g, attention = sums.split(self.units, 1)
        h_u, h_r, h_g = self.recurrent_kernel(dropped_h).chunk(3, 1)
        candidate = (x_g + (x_r + h_r).sigmoid() * h_g).tanh()
        return (state[0].lerp(candidate, attention * (x_u + h_u).sigmoid()),)


CELLS: dict[str, Callable[[int, int], Cell]] = {
    "simple_rnn": SimpleRnn,
    "layer_norm_lstm": LayerNormLstm,
    "layer_norm_gru": LayerNormGru,
    "projected_lstm": ProjectedLstm,
    "min_gru": MinGru,
    "slstm": Slstm,
    "augru": Augru,
}


def train_cell(name: str, steps: int, batch: int, inputs: int, units: int) -> Step:
    """Forward and all gradients."""
    cell = CELLS[name](inputs, units)
    x = torch.rand(steps, batch, inputs, requires_grad=True)
    d_y = torch.randn(steps, batch, cell.h_size)

    def step() -> None:
        x.grad = None
        cell(x).backward(d_y)

    return step


def amplifier_step(units: int) -> Step:
    """A whole step of an nn.LSTM of one input and a Linear of one output, over 1,000 steps at batch 40."""
    lstm, head = nn.LSTM(1, units), nn.Linear(units, 1)
    x, target = torch.rand(2, 1000, 40, 1) - 0.5
    adam = torch.optim.Adam([*lstm.parameters(), *head.parameters()])

    def step() -> None:
        adam.zero_grad()
        functional.mse_loss(head(lstm(x)[0]), target).backward()
        adam.step()

    return step
