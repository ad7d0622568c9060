"""What a reference case is, and its random inputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Case:
    """Inputs hold float32 values. Those of the kernels have their results computed in float64."""

    kind: str
    name: str
    options: Mapping[str, object]
    inputs: Tensors
    expected: Tensors


def normal(*shape: int, scale: float = 1) -> torch.Tensor:
    return scale * torch.randn(shape, dtype=torch.float32)


def leaf(tensor: torch.Tensor) -> torch.Tensor:
    """A copy in float64 that autograd differentiates for."""
    return tensor.double().requires_grad_()


def gradients_of(loss: torch.Tensor, leaves: Tensors) -> Tensors:
    found = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
    return {f"d_{name}": gradient for name, gradient in zip(leaves, found, strict=True)}
