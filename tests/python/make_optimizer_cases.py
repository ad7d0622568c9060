"""Trains a small model for 20 steps with PyTorch's optimizers, and stores the results for torch_test.cpp.

Needs torch and safetensors:

    python tests/python/make_optimizer_cases.py tests/optim/torch_steps.safetensors

The model is out = embedding(ids) @ kernel + bias, plus `rare` at some steps, and its loss is half the squared
error. The kernel starts at zero, so the first gradient of `scale`, which multiplies the embedding's rows, is
exactly zero.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

STEPS, BATCH, ROWS, INPUTS, OUTPUTS = 20, 4, 12, 5, 3
RARE_STEPS = 2, 3, 9, 16
# Adam and SparseAdam add it at different places, and one trainkern::Adam at one. This is too small to tell.
EPSILON = 1e-12


@dataclass(frozen=True)
class Case:
    """With groups, the bias has no decay, `rare` half the learning rate and the embedding twice it.

    SparseAdam and Adagrad take no decay for a sparse gradient, so under those the embedding has none.
    """

    optimizer: str
    learning_rate: float
    momentum: float = 0
    nesterov: bool = False
    weight_decay: float = 0
    groups: bool = False
    set_to_none: bool = True
    initial_accumulator: float = 0
    learning_rate_decay: float = 0


# As in torch_test.cpp.
CASES = {
    "sgd": Case("SGD", 0.05),
    "sgd_momentum": Case("SGD", 0.02, momentum=0.9),
    "sgd_nesterov_groups": Case("SGD", 0.02, momentum=0.8, nesterov=True, weight_decay=0.1, groups=True),
    "sgd_zeroed": Case("SGD", 0.02, momentum=0.9, weight_decay=0.1, set_to_none=False),
    "adam": Case("Adam", 0.05),
    "adamw_groups": Case("AdamW", 0.05, weight_decay=0.1, groups=True),
    "adamw_zeroed": Case("AdamW", 0.05, weight_decay=0.1, groups=True, set_to_none=False),
    "adagrad": Case("Adagrad", 0.1),
    "adagrad_groups": Case(
        "Adagrad", 0.1, weight_decay=0.1, groups=True, initial_accumulator=0.1, learning_rate_decay=0.05
    ),
}


def make_inputs() -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(1)
    return {
        "ids": torch.randint(ROWS, (STEPS, BATCH), generator=generator),
        "targets": torch.randn(STEPS * BATCH, OUTPUTS, generator=generator),
        "uses_rare": torch.tensor([step in RARE_STEPS for step in range(STEPS)]),
        "start.table.embeddings": torch.randn(ROWS, INPUTS, generator=generator) / 2,
        "start.scale": torch.ones(INPUTS),
        "start.kernel": torch.zeros(INPUTS, OUTPUTS),
        "start.bias": torch.randn(OUTPUTS, generator=generator),
        "start.rare": torch.randn(OUTPUTS, generator=generator),
    }


def own_options(case: Case) -> dict[str, Any]:
    """Those that not every optimizer has."""
    if case.optimizer == "SGD":
        return {"momentum": case.momentum, "nesterov": case.nesterov}
    if case.optimizer == "Adagrad":
        return {"initial_accumulator_value": case.initial_accumulator, "lr_decay": case.learning_rate_decay}
    return {"eps": EPSILON}


def dense_optimizer(case: Case, weights: dict[str, torch.Tensor]) -> torch.optim.Optimizer:
    groups: Sequence[dict[str, Any]] = [
        {"params": [weights["scale"], weights["kernel"]]},
        {"params": [weights["bias"]], "weight_decay": 0 if case.groups else case.weight_decay},
        {"params": [weights["rare"]], "lr": case.learning_rate * (0.5 if case.groups else 1)},
    ]
    return getattr(torch.optim, case.optimizer)(
        groups, lr=case.learning_rate, weight_decay=case.weight_decay, **own_options(case)
    )


def table_stepper(case: Case, table: torch.Tensor) -> Callable[[], None]:
    """For SGD, its equations on the touched rows alone: PyTorch's momentum moves all rows."""
    learning_rate = case.learning_rate * (2 if case.groups else 1)
    if case.optimizer != "SGD":
        sparse = getattr(torch.optim, "Adagrad" if case.optimizer == "Adagrad" else "SparseAdam")
        step: Callable[[], None] = sparse([table], lr=learning_rate, **own_options(case)).step
        return step
    momentum = torch.zeros_like(table)

    def lazy_sgd() -> None:
        gradient = table.grad.coalesce()
        rows = gradient.indices()[0]
        g = gradient.values() + case.weight_decay * table.data[rows]
        momentum[rows] = case.momentum * momentum[rows] + g
        table.data[rows] -= learning_rate * (
            g + case.momentum * momentum[rows] if case.nesterov else momentum[rows]
        )

    return lazy_sgd


def train(case: Case, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    weights = {
        name.removeprefix("start."): value.clone().requires_grad_()
        for name, value in inputs.items()
        if name.startswith("start.")
    }
    table = weights["table.embeddings"]
    optimizer = dense_optimizer(case, weights)
    step_table = table_stepper(case, table)
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad(set_to_none=case.set_to_none)
        table.grad = None
        rows = torch.nn.functional.embedding(inputs["ids"][step], table, sparse=True)
        out = (rows * weights["scale"]) @ weights["kernel"] + weights["bias"]
        if step in RARE_STEPS:
            out = out + weights["rare"]
        loss = (out - inputs["targets"][step * BATCH : (step + 1) * BATCH]).square().sum() / 2
        loss.backward()
        optimizer.step()
        step_table()
        losses.append(loss.detach())
    return {name: value.detach() for name, value in weights.items()} | {"losses": torch.stack(losses)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    inputs = make_inputs()
    results = {
        f"{name}.{part}": value for name, case in CASES.items() for part, value in train(case, inputs).items()
    }
    save_file(inputs | results, parser.parse_args().file, metadata={"torch": str(torch.__version__)})


if __name__ == "__main__":
    main()
