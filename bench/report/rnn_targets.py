"""The comparisons of the recurrent cells, with their targets."""

from itertools import product

from report.model import Goal, Pair, Row, Table, at_least, at_most
from report.rows import compare, each, own_ratio, run, with_mean

# steps, batch, inputs, units
TRAINING_SHAPES = (
    (100, 1, 64, 64),
    (100, 16, 64, 128),
    (35, 20, 200, 200),
    (50, 64, 256, 256),
    (35, 20, 650, 650),
    (50, 64, 1024, 1024),
)
INFERENCE_SHAPES = (
    (100, 1, 64, 64),
    (50, 1, 256, 256),
    (50, 1, 1024, 1024),
    (100, 64, 64, 128),
    (50, 64, 256, 256),
    (50, 64, 1024, 1024),
)
TYPICAL = 50, 64, 256, 256
# The means of dropout and bf16 are over these.
LARGE_SHAPES = (*TRAINING_SHAPES[2:], (100, 32, 128, 384), (70, 16, 512, 512))
SMALL_SHAPES = TRAINING_SHAPES[:2]
STREAM_STEPS = 4096
CELLS = "lstm", "gru"
MASKS = {"by_sample": "masks per sample", "by_batch": "masks shared by the batch"}
DROPOUT_PERCENTS = 10, 25, 50, 75
AMPLIFIER_SHAPES = (20,), (32,), (40,)
TRACED_SHAPE = 100, 32, 256, 256
TRACED_CELLS = (
    "simple_rnn",
    "layer_norm_lstm",
    "layer_norm_gru",
    "projected_lstm",
    "min_gru",
    "slstm",
    "augru",
)


def onednn_tables() -> list[Table]:
    masked, plain, inference = [], [], []
    for cell in CELLS:
        name, training = cell.upper(), f"onednn_{cell}_train"
        rows = each(f"{cell}_train_masked", training, TRAINING_SHAPES, at_least(0.9), name)
        masked += with_mean(rows, name, at_least(1.2))
        plain += each(f"{cell}_train", training, (*SMALL_SHAPES, *LARGE_SHAPES), at_least(0.95), name)
        inference += each(f"{cell}_infer", f"onednn_{cell}_infer", INFERENCE_SHAPES, at_least(1), name)
    return [
        Table(
            "Recurrent training step with per-gate masks: times faster than oneDNN without dropout",
            masked,
            speedup=True,
        ),
        Table("Recurrent training step without dropout: times faster than oneDNN", plain, speedup=True),
        Table("Recurrent inference: times faster than oneDNN", inference, speedup=True),
    ]


def padding_table() -> Table:
    return Table(
        "Recurrent training step: time with evenly spread lengths over time with full ones",
        [
            compare(f"{cell}_train_ragged", f"{cell}_train", TYPICAL, at_most(0.7), cell.upper())
            for cell in CELLS
        ],
    )


def mean_against(label: str, ours: str, other: str, goal: Goal) -> Row:
    return Row(label, [Pair(run(ours, shape), run(other, shape)) for shape in LARGE_SHAPES], goal)


def traced_tables() -> list[Table]:
    bounds = {(100, 32, 32, 32): 1.4, (1000, 40, 1, 32): 1.4, (100, 32, 64, 128): 1.1}
    bounds |= {(100, 32, 128, 128): 1.1, TRACED_SHAPE: 1.1}
    amplifiers = each("amplifier_step", "torch_amplifier_step", AMPLIFIER_SHAPES, None, "Units:")
    return [
        Table(
            "Traced cells: time of a training step over that of the hand-fused cell",
            [
                own_ratio(f"{cell.upper()} {shape}", f"traced_{cell}_train", [shape], at_most(bound))
                for cell in CELLS
                for shape, bound in bounds.items()
            ],
        ),
        Table(
            "Traced cells with dropout: time of a training step over that of `Lstm`",
            [
                own_ratio(cell, f"{cell}_train", [TRACED_SHAPE], at_most(1.25) if "lstm" in cell else None)
                for cell in TRACED_CELLS
            ],
        ),
        Table(
            "Traced cells with dropout: times faster than a loop in PyTorch",
            [
                compare(f"{cell}_train", f"torch_{cell}_train", TRACED_SHAPE, None, cell)
                for cell in TRACED_CELLS
            ],
            speedup=True,
        ),
        Table(
            "Small cells, a whole step of an amplifier model: times faster than PyTorch",
            with_mean(amplifiers, "Amplifiers:", at_least(2.2)),
            speedup=True,
        ),
    ]


def dropout_cost(cell: str, masks: str, percent: int) -> Row:
    bounds = {("by_sample", 25): 0.97, ("by_sample", 50): 0.8, ("by_batch", 25): 0.85, ("by_batch", 50): 0.6}
    bound = bounds.get((masks, percent))
    return own_ratio(
        f"{cell.upper()}, {MASKS[masks]}, rate {percent / 100}",
        f"{cell}_train_{masks}_{percent}",
        LARGE_SHAPES,
        at_most(bound) if bound else None,
    )


def dropout_rate_table() -> Table:
    return Table(
        "Dropout rates: time of a training step over that without dropout, mean of six shapes",
        [dropout_cost(*case) for case in product(CELLS, MASKS, DROPOUT_PERCENTS)],
        threads=[1],
    )


def streaming_table() -> Table:
    rows = [
        compare(
            f"{cell}_stream", f"eigen_{cell}_stream", (STREAM_STEPS, 1, 1, units), at_most(1.1), cell.upper()
        )
        for cell in CELLS
        for units in (16, 32, 64)
    ]
    return Table(
        "Small cells in inference: time over that of a loop on fixed-size Eigen types", rows, threads=[1]
    )


def bf16_tables(fast_bf16: bool) -> list[Table]:
    bound = at_most(0.65 if fast_bf16 else 1.1)
    how = "on AVX-512 BF16" if fast_bf16 else "by conversion"
    return [
        Table(
            f"Recurrent training step in bf16, {how}: time over that in float, mean of six shapes",
            [own_ratio(cell.upper(), f"{cell}_train_bf16", LARGE_SHAPES, bound) for cell in CELLS],
        ),
        Table(
            "Recurrent training step in bf16: times faster than oneDNN's, mean of six shapes",
            [
                mean_against(cell.upper(), f"{cell}_train_bf16", f"onednn_{cell}_train_bf16", at_least(1))
                for cell in CELLS
            ],
            speedup=True,
        ),
    ]
