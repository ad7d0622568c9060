"""The comparisons of perceptrons, the dot interaction, activations and losses."""

from report.model import Table, at_least
from report.rows import compare, each

# rows, inputs, two hidden widths, outputs
MLP_SHAPES = (2048, 13, 256, 64, 16), (2048, 367, 256, 128, 1), (256, 784, 512, 512, 10)
# rows, vectors, width
INTERACTION_SHAPES = [(2048, vectors, width) for vectors in (9, 27) for width in (4, 16, 128)]
# steps, labels, batch, classes
CTC_SHAPE = 500, 100, 32, 80


def dense_tables() -> list[Table]:
    rows = [
        *each("mlp_relu", "torch_mlp_relu", MLP_SHAPES, at_least(1), "`Mlp` with ReLU,"),
        *each("mlp_gelu_dropout", "torch_mlp_gelu_dropout", MLP_SHAPES, at_least(1), "GELU and dropout,"),
        *each("interaction", "torch_interaction", INTERACTION_SHAPES, at_least(1), "`dot_interaction`,"),
        compare("gelu", "torch_gelu", (2048, 256), at_least(1), "GELU alone,"),
        compare("huber", "torch_huber", (2048, 256), at_least(1), "`huber_loss`,"),
        compare("ctc", "torch_ctc", CTC_SHAPE, at_least(3), "`ctc_loss`,"),
    ]
    return [Table("Dense layers and losses: times faster than PyTorch", rows, speedup=True)]
