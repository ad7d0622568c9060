"""LSTM and GRU against torch.nn's."""

import random

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import trainkern_torch as tk
from support import (
    as_hx,
    assert_all_close,
    assert_all_equal,
    flat,
    loss_of,
    random_states,
    twins,
    with_gradients,
)

both = pytest.mark.parametrize("name", ["LSTM", "GRU"])
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported with oneDNN")


@pytest.mark.parametrize("seed", range(300))
def test_matches_torch_for_any_arguments(seed):
    draw = random.Random(seed)

    def coin():
        return draw.random() < 0.5

    name, inputs, units = draw.choice(["LSTM", "GRU"]), draw.choice([1, 3, 17]), draw.choice([1, 5, 16, 67])
    options = {
        "num_layers": draw.choice([1, 2, 3]),
        "bias": coin(),
        "batch_first": coin(),
        "bidirectional": coin(),
        "dtype": draw.choice([torch.float32, torch.float64]),
    }
    if options["num_layers"] > 1 and coin():
        options["dropout"] = draw.choice([0.3, 1.0])
    if name == "LSTM" and units > 1 and coin():
        options["proj_size"] = draw.randrange(1, units)
    ours, theirs = twins(name, inputs, units, **options)

    form, training = draw.choice(["batch", "unbatched", "sorted", "unsorted"]), coin()
    steps, batch = draw.choice([1, 2, 7]), draw.choice([1, 3, 10])
    shape = [steps] if form == "unbatched" else [batch, steps] if ours.batch_first else [steps, batch]
    x = torch.randn(*shape, inputs, dtype=options["dtype"], requires_grad=True)
    states = random_states(ours, *([] if form == "unbatched" else [batch])) if coin() else []
    lengths = [draw.randint(1, steps) for _ in range(batch)]
    if form == "sorted":
        lengths.sort(reverse=True)

    def run(layer):
        torch.manual_seed(seed)  # the masks between layers are equal too
        is_packed = form in ("sorted", "unsorted")
        batched = pack_padded_sequence(x, lengths, ours.batch_first, form == "sorted") if is_packed else x
        result = layer.train(training)(batched, as_hx(states))
        assert type(result[0]) is type(batched)
        if is_packed:
            assert all(mine is given for mine, given in zip(result[0][1:], batched[1:], strict=True))
        return flat(result)

    expected = run(theirs)
    with torch.no_grad():
        assert_all_close(run(ours), expected)
    assert_all_close(
        with_gradients(run(ours), [x, *states, *ours.parameters()]),
        with_gradients(expected, [x, *states, *theirs.parameters()]),
    )


@pytest.mark.parametrize("name, options", [("LSTM", {}), ("LSTM", {"proj_size": 3}), ("GRU", {})])
def test_a_seed_gives_the_state_dict_of_torch(name, options):
    def make(package):
        torch.manual_seed(1)
        return getattr(package, name)(4, 5, 2, True, True, 0.5, True, **options)

    ours, theirs = make(tk), make(nn)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_all_equal(ours.parameters(), theirs.parameters())
    assert repr(ours) == repr(theirs)
    ours.flatten_parameters()
    assert_all_equal(ours.all_weights, theirs.all_weights)


@both
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_five_steps_of_adam_keep_both_in_step(name, dtype):
    layers = twins(name, 6, 9, num_layers=2, bidirectional=True, dtype=dtype)
    batches = torch.randn(5, 7, 4, 6, dtype=dtype)
    for layer in layers:
        adam = torch.optim.Adam(layer.parameters(), lr=0.01)
        for x in batches:
            adam.zero_grad()
            loss_of(flat(layer(x))).backward()
            nn.utils.clip_grad_norm_(layer.parameters(), 1.0)  # it would scale a shared gradient twice
            adam.step()
    assert_all_close(layers[0].parameters(), layers[1].parameters())


@both
@pytest.mark.parametrize(
    "view",
    [
        lambda t: t[:6, :3, ::2],
        lambda t: t[::2, 1:4, 2:6],
        lambda t: t[:3, :6, :4].permute(1, 0, 2),
        lambda t: t[:4, :3, :6].permute(2, 1, 0),
        lambda t: t[:1, :3, :4].expand(6, 3, 4),
        lambda t: t[:6, :1, :4].expand(6, 3, 4),
        lambda t: t[:1, :1, :1].expand(6, 3, 4),
    ],
)
def test_takes_strided_and_broadcast_tensors(name, view):
    base = torch.randn(12, 8, 8, requires_grad=True)
    d_y = view(torch.randn(12, 8, 8))

    def run(layer):
        states = [view(base)[i : i + 1] for i in range(2 if name == "LSTM" else 1)]
        results = flat(layer(view(base), as_hx(states)))
        return [*results, *torch.autograd.grad(results[0], [base, *layer.parameters()], d_y)]

    ours, theirs = twins(name, 4, 4)
    ours.weight_hh_l0.data = ours.weight_hh_l0.data.t().contiguous().t()
    assert_all_close(run(ours), run(theirs))


@both
@pytest.mark.parametrize("trained", ["x", "h0", "bias_hh_l0"])
@pytest.mark.parametrize("used", [0, 1, -1])
@pytest.mark.parametrize("steps", [1, 5])
def test_one_gradient_of_one_result(name, trained, used, steps):
    ours, theirs = twins(name, 3, 4)
    x, states = torch.randn(steps, 2, 3), [state.detach() for state in random_states(ours, 2)]

    def run(layer):
        source = {"x": x, "h0": states[0], "bias_hh_l0": layer.bias_hh_l0}[trained]
        layer.requires_grad_(False)
        source.requires_grad_()
        return with_gradients([flat(layer(x, as_hx(states)))[used]], [source])

    assert_all_close(run(ours), run(theirs))


@both
@pytest.mark.parametrize("steps", [1, 3])
def test_an_empty_batch(name, steps):
    ours, theirs = twins(name, 3, 4)
    x = torch.randn(steps, 0, 3, requires_grad=True)
    with torch.no_grad():
        assert_all_equal(flat(ours(x)), flat(theirs(x)))
        assert_all_equal(flat(ours(x, lengths=[], resets=torch.zeros(steps, 0))), flat(theirs(x)))
    assert_all_equal(
        with_gradients(flat(ours(x)), ours.parameters()), with_gradients(flat(theirs(x)), theirs.parameters())
    )


@both
@pytest.mark.parametrize(
    "x, state",
    [
        (torch.zeros(3), None),
        (torch.zeros(2, 2, 2, 3), None),
        (torch.zeros(2, 2, 5), None),
        (torch.zeros(0, 2, 3), None),
        (torch.zeros(2, 2, 3, dtype=torch.float64), None),
        (torch.zeros(2, 2, 3, dtype=torch.int64), None),
        (torch.zeros(2, 2, 3), torch.zeros(1, 3, 4)),
        (torch.zeros(2, 2, 3), torch.zeros(2, 4)),
        (torch.zeros(2, 3), torch.zeros(1, 1, 4)),
        (torch.zeros(2, 2, 3), torch.zeros(1, 2, 4, dtype=torch.float64)),
    ],
)
def test_raises_the_errors_of_torch(name, x, state):
    ours, theirs = twins(name, 3, 4)
    hx = state if name == "GRU" or state is None else (state, state)
    with pytest.raises((ValueError, RuntimeError)) as expected:
        theirs(x, hx)
    with pytest.raises(expected.type):
        ours(x, hx)
