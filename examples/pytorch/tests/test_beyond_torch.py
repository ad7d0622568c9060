"""Lengths, resets, masks and layer norms, against a plain loop."""

import random

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import trainkern_torch as tk
from support import LAYERS, as_hx, assert_all_close, flat, plain_run, random_states, with_gradients

each_kind = pytest.mark.parametrize("kind", LAYERS)


@each_kind
@pytest.mark.parametrize("seed", range(30))
def test_matches_a_plain_loop(kind, seed):
    draw = random.Random(seed)

    def coin():
        return draw.random() < 0.5

    # A layer norm magnifies the rounding of the loop and of the kernel alike, so float32 gets a short run.
    dtype = draw.choice([torch.float32, torch.float64])
    is_short = kind == "layer_norm" and dtype == torch.float32
    layer = LAYERS[kind](
        draw.choice([5, 40]),
        draw.choice([19, 70]),
        num_layers=1 if is_short else draw.choice([1, 2]),
        bias=coin(),
        batch_first=coin(),
        bidirectional=coin(),
        dtype=dtype,
        input_dropout=draw.choice([0, 0.4]),
        recurrent_dropout=draw.choice([0, 0.4]),
        shared_by_batch=coin(),
    ).train(coin())
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.05 * torch.randn_like(parameter)  # so that the gains differ

    steps, batch = draw.choice([1, 3 if is_short else 6]), draw.choice([1, 5])
    x = torch.randn(steps, batch, layer.input_size, dtype=dtype, requires_grad=True)
    states = random_states(layer, batch)
    lengths = [draw.randint(0, steps) for _ in range(batch)] if coin() else None
    resets = (torch.rand(steps, batch) < 0.3).to(draw.choice([torch.bool, torch.float32])) if coin() else None

    def laid_out(tensor):
        return tensor.transpose(0, 1) if layer.batch_first and tensor is not None else tensor

    def run():
        torch.manual_seed(seed)
        y, *finals = flat(layer(laid_out(x), as_hx(states), lengths=lengths, resets=laid_out(resets)))
        return [laid_out(y), *finals]

    torch.manual_seed(seed)
    expected = plain_run(layer, x, states, lengths, resets)
    with torch.no_grad():
        assert_all_close(run(), expected)
    inputs = [x, *states, *layer.parameters()]
    assert_all_close(with_gradients(run(), inputs), with_gradients(expected, inputs))


@each_kind
def test_gradcheck(kind):
    layer = LAYERS[kind](
        2, 3, bidirectional=True, dtype=torch.float64, input_dropout=0.2, recurrent_dropout=0.2
    )
    x, states = torch.randn(3, 2, 2, dtype=torch.float64, requires_grad=True), random_states(layer, 2)
    resets = torch.tensor([[0, 0], [1, 0], [0, 0]])

    def run(*_):
        torch.manual_seed(1)
        return tuple(flat(layer(x, as_hx(states), lengths=[3, 2], resets=resets)))

    # It nudges the weights through .data, so it would also find a stale packed copy.
    assert torch.autograd.gradcheck(run, (x, *states, *layer.parameters()))


@each_kind
def test_a_reset_parts_two_sequences_in_both_directions(kind):
    layer = LAYERS[kind](3, 6, num_layers=2, bidirectional=True, dtype=torch.float64)
    x = torch.randn(7, 3, dtype=torch.float64)
    output, _ = layer(x, resets=torch.arange(7) == 3)
    assert_all_close([output], [torch.cat([layer(x[:3])[0], layer(x[3:])[0]])])


@pytest.mark.parametrize("batch_first", [False, True])
def test_lengths_give_the_results_of_a_packed_sequence(batch_first):
    layer = tk.LSTM(3, 4, batch_first=batch_first, bidirectional=True)
    lengths = torch.tensor([2, 5, 1, 3])
    x, resets = torch.randn(5, 4, 3), torch.rand(5, 4) < 0.4
    x[torch.arange(5).unsqueeze(1) >= lengths] = torch.nan
    if batch_first:
        x, resets = x.transpose(0, 1), resets.t()
    packed, states = layer(pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False), resets=resets)
    assert_all_close(
        with_gradients(flat(layer(x, lengths=lengths, resets=resets)), layer.parameters()),
        with_gradients([pad_packed_sequence(packed, batch_first)[0], *states], layer.parameters()),
    )


def test_each_call_has_new_masks_and_evaluation_draws_none():
    layer, x = tk.GRU(8, 8, recurrent_dropout=0.5), torch.randn(3, 4, 8)
    assert not torch.equal(layer(x)[0], layer(x)[0])
    before = torch.get_rng_state()
    layer.eval()(x)
    assert torch.equal(torch.get_rng_state(), before)


def test_layer_norms_start_as_the_identity():
    layer = tk.LayerNormLSTM(3, 4, bidirectional=True)
    for _ in range(2):
        assert layer.input_gain_l0.eq(1).all() and layer.c_gain_l0_reverse.eq(1).all()
        assert layer.recurrent_gain_l0.eq(1).all() and layer.c_bias_l0.eq(0).all()
        layer.reset_parameters()


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"lengths": [1, 4]}, RuntimeError, r"lengths\[1\] is 4"),
        ({"lengths": [-1, 2]}, RuntimeError, r"lengths\[0\] is -1"),
        ({"lengths": [2**32 + 1, 2]}, RuntimeError, r"lengths\[0\]"),
        ({"lengths": [1]}, ValueError, "the batch has 2 samples"),
        ({"lengths": [1.5, 2]}, TypeError, "must be integers"),
        ({"resets": torch.zeros(2, 3)}, ValueError, r"must have \[3, 2\]"),
    ],
)
def test_refuses_bad_lengths_and_resets(options, error, message):
    with pytest.raises(error, match=message):
        tk.GRU(3, 4)(torch.zeros(3, 2, 3), **options)


def test_refuses_bad_options():
    with pytest.raises(ValueError, match=r"recurrent_dropout is 1\.5"):
        tk.LSTM(3, 4, recurrent_dropout=1.5)
    for layer in tk.GRU, tk.LayerNormLSTM:
        with pytest.raises(ValueError, match="proj_size"):
            layer(3, 4, proj_size=2)
    with pytest.raises(ValueError, match="its own lengths"):
        tk.GRU(3, 4)(pack_padded_sequence(torch.zeros(3, 2, 3), [3, 2]), lengths=[3, 2])
