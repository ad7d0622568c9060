"""The model and the step of bench/support/click_step.hpp, in PyTorch on FBGEMM's tables."""

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    EmbeddingLocation,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from torch import nn

MILLION = 1_000_000
CLICK_ROWS = (
    *(1460, 583, MILLION, MILLION, 305, 24, 12517, 633, 3, 93145, 5683, MILLION, 3194),
    *(27, 14992, MILLION, 10, 5652, 2173, 4, MILLION, 18, 15, 286_181, 105, 142_572),
)
COUNTS, WIDTH, VECTORS = 13, 16, 1 + len(CLICK_ROWS)


class ClickModel:
    def __init__(self, batch: int) -> None:
        relu = nn.ReLU(inplace=True)
        rows, cols = torch.tril_indices(VECTORS, VECTORS, -1)
        self.pairs = rows * VECTORS + cols
        self.offsets = torch.arange(len(CLICK_ROWS) * batch + 1)
        self.bottom = nn.Sequential(
            nn.Linear(COUNTS, 256), relu, nn.Linear(256, 64), relu, nn.Linear(64, WIDTH), relu
        )
        self.top = nn.Sequential(
            nn.Linear(WIDTH + len(rows), 256), relu, nn.Linear(256, 128), relu, nn.Linear(128, 1)
        )
        self.adam = torch.optim.Adam([*self.bottom.parameters(), *self.top.parameters()], fused=True)
        self.tables = SplitTableBatchedEmbeddingBagsCodegen(
            [(size, WIDTH, EmbeddingLocation.HOST, ComputeDevice.CPU) for size in CLICK_ROWS],
            optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
            device="cpu",
        )

    def step(self, x: torch.Tensor, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Returns the loss. The tables take their step within the backward."""
        self.adam.zero_grad()
        of_counts = self.bottom(x)
        vectors = torch.cat([of_counts, self.tables(ids, self.offsets)], 1).unflatten(1, (VECTORS, WIDTH))
        dots = torch.bmm(vectors, vectors.mT).flatten(1).index_select(1, self.pairs)
        loss = nn.functional.binary_cross_entropy_with_logits(
            self.top(torch.cat([of_counts, dots], 1)), labels
        )
        loss.backward()
        self.adam.step()
        return loss
