"""Between the rows of a PackedSequence and a padded batch, whose padding costs no arithmetic."""

from typing import Any

import torch
from torch import Tensor


class _Gather(torch.autograd.Function):
    """Picks rows. Backward picks them back, where index_select's would add them to zeros one by one."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Tensor, back: Tensor) -> Tensor:
        ctx.save_for_backward(back)
        return rows.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, d_picked: Tensor) -> tuple[Tensor, None, None]:
        return d_picked.index_select(0, ctx.saved_tensors[0]), None, None


class Packing:
    """Padding holds copies of other rows, in values and gradients alike. The kernels never read it."""

    def __init__(self, batch_sizes: Tensor) -> None:
        self.steps, self.batch = len(batch_sizes), int(batch_sizes[0])
        valid = torch.arange(self.batch, device="cpu") < batch_sizes.unsqueeze(1)
        self.lengths = valid.sum(0)
        self._padded_rows = valid.flatten().nonzero().squeeze(1)  # by packed row
        self._packed_rows = valid.flatten().cumsum(0) - 1  # by padded row

    def pad(self, data: Tensor) -> Tensor:
        if len(data) != len(self._padded_rows):
            raise RuntimeError(
                f"batch_sizes add up to {len(self._padded_rows)}, but data has {len(data)} rows"
            )
        rows = _Gather.apply(data, self._packed_rows, self._padded_rows)
        return rows.unflatten(0, (self.steps, self.batch))

    def pack(self, padded: Tensor) -> Tensor:
        return _Gather.apply(padded.flatten(0, 1), self._padded_rows, self._packed_rows)
