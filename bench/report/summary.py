"""The manual's table: each kind of work against its strongest peer. It repeats runs of the other tables."""

from collections.abc import Iterable, Sequence

from report.model import Pair, Row, Table
from report.rnn_targets import (
    AMPLIFIER_SHAPES,
    CELLS,
    INFERENCE_SHAPES,
    LARGE_SHAPES,
    TRACED_SHAPE,
    TRAINING_SHAPES,
)
from report.rows import Shape, run
from report.sparse_targets import ADAM_SHAPES, BAGS_SHAPES
from report.targets import DROPOUT_SHAPES, WORD_SHAPES
from report.thread_targets import SESSION_ITEMS


def pairs(ours: str, other: str, shapes: Iterable[Shape]) -> list[Pair]:
    return [Pair(run(ours, shape), run(other, shape)) for shape in shapes]


def against_torch(kernel: str, shapes: Iterable[Shape]) -> list[Pair]:
    return pairs(kernel, f"torch_{kernel}", shapes)


def against_eager_or_compiled(fusion: str) -> list[Pair]:
    sides = fusion, f"torch_{fusion}", f"torch_compiled_{fusion}"
    return [Pair(*(run(side, shape) for side in sides)) for shape in DROPOUT_SHAPES]


def against_onednn(ours: str, other: str, shapes: Sequence[Shape]) -> list[Pair]:
    return [pair for cell in CELLS for pair in pairs(f"{cell}_{ours}", f"onednn_{cell}_{other}", shapes)]


def against_fbgemm(kernel: str) -> list[Pair]:
    kernels = kernel, f"{kernel}_zipf"
    return [pair for each in kernels for pair in pairs(each, f"fbgemm_{each}", BAGS_SHAPES.values())]


def summary_table(has_bf16: bool) -> Table:
    """The rows of bf16 are only for a CPU that has instructions for it."""
    compiled, undropped = "`torch.compile`, or eager if faster", "oneDNN, without dropout"
    rows = [
        Row("Whole step: word model", against_torch("word_model", WORD_SHAPES), peer="PyTorch"),
        Row("The same in bf16", against_torch("word_model_bf16", WORD_SHAPES), peer="PyTorch under autocast"),
        Row(
            "Whole step: click model",
            pairs("click_step", "fbgemm_click_step", [(2048,)]),
            peer="PyTorch with FBGEMM",
        ),
        Row("Whole step: small LSTMs", against_torch("amplifier_step", AMPLIFIER_SHAPES), peer="PyTorch"),
        Row(
            "Whole step: session recommender", against_torch("session_step", [SESSION_ITEMS]), peer="PyTorch"
        ),
        Row(
            "A request to the recommender", against_torch("session_request", [SESSION_ITEMS]), peer="PyTorch"
        ),
        Row(
            "Training a layer-normalised LSTM",
            against_torch("layer_norm_lstm_train", [TRACED_SHAPE]),
            peer="A loop in PyTorch",
        ),
        Row(
            "LSTM and GRU training, dropout 0.2",
            against_onednn("train_masked", "train", TRAINING_SHAPES),
            peer=undropped,
        ),
        Row(
            "The same at dropout 0.5",
            against_onednn("train_by_sample_50", "train", LARGE_SHAPES),
            peer=undropped,
        ),
        Row(
            "At 0.5, masks shared by the batch",
            against_onednn("train_by_batch_50", "train", LARGE_SHAPES),
            peer=undropped,
        ),
        Row(
            "LSTM and GRU training in bf16",
            against_onednn("train_bf16", "train_bf16", LARGE_SHAPES),
            peer="oneDNN's bf16",
        ),
        Row("LSTM and GRU inference", against_onednn("infer", "infer", INFERENCE_SHAPES), peer="oneDNN"),
        Row("Bias-dropout-add", against_eager_or_compiled("bias_dropout_add"), peer=compiled),
        Row(
            "The same with a layer norm",
            against_eager_or_compiled("bias_dropout_add_norm"),
            peer=compiled,
        ),
        Row("Pooled lookup", against_fbgemm("bags_lookup"), peer="FBGEMM"),
        Row("Lookup and row-wise Adagrad", against_fbgemm("bags_train"), peer="FBGEMM"),
        Row("Lazy Adam", pairs("lazy_adam", "torch_sparse_adam", ADAM_SHAPES), peer="PyTorch's `SparseAdam`"),
    ]
    rows = [row for row in rows if has_bf16 or "bf16" not in row.label]
    return Table("Summary: times faster than the strongest peer", rows, speedup=True)
