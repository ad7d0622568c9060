#pragma once

// The cells of rnn/cells/ as layers. Each is a Recurrent that knows its equations.

#include <utility>

#include "trainkern/layers/recurrent/recurrent.hpp"
#include "trainkern/rnn/cells/augru.hpp"
#include "trainkern/rnn/cells/layer_norm_gru.hpp"
#include "trainkern/rnn/cells/layer_norm_lstm.hpp"
#include "trainkern/rnn/cells/min_gru.hpp"
#include "trainkern/rnn/cells/projected_lstm.hpp"
#include "trainkern/rnn/cells/simple_rnn.hpp"
#include "trainkern/rnn/cells/slstm.hpp"

namespace trainkern {

/// Elman's network. It exchanges weights with PyTorch's nn.RNN.
template <class T>
class SimpleRnn : public Recurrent<T> {
 public:
  /// Throws Error as Recurrent does.
  SimpleRnn(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {})
      : Recurrent<T>(cells::simple_rnn, inputs, units, std::move(seeds), options) {}
};

/// An LSTM with a layer norm on each product and on c.
template <class T>
class LayerNormLstm : public Recurrent<T> {
 public:
  /// Throws Error as Recurrent does.
  LayerNormLstm(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {})
      : Recurrent<T>(cells::layer_norm_lstm, inputs, units, std::move(seeds), options) {}
};

/// A GRU with layer norms on its products.
template <class T>
class LayerNormGru : public Recurrent<T> {
 public:
  /// Throws Error as Recurrent does.
  LayerNormGru(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {})
      : Recurrent<T>(cells::layer_norm_gru, inputs, units, std::move(seeds), options) {}
};

/// A GRU whose gates read the input alone. It has no recurrent_dropout.
template <class T>
class MinGru : public Recurrent<T> {
 public:
  /// Throws Error as Recurrent does.
  MinGru(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {})
      : Recurrent<T>(cells::min_gru, inputs, units, std::move(seeds), options) {}
};

/// DIEN's GRU. `inputs` counts the features and then one column, the attention score.
template <class T>
class Augru : public Recurrent<T> {
 public:
  /// Throws Error as Recurrent does.
  Augru(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {})
      : Recurrent<T>(cells::augru, inputs, units, std::move(seeds), options) {}
};

/// An LSTM whose h is projected. It exchanges weights with PyTorch's nn.LSTM under proj_size.
template <class T>
class ProjectedLstm : public Recurrent<T> {
 public:
  /// Throws Error as Recurrent does, and on a projection below 1.
  ProjectedLstm(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options, Index projection)
      : Recurrent<T>(cells::projected_lstm(projection), inputs, units, std::move(seeds), options) {}
};

/// The sLSTM, with exponential gating.
template <class T>
class Slstm : public Recurrent<T> {
 public:
  /// Throws Error as Recurrent does, and unless the heads divide the units.
  Slstm(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {}, Index heads = 1)
      : Recurrent<T>(cells::slstm(heads), inputs, units, std::move(seeds), options) {}
};

}  // namespace trainkern
