"""Bias-dropout-add in one pass, with a mask that backward draws again."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

from trainkern_torch import _bridge, _native
from trainkern_torch._bridge import compute_type, read, write


def bias_dropout_add(
    x: Tensor, bias: Tensor | None, residual: Tensor, prob: float, training: bool = True
) -> Tensor:
    """residual + dropout(x + bias, prob, training), with the broadcasting and the type of that expression.

    The mask follows torch.manual_seed, but is not the one that torch.nn.functional.dropout would draw.
    """
    if not 0 <= prob <= 1:
        raise ValueError(f"prob is {prob}, but must lie in [0, 1]")
    _bridge.check_supported([x, bias, residual])
    if bias is not None and (x.dim() == 0 or bias.shape != x.shape[-1:]):
        x, bias = x + bias, None
    result_type = _result_type([x, residual] if bias is None else [x, bias, residual])
    if result_type not in (x.dtype, compute_type(x.dtype)):
        x = x.to(result_type)
        _bridge.check_supported([x])

    rate = float(prob) if training else 0.0
    seed = _bridge.draw_seeds(1) if rate > 0 else None
    if residual.shape != x.shape and torch.broadcast_shapes(x.shape, residual.shape) != x.shape:
        # The mask has the shape of x, and is broadcast with it.
        zeros = torch.zeros_like(x, dtype=result_type)
        return residual + torch.ops.trainkern.bias_dropout_add.default(x, bias, zeros, seed, rate)
    if (residual.dtype, residual.shape) != (result_type, x.shape):
        residual = residual.to(result_type).expand_as(x)
    return torch.ops.trainkern.bias_dropout_add.default(x, bias, residual, seed, rate)


def _result_type(tensors: list[Tensor]) -> torch.dtype:
    """A tensor without axes does not widen the others. torch.compile cannot trace torch.result_type."""
    with_axes = [tensor for tensor in tensors if tensor.dim() > 0] or tensors
    return reduce(torch.promote_types, [tensor.dtype for tensor in with_axes])


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, -2) if tensor.dim() >= 2 else tensor.reshape(1, tensor.numel())


def _mask(seed: Tensor | None, rate: float) -> tuple[float, int]:
    return (0.0, 0) if seed is None else (rate, int(seed))


def _empty_out(x: Tensor, bias: Tensor | None, residual: Tensor, seed: Tensor | None, rate: float) -> Tensor:
    return residual.new_empty(x.shape)


def _forward(x: Tensor, bias: Tensor | None, residual: Tensor, seed: Tensor | None, rate: float) -> Tensor:
    """residual has the shape of x, and its type or the one that it computes in."""
    out = _empty_out(x, bias, residual, seed, rate)
    _native.bias_dropout_add(
        read(_as_rows(x), x.dtype),
        read(bias, compute_type(x.dtype)),
        read(_as_rows(residual), residual.dtype),
        write(_as_rows(out)),
        _mask(seed, rate),
    )
    return out


def _blank_gradients(
    d_out: Tensor, seed: Tensor | None, rate: float, x_type: torch.dtype, with_bias: bool
) -> tuple[Tensor, Tensor]:
    d_bias = d_out.new_zeros(d_out.shape[-1] if with_bias else 0, dtype=compute_type(x_type))
    return d_out.new_empty(d_out.shape, dtype=x_type), d_bias


def _backward(
    d_out: Tensor, seed: Tensor | None, rate: float, x_type: torch.dtype, with_bias: bool
) -> tuple[Tensor, Tensor]:
    d_x, d_bias = _blank_gradients(d_out, seed, rate, x_type, with_bias)
    _native.bias_dropout_add_backward(
        read(_as_rows(d_out), d_out.dtype),
        write(_as_rows(d_x)),
        write(d_bias if with_bias else None),
        _mask(seed, rate),
    )
    return d_x, d_bias


def _keep_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, bias, _, seed, ctx.rate = inputs
    ctx.x_type = x.dtype
    ctx.with_bias = bias is not None and bias.requires_grad
    ctx.save_for_backward(seed)


def _gradients(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
    backward = torch.ops.trainkern.bias_dropout_add_backward.default
    d_x, d_bias = backward(d_out, ctx.saved_tensors[0], ctx.rate, ctx.x_type, ctx.with_bias)
    return d_x, d_bias if ctx.with_bias else None, d_out, None, None


_bridge.define(
    "bias_dropout_add",
    "(Tensor x, Tensor? bias, Tensor residual, Tensor? seed, float rate) -> Tensor",
    _forward,
    _empty_out,
)
_bridge.define(
    "bias_dropout_add_backward",
    "(Tensor d_out, Tensor? seed, float rate, ScalarType x_type, bool with_bias) -> (Tensor, Tensor)",
    _backward,
    _blank_gradients,
)
torch.library.register_autograd(
    "trainkern::bias_dropout_add", _gradients, setup_context=_keep_for_backward, lib=_bridge.library
)
_bridge.refuse_second_derivative("bias_dropout_add_backward")
