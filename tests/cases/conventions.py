"""The defaults, edge cases and differences that the manual states of Keras and PyTorch, in float32.

The files named conventions_test.cpp in tests/nn, tests/rnn and tests/sparse read them.
"""

from collections.abc import Iterator
from functools import partial

import keras
import torch
from draws import Case, Tensors, gradients_of, leaf, normal
from porting import randomized
from torch import nn
from torch.nn import functional

ROWS, COLS, STEPS, UNITS = 4, 3, 6, 5


def case(name: str, inputs: Tensors, expected: Tensors) -> Case:
    return Case(f"conventions_{name}", "all", {}, inputs, expected)


def keras_losses() -> Case:
    x, y, shares = normal(ROWS, COLS, scale=2), normal(ROWS, COLS), torch.rand(ROWS, COLS)
    classes, weights = torch.tensor([0, -1, 2, 1]), torch.tensor([1.0, 2, 0, 4])
    losses = {
        "squared": partial(keras.losses.MeanSquaredError(), y),
        "absolute": partial(keras.losses.MeanAbsoluteError(), y),
        "huber": partial(keras.losses.Huber(), y),
        "binary": partial(keras.losses.BinaryCrossentropy(from_logits=True), shares),
        "sparse": partial(
            keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1), classes
        ),
    }
    expected = {name: loss(x) for name, loss in losses.items()}
    expected |= {f"weighted_{name}": loss(x, sample_weight=weights) for name, loss in losses.items()}
    return case(
        "losses", {"x": x, "y": y, "shares": shares, "classes": classes, "weights": weights}, expected
    )


def ctc() -> Case:
    """The second sample has too few steps for its labels. Keras's loss is stored for the first alone."""
    logits = normal(2, STEPS, 4, scale=2)
    labels, label_lengths = torch.tensor([[1, 2, 2], [3, 3, 0]]), torch.tensor([3, 2])
    lengths = torch.tensor([STEPS, 2])
    leaves = {"logits": leaf(logits)}
    log_probabilities = leaves["logits"].transpose(0, 1).log_softmax(2)
    loss = functional.ctc_loss(log_probabilities, labels, lengths, label_lengths, reduction="sum")
    expected = gradients_of(loss, leaves) | {
        "first_loss": keras.ops.ctc_loss(labels, logits, label_lengths, lengths)[0],
        "decoded": keras.ops.ctc_decode(logits, lengths)[0][0],
    }
    inputs = {"logits": logits, "labels": labels, "label_lengths": label_lengths, "lengths": lengths}
    return case("ctc", inputs, expected)


def cross_entropy_edges() -> Case:
    logits, targets = normal(ROWS, COLS), torch.tensor([0, -100, 1, 0])
    logits[0, 2] = -torch.inf
    expected = {
        "default": functional.cross_entropy(logits, targets),
        "smoothed": functional.cross_entropy(logits, targets, label_smoothing=0.1),
        "all_ignored": functional.cross_entropy(logits, torch.full_like(targets, -100)),
    }
    return case("edges", {"logits": logits, "targets": targets}, expected)


def perceptrons() -> Case:
    x = normal(ROWS, COLS, scale=4)
    inputs, expected = {"x": x}, {"torch_hard_sigmoid": nn.Hardsigmoid()(x)}
    for name in "relu", "gelu", "silu", "tanh", "sigmoid", "hard_sigmoid":
        layers = [keras.layers.Dense(UNITS, name), keras.layers.Dropout(0.5), keras.layers.Dense(2)]
        model = keras.Sequential(layers)
        inputs |= {f"{name}.{part}": value for part, value in randomized(model, *x.shape).items()}
        expected[name] = model(x)
    return case("perceptrons", inputs, expected)


def dropouts() -> Case:
    x = normal(ROWS, 20)
    expected = {
        "torch": functional.dropout(x, 0.3),
        "keras": keras.layers.Dropout(0.3, seed=1)(x, training=True),
    }
    return case("dropouts", {"x": x}, expected)


def rms_norm_of_16_bits() -> Case:
    """The row is so small that epsilon decides the result."""
    x = normal(1, 8, scale=1e-4).bfloat16()
    return case("rms", {"x": x.float()}, {"out": nn.RMSNorm(8, dtype=torch.bfloat16)(x).float()})


def initial_weights() -> Case:
    """Of each random weight, its largest magnitude and its root mean square."""
    keras.utils.set_random_seed(int(torch.randint(1 << 30, ())))
    layers = {
        "dense": keras.layers.Dense(200),
        "embedding": keras.layers.Embedding(100, 200),
        "lstm": keras.layers.LSTM(50),
    }
    for layer in layers.values():
        layer.build((1, 1, 100))
    drawn = {name: layer.weights[0].value for name, layer in layers.items()}
    drawn["xavier"] = nn.init.xavier_uniform_(torch.empty(100, 200))
    expected = {name: torch.stack([w.abs().max(), w.square().mean().sqrt()]) for name, w in drawn.items()}
    orthogonal = {"recurrent": layers["lstm"].weights[1].value, "torch": torch.empty(50, 200)}
    nn.init.orthogonal_(orthogonal["torch"])
    expected |= {f"{name}_gram": (w @ w.T)[:4] for name, w in orthogonal.items()}
    expected |= {f"{name}_bias": layers[name].weights[-1].value for name in ("dense", "lstm")}
    return case("initial", {}, expected)


def clipping() -> Case:
    gradient = normal(ROWS, COLS)
    expected = {}
    for name, clip in {"norm": nn.utils.clip_grad_norm_, "value": nn.utils.clip_grad_value_}.items():
        weight = torch.zeros_like(gradient)
        weight.grad = gradient.clone()
        clip([weight], 0.5)
        expected[name] = weight.grad
    return case("clipping", {"gradient": gradient}, expected)


def keras_recurrent_defaults() -> Case:
    x, lengths = normal(2, STEPS, COLS), torch.tensor([STEPS, 2], dtype=torch.int32)
    mask = torch.arange(STEPS) < lengths[:, None]
    layers = {
        "padded": (keras.layers.LSTM(UNITS, return_sequences=True), mask),
        "backwards": (keras.layers.LSTM(UNITS, return_sequences=True, go_backwards=True), None),
        "simple": (keras.layers.SimpleRNN(UNITS, return_sequences=True), None),
    }
    inputs, expected = {"x": x, "lengths": lengths}, {}
    for name, (layer, its_mask) in layers.items():
        inputs |= {f"{name}.{part}": value for part, value in randomized(layer, *x.shape).items()}
        expected[name] = layer(x, mask=its_mask)
    return case("recurrent", inputs, expected)


def torch_cells() -> Case:
    cells = nn.ModuleDict(
        {"lstm": nn.LSTMCell(COLS, UNITS), "gru": nn.GRUCell(COLS, UNITS), "rnn": nn.RNNCell(COLS, UNITS)}
    )
    x, h0 = normal(ROWS, COLS), normal(ROWS, UNITS)
    expected = {name: cells[name](x, h0) for name in ("gru", "rnn")}
    expected["lstm"] = cells["lstm"](x, (h0, torch.zeros_like(h0)))[0]
    return case("cells", {"x": x, "h0": h0} | cells.state_dict(), expected)


def ties() -> Case:
    x = torch.tensor([[1.0, 1], [1, 2], [2, 1]])
    leaves = {"x": leaf(x)}
    a, b = leaves["x"].T
    return case("ties", {"x": x}, gradients_of((torch.maximum(a, b) + 4 * torch.minimum(a, b)).sum(), leaves))


def sparse_steps() -> Case:
    """Two steps from 1, at gradient 1. The first is for row 0, and the second for row 1."""

    def train(kind: type[torch.optim.Optimizer], **options: float) -> Tensors:
        table = nn.Embedding.from_pretrained(torch.ones(2, 1), freeze=False, sparse=True)
        optimizer = kind(table.parameters(), lr=0.1, **options)
        for row in range(2):
            optimizer.zero_grad()
            table(torch.tensor([row])).backward(torch.ones(1, 1))
            optimizer.step()
        return {"table": table.weight, **optimizer.state[table.weight]}

    adagrad = train(torch.optim.Adagrad, initial_accumulator_value=0.5)
    expected = {
        "sgd": train(torch.optim.SGD)["table"],
        "momentum": train(torch.optim.SGD, momentum=0.9)["table"],
        "adagrad": adagrad["table"],
        "adagrad_sum": adagrad["sum"],
    }
    return case("steps", {}, expected)


def embeddings() -> Case:
    words = nn.Embedding(ROWS, COLS, padding_idx=-1)
    expected = {"first_padding_row": words.weight[-1].clone()}
    nn.init.normal_(words.weight)
    bags = nn.ModuleList(nn.EmbeddingBag(ROWS, cols) for cols in (COLS, 2))
    ids, d_out = torch.tensor([0, ROWS - 1, 2, 0]), normal(4, COLS)
    out = words(ids)
    expected |= {"out": out} | gradients_of((out * d_out).sum(), {"words": words.weight})
    expected["pooled"] = torch.cat([bag(its) for bag, its in zip(bags, ids.view(2, 1, 2), strict=True)], 1)
    state = nn.ModuleDict({"words": words, "bags": bags}).state_dict()
    return case("embeddings", {"ids": ids, "d_out": d_out} | state, expected)


def cases() -> Iterator[Case]:
    yield from (keras_losses(), ctc(), cross_entropy_edges(), perceptrons(), dropouts())
    yield from (rms_norm_of_16_bits(), initial_weights(), clipping())
    yield from (keras_recurrent_defaults(), torch_cells(), ties())
    yield from (sparse_steps(), embeddings())
