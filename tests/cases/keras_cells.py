"""Keras's LSTM and GRU layers, with the dropout masks that Keras itself draws."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import keras
import torch
from draws import Case, Tensors, gradients_of, leaf, normal


@dataclass(frozen=True)
class Options:
    activation: str = "tanh"
    recurrent_activation: str = "sigmoid"
    reset_after: bool = True
    reverse: bool = False
    padded_output: str = "zero"
    training: bool = True
    dropout: float = 0
    recurrent_dropout: float = 0


@dataclass(frozen=True)
class Recipe:
    options: Options = Options()
    shape: tuple[int, int, int, int] = 6, 4, 5, 9  # steps, batch, inputs, units
    padding: str = ""  # or lengths, or valid
    resets: bool = False
    mask_per_gate: bool = True
    use_bias: bool = True
    has_states: bool = True
    weight_scale: float = 1


DROPPING = Options(dropout=0.2, recurrent_dropout=0.35)
RECIPES = {
    "bare": Recipe(use_bias=False, has_states=False),
    "smallest": Recipe(shape=(1, 1, 1, 1)),
    "wide": Recipe(replace(DROPPING, reverse=True), shape=(4, 3, 33, 35), padding="lengths"),
    "long": Recipe(Options(recurrent_dropout=0.25), shape=(150, 2, 3, 6)),
    "evaluation": Recipe(replace(DROPPING, training=False), padding="lengths"),
    "mask_per_gate": Recipe(DROPPING),
    "one_mask": Recipe(DROPPING, mask_per_gate=False),
    "input_dropout": Recipe(Options(dropout=0.4), mask_per_gate=False),
    "lengths_repeat": Recipe(Options(padded_output="repeat"), padding="lengths"),
    "gaps_zero": Recipe(DROPPING, padding="valid"),
    "gaps_repeat": Recipe(replace(DROPPING, padded_output="repeat"), padding="valid"),
    "gaps_repeat_reverse": Recipe(Options(padded_output="repeat", reverse=True), padding="valid"),
    "resets": Recipe(resets=True),
    "resets_gaps_reverse": Recipe(Options(reverse=True), padding="valid", resets=True),
    "relu_hard_sigmoid": Recipe(Options("relu", "hard_sigmoid")),
    "linear": Recipe(Options("linear"), weight_scale=0.5),
    "saturated": Recipe(weight_scale=12),
}
GRU_RECIPES = {
    "reset_before": Recipe(Options(reset_after=False)),
    "reset_before_gaps": Recipe(replace(DROPPING, reset_after=False), padding="valid"),
    "reset_before_one_mask": Recipe(replace(DROPPING, reset_after=False), mask_per_gate=False),
}


def draw_inputs(kind: str, recipe: Recipe, states: str) -> Tensors:
    steps, batch, inputs, units = recipe.shape
    columns = units * (4 if kind == "lstm" else 3)
    drawn = {
        "x": normal(steps, batch, inputs),
        "kernel": normal(inputs, columns, scale=recipe.weight_scale / inputs**0.5),
        "recurrent_kernel": normal(units, columns, scale=min(recipe.weight_scale, 3) / units**0.5),
        "d_y": normal(steps, batch, units),
    }
    if recipe.use_bias:
        drawn["bias"] = normal(columns, scale=0.5)
    if recipe.use_bias and kind == "gru" and recipe.options.reset_after:
        drawn["recurrent_bias"] = normal(columns, scale=0.5)
    for state in states:
        drawn[f"d_{state}"] = normal(batch, units)
        if recipe.has_states:
            drawn[f"{state}0"] = normal(batch, units, scale=0.5)

    valid = torch.ones(steps, batch, dtype=torch.bool)
    if recipe.padding == "lengths":
        drawn["lengths"] = torch.tensor([steps, 0, *torch.randint(1, steps, (batch - 2,))], dtype=torch.int32)
        valid = torch.arange(steps).unsqueeze(1) < drawn["lengths"]
    elif recipe.padding == "valid":
        valid = drawn["valid"] = torch.rand(steps, batch) < 0.65
    if recipe.resets:
        drawn["reset"] = valid & (torch.rand(steps, batch) < 0.3)
    drawn["x"][~valid] = torch.nan
    return drawn


def build_layer(kind: str, recipe: Recipe) -> keras.layers.RNN:
    def activation(name: str) -> object:
        # The backend's own hard_sigmoid has a slope of float32 precision.
        return (lambda x: torch.clamp(x / 6 + 0.5, 0, 1)) if name == "hard_sigmoid" else name

    options = recipe.options
    _, _, inputs, units = recipe.shape
    arguments = {
        "activation": activation(options.activation),
        "recurrent_activation": activation(options.recurrent_activation),
        "use_bias": recipe.use_bias,
        "dropout": options.dropout,
        "recurrent_dropout": options.recurrent_dropout,
        "implementation": 1,
        "zero_output_for_mask": options.padded_output == "zero",
        "return_sequences": True,
        "return_state": True,
        "use_cudnn": False,
        "dtype": "float64",
        "seed": int(torch.randint(1 << 30, ())),
    }
    if kind == "lstm":
        layer = keras.layers.LSTM(units, **arguments)
    else:
        layer = keras.layers.GRU(units, reset_after=options.reset_after, **arguments)
    layer.build((None, None, inputs))
    return layer


def record_masks(cell: keras.Layer, per_gate: bool) -> Tensors:
    """Returns a dictionary that receives the masks when the cell draws them. Its two rates must differ."""
    recorded: Tensors = {}
    draw = cell._create_dropout_mask

    def draw_and_record(step_input: torch.Tensor, rate: float) -> list[torch.Tensor]:
        masks: list[torch.Tensor] = draw(step_input, rate)
        distinct = masks if per_gate else masks[:1]
        recorded["input_masks" if rate == cell.dropout else "recurrent_masks"] = torch.stack(distinct) != 0
        return distinct * (len(masks) // len(distinct))

    cell._create_dropout_mask = draw_and_record
    return recorded


def solve(kind: str, name: str, recipe: Recipe) -> Case:
    options = recipe.options
    states = "hc" if kind == "lstm" else "h"
    drawn = draw_inputs(kind, recipe, states)
    steps, batch, _, units = recipe.shape
    layer = build_layer(kind, recipe)
    masks = record_masks(layer.cell, recipe.mask_per_gate)

    leaves: Tensors = {
        weight: leaf(drawn[weight])
        for weight in ("kernel", "recurrent_kernel", "bias", "recurrent_bias")
        if weight in drawn
    }
    weights = list(leaves.values())
    if "recurrent_bias" in leaves:
        weights[2:] = [torch.stack(weights[2:])]
    leaves["x"] = leaf(drawn["x"].nan_to_num())
    leaves |= {f"{state}0": leaf(drawn.get(f"{state}0", torch.zeros(batch, units))) for state in states}

    # Keras has no resets, so with those it takes a step at a time, and the state is zeroed in between.
    order = torch.arange(steps).flip(0) if options.reverse else torch.arange(steps)
    valid = ~drawn["x"].isnan().any(2)
    state = [leaves[f"{letter}0"] for letter in states]
    y = torch.zeros(steps, batch, units, dtype=torch.float64)
    for stretch in order.split(1 if recipe.resets else steps):
        if recipe.resets:
            state = [part * ~drawn["reset"][stretch].T for part in state]
        (output, *state), _ = layer.stateless_call(
            weights,
            [variable.value for variable in layer.non_trainable_variables],
            leaves["x"][stretch].transpose(0, 1),
            initial_state=state,
            mask=valid[stretch].T if recipe.padding else None,
            training=options.training,
        )
        y[stretch] = output.transpose(0, 1)

    expected = {"y": y, **dict(zip(states, state, strict=True))}
    if options.training:
        loss = torch.stack([(value * drawn[f"d_{part}"]).sum() for part, value in expected.items()]).sum()
        expected |= gradients_of(loss, leaves)
    return Case(kind, name, asdict(options), drawn | masks, expected)


def cases() -> Iterator[Case]:
    yield from (solve("lstm", name, recipe) for name, recipe in RECIPES.items())
    yield from (solve("gru", name, recipe) for name, recipe in (RECIPES | GRU_RECIPES).items())
