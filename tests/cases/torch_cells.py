"""PyTorch's stacked, bidirectional nn.LSTM and nn.GRU on a packed sequence, with their state_dict."""

from collections.abc import Iterator

import torch
from draws import Case, normal
from torch.nn.utils import rnn

LAYERS, STEPS, INPUTS, UNITS = 3, 7, 5, 6
LENGTHS = 4, 7, 1, 6


def solve(kind: str, states: str) -> Case:
    network = getattr(torch.nn, kind.upper())(INPUTS, UNITS, num_layers=LAYERS, bidirectional=True)
    inputs = {name: value.clone() for name, value in network.state_dict().items()}
    inputs["x"] = normal(STEPS, len(LENGTHS), INPUTS)
    inputs["lengths"] = torch.tensor(LENGTHS, dtype=torch.int32)
    inputs |= {f"{state}0": normal(2 * LAYERS, len(LENGTHS), UNITS) for state in states}

    packed = rnn.pack_padded_sequence(inputs["x"].double(), LENGTHS, enforce_sorted=False)
    initial = tuple(inputs[f"{state}0"].double() for state in states)
    output, final = network.double()(packed, initial if kind == "lstm" else initial[0])
    expected = dict(zip(states, final if kind == "lstm" else [final], strict=True))
    expected["y"], _ = rnn.pad_packed_sequence(output)
    return Case(f"torch_{kind}", "three_layers", {"num_layers": LAYERS}, inputs, expected)


def cases() -> Iterator[Case]:
    yield solve("lstm", "hc")
    yield solve("gru", "h")
