"""Stores PyTorch's activations, perceptrons, interactions, weighted losses and CTC for the tests in nn/.

Needs torch and safetensors:

    python tests/python/make_dense_cases.py tests/nn/dense_cases.safetensors

Inputs are floats, and results are computed from them in double.
"""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from make_nn_cases import Tensors, normal, with_gradients
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

ROWS, COLS = 5, 11

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, "tanh"),
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


def positive(*shape: int) -> torch.Tensor:
    return (0.25 + 2 * torch.rand(shape)).double()


def activation(name: str) -> Tensors:
    x, d_out = normal(1, 21, deviation=3), normal(1, 21)
    x.data[0, 0] = 0
    out = ACTIVATIONS[name]()(x)
    return with_gradients((out * d_out).sum(), x=x) | {"out": out, "d_out": d_out}


def mlp(name: str, dropout: bool = False) -> Tensors:
    """In evaluation, where dropout changes only the names."""
    modules: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise([3, 9, 4, 2]):
        modules += [nn.Linear(inputs, outputs), ACTIVATIONS[name](), *([nn.Dropout(0.5)] if dropout else [])]
    model = nn.Sequential(*modules).double().eval()
    x, d_out = normal(ROWS, 3, deviation=3), normal(ROWS, 2)
    out = model(x)
    parameters = {f"state.{path}": value for path, value in model.named_parameters()}
    return with_gradients((out * d_out).sum(), x=x, **parameters) | {"out": out, "d_out": d_out}


def dot_interaction(count: int, width: int) -> Tensors:
    features, d_out = normal(2, count * width), normal(2, count * (count - 1) // 2)
    vectors = features.view(2, count, width)
    below, beside = torch.tril_indices(count, count, -1)
    out = (vectors @ vectors.mT)[:, below, beside]
    return with_gradients((out * d_out).sum(), features=features) | {"out": out, "d_out": d_out}


def regression(loss_of: Callable[..., torch.Tensor], weighted: bool) -> Tensors:
    predictions, targets = normal(ROWS, 3), normal(ROWS, 3).detach()
    targets[0, 0] = predictions.data[0, 0]
    weights = {"row_weights": positive(ROWS), "column_weights": positive(3)} if weighted else {}
    options = {"weight": torch.outer(*weights.values())} if weighted else {}
    loss = loss_of(predictions, targets, **options)
    return with_gradients(loss, predictions=predictions) | {"targets": targets} | weights


def weighted_cross_entropy(smoothing: float, with_rows: bool) -> Tensors:
    """Of a head. Weights of rows multiply the unreduced losses, and leave the divisor as it is."""
    x, table, targets = normal(ROWS, 3), normal(COLS, 3), torch.randint(COLS, (ROWS,))
    targets[2] = -1
    weights = {"class_weights": positive(COLS)}
    logits = functional.linear(x, table)
    loss_of = partial(
        functional.cross_entropy, logits, targets, weights["class_weights"], label_smoothing=smoothing
    )
    if with_rows:
        weights["row_weights"] = positive(ROWS)
        divisor = weights["class_weights"][targets[targets >= 0]].sum()
        loss = (loss_of(ignore_index=-1, reduction="none") * weights["row_weights"]).sum() / divisor
    else:
        loss = loss_of(ignore_index=-1)
    return with_gradients(loss, x=x, table=table, logits=logits) | {"targets": targets} | weights


def weighted_binary() -> Tensors:
    logits, targets = normal(ROWS, COLS, deviation=8), torch.rand(ROWS, COLS).double()
    targets[::2] = targets[::2].round()
    rows, classes, positives = positive(ROWS), positive(COLS), positive(COLS)
    loss = functional.binary_cross_entropy_with_logits(
        logits, targets, torch.outer(rows, classes), pos_weight=positives
    )
    weights = {"row_weights": rows, "class_weights": classes, "positive_weights": positives}
    return with_gradients(loss, logits=logits) | {"targets": targets} | weights


def ctc(reduction: str, blank: int) -> Tensors:
    """With repeats, no labels, just enough steps, a step too few for its repeats, and padding."""
    samples = [[1, 2, 2, 3], [], [3, 3, 3, 1, 1], [2, 2, 2], [1, 3, 2]]
    lengths, label_lengths = torch.tensor([8, 5, 8, 4, 6]), torch.tensor([len(each) for each in samples])
    labels = torch.tensor([label for each in samples for label in each])
    logits = normal(8, len(samples), 5, deviation=2)
    loss_of = partial(functional.ctc_loss, logits.log_softmax(2), labels, lengths, label_lengths, blank)
    results = with_gradients(loss_of(reduction=reduction, zero_infinity=True), logits=logits)
    given = {"labels": labels, "lengths": lengths, "label_lengths": label_lengths}
    return results | given | {"row_losses": loss_of(reduction="none")}


def long_ctc() -> Tensors:
    """The test computes the same inputs. Only every 250th step's gradient is stored."""
    steps, classes, count = torch.arange(5000)[:, None, None], torch.arange(6), torch.arange(700)
    logits = ((steps * steps + 7 * steps * classes + 3 * classes) % 37).double() / 4
    logits[:, :, 0] += 6
    logits.requires_grad_()
    labels = 1 + count * count // 3 % 5
    loss = functional.ctc_loss(logits.log_softmax(2), labels[None], [5000], [700], reduction="sum")
    return {"loss": loss.reshape(1), "d_logits": torch.autograd.grad(loss, logits)[0][::250]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    torch.manual_seed(1)
    losses = {
        "squared": functional.mse_loss,
        "absolute": functional.l1_loss,
        "huber": partial(functional.huber_loss, delta=0.75),
    }
    cases = {
        **{name: activation(name) for name in ACTIVATIONS},
        **{f"mlp_{name}": mlp(name) for name in ACTIVATIONS},
        "mlp_dropout": mlp("gelu", dropout=True),
        "dot_16": dot_interaction(5, 16),
        "dot_3": dot_interaction(11, 3),
        **{name: regression(loss, weighted=False) for name, loss in losses.items()},
        **{f"weighted_{name}": regression(loss, weighted=True) for name, loss in losses.items()},
        "classes": weighted_cross_entropy(0, with_rows=False),
        "smoothed_classes": weighted_cross_entropy(0.1, with_rows=False),
        "smoothed_rows": weighted_cross_entropy(0.1, with_rows=True),
        "binary": weighted_binary(),
        "ctc_mean": ctc("mean", blank=0),
        "ctc_sum": ctc("sum", blank=4),
        "ctc_long": long_ctc(),
    }
    tensors = {
        f"{case}.{name}": value.detach().contiguous().clone()
        for case, results in cases.items()
        for name, value in results.items()
    }
    save_file(tensors, parser.parse_args().file, metadata={"torch": str(torch.__version__)})


if __name__ == "__main__":
    main()
