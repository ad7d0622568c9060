"""The recurrent layers under autograd: how long tapes live, and which derivatives are refused."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import trainkern_torch as tk
from support import (
    LAYERS,
    alive,
    assert_all_close,
    assert_all_equal,
    each_kind,
    flat,
    gradients,
    loss_of,
    with_gradients,
)


def test_a_tape_is_freed_with_its_backward_or_its_graph(tapes):
    layer, x = tk.GRU(3, 4), torch.randn(5, 2, 3)
    loss = layer(x)[0].sum()
    assert alive(tapes) == 1
    loss.backward()
    assert (len(tapes), alive(tapes)) == (1, 0)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()
    layer(x)
    assert (len(tapes), alive(tapes)) == (2, 0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_keeps_no_tape_without_gradients(mode, tapes):
    layer, x = tk.LSTM(3, 4), torch.randn(5, 2, 3)
    with mode():
        results = flat(layer(x))
    assert not tapes and not any(result.requires_grad for result in results)
    assert_all_equal(results, flat(layer(x)))


@each_kind
@pytest.mark.parametrize("steps, rate", [(5, 0.3), (1, 0)])
def test_retain_graph_gives_the_same_gradients_again(kind, steps, rate):
    layer = LAYERS[kind](3, 4, input_dropout=rate, recurrent_dropout=rate)
    loss = loss_of(flat(layer(torch.randn(steps, 2, 3))))
    first = torch.autograd.grad(loss, list(layer.parameters()), retain_graph=True)
    assert_all_equal(torch.autograd.grad(loss, list(layer.parameters())), first)


def test_a_step_before_the_backward_is_refused():
    layer = tk.LSTM(3, 4)
    loss = layer(torch.randn(5, 2, 3))[0].sum()
    with torch.no_grad():
        layer.weight_hh_l0 += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("kind", ["lstm", "gru", "projected"])
@pytest.mark.parametrize("batch", [1, 11])
def test_a_loop_over_steps_equals_one_call(kind, batch):
    layer, x, resets = LAYERS[kind](3, 21, num_layers=2), torch.randn(5, batch, 3), torch.rand(5, batch) < 0.3

    def loop(x):
        outputs, hx = [], None
        for step, its_resets in zip(x.split(1), resets.split(1), strict=True):
            output, hx = layer(step, hx, resets=its_resets)
            outputs.append(output)
        return torch.cat(outputs), hx

    assert_all_close(gradients(layer, x, loop), gradients(layer, x, lambda x: layer(x, resets=resets)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_drops_the_tape_and_repeats_the_masks(reentrant, tapes):
    layer = tk.LSTM(3, 4, num_layers=2, dropout=0.3, recurrent_dropout=0.3)
    x = torch.randn(5, 2, 3, requires_grad=True)
    torch.manual_seed(1)
    expected = with_gradients([layer(x)[0]], [x, *layer.parameters()])

    torch.manual_seed(1)
    output = checkpoint(lambda x: layer(x)[0], x, use_reentrant=reentrant)
    assert alive(tapes) == 0
    tapes.clear()
    loss_of([output]).backward()
    assert (len(tapes), alive(tapes)) == (layer.num_layers, 0)
    assert_all_equal([output, x.grad, *(parameter.grad for parameter in layer.parameters())], expected)


def test_hooks_may_copy_what_is_saved():
    layer, x = tk.GRU(3, 4), torch.randn(5, 2, 3)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: saved.detach().clone(), lambda copied: copied
    ):
        results = flat(layer(x))
    assert_all_equal(with_gradients(results, layer.parameters()), gradients(layer, x))


def test_refuses_a_second_derivative():
    x = torch.randn(5, 2, 3, requires_grad=True)
    output = tk.LSTM(3, 4)(x)[0]
    (d_x,) = torch.autograd.grad(output.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (output.sum() + d_x.square().sum()).backward()


def test_refuses_a_forward_mode_derivative():
    x = torch.randn(5, 2, 3)
    with (
        torch.no_grad(),
        forward_ad.dual_level(),
        pytest.raises(NotImplementedError, match="no forward-mode"),
    ):
        tk.GRU(3, 4)(forward_ad.make_dual(x, x))


def test_refuses_transforms_and_other_layouts():
    layer, x = tk.GRU(3, 4), torch.randn(5, 2, 3)
    for transform in torch.func.grad, torch.func.vmap:
        with pytest.raises(NotImplementedError, match="transforms"):
            transform(lambda x: layer(x)[0].sum())(x)
    with pytest.raises(NotImplementedError, match="batched gradients"):
        torch.autograd.functional.jacobian(lambda x: layer(x)[0], x, vectorize=True)
    with pytest.raises(NotImplementedError, match="sparse"):
        layer(x.to_sparse())
