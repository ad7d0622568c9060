"""PyTorch's side of bench/nn/dense_bench.cpp: forward and backward, with all gradients."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from serve import Step
from torch import nn
from torch.nn import functional


def differentiate(function: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> Step:
    d_out = torch.randn_like(function(x.requires_grad_()))

    def step() -> None:
        x.grad = None
        function(x).backward(d_out)

    return step


def mlp(between: Callable[[], nn.Module], rows: int, *sizes: int) -> Step:
    layers = [part for pair in itertools.pairwise(sizes) for part in (nn.Linear(*pair), between())]
    return differentiate(nn.Sequential(*layers[:-1]), torch.randn(rows, sizes[0]))


def interaction(rows: int, vectors: int, width: int) -> Step:
    below, beside = torch.tril_indices(vectors, vectors, -1)
    pairs = below * vectors + beside
    features = torch.randn(rows, vectors, width)
    return differentiate(lambda x: (x @ x.mT).flatten(1).index_select(1, pairs), features)


def huber(rows: int, cols: int) -> Step:
    loss = partial(functional.huber_loss, target=torch.randn(rows, cols))
    return differentiate(loss, torch.randn(rows, cols))


def ctc(steps: int, count: int, batch: int, classes: int) -> Step:
    labels = torch.randint(1, classes, (batch, count))
    lengths, label_lengths = torch.full([batch], steps), torch.full([batch], count)

    def loss(logits: torch.Tensor) -> torch.Tensor:
        return functional.ctc_loss(logits.log_softmax(2), labels, lengths, label_lengths)

    return differentiate(loss, torch.randn(steps, batch, classes))


DENSE_KERNELS: dict[str, Callable[..., Step]] = {
    "torch_mlp_relu": partial(mlp, partial(nn.ReLU, inplace=True)),
    "torch_mlp_gelu_dropout": partial(mlp, lambda: nn.Sequential(nn.GELU(), nn.Dropout(0.1, inplace=True))),
    "torch_interaction": interaction,
    "torch_gelu": lambda rows, cols: differentiate(functional.gelu, torch.randn(rows, cols)),
    "torch_huber": huber,
    "torch_ctc": ctc,
}
