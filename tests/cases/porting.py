"""The rows of docs/porting.md that no other case covers, in float32, for tests/layers/porting_test.cpp."""

from collections.abc import Iterator

import keras
import torch
from draws import Case, Tensors, normal
from torch.optim import lr_scheduler

STEPS, BATCH, INPUTS, UNITS = 5, 3, 4, 6
UPDATES = 12


def randomized(layer: keras.Layer, *shape: int) -> Tensors:
    """Builds the layer and returns its weights, by their number."""
    layer.build(shape)
    weights = [normal(*weight.shape, scale=0.5) for weight in layer.trainable_weights]
    for weight, value in zip(layer.trainable_weights, weights, strict=True):
        weight.assign(value)
    return {f"weight.{number}": value for number, value in enumerate(weights)}


def bidirectional(merge_mode: str) -> Case:
    x, lengths = normal(BATCH, STEPS, INPUTS), torch.tensor([5, 2, 4], dtype=torch.int32)
    mask = torch.arange(STEPS) < lengths[:, None]
    whole, last = (
        keras.layers.Bidirectional(
            keras.layers.LSTM(UNITS, return_sequences=sequences), merge_mode=merge_mode
        )
        for sequences in (True, False)
    )
    weights = randomized(whole, *x.shape)
    last.build(x.shape)
    last.set_weights(whole.get_weights())
    expected = {"y": whole(x, mask=mask), "last": last(x, mask=mask)}
    return Case(
        "porting_bidirectional",
        merge_mode,
        {"merge": merge_mode},
        {"x": x, "lengths": lengths} | weights,
        expected,
    )


def stateful_stack() -> Case:
    cells = keras.layers.StackedRNNCells([keras.layers.LSTMCell(UNITS) for _ in range(2)])
    layer = keras.layers.RNN(cells, stateful=True)
    x = normal(BATCH, STEPS, INPUTS)
    weights = randomized(layer, *x.shape)
    return Case("porting_stack", "stateful", {}, {"x": x} | weights, {"first": layer(x), "second": layer(x)})


def dense_layers() -> Case:
    """Dense and LayerNormalization, then each loss. RMSNorm gets a row small enough to show its epsilon."""
    model = keras.Sequential([keras.layers.Dense(UNITS), keras.layers.LayerNormalization()])
    inputs = {"x": normal(4, INPUTS), "targets": torch.tensor([2, -1, 0, 5]), "shares": torch.rand(4, UNITS)}
    inputs |= randomized(model, 4, INPUTS)
    inputs["small"] = normal(1, UNITS, scale=1e-3)
    logits = model(inputs["x"])
    sparse, binary = keras.losses.SparseCategoricalCrossentropy, keras.losses.BinaryCrossentropy
    expected = {
        "logits": logits,
        "sparse": sparse(from_logits=True, ignore_class=-1)(inputs["targets"], logits),
        "sparse_rows": sparse(from_logits=True, ignore_class=-1, reduction=None)(inputs["targets"], logits),
        "binary": binary(from_logits=True)(inputs["shares"], logits),
        "binary_rows": binary(from_logits=True, reduction=None)(inputs["shares"], logits),
        "top": keras.ops.top_k(logits, 3)[1],
        "rms": torch.nn.RMSNorm(UNITS)(inputs["small"]),
    }
    return Case("porting_dense", "layers", {}, inputs, expected)


def keras_adam(clipping: str, limit: float) -> Case:
    """On a table that gets a gradient for one row at each step, and a bias that does not decay."""
    inputs = {"table": normal(4, UNITS), "bias": normal(UNITS), "grads": normal(UPDATES, UNITS)}
    table, bias = (keras.Variable(inputs[name].clone(), name=name) for name in ("table", "bias"))
    adam = keras.optimizers.Adam(0.05, weight_decay=0.1, **{clipping: limit})
    adam.exclude_from_weight_decay(var_names=["bias"])
    for step, grad in enumerate(inputs["grads"]):
        d_table = torch.zeros(4, UNITS)
        d_table[step % 4] = grad
        adam.apply([d_table, grad.clone()], [table, bias])
    expected = {"table": table.value, "bias": bias.value}
    return Case("porting_adam", clipping, {"clipping": clipping, "limit": limit}, inputs, expected)


def fine_tuning() -> Case:
    """An nn.LSTM with bias_hh frozen, under SGD on half the squared output."""
    lstm = torch.nn.LSTM(INPUTS, UNITS)
    inputs = {name: value.clone() for name, value in lstm.state_dict().items()}
    x = inputs["x"] = normal(STEPS, BATCH, INPUTS)
    lstm.bias_hh_l0.requires_grad_(False)
    sgd = torch.optim.SGD(lstm.parameters(), lr=0.1)
    for _ in range(UPDATES):
        sgd.zero_grad()
        (lstm(x)[0].square().sum() / 2).backward()
        sgd.step()
    return Case("porting_tuning", "lstm", {"updates": UPDATES}, inputs, {"y": lstm(x)[0]})


def schedules() -> Case:
    def of_torch(schedule: type[lr_scheduler.LRScheduler], *arguments: float) -> list[float]:
        sgd = torch.optim.SGD([torch.zeros(1)], lr=1)
        scheduler = schedule(sgd, *arguments)
        rates = []
        for _ in range(UPDATES):
            rates.append(scheduler.get_last_lr()[0])
            sgd.step()
            scheduler.step()
        return rates

    def of_keras(schedule: keras.optimizers.schedules.LearningRateSchedule) -> list[float]:
        return [float(schedule(step)) for step in range(UPDATES)]

    in_keras = keras.optimizers.schedules
    rates = {
        "keras_linear": of_keras(in_keras.PolynomialDecay(1.0, 8, 0.1)),
        "keras_cosine": of_keras(in_keras.CosineDecay(1.0, 8, 0.1)),
        "keras_steps": of_keras(in_keras.ExponentialDecay(1.0, 5, 0.5, staircase=True)),
        "torch_warmup": of_torch(lr_scheduler.LinearLR, 1 / 8, 1, 7),
        "torch_linear": of_torch(lr_scheduler.LinearLR, 1, 0.1, 8),
        "torch_cosine": of_torch(lr_scheduler.CosineAnnealingLR, UPDATES, 0.1),
        "torch_steps": of_torch(lr_scheduler.StepLR, 5, 0.5),
    }
    return Case(
        "porting_schedules", "all", {}, {}, {name: torch.tensor(each) for name, each in rates.items()}
    )


def cases() -> Iterator[Case]:
    yield from map(bidirectional, ("concat", "sum", "ave", "mul"))
    yield from (stateful_stack(), dense_layers(), fine_tuning(), schedules())
    yield from (keras_adam("global_clipnorm", 2), keras_adam("clipvalue", 0.7))
