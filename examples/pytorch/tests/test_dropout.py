import pytest
import torch
from torch.utils.checkpoint import checkpoint

from support import assert_all_close, assert_all_equal, with_gradients
from trainkern_torch import bias_dropout_add

F32, F64, BF16, F16 = torch.float32, torch.float64, torch.bfloat16, torch.float16


def seeded(*arguments):
    torch.manual_seed(1)
    return bias_dropout_add(*arguments)


def mask_for(shape, prob):
    """What seeded() multiplies x + bias by."""
    return seeded(torch.ones(shape, dtype=F64), None, torch.zeros(shape, dtype=F64), prob, True)


@pytest.mark.parametrize("prob", [0, 0.3, 1])
@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 3, 37), (37,), (5, 3, 37)],
        [(5, 3, 37), None, (5, 3, 37)],
        [(5, 3, 37), (5, 3, 37), (3, 1)],
        [(3, 37), (37,), (5, 3, 37)],
        [(3, 1), (37,), (37,)],
        [(37,), (37,), ()],
        [(), (), ()],
        [(0, 4), (4,), (0, 4)],
        [(4, 0), (0,), (4, 0)],
    ],
)
def test_matches_the_expression(shapes, prob):
    x, bias, residual = (s if s is None else torch.randn(s, dtype=F64, requires_grad=True) for s in shapes)
    inputs = [tensor for tensor in (x, bias, residual) if tensor is not None]
    biased = x if bias is None else x + bias
    assert_all_close(
        with_gradients([seeded(x, bias, residual, prob, True)], inputs),
        with_gradients([residual + mask_for(biased.shape, prob) * biased], inputs),
    )


@pytest.mark.parametrize(
    "types",
    [
        (F32, F32, F32),
        (BF16, BF16, BF16),
        (F16, F16, F16),
        (BF16, BF16, F32),
        (F16, F32, F32),
        (BF16, F32, BF16),
        (F32, F32, BF16),
        (BF16, F16, BF16),
        (F32, F32, F64),
        (F64, F32, F32),
    ],
)
def test_any_mix_of_types_and_strides(types):
    shapes = (37, 6), (37,), (6, 74)
    inputs = [
        torch.randn(shape).to(dtype).requires_grad_() for shape, dtype in zip(shapes, types, strict=True)
    ]
    x, bias, residual = inputs[0].t(), inputs[1], inputs[2][:, ::2]
    out = seeded(x, bias, residual, 0.25, True)
    assert out.dtype == (residual + (x + bias)).dtype
    exact = residual.double() + mask_for(x.shape, 0.25) * (x.double() + bias.double())
    d_out = torch.randn_like(out)
    actual = out, *torch.autograd.grad(out, inputs, d_out)
    expected = exact.to(out.dtype), *torch.autograd.grad(exact, inputs, d_out.double())
    for got, wanted in zip(actual, expected, strict=True):
        assert_all_close([got], [wanted], tolerance=max(torch.finfo(got.dtype).eps, 1e-6))


def test_drops_its_share_with_a_new_mask_each_time():
    mask = mask_for((200, 500), 0.2)
    assert set(mask.unique().tolist()) == {0, 1.25}
    assert mask.eq(0).double().mean().item() == pytest.approx(0.2, abs=0.005)
    assert not torch.equal(bias_dropout_add(torch.ones_like(mask), None, 0 * mask, 0.2, True), mask)


def test_evaluation_drops_and_draws_nothing():
    x, bias, residual = torch.randn(3, 4), torch.randn(4), torch.randn(3, 4)
    before = torch.get_rng_state()
    assert_all_close([bias_dropout_add(x, bias, residual, 0.5, False)], [residual + (x + bias)])
    assert torch.equal(torch.get_rng_state(), before)


def test_gradcheck():
    inputs = [torch.randn(shape, dtype=F64, requires_grad=True) for shape in [(3, 5), (5,), (3, 5)]]
    assert torch.autograd.gradcheck(lambda *tensors: seeded(*tensors, 0.4, True), inputs)


def test_activation_checkpointing_repeats_the_mask():
    x = torch.randn(8, 16, requires_grad=True)

    def block(x):
        return bias_dropout_add(x, None, x, 0.5, True).sin()

    torch.manual_seed(1)
    expected = with_gradients([block(x)], [x])
    torch.manual_seed(1)
    assert_all_equal(with_gradients([checkpoint(block, x, use_reentrant=False)], [x]), expected)


def test_compiles_with_the_same_mask_in_both_passes(compiled):
    x, bias = torch.ones(8, 16, requires_grad=True), torch.zeros(16, requires_grad=True)
    out = compiled(bias_dropout_add, fullgraph=True)(x, bias, torch.zeros(8, 16), 0.5, True)
    assert set(out.unique().tolist()) == {0, 2}
    assert_all_equal(torch.autograd.grad(out.sum(), [x, bias]), [out, out.sum(0)])


def test_opcheck():
    x, bias, residual = (torch.randn(shape, requires_grad=True) for shape in [(2, 3, 5), (5,), (2, 3, 5)])
    seed = torch.tensor([1])
    torch.library.opcheck(torch.ops.trainkern.bias_dropout_add.default, (x, bias, residual, seed, 0.3))
    torch.library.opcheck(
        torch.ops.trainkern.bias_dropout_add_backward.default, (x.detach(), seed, 0.3, F16, True)
    )


def test_refusals():
    x = torch.randn(3, 4, requires_grad=True)
    with pytest.raises(ValueError, match=r"prob is 1\.5"):
        bias_dropout_add(x, None, x, 1.5, True)
    with pytest.raises(TypeError, match="int64"):
        bias_dropout_add(x.long(), None, x, 0.5, True)
    with pytest.raises(NotImplementedError, match="CPU alone"):
        bias_dropout_add(x, None, x.to("meta"), 0.5, True)
    (d_x,) = torch.autograd.grad(bias_dropout_add(x, None, x, 0.5, True).sin().sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        d_x.sum().backward()
