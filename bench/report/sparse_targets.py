"""The comparisons of embedding tables: lookups, lazy steps, streams of keys and incremental saves."""

from report.model import Pair, Row, Table, at_least, at_most
from report.rows import compare, each, label_of, own_ratio, run

# rows, cols, ids
ADAM_SHAPES = (4_000_000, 16, 65536), (2_000_000, 64, 65536), (1_000_000, 128, 8192)
# tables, rows, cols, bags, ids a bag
BAGS_SHAPES = {
    "26 tables of width 16": (26, 200_000, 16, 2048, 1),
    "26 tables of width 64": (26, 200_000, 64, 2048, 1),
    "8 tables, bags of 20": (8, 500_000, 64, 1024, 20),
    "26 tables of 10 to 10M rows": (26, 0, 32, 2048, 1),
}


def sparse_tables() -> list[Table]:
    fill = Pair(run("hash_fill", (10_000_000, 16, 8192)))
    return [
        Table(
            "`LazyAdam::step` on cold ids: time over that of reading and writing the same rows",
            [
                *(
                    own_ratio(
                        label_of(shape, "And the gradients,"),
                        "lazy_adam_against_traffic",
                        [shape],
                        at_most(1.3),
                    )
                    for shape in ADAM_SHAPES
                ),
                *each("lazy_adam_unchecked", "row_traffic", ADAM_SHAPES, None, "Unchecked, the rows alone,"),
            ],
        ),
        Table(
            "`LazyAdam::step`: time with the check for finite gradients over time without",
            [
                own_ratio(label_of(shape), "lazy_adam_check_cost", [shape], at_most(1.1))
                for shape in ADAM_SHAPES
            ],
        ),
        Table(
            "`LazyAdam::step`: times faster than PyTorch's `SparseAdam`",
            each("lazy_adam", "torch_sparse_adam", ADAM_SHAPES, at_least(5)),
            speedup=True,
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
            [own_ratio(f"A {kind} table", f"marking_step_{kind}", [(1_000_000, 16)], None) for kind in kinds],
            threads=[1],
        ),
    ]
