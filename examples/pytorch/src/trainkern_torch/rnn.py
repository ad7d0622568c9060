"""LSTM and GRU with the interface of torch.nn's, and an LSTM with layer norms."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from trainkern_torch import _bridge
from trainkern_torch._packing import Packing
from trainkern_torch._recurrent import Call, recurrent

Batch: TypeAlias = Tensor | PackedSequence
Lengths: TypeAlias = Tensor | Sequence[int] | int
_States: TypeAlias = Sequence[Tensor]  # h, and an LSTM's c


def _checked_rate(name: str, rate: float) -> float:
    if isinstance(rate, bool) or not 0 <= rate <= 1:
        raise ValueError(f"{name} is {rate}, but must be a number in [0, 1]")
    return float(rate)


def _checked_lengths(lengths: Lengths, batch: int) -> Tensor:
    """The kernels check their range."""
    tensor = torch.atleast_1d(torch.as_tensor(lengths, device="cpu"))
    if tensor.shape != (batch,):
        raise ValueError(f"lengths has the shape {list(tensor.shape)}, but the batch has {batch} samples")
    if batch > 0 and (tensor.is_floating_point() or tensor.dtype == torch.bool):
        raise TypeError(f"lengths must be integers, not {tensor.dtype}")
    return tensor.long()


def _checked_resets(resets: Tensor, shape: Sequence[int]) -> Tensor:
    if resets.shape != shape:
        raise ValueError(f"resets has the shape {list(resets.shape)}, but must have {list(shape)}")
    return resets.bool()


def _by_cell(state: Tensor | None, cells: int) -> Sequence[Tensor | None]:
    return [state] * cells if state is None or cells == 1 else state.split(1)


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


class _RecurrentBase(nn.RNNBase):
    """RNNBase makes the parameters, so their names, their order and their seeded values are torch.nn's."""

    _mode: ClassVar[str]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        input_dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        shared_by_batch: bool = False,
    ) -> None:
        if proj_size != 0 and not isinstance(self, LSTM):
            raise ValueError(f"proj_size is only supported for LSTM, not for {type(self).__name__}")
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        super().__init__(self._mode, input_size, hidden_size, *options)
        self.input_dropout = _checked_rate("input_dropout", input_dropout)
        self.recurrent_dropout = _checked_rate("recurrent_dropout", recurrent_dropout)
        self.shared_by_batch = shared_by_batch

        self._kind = "projected_lstm" if proj_size > 0 else self._mode.lower()
        stems = ["weight_ih", "weight_hh"]
        stems += ["bias_ih", "bias_hh"] if bias else []
        stems += ["weight_hr"] if proj_size > 0 else []
        # For each direction of each layer, in the order in which the kernels take them.
        self._weight_names = [[stem + suffix for stem in stems] for suffix in self._suffixes()]

    def extra_repr(self) -> str:
        names = "input_dropout", "recurrent_dropout", "shared_by_batch"
        own = [f"{name}={getattr(self, name)}" for name in names if getattr(self, name)]
        return ", ".join([super().extra_repr(), *own])

    def _suffixes(self) -> list[str]:
        directions = ["", "_reverse"] if self.bidirectional else [""]
        return [f"_l{layer}{direction}" for layer in range(self.num_layers) for direction in directions]

    def _run(
        self, input: Batch, states: _States, lengths: Lengths | None, resets: Tensor | None
    ) -> tuple[Batch, _States]:
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("a PackedSequence has its own lengths: leave lengths out, or pad the input")
            return self._run_packed(input, states, resets)

        axes = input.dim()
        if axes not in (2, 3):
            raise ValueError(f"{type(self).__name__}: Expected input to be 2D or 3D, got {axes}D instead")
        if resets is not None:
            resets = _checked_resets(resets, input.shape[:-1])
        if axes == 2:
            self._check_states(states, ())
            states = [state.unsqueeze(1) for state in states]
            resets = None if resets is None else resets.unsqueeze(1)
            y, states = self._run_layers(input.unsqueeze(1), states, lengths, resets)
            return y.squeeze(1), [state.squeeze(1) for state in states]

        if self.batch_first:
            input = input.transpose(0, 1)
            resets = None if resets is None else resets.t()
        self._check_states(states, (input.shape[1],))
        y, states = self._run_layers(input, states, lengths, resets)
        return y.transpose(0, 1) if self.batch_first else y, states

    def _run_packed(
        self, input: PackedSequence, states: _States, resets: Tensor | None
    ) -> tuple[PackedSequence, _States]:
        data, batch_sizes, sorted_indices, unsorted_indices = input
        if data.dim() != 2:
            raise RuntimeError(f"input must have 2 dimensions, got {data.dim()}")
        _bridge.check_supported([data])
        packing = Packing(batch_sizes)
        self._check_states(states, (packing.batch,))
        if resets is not None:
            shape = (packing.batch, packing.steps) if self.batch_first else (packing.steps, packing.batch)
            resets = _checked_resets(resets, shape)
            resets = resets.t() if self.batch_first else resets
        if sorted_indices is not None:
            states = [state.index_select(1, sorted_indices) for state in states]
            resets = None if resets is None else resets.index_select(1, sorted_indices)

        y, states = self._run_layers(packing.pad(data), states, packing.lengths, resets, packing)
        if unsorted_indices is not None:
            states = [state.index_select(1, unsorted_indices) for state in states]
        return PackedSequence(packing.pack(y), batch_sizes, sorted_indices, unsorted_indices), states

    def _check_states(self, states: _States, batch_shape: tuple[int, ...]) -> None:
        for i, state in enumerate(states):
            if not isinstance(state, Tensor):
                raise TypeError(f"an initial state must be a tensor, not {type(state).__name__}")
            width = (self.proj_size or self.hidden_size) if i == 0 else self.hidden_size
            expected = (len(self._weight_names), *batch_shape, width)
            if state.shape != expected:
                name = "hidden" if self.mode == "GRU" else f"hidden[{i}]"
                raise RuntimeError(f"Expected {name} size {expected}, got {list(state.shape)}")

    def _check_input(self, x: Tensor, states: _States, weight_type: torch.dtype) -> None:
        if x.shape[2] != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, got {x.shape[2]}"
            )
        if x.shape[0] == 0:
            raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
        if weight_type.is_complex:
            raise TypeError(f"trainkern_torch takes real weights, not {weight_type}")
        has_one_type = all(tensor.dtype == weight_type for tensor in (x, *states))
        if has_one_type or (torch.is_autocast_enabled("cpu") and x.is_floating_point()):
            return
        if x.dtype != weight_type:
            raise ValueError(f"input is {x.dtype}, but the weights are {weight_type}: convert one with .to()")
        raise RuntimeError(f"the initial state must have the type of input, which is {x.dtype}")

    def _run_layers(
        self,
        x: Tensor,
        states: _States,
        lengths: Lengths | None,
        resets: Tensor | None,
        packing: Packing | None = None,
    ) -> tuple[Tensor, _States]:
        """All is time-major and has a batch."""
        weights = [[getattr(self, name) for name in names] for names in self._weight_names]
        weight_type, result_type = weights[0][0].dtype, x.dtype
        self._check_input(x, states, weight_type)
        compute_type = _bridge.compute_type(weight_type)
        if result_type != compute_type:
            x = x.to(compute_type)
        if lengths is not None:
            lengths = _checked_lengths(lengths, x.shape[1])
        resets_by_direction = self._resets_by_direction(resets, lengths)
        directions = len(resets_by_direction)

        autocast_type = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        permits_bf16 = torch.bfloat16 in (weight_type, autocast_type)
        has_masks = self.training and (self.input_dropout > 0 or self.recurrent_dropout > 0)
        options = permits_bf16, self.input_dropout, self.recurrent_dropout, self.shared_by_batch

        h0s, c0s = (_by_cell(states[i] if i < len(states) else None, len(weights)) for i in range(2))
        hs, cs = [], []
        for layer in range(self.num_layers):
            if layer > 0 and self.training and self.dropout > 0:
                x = self._drop_between_layers(x, packing)
            ys = []
            for direction, own_resets in enumerate(resets_by_direction):
                cell = layer * directions + direction
                seeds = _bridge.draw_seeds(2) if has_masks else None
                tensors = x, h0s[cell], c0s[cell], lengths, own_resets, seeds
                y, h, c = recurrent(Call(*tensors, weights[cell], self._kind, direction == 1, *options))
                ys.append(y)
                hs.append(h)
                cs.append(c)
            x = _joined(ys, 2)

        results = [x, _joined(hs, 0)]
        if self.mode == "LSTM":
            results.append(_joined(cs, 0))
        if result_type != compute_type:
            results = [result.to(result_type) for result in results]
        return results[0], results[1:]

    def _resets_by_direction(self, resets: Tensor | None, lengths: Tensor | None) -> list[Tensor | None]:
        """A reset at t parts that step from t - 1. So going backward, the state is zeroed before t - 1."""
        if resets is not None and lengths is not None:
            resets = resets & (torch.arange(resets.shape[0], device="cpu").unsqueeze(1) < lengths)
        if not self.bidirectional:
            return [resets]
        return [resets, None if resets is None else torch.cat([resets[1:], torch.zeros_like(resets[:1])])]

    def _drop_between_layers(self, x: Tensor, packing: Packing | None) -> Tensor:
        """It draws for the same elements as torch.nn does, so a seed gives the same masks."""
        if packing is None:
            return nn.functional.dropout(x, self.dropout)
        return packing.pad(nn.functional.dropout(packing.pack(x), self.dropout))


class GRU(_RecurrentBase):
    """torch.nn.GRU, with the further arguments that LSTM describes."""

    _mode = "GRU"

    def forward(
        self,
        input: Batch,
        hx: Tensor | None = None,
        *,
        lengths: Lengths | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Batch, Tensor]:
        """Returns output and h_n."""
        output, (h_n,) = self._run(input, () if hx is None else (hx,), lengths, resets)
        return output, h_n


class _LstmBase(_RecurrentBase):
    _mode = "LSTM"

    def forward(
        self,
        input: Batch,
        hx: tuple[Tensor, Tensor] | None = None,
        *,
        lengths: Lengths | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Batch, tuple[Tensor, Tensor]]:
        """Returns output and (h_n, c_n)."""
        if hx is not None and len(hx) != 2:
            raise RuntimeError("an LSTM's hx must be the pair (h_0, c_0)")
        output, (h_n, c_n) = self._run(input, () if hx is None else (hx[0], hx[1]), lengths, resets)
        return output, (h_n, c_n)


class LSTM(_LstmBase):
    """torch.nn.LSTM, with its arguments, parameters and results.

    Further arguments of the constructor:
        input_dropout: the rate of a mask on each layer's input, which all steps of a call share.
        recurrent_dropout: the same for h, where it enters the recurrent product.
        shared_by_batch: all samples get the same two masks, which is faster.

    Further arguments of a call:
        lengths: the number of steps of each sample, in any order. The output is zero after them,
            and the final state is that of the last.
        resets: shaped like the input without its last axis. Where it is not zero a new sequence starts,
            from a state of zeros.
    """


class LayerNormLSTM(_LstmBase):
    """An LSTM with a layer norm on each product and on c. It has the arguments of LSTM, but for proj_size.

        i, f, g, o = norm(x W_ih^T) input_gain + norm(h W_hh^T) recurrent_gain + bias_ih + bias_hh
        c' = sigmoid(f) c + sigmoid(i) tanh(g)
        h' = sigmoid(o) tanh(norm(c') c_gain + c_bias)

    The gains start at 1, and c_bias at 0. The norms have an epsilon of 1e-5.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._kind = "layer_norm_lstm"
        units = self.hidden_size
        sizes = {"input_gain": 4 * units, "recurrent_gain": 4 * units, "c_gain": units}
        if self.bias:
            sizes["c_bias"] = units
        for names, suffix in zip(self._weight_names, self._suffixes(), strict=True):
            for stem, size in sizes.items():
                self.register_parameter(stem + suffix, nn.Parameter(self.weight_ih_l0.new_empty(size)))
                names.append(stem + suffix)
        self._reset_norms()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._reset_norms()

    def _reset_norms(self) -> None:
        for name, parameter in self.named_parameters(recurse=False):
            if "_gain_" in name:
                nn.init.ones_(parameter)
            elif name.startswith("c_bias_"):
                nn.init.zeros_(parameter)
