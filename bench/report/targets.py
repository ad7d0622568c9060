"""Every comparison of the report, with its target, but for those in the other *_targets modules."""

from collections.abc import Sequence

from report import rnn_targets
from report.dense_targets import dense_tables
from report.model import Pair, Row, Table, at_least, at_most
from report.rnn_targets import CELLS, INFERENCE_SHAPES, TRAINING_SHAPES
from report.rows import Shape, compare, each, run
from report.runners import HELD_TO_AVX2
from report.thread_targets import SESSION_ITEMS, thread_tables

# rows, cols
SMALL, MEDIUM, LARGE = DROPOUT_SHAPES = (64, 768), (2048, 1024), (8192, 4096)
# rows, cols, ids
ADAM_SHAPES = (4_000_000, 16, 65536), (2_000_000, 64, 65536), (1_000_000, 128, 8192)
# tables, rows, cols, bags, ids a bag
BAGS_SHAPES = {
    "26 tables of width 16": (26, 200_000, 16, 2048, 1),
    "26 tables of width 64": (26, 200_000, 64, 2048, 1),
    "8 tables, bags of 20": (8, 500_000, 64, 1024, 20),
    "26 tables of 10 to 10M rows": (26, 0, 32, 2048, 1),
}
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


def sparse_tables() -> list[Table]:
    base = 4_000_000, 16, 8192

    def against_base(kernel: str, skews: dict[str, str]) -> list[Row]:
        cases = [
            ("Ten times the rows", run(kernel, (40_000_000, 16, 8192)), 2.0),
            ("Ten times the ids", run(kernel, (4_000_000, 16, 81920)), 12.0),
            *((label, run(f"{kernel}_{skew}", base), 1.5) for skew, label in skews.items()),
        ]
        return [Row(label, [Pair(name, run(kernel, base))], at_most(bound)) for label, name, bound in cases]

    skews = {"zipf": "Zipf ids", "repeated": "One id repeated"}
    fill = Pair(run("hash_fill", (10_000_000, 16, 8192)))
    return [
        Table(
            "`LazyAdam::step` on cold ids: time over that of reading and writing the same rows",
            [
                *(
                    Row(
                        "And the gradients, " + " x ".join(map(str, shape)),
                        [Pair(run("lazy_adam_against_traffic", shape))],
                        at_most(1.3),
                        counter="ratio",
                    )
                    for shape in ADAM_SHAPES
                ),
                *each("lazy_adam_unchecked", "row_traffic", ADAM_SHAPES, None, "Unchecked, the rows alone,"),
            ],
        ),
        Table(
            "`LazyAdam::step`: time with the check for finite gradients over time without",
            [
                Row(
                    " x ".join(map(str, shape)),
                    [Pair(run("lazy_adam_check_cost", shape))],
                    at_most(1.1),
                    counter="ratio",
                )
                for shape in ADAM_SHAPES
            ],
        ),
        Table(
            "`LazyAdam::step`: times faster than PyTorch's `SparseAdam`",
            each("lazy_adam", "torch_sparse_adam", ADAM_SHAPES, at_least(5)),
            speedup=True,
        ),
        Table(
            "`LazyAdam::step`: time over that of 8,192 uniform ids in 4 million rows of 16",
            against_base("lazy_adam", skews),
        ),
        Table(
            "`HashEmbedding` lookup and step: time over that of 8,192 uniform keys in 4 million rows of 16",
            against_base("hash_step", skews | {"strided": "Multiples of 2^32"}),
        ),
        Table(
            "`HashEmbedding`: bytes a key, beyond its weights and moments",
            [Row("10 million keys", [fill], at_most(48), counter="overhead_bytes")],
            threads=[1],
        ),
    ]


def bags_tables() -> list[Table]:
    def against_fbgemm(kernel: str, bound: float) -> list[Row]:
        return [
            Row(
                f"{label}, {ids}",
                [Pair(run(f"{kernel}{suffix}", shape), run(f"fbgemm_{kernel}{suffix}", shape))],
                at_least(bound),
            )
            for label, shape in BAGS_SHAPES.items()
            for ids, suffix in (("uniform", ""), ("Zipf", "_zipf"))
        ]

    once = Pair(run("admission", (10_000_000, 16, 10_000)))
    return [
        Table(
            "`EmbeddingBags::lookup`: times faster than FBGEMM",
            against_fbgemm("bags_lookup", 1),
            speedup=True,
            threads=[1],
        ),
        Table(
            "`EmbeddingBags` lookup and step with row-wise Adagrad: times faster than FBGEMM",
            against_fbgemm("bags_train", 1.3),
            speedup=True,
            threads=[1],
        ),
        Table(
            "`EmbeddingBagsLayer` and `RowwiseAdagrad` on a click model's tables: times faster than FBGEMM",
            [compare("click_tables", "fbgemm_click_tables", (16, 2048), at_least(1.3))],
            speedup=True,
            threads=[1],
        ),
        Table(
            "Admission at 2 with 32 MB: the share of keys seen once that get a row",
            [Row("10 million keys", [once], at_most(0.02), counter="row_share")],
            threads=[1],
        ),
    ]


def optimizer_tables() -> list[Table]:
    optimizers = {"dense_adam": "`Adam`", "dense_sgd_momentum": "`Sgd` with momentum", "dense_sgd": "`Sgd`"}
    parameters = 10_000

    def against_traffic(kernel: str, shape: Shape) -> list[Pair]:
        return [Pair(run(f"{kernel}_unchecked", shape), run(f"{kernel}_traffic", shape))]

    def nanoseconds_more(ours: float, other: float) -> float:
        return (ours - other) * 1e9 / parameters

    return [
        Table(
            "Optimizer step on 16 million dense weights: time over that of a bare pass over the same memory",
            [
                Row(label, against_traffic(kernel, (1, 16_000_000)), at_most(1.3))
                for kernel, label in optimizers.items()
            ],
        ),
        Table(
            "Optimizer step on 10,000 small parameters: nanoseconds a parameter beyond the bare pass",
            [
                Row(
                    f"{label}, {weights} weights each",
                    against_traffic(kernel, (parameters, weights)),
                    at_most(200),
                    contrast=nanoseconds_more,
                )
                for kernel, label in optimizers.items()
                for weights in (16, 64)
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
    row_product, head = (1, 128, 10_000), (4096, 512, 50_000)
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
            "One row, and cross-entropy: time over that of Eigen under `-O3 -march=native`",
            [
                compare("matmul", "eigen_product", row_product, at_most(1.1), "`matmul`"),
                compare(
                    "matmul_transpose_b",
                    "eigen_product_transpose_b",
                    row_product,
                    at_most(1.1),
                    "b transposed,",
                ),
                *each(
                    "cross_entropy",
                    "eigen_cross_entropy",
                    [(2048, 77), (400, 10_000)],
                    at_most(1),
                    "Cross-entropy,",
                ),
            ],
            threads=[1],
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


def stream_tables() -> list[Table]:
    stream = [Pair(run("stream_of_rare_keys", (200_000_000,)))]
    eviction = [Pair(run("evict_oldest", (20_000_000,)), run("evict_oldest", (2_000_000,)))]
    kinds = "plain", "hashed"

    def saves(title: str, counter: str, bound: float) -> Table:
        rows = [
            Row(
                f"A {kind} table of width {width}",
                [Pair(run(f"incremental_save_{kind}", (1_000_000, width)))],
                at_most(bound),
                counter=counter,
            )
            for kind in kinds
            for width in (16, 64)
        ]
        return Table(f"Incremental save of 1% of the rows: {title}", rows, threads=[1])

    return [
        Table(
            "A hash table on a stream",
            [
                Row(
                    "Share of 200 million single keys that get a row",
                    stream,
                    at_most(0.02),
                    counter="admitted",
                ),
                Row("Rows that frequent keys lose", stream, at_most(0), counter="frequent_rows_lost"),
                Row("Time to evict a key of 20 million over one of 2 million", eviction, at_most(2)),
            ],
            threads=[1],
        ),
        saves("share of a whole save's bytes", "byte_share", 0.03),
        saves("share of a whole save's time", "time_share", 0.1),
        saves("time to load 20 links over one file", "load_ratio", 3),
        Table(
            "Incremental saves: time of a lookup and a step with marks over one without",
            [
                Row(f"A {kind} table", [Pair(run(f"marking_step_{kind}", (1_000_000, 16)))], counter="ratio")
                for kind in kinds
            ],
            threads=[1],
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


def scaling_table() -> Table:
    families: dict[str, Sequence[Shape]] = {
        "bias_dropout_add": DROPOUT_SHAPES,
        "bias_dropout_add_backward": [LARGE],
        **{f"{cell}_train_masked": TRAINING_SHAPES for cell in CELLS},
        **{f"{cell}_infer": INFERENCE_SHAPES for cell in CELLS},
        "lazy_adam": ADAM_SHAPES,
        "matmul": [CUBE],
    }
    rows = [
        Row(
            f"`{kernel}`",
            [Pair(run(kernel, shape), run(kernel, shape, 1)) for shape in shapes],
            at_least(1),
            min,
        )
        for kernel, shapes in families.items()
    ]
    return Table("Two threads: times faster than one, on the worst shape", rows, speedup=True, threads=[2])


def all_tables(wider_than_avx2: bool, fast_bf16: bool, amx: bool, threads: Sequence[int]) -> list[Table]:
    return [
        *dropout_tables(),
        *rnn_targets.onednn_tables(""),
        *(rnn_targets.onednn_tables(HELD_TO_AVX2) if wider_than_avx2 else []),
        *rnn_targets.rnn_tables(),
        *rnn_targets.traced_tables(),
        *rnn_targets.skipping_tables(),
        *rnn_targets.small_cell_tables(),
        *rnn_targets.bf16_tables(fast_bf16),
        *sparse_tables(),
        *bags_tables(),
        *optimizer_tables(),
        *nn_tables(),
        *dense_tables(),
        *bf16_step_tables(fast_bf16, amx),
        *checkpoint_tables(),
        *stream_tables(),
        *other_tables(),
        scaling_table(),
        *thread_tables(threads),
    ]
