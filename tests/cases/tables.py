"""PyTorch's optimizers on the touched rows of a table, and its embedding_bag."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import torch
from draws import Case, Tensors, gradients_of, leaf, normal
from torch.nn import functional

ROWS, COLS, STEPS = 14, 19, 9
NEVER_SEEN, SEEN_LAST, PADDING = 13, 12, (3, 8)


@dataclass(frozen=True)
class Adam:
    learning_rate: float = 0.02
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0
    bias_correction: str = "global"
    epsilon_mode: str = "tensorflow"


Batches = list[tuple[torch.Tensor, torch.Tensor]]  # ids and their gradients


def draw_batches(scale: float, skips: bool) -> Batches:
    """Ids repeat. Step 1 has row 0 with a gradient of zeros, and step 4 has no ids."""
    ids = [torch.randint(-1 if skips else 0, SEEN_LAST, (10,)) for _ in range(STEPS)]
    ids[0][0], ids[-1][0] = 0, SEEN_LAST
    ids[1], ids[4] = torch.tensor([0]), torch.zeros(0, dtype=torch.int64)
    return [(each, normal(len(each), COLS, scale=0 if step == 1 else scale)) for step, each in enumerate(ids)]


def with_sparse_adam(table: torch.Tensor, batches: Batches, adam: Adam) -> Tensors:
    weights = leaf(table)
    optimizer = torch.optim.SparseAdam([weights], adam.learning_rate, (adam.beta1, adam.beta2), adam.epsilon)
    for ids, grads in batches:
        weights.grad = torch.sparse_coo_tensor(ids[None], grads.double(), table.shape, check_invariants=True)
        optimizer.step()
    state = optimizer.state[weights]
    return {"table": weights, "momentum": state["exp_avg"], "velocity": state["exp_avg_sq"]}


def with_adamw(table: torch.Tensor, batches: Batches, adam: Adam) -> Tensors:
    """SparseAdam has none of the other options. A step of AdamW on each touched row stands in for it."""
    weights = table.double()
    momentum, velocity = torch.zeros(2, *table.shape, dtype=torch.float64)
    updates = [0] * ROWS
    for step, (ids, grads) in enumerate(batches, 1):
        for row in ids.unique().tolist():
            updates[row] += 1
            t = updates[row] if adam.bias_correction == "per_row" else step
            correction = math.sqrt(1 - adam.beta2**t) if adam.epsilon_mode == "tensorflow" else 1
            weight = weights[row]
            weight.grad = grads[ids == row].double().sum(0)
            betas = adam.beta1, adam.beta2
            optimizer = torch.optim.AdamW(
                [weight], adam.learning_rate, betas, adam.epsilon / correction, adam.weight_decay
            )
            optimizer.state[weight] = {
                "step": torch.tensor(t - 1.0),
                "exp_avg": momentum[row],
                "exp_avg_sq": velocity[row],
            }
            optimizer.step()
    return {"table": weights, "momentum": momentum, "velocity": velocity}


def lazy_adam(name: str, adam: Adam, scale: float = 1, skips: bool = False) -> Case:
    padding = torch.tensor(PADDING if skips else (), dtype=torch.int64)
    inputs = {"table": normal(ROWS, COLS), "padding_rows": padding}
    batches = []
    for step, (ids, grads) in enumerate(draw_batches(scale, skips)):
        inputs |= {f"ids.{step}": ids, f"grads.{step}": grads}
        counts = (ids != -1) & ~torch.isin(ids, padding)
        batches.append((ids[counts], grads[counts]))
    is_sparse_adam = (adam.weight_decay, adam.bias_correction, adam.epsilon_mode) == (
        0,
        "global",
        "tensorflow",
    )
    expected = (with_sparse_adam if is_sparse_adam else with_adamw)(inputs["table"], batches, adam)
    return Case("lazy_adam", name, asdict(adam) | {"steps": STEPS}, inputs, expected)


def bags(name: str, mode: str, weighted: bool = False, skips: bool = False) -> Case:
    offsets = torch.tensor([0, 0, 1, 5, 5, 22, 24])
    ids = torch.randint(NEVER_SEEN, (int(offsets[-1]),))
    if skips:
        ids[[0, 2, 7, 8]] = -1
    inputs = {"table": normal(ROWS, COLS), "ids": ids, "offsets": offsets}
    inputs["d_out"] = normal(len(offsets) - 1, COLS)
    if weighted:
        inputs["weights"] = normal(len(ids))
    leaves: Tensors = {part: leaf(inputs[part]) for part in ("table", "weights") if part in inputs}
    out = functional.embedding_bag(
        ids.where(ids != -1, NEVER_SEEN),
        leaves["table"],
        offsets,
        mode=mode,
        per_sample_weights=leaves.get("weights"),
        include_last_offset=True,
        padding_idx=NEVER_SEEN,
    )
    expected = {"out": out} | gradients_of((out * inputs["d_out"]).sum(), leaves)
    return Case("embedding_bag", name, {"mode": mode}, inputs, expected)


def cases() -> Iterator[Case]:
    yield lazy_adam("defaults", Adam())
    yield lazy_adam("other_betas_and_skips", Adam(beta1=0.6, beta2=0.95, epsilon=1e-3), skips=True)
    yield lazy_adam("gradients_near_epsilon", Adam(), scale=1e-7)
    yield lazy_adam("per_row", Adam(epsilon=1e-3, bias_correction="per_row"))
    yield lazy_adam("epsilon_of_torch", Adam(epsilon=1e-2, epsilon_mode="torch_adam"))
    yield lazy_adam("decay", Adam(weight_decay=0.3), skips=True)
    yield lazy_adam("adamw", Adam(weight_decay=0.1, bias_correction="per_row", epsilon_mode="torch_adam"))
    yield bags("sum", "sum")
    yield bags("weighted_with_skips", "sum", weighted=True, skips=True)
    yield bags("mean", "mean")
    yield bags("mean_with_skips", "mean", skips=True)
