"""Adam for sparse gradients."""

import math
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from trainkern_torch import _bridge, _native
from trainkern_torch._bridge import compute_type, read, write

_MOMENTS = "exp_avg", "exp_avg_sq"


class LazyAdam(torch.optim.Optimizer):
    """torch.optim.SparseAdam, with its arguments, its numbers and its state_dict.

    weight_decay is decoupled, as AdamW's is, and reaches only the rows that a step has gradients for. A
    table of bfloat16 or float16 has float32 moments, and is rounded stochastically.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        *,
        weight_decay: float = 0.0,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize, "weight_decay": weight_decay}
        _check_options(defaults)
        super().__init__(params, defaults)
        for group in self.param_groups:
            _check_options(group)
            if any(parameter.is_sparse or parameter.is_complex() for parameter in group["params"]):
                raise ValueError(
                    "LazyAdam takes dense parameters of a real type; only their gradients are sparse"
                )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """It also takes that of a SparseAdam, whose groups then get this optimizer's default weight_decay."""
        # Optimizer would round the moments of a 16-bit table to its type, so they go around it.
        parameters = dict(zip(_params(state_dict["param_groups"]), _params(self.param_groups), strict=False))
        states = dict(state_dict["state"])
        narrow = [number for number, p in parameters.items() if p.element_size() == 2 and states.get(number)]
        withheld = {parameters[number]: states.pop(number) for number in narrow}
        super().load_state_dict({**state_dict, "state": states})
        for parameter, state in withheld.items():
            self.state[parameter] = state | {
                name: state[name].to(torch.float32, copy=True) for name in _MOMENTS
            }
        for group in self.param_groups:
            group.setdefault("weight_decay", self.defaults["weight_decay"])

    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Checks all options and the kinds of all gradients before it changes a parameter."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()

        stepped = [(p, group) for group in self.param_groups for p in group["params"] if p.grad is not None]
        for parameter, group in stepped:
            _check_options(group)
            _bridge.check_supported([parameter])
            if not parameter.grad.is_sparse:
                raise RuntimeError(
                    "LazyAdam does not support dense gradients: give the embedding sparse=True, or use Adam"
                )
        with torch.no_grad():
            for parameter, group in stepped:
                self._step(parameter, group)
        return loss

    def _step(self, parameter: Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            state["step"] = 0
            for name in _MOMENTS:
                state[name] = _zero_moments(parameter)

        # The kernel merges equal ids itself, so the gradient need not be coalesced.
        indices, values = parameter.grad._indices(), parameter.grad._values()
        tensors = (
            parameter,
            state["exp_avg"],
            state["exp_avg_sq"],
            indices,
            -values if group["maximize"] else values,
        )
        options = float(group["lr"]), *map(float, group["betas"]), group["eps"], group["weight_decay"]
        torch.ops.trainkern.lazy_adam_step.default(*tensors, int(state["step"]) + 1, *options)
        state["step"] += 1


def _zero_moments(table: Tensor) -> Tensor:
    """On huge pages, since a step's scattered rows would otherwise each miss the TLB."""
    moments = table.new_empty(table.shape, dtype=compute_type(table.dtype))
    if _bridge.can_skip_dispatcher([moments]) and moments.numel() > 0:
        _native.advise_huge_pages(write(moments.view(-1).view(torch.uint8)))
    return moments.zero_()


def _params(groups: Iterable[dict[str, Any]]) -> Iterable[Any]:
    return chain.from_iterable(group["params"] for group in groups)


def _check_options(group: dict[str, Any]) -> None:
    def check(name: str, holds: bool, allowed: str) -> None:
        if not holds:
            raise ValueError(f"LazyAdam: {name} is {group[name]}, but must be {allowed}")

    check("lr", 0 <= float(group["lr"]) <= 10, "in [0, 10]")
    check(
        "betas", len(group["betas"]) == 2 and all(0 <= beta < 1 for beta in group["betas"]), "two in [0, 1)"
    )
    check("eps", 0 < group["eps"] <= 1, "in (0, 1]")
    check("weight_decay", 0 <= group["weight_decay"] < math.inf, "finite and not negative")


def _lazy_adam_step(
    table: Tensor,
    momentum: Tensor,
    velocity: Tensor,
    indices: Tensor,
    values: Tensor,
    *step: Any,
) -> None:
    """indices and values are those of a sparse gradient, whose sparse axes together number the rows."""
    sparse_axes, count = indices.shape
    rows, cols = math.prod(table.shape[:sparse_axes]), math.prod(table.shape[sparse_axes:])
    ids = indices[0] if sparse_axes > 0 else indices.new_zeros(count)
    for axis in range(1, sparse_axes):
        ids = ids * table.shape[axis] + indices[axis]

    written = table, momentum, velocity
    contiguous = [tensor.contiguous() for tensor in written]
    weights, first, second = (write(tensor.view(rows, cols)) for tensor in contiguous)
    grads = read(values.reshape(count, cols), compute_type(table.dtype))
    _native.lazy_adam_step(weights, first, second, read(ids, torch.int64), grads, step)
    for tensor, updated in zip(written, contiguous, strict=True):
        if updated is not tensor:
            tensor.copy_(updated)
        torch.autograd.graph.increment_version(tensor)


_bridge.define(
    "lazy_adam_step",
    "(Tensor(a!) table, Tensor(b!) momentum, Tensor(c!) velocity, Tensor indices, Tensor values, "
    "SymInt step, float lr, float beta1, float beta2, float eps, float weight_decay) -> ()",
    _lazy_adam_step,
    lambda *_: None,
)
