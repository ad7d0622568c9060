"""The comparisons of the recurrent cells, with their targets."""

from collections.abc import Sequence

from report.model import Goal, Pair, Row, Table, at_least, at_most
from report.rows import Shape, compare, each, run, with_mean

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


def training_rows(peer: str, floor: Goal | None, means: dict[str, float], held: str = "") -> list[Row]:
    rows = []
    for cell, mean in means.items():
        ours, other = f"{held}{cell}_train_masked", f"{held}{peer}_{cell}_train"
        rows += with_mean(
            each(ours, other, TRAINING_SHAPES, floor, cell.upper()), cell.upper(), at_least(mean)
        )
    return rows


def onednn_tables(held: str) -> list[Table]:
    note = ", both held to AVX2" if held else ""
    inference = [
        compare(f"{held}{cell}_infer", f"{held}onednn_{cell}_infer", shape, at_least(1), cell.upper())
        for cell in CELLS
        for shape in INFERENCE_SHAPES
    ]
    return [
        Table(
            f"Recurrent training step with per-gate masks: times faster than oneDNN without dropout{note}",
            training_rows("onednn", at_least(0.9), {"lstm": 1.2, "gru": 1.2}, held),
            speedup=True,
        ),
        Table(
            f"Recurrent inference: times faster than oneDNN{note}",
            inference,
            speedup=True,
        ),
    ]


def rnn_tables() -> list[Table]:
    def longer(label: str, kernel: str, bound: float, counter: str) -> Row:
        pair = Pair(run(kernel, (10_000, 8, 32, 32)), run(kernel, (1000, 8, 32, 32)))
        return Row(label, [pair], at_most(bound), counter=counter)

    def against_plain(variant: str, goal: Goal) -> list[Row]:
        return [
            compare(f"{cell}_train_{variant}", f"{cell}_train", TYPICAL, goal, cell.upper()) for cell in CELLS
        ]

    return [
        Table(
            "Recurrent training step with per-gate masks: times faster than PyTorch without dropout",
            training_rows("torch", None, {"lstm": 1.2, "gru": 2.5}),
            speedup=True,
        ),
        Table(
            "Recurrent training step: time with masks over time without",
            against_plain("masked", at_most(1.15)),
        ),
        Table(
            "Recurrent training step: time with evenly spread lengths over time with full ones",
            against_plain("ragged", at_most(0.7)),
        ),
        Table(
            "Recurrent training step: time on the `standard` backend over time on `fused`",
            [compare("lstm_train_standard", "lstm_train", TYPICAL, at_most(1.1), "LSTM")],
        ),
        Table(
            "LSTM on long sequences: 10,000 steps over 1,000",
            [
                longer("Time of a training step", "lstm_train_long", 12, "seconds"),
                longer("Size of the tape", "lstm_train_long", 10, "tape_bytes"),
                longer("Scratch in inference", "lstm_infer_long", 1, "scratch_bytes"),
            ],
            threads=[1],
        ),
    ]


def own_ratio(label: str, kernel: str, shapes: Sequence[Shape], goal: Goal | None) -> Row:
    """Of a benchmark that runs both sides in turn."""
    return Row(label, [Pair(run(kernel, shape)) for shape in shapes], goal, counter="ratio")


def mean_against(label: str, ours: str, other: str, goal: Goal) -> Row:
    return Row(label, [Pair(run(ours, shape), run(other, shape)) for shape in LARGE_SHAPES], goal)


def traced_tables() -> list[Table]:
    bounds = {(100, 32, 32, 32): 1.4, (1000, 40, 1, 32): 1.4, (100, 32, 64, 128): 1.1}
    bounds |= {(100, 32, 128, 128): 1.1, TRACED_SHAPE: 1.1}
    amplifiers = each("amplifier_step", "torch_amplifier_step", [(20,), (32,), (40,)], None, "Units:")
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


def skipping_tables() -> list[Table]:
    kinds = {"by_sample": "per sample", "by_batch": "shared by the batch"}
    bounds = {("by_sample", 25): 0.97, ("by_sample", 50): 0.8, ("by_batch", 25): 0.85, ("by_batch", 50): 0.6}
    speedups = {"by_sample": 1.25, "by_batch": 1.65}
    costs, others, against_onednn = [], [], []
    for cell in CELLS:
        for (kind, percent), bound in bounds.items():
            label = f"{cell.upper()}, {kinds[kind]}, rate {percent / 100}"
            costs.append(own_ratio(label, f"{cell}_train_{kind}_{percent}", LARGE_SHAPES, at_most(bound)))
        for kind, words in kinds.items():
            label, kernel = f"{cell.upper()}, {words}", f"{cell}_train_{kind}_50"
            others.append(
                own_ratio(f"{label}, a mask for each gate", f"{kernel}_per_gate", LARGE_SHAPES, None)
            )
            others += [
                own_ratio(f"{label}, {' x '.join(map(str, shape))}", kernel, [shape], None)
                for shape in SMALL_SHAPES
            ]
            against_onednn.append(
                mean_against(label, kernel, f"onednn_{cell}_train", at_least(speedups[kind]))
            )
    without = [
        compare(f"{cell}_train", f"onednn_{cell}_train", shape, at_least(0.95), cell.upper())
        for cell in CELLS
        for shape in (*SMALL_SHAPES, *LARGE_SHAPES)
    ]
    return [
        Table(
            "Skipping dropped terms: time of a training step over that without dropout, mean of six shapes",
            costs,
        ),
        Table(
            "Skipping at rate 0.5: the same with a mask for each gate, and for small shapes",
            others,
        ),
        Table(
            "Skipping at rate 0.5: times faster than oneDNN without dropout, mean of six shapes",
            against_onednn,
            speedup=True,
        ),
        Table("Recurrent training step without dropout: times faster than oneDNN", without, speedup=True),
    ]


def small_cell_tables() -> list[Table]:
    def nanoseconds_more(ours: float, other: float) -> float:
        return (ours - other) * 1e9 / STREAM_STEPS

    cases = [(cell, units, (STREAM_STEPS, 1, 1, units)) for cell in CELLS for units in (16, 32, 64)]
    return [
        Table(
            "Small cells: time over that of a loop on fixed-size Eigen types",
            [
                compare(f"{cell}_stream", f"eigen_{cell}_stream", shape, at_most(1.1), cell.upper())
                for cell, _, shape in cases
            ],
            threads=[1],
        ),
        Table(
            "Small cells: nanoseconds that a call of one step takes beyond a step of a sequence",
            [
                Row(
                    f"{cell.upper()}, {units} units",
                    [Pair(run(f"{cell}_stream_by_step", shape), run(f"{cell}_stream", shape))],
                    at_most(100),
                    contrast=nanoseconds_more,
                )
                for cell, units, shape in cases
            ],
            threads=[1],
        ),
    ]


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
