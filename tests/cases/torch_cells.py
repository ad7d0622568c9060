"""PyTorch's stacked, bidirectional nn.LSTM, nn.GRU and nn.RNN on a packed sequence, with their state_dict."""

from collections.abc import Iterator

import torch
from draws import Case, normal
from torch.nn.utils import rnn

LAYERS, STEPS, INPUTS, UNITS = 3, 7, 5, 6
LENGTHS = 4, 7, 1, 6


def solve(kind: str, states: str, name: str = "", **more: object) -> Case:
    network = getattr(torch.nn, kind.upper())(INPUTS, UNITS, num_layers=LAYERS, bidirectional=True, **more)
    inputs = {path: value.clone() for path, value in network.state_dict().items()}
    inputs["x"] = normal(STEPS, len(LENGTHS), INPUTS)
    inputs["lengths"] = torch.tensor(LENGTHS, dtype=torch.int32)
    sizes = {"h": network.proj_size or UNITS, "c": UNITS}
    inputs |= {f"{state}0": normal(2 * LAYERS, len(LENGTHS), sizes[state]) for state in states}

    packed = rnn.pack_padded_sequence(inputs["x"].double(), LENGTHS, enforce_sorted=False)
    initial = tuple(inputs[f"{state}0"].double() for state in states)
    output, final = network.double()(packed, initial if kind == "lstm" else initial[0])
    expected = dict(zip(states, final if kind == "lstm" else [final], strict=True))
    expected["y"], _ = rnn.pad_packed_sequence(output)
    return Case(f"torch_{name or kind}", "three_layers", {"num_layers": LAYERS, **more}, inputs, expected)


def cases() -> Iterator[Case]:
    yield solve("lstm", "hc")
    yield solve("gru", "h")
    yield solve("rnn", "h", "tanh_rnn")
    yield solve("rnn", "h", "relu_rnn", nonlinearity="relu")
    yield solve("lstm", "hc", "projected_lstm", proj_size=4)
