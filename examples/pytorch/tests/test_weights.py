"""The recurrent layers follow their weights through changes, copies and 16-bit types."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn

import trainkern_torch as tk
from support import (
    LAYERS,
    alive,
    assert_all_close,
    assert_all_equal,
    each_kind,
    flat,
    gradients,
    twins,
    watch_results,
    with_gradients,
    write_through_data,
)
from trainkern_torch import _native


def write_through_storage(layer):
    layer.share_memory()(torch.zeros(2, 3))
    torch.empty(0).set_(layer.bias_hh_l0.untyped_storage())[0] = 3


def replace_data(layer):
    layer.weight_ih_l0.data = torch.ones_like(layer.weight_ih_l0)


def replace_parameter(layer):
    layer.bias_ih_l0 = nn.Parameter(torch.ones_like(layer.bias_ih_l0))


def load_state(layer):
    layer.load_state_dict({name: 2 * value for name, value in layer.state_dict().items()})


def flatten_into_one_vector(layer):
    nn.utils.vector_to_parameters(
        -nn.utils.parameters_to_vector(layer.parameters()).detach(), layer.parameters()
    )


def normalise_weight(layer):
    nn.utils.parametrizations.weight_norm(layer, "weight_hh_l0")
    layer.parametrizations.weight_hh_l0.original0.data *= 2


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize(
    "change",
    [
        write_through_data,
        write_through_storage,
        replace_data,
        replace_parameter,
        load_state,
        flatten_into_one_vector,
        normalise_weight,
    ],
)
def test_sees_every_change_of_its_weights(name, change):
    layers, x = twins(name, 3, 4, bidirectional=True), torch.randn(5, 2, 3)
    for layer in layers:
        layer(x)
        change(layer)
    assert_all_close(gradients(layers[0], x), gradients(layers[1], x))


def test_functional_call_uses_the_given_weights():
    ours, theirs = tk.LSTM(3, 4), nn.LSTM(3, 4)
    x = torch.randn(5, 2, 3)
    ours(x)
    assert_all_close(
        flat(torch.func.functional_call(ours, dict(theirs.named_parameters()), x)), flat(theirs(x))
    )


def test_packs_once_for_equal_weights_and_frees_that_with_them(monkeypatch):
    made = watch_results(monkeypatch, _native, "make_cell")
    layer, x = tk.LSTM(3, 4), torch.randn(5, 2, 3)
    for _ in range(3):
        gradients(layer, x)
    assert (len(made), alive(made)) == (1, 1)
    del layer
    assert alive(made) == 0


def saved_and_loaded(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@each_kind
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it)), saved_and_loaded]
)
def test_a_copy_is_equal_and_independent(kind, duplicate):
    layer, x = LAYERS[kind](3, 4, recurrent_dropout=0.25).eval(), torch.randn(5, 2, 3)
    expected = gradients(layer, x)
    twin = duplicate(layer)
    write_through_data(layer)
    assert_all_equal(gradients(twin, x), expected)
    assert repr(twin) == repr(layer) and "recurrent_dropout=0.25" in repr(twin)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize("x_type", [torch.float32, torch.bfloat16])
def test_autocast_takes_either_type_of_input(name, x_type):
    ours, theirs = twins(name, 20, 80)
    x = torch.randn(5, 12, 20).to(x_type)
    with torch.autocast("cpu", torch.bfloat16):
        results = flat(ours(x))
    assert all(result.dtype == x_type for result in results)
    actual = with_gradients([result.float() for result in results], ours.parameters())
    assert_all_close(actual, gradients(theirs, x.float()), tolerance=0.03)  # the bound of bf16 in docs/rnn.md


@pytest.mark.parametrize("dtype, tolerance", [(torch.bfloat16, 0.03), (torch.float16, 0.002)])
def test_weights_of_sixteen_bits(dtype, tolerance):
    ours, theirs = twins("LSTM", 6, 10, dtype=dtype)
    x = torch.randn(5, 3, 6, dtype=dtype)
    actual = gradients(ours, x)
    assert all(result.dtype == dtype for result in actual)
    assert_all_close([result.float() for result in actual], gradients(theirs.float(), x.float()), tolerance)
