"""torch.ops.trainkern.recurrent: one direction of one recurrent layer, over a time-major batch.

It gives y, h and c, where a GRU's c has no columns. It stands on three operators without a derivative, which
are what a compiled graph holds: recurrent_inference, recurrent_forward and recurrent_backward.

These are pure functions of their arguments. The packed weights and the tape are only caches, each of which
lasts as long as the storage of a tensor does.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from trainkern_torch import _bridge, _native
from trainkern_torch._bridge import read, read_sequence, write


class Call(NamedTuple):
    """The last arguments of each operator, in their order."""

    x: Tensor  # steps x batch x inputs, in the type that the weights compute in
    h0: Tensor | None  # 1 x batch x its width, as all states are
    c0: Tensor | None
    lengths: Tensor | None  # int64
    resets: Tensor | None  # bool, steps x batch: the state is zeroed just before that step is processed
    seeds: Tensor | None  # of the input mask and the recurrent one, or None to drop nothing
    weights: Sequence[Tensor]
    kind: str  # the name of a CellKind
    reverse: bool
    permits_bf16: bool
    input_dropout: float
    recurrent_dropout: float
    shared_by_batch: bool


_CALL = (
    "Tensor x, Tensor? h0, Tensor? c0, Tensor? lengths, Tensor? resets, Tensor? seeds, Tensor[] weights, "
    "str kind, bool reverse, bool permits_bf16, float input_dropout, float recurrent_dropout, "
    "bool shared_by_batch"
)
_WEIGHTS = Call._fields.index("weights")  # the other tensors come before them, and the options after
_KINDS = dict(_native.CellKind.__members__)

# By the storage of weight_hh, and then by its place there and the cell's options.
_cells: WeakKeyDictionary[UntypedStorage, dict[object, _native.Cell]] = WeakKeyDictionary()
# By the storage of the tensor that stands for a tape in autograd.
_tapes: WeakKeyDictionary[UntypedStorage, _native.Tape] = WeakKeyDictionary()


def _cell_options(call: Call) -> tuple[_native.CellKind, bool, bool]:
    return _KINDS[call.kind], call.reverse, call.permits_bf16


def _read_weights(call: Call) -> list[object]:
    dtype = call.x.dtype
    return [read(weight, dtype) for weight in call.weights]


def _cell_for(call: Call) -> _native.Cell:
    """It compares the weights themselves, since writes through .data or shared memory change no version."""
    weight_hh = call.weights[1]
    cells = _cells.setdefault(weight_hh.untyped_storage(), {})
    key = weight_hh.storage_offset(), _cell_options(call)
    weights = _read_weights(call)
    cell = cells.get(key)
    if cell is None or not cell.has_weights(weights):
        cells.pop(key, None)
        del cell  # so that the new one can reuse its memory
        cell = cells[key] = _native.make_cell(_cell_options(call), weights)
    return cell


def _is_plain_step(call: Call) -> bool:
    """Such a call needs no packed weights."""
    is_one_step = call.x.shape[0] == 1 and call.lengths is None and call.seeds is None
    return is_one_step and call.x.dtype == torch.float32 and call.kind != "layer_norm_lstm"


def _forward_tensors(call: Call, y: Tensor | None, h: Tensor | None, c: Tensor | None) -> tuple[object, ...]:
    dtype = call.x.dtype
    return (
        read_sequence(call.x, dtype),
        read(call.h0, dtype),
        read(call.c0, dtype),
        read(call.lengths, torch.int64),
        None if call.resets is None else read_sequence(call.resets.unsqueeze(2), torch.bool),
        write(y),
        write(h),
        None if call.kind == "gru" else write(c),
    )


def _record(call: Call, tensors: tuple[object, ...]) -> _native.Tape:
    if _is_plain_step(call):
        return _native.run_step(_cell_options(call), _read_weights(call), tensors, True)
    rates = (0.0, 0.0) if call.seeds is None else (call.input_dropout, call.recurrent_dropout)
    seeds = (0, 0) if call.seeds is None else call.seeds.tolist()
    input_mask, recurrent_mask = zip(rates, seeds, strict=True)
    return _cell_for(call).record(tensors, input_mask, recurrent_mask, call.shared_by_batch)


def _empty_results(call: Call) -> tuple[Tensor, ...]:
    x = call.x
    steps, batch, _ = x.shape
    gate_units, outputs = call.weights[1].shape
    c_size = 0 if call.kind == "gru" else gate_units // 4
    return x.new_empty(steps, batch, outputs), x.new_empty(1, batch, outputs), x.new_empty(1, batch, c_size)


def _inference(call: Call) -> tuple[Tensor, ...]:
    results = _empty_results(call)
    tensors = _forward_tensors(call, *results)
    if _is_plain_step(call):
        _native.run_step(_cell_options(call), _read_weights(call), tensors, False)
    elif call.seeds is None:
        _cell_for(call).evaluate(tensors)
    else:
        _record(call, tensors)  # a cell drops nothing in a call without a tape
    return results


def _blank_forward(call: Call) -> tuple[Tensor, ...]:
    return *_empty_results(call), call.x.new_zeros(1)


def _forward(call: Call) -> tuple[Tensor, ...]:
    y, h, c, tape_handle = _blank_forward(call)
    _tapes[tape_handle.untyped_storage()] = _record(call, _forward_tensors(call, y, h, c))
    return y, h, c, tape_handle


class _Backward(NamedTuple):
    """The first arguments of recurrent_backward."""

    tape_handle: Tensor
    d_y: Tensor | None
    d_h: Tensor | None
    d_c: Tensor | None
    wanted: Sequence[bool]  # the gradient of x, of h0, of c0, and those of all weights


def _empty_gradients(call: Call, *given: Any) -> list[Tensor]:
    """Of those that are wanted."""
    *for_inputs, for_weights = _Backward(*given).wanted
    tensors: list[Tensor] = list(compress((call.x, call.h0, call.c0), for_inputs))
    tensors += call.weights if for_weights else []
    return [call.x.new_empty(tensor.shape) for tensor in tensors]


def _by_input(gradients: list[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    """Puts None where that of x, h0 or c0 is not wanted."""
    rest = iter(gradients)
    return [*(next(rest) if is_wanted else None for is_wanted in wanted[:-1]), *rest]


def _backward(call: Call, *given: Any) -> list[Tensor]:
    tape_handle, d_y, d_h, d_c, wanted = _Backward(*given)
    # The tape is missing in a second backward under retain_graph, and where a hook has copied its handle.
    tape = _tapes.pop(tape_handle.untyped_storage(), None)
    if tape is None:
        tape = _record(call, _forward_tensors(call, None, None, None))

    dtype = call.x.dtype
    d_results = read_sequence(d_y, dtype), read(d_h, dtype), None if call.kind == "gru" else read(d_c, dtype)
    gradients = _empty_gradients(call, *given)
    d_x, d_h0, d_c0, *d_weights = map(write, _by_input(gradients, wanted))
    tape.backward((*d_results, d_x, d_h0, d_c0, _read_weights(call), d_weights))
    return gradients


def _taking_fields(function: Callable[..., Any]) -> Callable[..., Any]:
    """From function(call, *first) to one with the arguments of an operator."""
    count = len(Call._fields)
    return lambda *arguments: function(Call(*arguments[-count:]), *arguments[:-count])


def _define(
    name: str, signature: str, run: Callable[..., Any], fake: Callable[..., Any]
) -> Callable[..., Any]:
    """Returns a function like `run` whose first argument, `directly`, chooses `run` over the operator."""
    _bridge.define(name, signature, _taking_fields(run), _taking_fields(fake))
    operator = getattr(torch.ops.trainkern, name).default
    return lambda directly, call, *first: run(call, *first) if directly else operator(*first, *call)


_RESULTS = "Tensor y, Tensor h, Tensor c"
_run_inference = _define("recurrent_inference", f"({_CALL}) -> ({_RESULTS})", _inference, _empty_results)
_run_forward = _define(
    "recurrent_forward", f"({_CALL}) -> ({_RESULTS}, Tensor tape_handle)", _forward, _blank_forward
)
_run_backward = _define(
    "recurrent_backward",
    f"(Tensor tape_handle, Tensor? d_y, Tensor? d_h, Tensor? d_c, bool[] wanted, {_CALL}) -> Tensor[]",
    _backward,
    _empty_gradients,
)
_bridge.refuse_second_derivative("recurrent_backward")


class _Recurrent(torch.autograd.Function):
    """torch.library.register_autograd would do, but for a list of tensors it is slow to call."""

    @staticmethod
    def forward(ctx: Any, call: Call, directly: bool, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        """`tensors` are those of the call, which autograd would not find inside it."""
        y, h, c, tape_handle = _run_forward(directly, call)
        ctx.options = call[_WEIGHTS + 1 :]
        ctx.save_for_backward(tape_handle, *tensors)
        ctx.set_materialize_grads(False)
        return y, h, c

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        for d_result in d_results:
            if d_result is not None:
                _bridge.refuse_batched_gradient(d_result)
        tape_handle, *tensors = ctx.saved_tensors
        call = Call._make((*tensors[:_WEIGHTS], tensors[_WEIGHTS:], *ctx.options))
        needs_grad = ctx.needs_input_grad[2:]
        wanted = [*needs_grad[:3], any(needs_grad[_WEIGHTS:])]
        # Under create_graph, the operator's results refuse to be differentiated.
        directly = not torch.is_grad_enabled() and _bridge.can_skip_dispatcher((*tensors, *d_results))
        gradients = _run_backward(directly, call, tape_handle, *d_results, wanted)
        d_x, d_h0, d_c0, *d_weights = _by_input(gradients, wanted)
        return None, None, d_x, d_h0, d_c0, None, None, None, *(d_weights or [None] * len(call.weights))


def _differentiable(call: Call) -> tuple[Tensor, ...]:
    tensors = call.x, call.h0, call.c0, call.lengths, call.resets, call.seeds, *call.weights
    _bridge.check_supported(tensors)
    directly = _bridge.can_skip_dispatcher(tensors)
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors):
        return _Recurrent.apply(call, directly, *tensors)
    return _run_inference(directly, call)


_bridge.library.define(f"recurrent({_CALL}) -> ({_RESULTS})", tags=torch.Tag.pt2_compliant_tag)
_bridge.library.impl("recurrent", _taking_fields(_differentiable), "CompositeImplicitAutograd")


def recurrent(call: Call) -> tuple[Tensor, ...]:
    """Returns y, h and c."""
    return torch.ops.trainkern.recurrent.default(*call) if _bridge.is_traced() else _differentiable(call)
