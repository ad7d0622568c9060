"""Times PyTorch on the work that our benchmarks do. serve.py has the command line."""

from collections.abc import Callable
from functools import partial

import torch
from serve import Step, serve
from torch.nn import functional
from torch_cells_bench import CELLS, amplifier_step, train_cell
from torch_dense_bench import DENSE_KERNELS


def add_dropped(x: torch.Tensor, bias: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    # In place wherever it can be, which spares eager PyTorch two allocations.
    return functional.dropout(x + bias, p=0.1, inplace=True).add_(residual)


def add_dropped_and_normalize(
    x: torch.Tensor, bias: torch.Tensor, residual: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    total = add_dropped(x, bias, residual)
    return total, functional.layer_norm(total, gamma.shape, gamma, beta)


def fusion(function: Callable[..., object], norm_vectors: int, rows: int, cols: int) -> Step:
    x, residual = torch.randn(rows, cols), torch.randn(rows, cols)
    bias, *norm = (torch.randn(cols) for _ in range(1 + norm_vectors))
    return partial(function, x, bias, residual, *norm)


def compiled_fusion(function: Callable[..., object], norm_vectors: int, rows: int, cols: int) -> Step:
    """Compiled for this shape and number of threads alone, in the first call that warms up."""
    return fusion(torch.compile(function, dynamic=False, fullgraph=True), norm_vectors, rows, cols)


def sparse_adam(rows: int, cols: int, ids: int) -> Step:
    table = torch.nn.Parameter(torch.ones(rows, cols))
    adam = torch.optim.SparseAdam([table])
    values = torch.randn(ids, cols)
    # Enough batches that a row has left the caches before its turn comes again.
    grads = [
        torch.sparse_coo_tensor(torch.randint(rows, (1, ids)), values, (rows, cols), check_invariants=False)
        for _ in range(32)
    ]

    def step() -> None:
        table.grad = grads.pop(0)
        grads.append(table.grad)
        adam.step()

    return step


def train(
    kind: Callable[[int, int], torch.nn.Module], steps: int, batch: int, inputs: int, units: int
) -> Step:
    """Forward and all gradients. PyTorch has no recurrent dropout."""
    layer = kind(inputs, units)
    x = torch.randn(steps, batch, inputs, requires_grad=True)
    d_y = torch.randn(steps, batch, units)

    def step() -> None:
        x.grad = None
        y, _ = layer(x)
        y.backward(d_y)

    return step


def word_model(units: int, steps: int, bf16: bool = False) -> Step:
    """As in bench/nn/word_model_bench.cpp."""
    words, batch = 10_000, 20
    embedding = torch.nn.Embedding(words, units)
    lstm = torch.nn.LSTM(units, units, num_layers=2)
    head = torch.nn.Linear(units, words)
    model = torch.nn.ModuleList([embedding, lstm, head])
    sgd = torch.optim.SGD(model.parameters(), lr=0.1)

    def step() -> None:
        text = torch.randint(words, (steps + 1, batch))
        sgd.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            states, _ = lstm(embedding(text[:-1]))
            loss = functional.cross_entropy(head(states.flatten(0, 1)), text[1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        sgd.step()

    return step


class Sessions:
    """The model of examples/session_recommender, with the work of bench/nn/sessions_bench.cpp."""

    UNITS, STEPS, BATCH = 128, 50, 64

    def __init__(self, items: int) -> None:
        self.table = torch.nn.Parameter(0.05 * torch.randn(items, self.UNITS))
        self.bias = torch.nn.Parameter(torch.zeros(items))
        self.gru = torch.nn.GRU(self.UNITS, self.UNITS)
        self.norm = torch.nn.LayerNorm(self.UNITS)
        self.ids = torch.randint(items, (self.STEPS + 1, self.BATCH))

    def training_step(self) -> Step:
        weights = [self.table, self.bias, *self.gru.parameters(), *self.norm.parameters()]
        adam = torch.optim.AdamW(weights, weight_decay=0.1, fused=True)
        lengths = torch.tensor([self.STEPS if i % 4 else 1 + 3 * i // 4 for i in range(self.BATCH)])
        real = torch.arange(self.STEPS)[:, None] < lengths

        def step() -> None:
            adam.zero_grad()
            x = functional.embedding(self.ids[:-1], self.table)
            h = self.norm(x + functional.dropout(self.gru(x)[0], 0.3))
            logits = functional.linear(h[real], self.table, self.bias)
            functional.cross_entropy(logits, self.ids[1:][real]).backward()
            adam.step()

        return step

    def request(self) -> None:
        with torch.inference_mode():
            x = functional.embedding(self.ids[:-1, :1], self.table)
            h = self.norm(x[-1] + self.gru(x)[0][-1])
            functional.linear(h, self.table, self.bias).topk(10)


KERNELS: dict[str, Callable[..., Step]] = {
    "torch_bias_dropout_add": partial(fusion, add_dropped, 0),
    "torch_bias_dropout_add_norm": partial(fusion, add_dropped_and_normalize, 2),
    "torch_compiled_bias_dropout_add": partial(compiled_fusion, add_dropped, 0),
    "torch_compiled_bias_dropout_add_norm": partial(compiled_fusion, add_dropped_and_normalize, 2),
    "torch_sparse_adam": sparse_adam,
    "torch_lstm_train": partial(train, torch.nn.LSTM),
    "torch_gru_train": partial(train, torch.nn.GRU),
    **{f"torch_{name}_train": partial(train_cell, name) for name in CELLS},
    **DENSE_KERNELS,
    "torch_amplifier_step": amplifier_step,
    "torch_word_model": word_model,
    "torch_word_model_bf16": partial(word_model, bf16=True),
    "torch_session_step": lambda items: Sessions(items).training_step(),
    "torch_session_request": lambda items: Sessions(items).request,
}


if __name__ == "__main__":
    serve(KERNELS)
