"""Every comparison of the report, with its target, but for those in the other *_targets modules."""

from collections.abc import Sequence

from report import rnn_targets, sparse_targets
from report.dense_targets import dense_tables
from report.model import Pair, Row, Table, at_least, at_most
from report.rows import Shape, compare, each, run
from report.thread_targets import SESSION_ITEMS, thread_tables

# rows, cols
SMALL, MEDIUM, LARGE = DROPOUT_SHAPES = (64, 768), (2048, 1024), (8192, 4096)
# units, steps
SMALL_WORDS, MEDIUM_WORDS = WORD_SHAPES = (200, 20), (650, 35)
CUBE = 1024, 1024, 1024


def dropout_tables() -> list[Table]:
    kernel = "bias_dropout_add"
    bounds = {SMALL: 3, MEDIUM: 1.5, LARGE: 1.25}
    return [
        Table(
            f"`{kernel}` at rate 0.1: time over that of a plain `out = x + residual`",
            [compare(kernel, "plain_add", shape, at_most(bound)) for shape, bound in bounds.items()],
        ),
        Table(
            f"`{kernel}`: times faster than eager PyTorch",
            each(kernel, f"torch_{kernel}", DROPOUT_SHAPES, at_least(15)),
            speedup=True,
        ),
        *(
            Table(
                f"`{fusion}`: times faster than `torch.compile`",
                each(fusion, f"torch_compiled_{fusion}", DROPOUT_SHAPES, at_least(1)),
                speedup=True,
            )
            for fusion in (kernel, f"{kernel}_norm")
        ),
        Table(
            f"`{kernel}`: time in bf16 over time in float",
            [compare(f"{kernel}_bf16", kernel, LARGE, at_most(0.75))],
        ),
        Table(
            f"`{kernel}_backward` with `d_bias`: time over that of a plain copy",
            [compare(f"{kernel}_backward", "plain_copy", LARGE, at_most(1.5))],
        ),
    ]


def optimizer_tables() -> list[Table]:
    optimizers = {"dense_adam": "`Adam`", "dense_sgd_momentum": "`Sgd` with momentum", "dense_sgd": "`Sgd`"}
    parameters = 10_000

    def against_traffic(kernel: str, shape: Shape) -> list[Pair]:
        return [Pair(run(f"{kernel}_unchecked", shape), run(f"{kernel}_traffic", shape))]

    return [
        Table(
            "Optimizer step on 16 million dense weights: time over that of a bare pass over the same memory",
            [
                Row(label, against_traffic(kernel, (1, 16_000_000)), at_most(1.3))
                for kernel, label in optimizers.items()
            ],
        ),
        Table(
            "Optimizer step: time with the check for finite gradients over time without",
            [
                compare(kernel, f"{kernel}_unchecked", shape, None, f"{label},")
                for kernel, label in optimizers.items()
                for shape in ((1, 16_000_000), (parameters, 16))
            ],
        ),
    ]


def nn_tables() -> list[Table]:
    head = 4096, 512, 50_000
    words = {SMALL_WORDS: 0.75, MEDIUM_WORDS: 0.82}  # the share of the peak
    items = SESSION_ITEMS
    return [
        Table(
            "A whole step: times faster than PyTorch",
            [
                compare("word_model", "torch_word_model", SMALL_WORDS, at_least(1.5), "Word model,"),
                compare("word_model", "torch_word_model", MEDIUM_WORDS, at_least(1.15), "Word model,"),
                compare("session_step", "torch_session_step", items, at_least(3.5), "Session recommender,"),
                compare("session_request", "torch_session_request", items, at_least(2), "One request,"),
            ],
            speedup=True,
        ),
        Table(
            "A whole step of a click model: times faster than PyTorch with FBGEMM",
            [compare("click_step", "fbgemm_click_step", (2048,), at_least(2.8), "Batch")],
            speedup=True,
            threads=[1],
        ),
        Table(
            "A whole step of a click model: per cent outside the library",
            [Row("Batch 2048", [Pair(run("click_step", (2048,)))], at_most(5), counter="outside_percent")],
        ),
        Table(
            "A whole step of the word model: its products' share of the FMA peak",
            [
                Row(
                    f"{shape[0]} units",
                    [Pair(run("word_model", shape), run("fma_peak", ()))],
                    at_least(share),
                    counter="flops",
                )
                for shape, share in words.items()
            ],
        ),
        Table(
            "`bias_dropout_add_norm`: time over that of a bare pass over the same memory",
            [compare("bias_dropout_add_norm", "plain_add_twice", LARGE, at_most(1.25))],
        ),
        Table(
            "`linear_cross_entropy` at 4096 x 512 x 50000: time over that of the separate calls, and scratch",
            [
                *(
                    Row(
                        f"Time, with a {weights}",
                        [Pair(run(f"fused_{weights}", head), run(f"separate_{weights}", head))],
                        at_most(1),
                    )
                    for weights in ("table", "kernel")
                ),
                Row("Scratch in MB", [Pair(run("fused_kernel", head))], at_most(64), counter="scratch_mb"),
            ],
        ),
    ]


def bf16_step_tables(fast_bf16: bool, amx: bool) -> list[Table]:
    """Where the CPU has neither, our products stay float, and PyTorch's LSTM may refuse to run."""
    over_float = at_most(0.62 if fast_bf16 or amx else 1.05)
    over_torch = at_least(1.5) if amx else at_least(1.8) if fast_bf16 else None
    return [
        Table(
            "A word model's step under `Precision::bf16`: time over that in float",
            each("word_model_bf16", "word_model", WORD_SHAPES, over_float),
        ),
        Table(
            "A word model's step under `Precision::bf16`: times faster than PyTorch under autocast",
            each("word_model_bf16", "torch_word_model_bf16", WORD_SHAPES if over_torch else [], over_torch),
            speedup=True,
        ),
    ]


def checkpoint_tables() -> list[Table]:
    def row(label: str, ours: str, width: int, other: str, bound: float) -> Row:
        return Row(label, [Pair(run(ours, (width,)), run(other, (0,)))], at_most(bound))

    def tables(label: str, ours: str, other: str, bound: float) -> list[Row]:
        return [row(label.format(width), ours, width, other, bound) for width in (16, 64)]

    new_table = "A new hash table of width {}"
    return [
        Table(
            "Checkpoint of 1 GB: time of `save` over that of a plain write and sync",
            [
                row("Dense weights", "checkpoint_save", 0, "plain_write", 2),
                *tables("A hash table of width {}", "checkpoint_save", "plain_write", 2),
            ],
            threads=[1],
        ),
        Table(
            "Checkpoint of 1 GB: time of `load` over that of a plain read from the page cache",
            [
                row("Dense weights", "checkpoint_load", 0, "plain_read", 2.5),
                *tables("A full hash table of width {}", "checkpoint_reload", "plain_read", 5),
                *tables(new_table, "checkpoint_load", "plain_read", 5),
                *tables(f"{new_table}, both into new memory", "checkpoint_load", "plain_read_fresh", 5),
            ],
            threads=[1],
        ),
    ]


def other_tables() -> list[Table]:
    peak = Pair(run("matmul", CUBE), run("fma_peak", ()))
    return [
        Table(
            "`matmul`: share of the FMA peak",
            [Row("1024 x 1024 x 1024", [peak], at_least(0.85), counter="flops")],
        ),
        Table(
            "`examples/language_model`: times faster than PyTorch",
            [Row("1,000 characters", [Pair("language_model", "language_model_baseline")], at_least(3))],
            speedup=True,
            threads=[1],
        ),
        Table(
            "Compile time over that of a file with one Eigen product",
            [
                Row(label, [Pair(f"compile/{name}", "compile/eigen_product")], at_most(bound))
                for label, name, bound in [
                    ("The README's program", "trainer", 4.5),
                    ("The same with `trainkern::precompiled`", "trainer_precompiled", 2),
                ]
            ],
            threads=[1],
        ),
    ]


def all_tables(fast_bf16: bool, amx: bool, threads: Sequence[int]) -> list[Table]:
    return [
        *nn_tables(),
        *bf16_step_tables(fast_bf16, amx),
        *thread_tables(threads),
        *rnn_targets.onednn_tables(),
        *rnn_targets.traced_tables(),
        rnn_targets.dropout_rate_table(),
        rnn_targets.padding_table(),
        rnn_targets.streaming_table(),
        *rnn_targets.bf16_tables(fast_bf16),
        *dropout_tables(),
        *dense_tables(),
        *sparse_targets.sparse_tables(),
        *sparse_targets.bags_tables(),
        *sparse_targets.stream_tables(),
        *optimizer_tables(),
        *checkpoint_tables(),
        *other_tables(),
    ]
