"""Checks that safetensors opens trainkern's files, and that PyTorch gives its outputs from its exports.

Needs torch and safetensors, and the program that the CMake target interop_export builds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

# As in export.cpp.
BATCH, INPUTS, UNITS = 3, 5, 7
MODELS: dict[str, torch.nn.RNNBase] = {
    "lstm": torch.nn.LSTM(INPUTS, UNITS),
    "gru": torch.nn.GRU(INPUTS, UNITS),
    "gru_no_bias": torch.nn.GRU(INPUTS, UNITS, bias=False, bidirectional=True),
    "lstm_stack": torch.nn.LSTM(INPUTS, UNITS, num_layers=2, bidirectional=True),
    "gru_stack": torch.nn.GRU(INPUTS, UNITS, num_layers=3, bidirectional=True),
}
TOLERANCE = 2e-5


def check(folder: Path, name: str, model: torch.nn.RNNBase) -> bool:
    path = folder / f"{name}.safetensors"
    tensors = load_file(path)
    with safe_open(path, "pt") as file:
        intact = file.metadata()["name"] == name and tensors["narrow"].tolist() == [0, 1.5, 0]

    model.load_state_dict(load_file(folder / f"{name}.torch.safetensors"), strict=True)
    with torch.no_grad():
        expected = model(tensors["x"].view(-1, BATCH, INPUTS))[0].flatten(0, 1)
    error = float((tensors["y"] - expected).abs().max() / expected.abs().max())

    passed = intact and error <= TOLERANCE
    print(f"{name}: {len(tensors)} tensors, relative error {error:.1e}, {'ok' if passed else 'FAILED'}")
    return passed


def make_tagger() -> torch.nn.Module:
    model = torch.nn.Module()
    model.words = torch.nn.Embedding(9, INPUTS)
    model.rnn = torch.nn.GRU(INPUTS, INPUTS)
    model.output = model.words.weight
    model.register_buffer("scale", torch.rand(()))
    return model


def write_split(folder: Path, model: torch.nn.Module) -> None:
    """A file for each tensor, with the tied weight under its second name alone."""
    tensors = {name: value for name, value in model.state_dict().items() if name != "words.weight"}
    for name, value in tensors.items():
        save_file({name: value}, folder / f"{name}.safetensors")
    index = {"weight_map": {name: f"{name}.safetensors" for name in tensors}}
    (folder / "tagger.safetensors.index.json").write_text(json.dumps(index, indent=2))


def write_cell(folder: Path, cell: torch.nn.LSTMCell) -> None:
    """Beside tensors of types that trainkern only copies."""
    raw = torch.arange(8, dtype=torch.uint8)
    types = torch.complex64, torch.float8_e8m0fnu, torch.float8_e4m3fnuz, torch.float4_e2m1fn_x2
    others = {str(dtype): raw.clone().view(dtype) for dtype in types}
    save_file({**cell.state_dict(prefix="cell."), **others}, folder / "cell.safetensors")


def came_back(folder: Path, tagger: torch.nn.Module, cell: torch.nn.LSTMCell) -> bool:
    new_tagger, new_cell = make_tagger(), torch.nn.LSTMCell(INPUTS, UNITS)
    new_tagger.load_state_dict(load_file(folder / "tagger.safetensors"), strict=True)
    tensors = load_file(folder / "cell.again.safetensors")
    new_cell.load_state_dict({name: tensors.pop(f"cell.{name}") for name in cell.state_dict()})
    x = torch.rand(BATCH, INPUTS)
    passed = (
        all(torch.equal(value, new_tagger.state_dict()[name]) for name, value in tagger.state_dict().items())
        and torch.allclose(cell(x)[0], new_cell(x)[0], atol=TOLERANCE)
        and [value.view(torch.uint8).tolist() for value in tensors.values()] == 4 * [list(range(8))]
    )
    print(f"a split model and a cell: {'ok' if passed else 'FAILED'}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interop_export", type=Path, help="the built program")
    program = parser.parse_args().interop_export.resolve()
    with tempfile.TemporaryDirectory() as folder:
        tagger, cell = make_tagger(), torch.nn.LSTMCell(INPUTS, UNITS)
        write_split(Path(folder), tagger)
        write_cell(Path(folder), cell)
        subprocess.run([program, folder], check=True)
        results = [check(Path(folder), name, model) for name, model in MODELS.items()]
        results.append(came_back(Path(folder), tagger, cell))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
