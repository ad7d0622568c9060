"""Times FBGEMM's tables on the work of bench/sparse/bags_bench.cpp and bench/nn/click_bench.cpp.

serve.py has the command line.
"""

import itertools
from functools import lru_cache, partial
from typing import Literal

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

Draw = Literal["uniform", "zipf", "ranked"]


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


def fresh_batches(rows: tuple[int, ...], ids_per_table: int, draw: Draw) -> torch.Tensor:
    """Drawn as in bench/support/ids.hpp."""
    sizes = torch.tensor(rows).repeat_interleave(ids_per_table)
    unit = torch.rand(-(-FRESH_IDS // len(sizes)), len(sizes), dtype=torch.float64)
    if draw == "uniform":
        return (unit * sizes).long()
    ranks = (sizes**unit).long()
    return ranks * 1000003 % sizes if draw == "zipf" else ranks - 1


def bags(draw: Draw, train: bool, tables: int, rows: int, cols: int, bag_count: int, length: int) -> Step:
    sizes = table_rows(tables, rows)
    module = module_for(sizes, cols)
    batches = itertools.cycle(fresh_batches(sizes, bag_count * length, draw))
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
    batches = itertools.cycle(fresh_batches(CLICK_ROWS, batch, "zipf"))
    x, labels = torch.rand(batch, COUNTS), (torch.rand(batch, 1) < 0.25).float()
    return lambda: model.step(x, next(batches), labels)


def click_tables(cols: int, batch: int) -> Step:
    module = module_for(CLICK_ROWS, cols)
    batches = itertools.cycle(fresh_batches(CLICK_ROWS, batch, "ranked"))
    offsets = torch.arange(len(CLICK_ROWS) * batch + 1)
    d_out = torch.randn(batch, len(CLICK_ROWS) * cols)
    return lambda: module(next(batches), offsets).backward(d_out)


if __name__ == "__main__":
    serve(
        {
            "fbgemm_bags_lookup": partial(bags, "uniform", False),
            "fbgemm_bags_lookup_zipf": partial(bags, "zipf", False),
            "fbgemm_bags_train": partial(bags, "uniform", True),
            "fbgemm_bags_train_zipf": partial(bags, "zipf", True),
            "fbgemm_click_step": click_step,
            "fbgemm_click_tables": click_tables,
        }
    )
