"""Runs PyTorch's losses, norms and layers on small inputs, and stores the results for nn/torch_test.cpp.

Needs torch and safetensors:

    python tests/python/make_nn_cases.py tests/nn/torch_cases.safetensors

Inputs are floats, and results are computed from them in double.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn import functional

Tensors = dict[str, torch.Tensor]

ROWS, INPUTS, CLASSES = 7, 19, 37
SMOOTHING = 0.1


def normal(*shape: int, deviation: float = 1) -> torch.Tensor:
    return (deviation * torch.randn(shape)).double().requires_grad_()


def some_targets() -> torch.Tensor:
    targets = torch.randint(CLASSES, (ROWS,))
    targets[2] = -1
    return targets


def with_gradients(loss: torch.Tensor, **inputs: torch.Tensor) -> Tensors:
    gradients = torch.autograd.grad(loss, list(inputs.values()))
    named = {f"d_{name}": gradient for name, gradient in zip(inputs, gradients, strict=True)}
    return inputs | named | {"loss": loss.reshape(1)}


def cross_entropy(reduction: str, smoothing: float, masked: int = 0) -> Tensors:
    logits, targets = normal(ROWS, CLASSES, deviation=4), some_targets()
    for row, target in enumerate(targets):
        logits.data[row, (target + 1 + torch.arange(masked)) % CLASSES] = -torch.inf
    loss, row_losses = (
        functional.cross_entropy(logits, targets, ignore_index=-1, label_smoothing=smoothing, reduction=how)
        for how in (reduction, "none")
    )
    return with_gradients(loss, logits=logits) | {"targets": targets, "row_losses": row_losses}


def log_softmax() -> Tensors:
    logits, d_out = normal(ROWS, CLASSES, deviation=4), normal(ROWS, CLASSES)
    out = functional.log_softmax(logits, dim=1)
    return with_gradients((out * d_out).sum(), logits=logits) | {"out": out, "d_out": d_out}


def binary_cross_entropy() -> Tensors:
    logits, targets = normal(ROWS, INPUTS, deviation=8), torch.rand(ROWS, INPUTS).double()
    targets[::2] = targets[::2].round()
    loss = functional.binary_cross_entropy_with_logits(logits, targets)
    return with_gradients(loss, logits=logits) | {"targets": targets}


def linear_cross_entropy(sampled: bool) -> Tensors:
    x, table, bias, targets = normal(ROWS, INPUTS), normal(CLASSES, INPUTS), normal(CLASSES), some_targets()
    logits = functional.linear(x, table, bias)
    places, more = targets, {}
    if sampled:
        more = {"sampled": torch.randint(CLASSES, (12,)), "offsets": normal(CLASSES)}
        classes = torch.cat([more["sampled"], targets[targets >= 0]]).unique()
        logits = (logits + more["offsets"])[:, classes]
        places = torch.searchsorted(classes, targets).where(targets >= 0, -1)
    loss = functional.cross_entropy(logits, places, ignore_index=-1, label_smoothing=SMOOTHING)
    return with_gradients(loss, x=x, table=table, bias=bias) | {"targets": targets} | more


def residual_norm(rms: bool) -> Tensors:
    x, residual, d_out = (normal(ROWS, INPUTS) for _ in range(3))
    bias, gamma, beta = (normal(INPUTS) for _ in range(3))
    total = residual + x + bias
    if rms:
        out = functional.rms_norm(total, [INPUTS], gamma, eps=1e-5) + beta
    else:
        out = functional.layer_norm(total, [INPUTS], gamma, beta)
    results = with_gradients((out * d_out).sum(), x=x, residual=residual, bias=bias, gamma=gamma, beta=beta)
    return results | {"sum": total, "out": out, "d_out": d_out}


def top_k() -> Tensors:
    scores = normal(ROWS, CLASSES)
    scores.data[1, 5] = torch.nan
    return {"scores": scores, "indices": scores.topk(5).indices}


def model() -> Tensors:
    """h = norm(x + linear(x)), where x is the embedding of the ids; the head shares its table."""
    embedding, head = torch.nn.Embedding(CLASSES, INPUTS), torch.nn.Linear(INPUTS, CLASSES)
    linear, norm = torch.nn.Linear(INPUTS, INPUTS), torch.nn.LayerNorm(INPUTS)
    head.weight = embedding.weight
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    layers = torch.nn.ModuleDict(
        {"embedding": embedding, "linear": linear, "norm": norm, "head": head}
    ).double()

    ids, targets = torch.randint(CLASSES, (ROWS,)), some_targets()
    x = embedding(ids)
    logits = head(norm(x + linear(x)))
    loss = functional.cross_entropy(logits, targets, ignore_index=-1)
    parameters = {f"state.{name}": value for name, value in layers.named_parameters()}
    results = with_gradients(loss, **parameters) | {"state.head.weight": head.weight}
    return results | {"ids": ids, "targets": targets, "logits": logits, "relu": linear(x).relu()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    torch.manual_seed(1)
    cases = {
        "mean": cross_entropy("mean", 0),
        "smoothed_sum": cross_entropy("sum", SMOOTHING),
        "masked": cross_entropy("mean", 0, masked=20),
        "log_softmax": log_softmax(),
        "binary": binary_cross_entropy(),
        "linear": linear_cross_entropy(sampled=False),
        "sampled": linear_cross_entropy(sampled=True),
        "layer_norm": residual_norm(rms=False),
        "rms_norm": residual_norm(rms=True),
        "top_k": top_k(),
        "model": model(),
    }
    tensors = {
        f"{case}.{name}": value.detach().contiguous().clone()
        for case, results in cases.items()
        for name, value in results.items()
    }
    save_file(tensors, parser.parse_args().file, metadata={"torch": str(torch.__version__)})


if __name__ == "__main__":
    main()
