import copy

import pytest
import torch
from torch import nn
from torch.optim import SparseAdam

from support import assert_all_close, assert_all_equal
from trainkern_torch import LazyAdam

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


def sparse_gradient(shape, count, sparse_axes=1, dtype=torch.float32):
    """It is not coalesced, and names some rows twice."""
    indices = torch.stack([torch.randint(size, (count,)) for size in shape[:sparse_axes]])
    return torch.sparse_coo_tensor(indices, torch.randn(count, *shape[sparse_axes:]).to(dtype), shape)


def step(optimizer, gradient):
    optimizer.param_groups[0]["params"][0].grad = gradient.clone()
    optimizer.step()


def state_of(optimizer):
    table = optimizer.param_groups[0]["params"][0]
    return [table, optimizer.state[table]["exp_avg"], optimizer.state[table]["exp_avg_sq"]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("options", [{}, {"betas": (0.5, 0.9), "eps": 1e-3, "maximize": True}])
@pytest.mark.parametrize(
    "shape, sparse_axes",
    [((50, 19), 1), ((50, 1), 1), ((50,), 1), ((9, 3, 5), 1), ((9, 3, 5), 2), ((7, 6), 2)],
)
def test_has_the_numbers_of_sparse_adam(shape, sparse_axes, options, dtype):
    table = torch.randn(shape, dtype=dtype)
    optimizers = [kind([nn.Parameter(table.clone())], lr=0.05, **options) for kind in (LazyAdam, SparseAdam)]
    schedules = [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8) for optimizer in optimizers]
    for count in 30, 0, 1, 80, 30:
        gradient = sparse_gradient(shape, count, sparse_axes, dtype)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            step(optimizer, gradient)
            schedule.step()
    assert_all_close(*map(state_of, optimizers))


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_trains_embeddings_through_a_closure(layer):
    ours = layer(40, 6, sparse=True, padding_idx=0)
    ours.weight.data = ours.weight.data.t().contiguous().t()
    theirs, batches = copy.deepcopy(ours), torch.randint(40, (4, 8, 3))

    def train(model, optimizer):
        for ids in batches:

            def closure(ids=ids):
                optimizer.zero_grad()
                loss = model(ids).sin().sum()
                loss.backward()
                return loss

            yield optimizer.step(closure)
        yield model.weight

    assert_all_close(
        train(ours, LazyAdam(ours.parameters(), 0.1)), train(theirs, SparseAdam(theirs.parameters(), 0.1))
    )


def test_weight_decay_is_decoupled_and_lazy():
    table, gradient = torch.randn(50, 4), sparse_gradient((50, 4), 20)
    decayed = table.clone()
    decayed[gradient.coalesce().indices()[0]] *= 1 - 0.1 * 0.5
    ours, theirs = (
        LazyAdam([nn.Parameter(table)], 0.1, weight_decay=0.5),
        SparseAdam([nn.Parameter(decayed)], 0.1),
    )
    step(ours, gradient)
    step(theirs, gradient)
    assert_all_close(state_of(ours), state_of(theirs))


@pytest.mark.parametrize("first, second", [(SparseAdam, LazyAdam), (LazyAdam, SparseAdam)])
def test_exchanges_its_state_with_sparse_adam(first, second):
    old = first([nn.Parameter(torch.randn(20, 4))], lr=0.1)
    step(old, sparse_gradient((20, 4), 15))
    new = second([copy.deepcopy(state_of(old)[0])])
    new.load_state_dict(copy.deepcopy(old.state_dict()))
    gradient = sparse_gradient((20, 4), 15)
    step(old, gradient)
    step(new, gradient)
    assert_all_close(state_of(new), state_of(old))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_table_of_sixteen_bits_keeps_small_updates_and_resumes_to_the_bit(dtype):
    old = LazyAdam([nn.Parameter(torch.ones(1, 4096, dtype=dtype))], lr=1e-4)
    gradient = torch.full((1, 4096), 0.3, dtype=dtype).to_sparse(1)
    for _ in range(100):
        step(old, gradient)
    assert state_of(old)[0].float().mean().item() == pytest.approx(1 - 100 * 1e-4, abs=5e-4)

    new = LazyAdam([copy.deepcopy(state_of(old)[0])])
    new.load_state_dict(old.state_dict())
    step(old, gradient)
    step(new, gradient)
    assert_all_equal(state_of(new), state_of(old))


def test_autograd_sees_the_write():
    optimizer = LazyAdam([table := nn.Parameter(torch.randn(5, 2))])
    loss = table.square().sum()
    step(optimizer, sparse_gradient((5, 2), 3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_dense_gradient_changes_no_parameter():
    tables = [nn.Parameter(torch.zeros(5, 2)) for _ in range(2)]
    tables[0].grad, tables[1].grad = sparse_gradient((5, 2), 3), torch.ones(5, 2)
    optimizer = LazyAdam(tables)
    with pytest.raises(RuntimeError, match="dense gradients"):
        optimizer.step()
    assert not optimizer.state and not tables[0].any()


@pytest.mark.parametrize("name, value", [("lr", -1), ("betas", (0.9, 1)), ("eps", 0), ("weight_decay", -1)])
def test_refuses_bad_options(name, value):
    with pytest.raises(ValueError, match=name):
        LazyAdam([{"params": [nn.Parameter(torch.zeros(2))], name: value}])


def test_opcheck():
    tensors = (
        torch.randn(5, 2),
        torch.zeros(5, 2),
        torch.zeros(5, 2),
        torch.tensor([[1, 3, 1]]),
        torch.randn(3, 2),
    )
    torch.library.opcheck(
        torch.ops.trainkern.lazy_adam_step.default, (*tensors, 1, 0.1, 0.9, 0.99, 1e-8, 0.0)
    )
