"""Masks by the rule of docs/dropout.md in Python's integers, and PyTorch's bias-dropout-add under them."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import torch
from draws import Case, Tensors, gradients_of, leaf, normal

WORD = 1 << 32


def philox(seed: int, stream: int, block: int) -> list[int]:
    """Philox4x32-10, of Salmon, Moraes, Dror and Shaw."""
    words = [block % WORD, block // WORD, stream % WORD, stream // WORD]
    for turn in range(10):
        low_key = (seed + turn * 0x9E3779B9) % WORD
        high_key = (seed // WORD + turn * 0xBB67AE85) % WORD
        first_high, first_low = divmod(0xD2511F53 * words[0], WORD)
        second_high, second_low = divmod(0xCD9E8D57 * words[2], WORD)
        words = [second_high ^ words[1] ^ low_key, second_low, first_high ^ words[3] ^ high_key, first_low]
    return words


@dataclass(frozen=True)
class Mask:
    rows: int = 9
    cols: int = 75
    rate: float = 0.1
    seed: int = 0xFEDCBA9876543210
    stream: int = 0x8000000100000003
    offset: int = 0
    row_pitch: int = 0

    def value(self, row: int, column: int) -> int:
        index = self.offset + row * (self.row_pitch or self.cols) + column
        word = philox(self.seed, self.stream, index // 8)[index % 8 // 2]
        return word >> 16 if index % 2 else word & 0xFFFF

    def kept(self) -> torch.Tensor:
        values = [[self.value(row, column) for column in range(self.cols)] for row in range(self.rows)]
        return torch.tensor(values) >= math.floor(self.rate * 65536 + 0.5)


def mask_cases() -> Iterator[Case]:
    usual = Mask()
    masks = {
        "usual": usual,
        "zero_key": replace(usual, seed=0, stream=0),
        "keeps_all": replace(usual, rate=0),
        "drops_all": replace(usual, rate=1),
        "rare": replace(usual, rows=60, rate=0.002),
        "shard": replace(usual, rate=0.3, offset=3 * 211 + 13, row_pitch=211),
        "index_passes_32_bits": replace(usual, rate=0.4, offset=WORD - 301),
        "block_passes_32_bits": replace(usual, rate=0.4, offset=8 * WORD - 301),
        "threshold_rounds_down": replace(usual, rate=(usual.value(2, 5) + 0.49) / 65536),
        "threshold_rounds_up": replace(usual, rate=(usual.value(2, 5) + 0.51) / 65536),
    }
    for name, mask in masks.items():
        yield Case("dropout_mask", name, asdict(mask), {}, {"kept": mask.kept()})


def fusion(name: str, mask: Mask, dtype: str = "float32", bias: bool = True, poison: bool = False) -> Case:
    """`dtype` holds x and the bias exactly. With `poison`, what is dropped is not finite."""
    kept = mask.kept()
    inputs = {part: normal(mask.rows, mask.cols) for part in ("x", "residual", "d_out")}
    if bias:
        inputs["bias"] = normal(mask.cols)
    narrow = [part for part in ("x", "bias") if part in inputs]
    inputs |= {part: inputs[part].to(getattr(torch, dtype)).float() for part in narrow}

    leaves: Tensors = {part: leaf(inputs[part]) for part in narrow}
    scale = 1 / (1 - mask.rate) if mask.rate < 1 else 0
    out = inputs["residual"] + (leaves["x"] + leaves.get("bias", 0)) * kept * scale
    expected = {"out": out} | gradients_of((out * inputs["d_out"]).sum(), leaves)
    if poison:
        inputs["x"][~kept] = -torch.inf
        inputs["d_out"][~kept] = torch.nan
    return Case("bias_dropout_add", name, asdict(mask) | {"x_dtype": dtype}, inputs, expected)


def cases() -> Iterator[Case]:
    yield from mask_cases()
    yield fusion("float32", Mask())
    yield fusion("bfloat16", Mask(rate=0.3), "bfloat16")
    yield fusion("float16_shard", Mask(rate=0.2, offset=1005, row_pitch=200), "float16")
    yield fusion("keeps_all_without_bias", Mask(rate=0), bias=False)
    yield fusion("drops_all", Mask(rate=1))
    yield fusion("drops_what_is_not_finite", Mask(rate=0.3), poison=True)
