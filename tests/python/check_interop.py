"""Checks that safetensors opens trainkern's files, and that PyTorch gives its outputs from its exports.

Needs torch and safetensors, and the program that the CMake target interop_export builds.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file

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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interop_export", type=Path, help="the built program")
    program = parser.parse_args().interop_export.resolve()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([program, folder], check=True)
        results = [check(Path(folder), name, model) for name, model in MODELS.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
