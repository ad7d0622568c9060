"""Writes the cases that hold the kernels to Keras and PyTorch. It needs the packages of requirements.txt.

    python tests/cases/generate.py tests/cases/data

A case is the file KIND_NAME.safetensors. Its options are the metadata, and its results the tensors
expected.*. To test other draws too, give another --seed and folder, and name that in TRAINKERN_CASES.
"""

import argparse
import os
from importlib import import_module, metadata
from pathlib import Path

import torch
from draws import Case
from safetensors.torch import save_file


def write(case: Case, folder: Path) -> None:
    options = {name: str(value).lower() for name, value in case.options.items()}
    versions = {package: metadata.version(package) for package in ("keras", "torch")}
    tensors = case.inputs | {f"expected.{name}": value for name, value in case.expected.items()}
    save_file(
        {name: value.detach().contiguous().clone() for name, value in tensors.items()},
        folder / f"{case.kind}_{case.name}.safetensors",
        metadata={"kind": case.kind, **options, **versions},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    # Keras reads these as it is imported. By default it multiplies float64 matrices in float32.
    os.environ |= {"KERAS_BACKEND": "torch", "KERAS_X64_MODE": "explicit_x64"}
    for source in "keras_cells", "torch_cells", "traced_cells", "dropout", "tables", "porting", "conventions":
        cases = import_module(source).cases
        torch.manual_seed(arguments.seed)
        for case in cases():
            write(case, arguments.folder)


if __name__ == "__main__":
    main()
