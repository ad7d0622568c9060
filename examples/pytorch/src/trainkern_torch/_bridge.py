"""What all operators share: their registration, PyTorch's threads, seeds, and tensors as DLPack capsules."""

import ctypes
from collections.abc import Callable, Sequence
from typing import NoReturn

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch.utils.dlpack import to_dlpack

from trainkern_torch import _native

_REAL_TYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_PLAIN_CLASSES = {Tensor, torch.nn.Parameter, type(None)}
_is_jit_tracing = getattr(torch.jit, "is_tracing", lambda: False)  # PyTorch is removing torch.jit
_is_in_func_transform = getattr(torch._C, "_are_functorch_transforms_active", lambda: False)

library = torch.library.Library("trainkern", "DEF")


def _use_torch_threads() -> None:
    # A search in PyTorch's own extension module also goes through the libraries that it has loaded.
    loaded = ctypes.CDLL(torch._C.__file__)
    try:
        functions = loaded.torch_get_num_threads, loaded.torch_parallel_for
    except AttributeError:
        raise ImportError(f"trainkern_torch needs PyTorch 2.10 or later, not {torch.__version__}") from None
    _native.use_torch_threads(*(ctypes.c_void_p.from_buffer(function).value or 0 for function in functions))


_use_torch_threads()


def define(name: str, signature: str, run: Callable[..., object], fake: Callable[..., object]) -> None:
    """Adds torch.ops.trainkern.<name>. `fake` makes its results without their values, for torch.compile."""
    library.define(name + signature, tags=torch.Tag.pt2_compliant_tag)
    library.impl(name, run, "CPU")
    torch.library.register_fake(f"trainkern::{name}", fake, lib=library)


def refuse_second_derivative(backward_name: str) -> None:
    """The error comes when a gradient is differentiated, so create_graph=True alone is fine."""

    def refuse(*_: object) -> NoReturn:
        raise NotImplementedError(
            "trainkern_torch has no second derivative: use PyTorch's own layer to differentiate a gradient"
        )

    torch.library.register_autograd(f"trainkern::{backward_name}", refuse, lib=library)


def check_supported(tensors: Sequence[Tensor | None]) -> None:
    """Refuses what the kernels cannot take. The first tensor is the input. On meta, no kernel will run."""
    x = tensors[0]
    assert x is not None
    if x.dtype not in _REAL_TYPES:
        raise TypeError(f"trainkern_torch takes float32, float64, bfloat16 or float16, not {x.dtype}")
    if x.layout != torch.strided or x.is_nested:
        raise NotImplementedError("trainkern_torch takes no sparse or nested input: make it dense, or pad it")
    if _is_in_func_transform():
        raise NotImplementedError(
            "trainkern_torch does not support torch.func's transforms: use torch.autograd"
        )
    in_forward_mode = unpack_dual(x).primal is not x
    for tensor in tensors:
        if tensor is None:
            continue
        if not (tensor.is_cpu or x.is_meta):
            raise NotImplementedError(
                f"trainkern_torch runs on the CPU alone, but a tensor is on {tensor.device}: "
                "move it with .cpu(), or use PyTorch's own layer"
            )
        if in_forward_mode and unpack_dual(tensor).tangent is not None:
            raise NotImplementedError("trainkern_torch has no forward-mode derivative: use backward")


def refuse_batched_gradient(gradient: Tensor) -> None:
    """Under vmap, a gradient has no memory of its own."""
    try:
        gradient.untyped_storage()
    except NotImplementedError:
        raise NotImplementedError(
            "trainkern_torch takes no batched gradients: leave out vectorize or is_grads_batched"
        ) from None


def is_traced() -> bool:
    """Whether a call is being captured as a graph."""
    return torch.compiler.is_compiling() or _is_jit_tracing()


def can_skip_dispatcher(tensors: Sequence[Tensor | None]) -> bool:
    """Whether it would only call the CPU's kernel. It takes longer than a step of a small cell does."""
    if is_traced() or is_in_torch_dispatch_mode():
        return False
    return _PLAIN_CLASSES.issuperset(map(type, tensors)) and tensors[0] is not None and tensors[0].is_cpu


def compute_type(dtype: torch.dtype) -> torch.dtype:
    """The 16-bit types are storage alone."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def draw_seeds(count: int) -> Tensor:
    """From PyTorch's generator, so torch.manual_seed and activation checkpointing repeat the masks."""
    return torch.randint(2**63 - 1, (count,), device="cpu")


def read(tensor: Tensor | None, dtype: torch.dtype) -> object:
    """A capsule of the tensor, or of a copy if it has another type or is not contiguous."""
    if tensor is None:
        return None
    if tensor.dtype != dtype:
        tensor = tensor.to(dtype)
    return to_dlpack(tensor.contiguous())


def read_sequence(tensor: Tensor | None, dtype: torch.dtype) -> object:
    """As read, but the transpose of a batch-first tensor needs no copy."""
    if tensor is None or tensor.dtype != dtype or tensor.is_contiguous():
        return read(tensor, dtype)
    return to_dlpack(tensor) if tensor.transpose(0, 1).is_contiguous() else read(tensor, dtype)


def write(tensor: Tensor | None) -> object:
    """A capsule of the tensor's own memory."""
    return None if tensor is None else to_dlpack(tensor)
