"""trainkern's kernels for PyTorch on a CPU. LSTM and GRU take the place of torch.nn's."""

from trainkern_torch.dropout import bias_dropout_add
from trainkern_torch.optim import LazyAdam
from trainkern_torch.rnn import GRU, LSTM, LayerNormLSTM

__all__ = ["GRU", "LSTM", "LayerNormLSTM", "LazyAdam", "bias_dropout_add"]
