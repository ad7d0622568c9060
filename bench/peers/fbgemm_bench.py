"""Times FBGEMM's tables on the work of bench/sparse/bags_bench.cpp and bench/nn/click_bench.cpp.

serve.py has the command line.
"""

import itertools
from functools import lru_cache, partial

import torch
from click_step import CLICK_ROWS, COUNTS, ClickModel
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    EmbeddingLocation,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from serve import Step, serve

FRESH_IDS = 1 << 22


def table_rows(tables: int, rows: int) -> tuple[int, ...]:
    """Rows of 0 stand for sizes from 10 to 10 million, in equal ratios."""
    return tuple(rows or round(10 ** (1 + 6 * table / (tables - 1))) for table in range(tables))


@lru_cache(maxsize=1)
def module_for(rows: tuple[int, ...], cols: int) -> torch.nn.Module:
    return SplitTableBatchedEmbeddingBagsCodegen(
        [(count, cols, EmbeddingLocation.HOST, ComputeDevice.CPU) for count in rows],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        device="cpu",
    )


def fresh_batches(rows: tuple[int, ...], ids_per_table: int, zipf: bool) -> torch.Tensor:
    """Drawn as in bench/support/ids.hpp."""
    sizes = torch.tensor(rows).repeat_interleave(ids_per_table)
    unit = torch.rand(-(-FRESH_IDS // len(sizes)), len(sizes), dtype=torch.float64)
    return (sizes**unit).long() * 1000003 % sizes if zipf else (unit * sizes).long()


def bags(zipf: bool, train: bool, tables: int, rows: int, cols: int, bag_count: int, length: int) -> Step:
    sizes = table_rows(tables, rows)
    module = module_for(sizes, cols)
    batches = itertools.cycle(fresh_batches(sizes, bag_count * length, zipf))
    offsets = torch.arange(tables * bag_count + 1) * length
    d_out = torch.randn(bag_count, tables * cols)
    if train:
        return lambda: module(next(batches), offsets).backward(d_out)

    def look_up() -> None:
        with torch.no_grad():
            module(next(batches), offsets)

    return look_up


def click_step(batch: int) -> Step:
    model = ClickModel(batch)
    batches = itertools.cycle(fresh_batches(CLICK_ROWS, batch, zipf=True))
    x, labels = torch.rand(batch, COUNTS), (torch.rand(batch, 1) < 0.25).float()
    return lambda: model.step(x, next(batches), labels)


if __name__ == "__main__":
    serve(
        {
            "fbgemm_bags_lookup": partial(bags, False, False),
            "fbgemm_bags_lookup_zipf": partial(bags, True, False),
            "fbgemm_bags_train": partial(bags, False, True),
            "fbgemm_bags_train_zipf": partial(bags, True, True),
            "fbgemm_click_step": click_step,
        }
    )
