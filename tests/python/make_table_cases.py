"""Writes tests/sparse/peers.safetensors: FBGEMM's exact updates, and nn.EmbeddingBag's pooling.

It needs safetensors, and the packages of bench/peers/fbgemm_requirements.txt.
"""

import argparse
from pathlib import Path

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    EmbeddingLocation,
    PoolingMode,
    SplitTableBatchedEmbeddingBagsCodegen,
    WeightDecayMode,
)
from safetensors.torch import save_file
from torch.nn import functional

Tensors = dict[str, torch.Tensor]

SHAPES = [(5, 4), (23, 20), (9, 72)]  # FBGEMM's widths are multiples of 4
BAGS, STEPS, LEARNING_RATE, EPSILON = 7, 3, 0.1, 1e-3
RULES = {"adagrad": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "sgd": EmbOptimType.EXACT_SGD}
PADDING_ROW = 2


def draw_bags(table_rows: list[int]) -> Tensors:
    """Ids repeat within and between bags, and some bags are empty."""
    lengths = torch.randint(6, (len(table_rows), BAGS))
    lengths[:, 3] = 0
    ids = torch.cat([torch.randint(rows, (int(lengths[i].sum()),)) for i, rows in enumerate(table_rows)])
    offsets = functional.pad(lengths.flatten().cumsum(0), (1, 0))
    return {"ids": ids, "offsets": offsets, "weights": torch.randn(len(ids))}


def make_inputs() -> Tensors:
    inputs = {f"table.{i}": torch.randn(shape) for i, shape in enumerate(SHAPES)}
    for step in range(STEPS):
        batch = draw_bags([rows for rows, _ in SHAPES])
        batch["d_out"] = torch.randn(BAGS, sum(cols for _, cols in SHAPES))
        inputs |= {f"step.{step}.{name}": value for name, value in batch.items()}
    return inputs


def train_fbgemm(inputs: Tensors, rule: str, pooling: str) -> Tensors:
    module = SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, EmbeddingLocation.HOST, ComputeDevice.CPU) for shape in SHAPES],
        optimizer=RULES[rule],
        learning_rate=LEARNING_RATE,
        eps=EPSILON,
        pooling_mode=PoolingMode.MEAN if pooling == "mean" else PoolingMode.SUM,
        device="cpu",
    )
    for i, table in enumerate(module.split_embedding_weights()):
        table.copy_(inputs[f"table.{i}"])
    for step in range(STEPS):
        ids, offsets, weights, d_out = (
            inputs[f"step.{step}.{name}"] for name in ("ids", "offsets", "weights", "d_out")
        )
        out = module(ids, offsets, weights if pooling == "weighted" else None)
        out.backward(d_out)
    results = {f"table.{i}": table.clone() for i, table in enumerate(module.split_embedding_weights())}
    if rule == "adagrad":
        results |= {f"accumulator.{i}": s[0].clone() for i, s in enumerate(module.split_optimizer_states())}
    return results | {"last_out": out.detach()}


def decay_in_fbgemm() -> Tensors:
    """Two steps of row-wise Adagrad from 1, at gradient 1, with the decay that FBGEMM calls decoupled."""
    module = SplitTableBatchedEmbeddingBagsCodegen(
        [(1, 4, EmbeddingLocation.HOST, ComputeDevice.CPU)],
        optimizer=RULES["adagrad"],
        learning_rate=LEARNING_RATE,
        weight_decay=0.5,
        weight_decay_mode=WeightDecayMode.DECOUPLE,
        device="cpu",
    )
    table = module.split_embedding_weights()[0].fill_(1)
    for _ in range(2):
        module(torch.tensor([0]), torch.tensor([0, 1])).backward(torch.ones(1, 4))
    return {"table": table.clone()}


def pool_torch(inputs: Tensors, pooling: str, padded: bool) -> Tensors:
    table = inputs["bag.table"].clone().requires_grad_()
    weights = inputs["bag.weights"].clone().requires_grad_()
    out = functional.embedding_bag(
        inputs["bag.ids"],
        table,
        inputs["bag.offsets"],
        mode="sum" if pooling == "weighted" else pooling,
        per_sample_weights=weights if pooling == "weighted" else None,
        include_last_offset=True,
        padding_idx=PADDING_ROW if padded else None,
    )
    out.backward(inputs["bag.d_out"])
    d_weights = {"d_weights": weights.grad} if pooling == "weighted" else {}
    return {"out": out.detach(), "d_table": table.grad} | d_weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    torch.manual_seed(0)
    tensors = make_inputs()
    # Rounded, so that rows tie for the max.
    bag = draw_bags([5]) | {"table": torch.randn(5, 19).round(), "d_out": torch.randn(BAGS, 19)}
    bag["ids"][: bag["offsets"][1]] = PADDING_ROW
    tensors |= {f"bag.{name}": value for name, value in bag.items()}

    cases = {
        f"{rule}.{pooling}": train_fbgemm(tensors, rule, pooling)
        for rule in RULES
        for pooling in ("sum", "mean", "weighted")
    } | {
        pooling + "_padded" * padded: pool_torch(tensors, pooling, padded)
        for pooling in ("sum", "mean", "max", "weighted")
        for padded in (False, True)
    }
    cases["decay"] = decay_in_fbgemm()
    tensors |= {f"{case}.{name}": value for case, parts in cases.items() for name, value in parts.items()}
    save_file(tensors, parser.parse_args().file, metadata={"torch": str(torch.__version__)})


if __name__ == "__main__":
    main()
