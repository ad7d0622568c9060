#pragma once

#include <utility>

#include "trainkern/core/seed_generator.hpp"
#include "trainkern/layers/torch_layer.hpp"
#include "trainkern/module/parameter.hpp"
#include "trainkern/sparse/lookup.hpp"
#include "trainkern/sparse/uniform.hpp"

namespace trainkern {

/// A table of rows x cols weights that collects a sparse gradient, so that an optimizer steps it lazily.
///
/// It keeps nothing between forward and backward, so it may be used any number of times in a step.
template <class T>
class Embedding : public Module, public detail::TorchLayer {
 public:
  Parameter<T> embeddings;

  /// The weights start uniform within +-0.05, as in Keras. Throws Error on a negative size.
  Embedding(Index rows, Index cols, SeedGenerator seeds) : embeddings(*this, "embeddings", rows, cols) {
    const auto weights = embeddings.edit();
    detail::fill_as_embedding(weights.data(), weights.size(), seeds.next());
    static_cast<void>(embeddings.sparse_grad());  // allocates it, so that a const layer has one too
  }

  [[nodiscard]] Index rows() const { return embeddings.rows(); }
  [[nodiscard]] Index cols() const { return embeddings.cols(); }

  /// Like PyTorch's padding_idx: forward gives this row as it is stored, and backward gives it no gradient.
  ///
  /// -1 is none, and not the last row. Throws Error unless it is -1 or a row. Checkpoints do not hold it.
  void set_padding_row(Index row) {
    detail::check_padding_row({"Embedding::set_padding_row"}, row, rows());
    padding_row_ = row;
  }

  /// out.row(i) = the table's row ids[i], or zeros for id -1.
  ///
  /// out is ids x cols. Throws Error as gather does: on a bad shape or id, or an overlap.
  template <class Ids = detail::Absent, class Out = detail::Absent>
  void forward(const Ids& ids, Out&& out, const Context& context = {}) const {
    gather(embeddings.value(), ids, std::forward<Out>(out), effective_context(context));
  }

  /// Adds d_out.row(i) to the gradient of row ids[i], with the ids of the forward. Does nothing while frozen.
  ///
  /// d_out is ids x cols. Throws Error as gather_backward does: on a bad shape or id, with nothing changed.
  template <class Ids = detail::Absent, class DOut = detail::Absent>
  void backward(const Ids& ids, const DOut& d_out, const Context& context = {}) {
    if (!embeddings.trainable()) return;
    detail::run_gather_backward(embeddings.value(), detail::read_ids(ids), padding_row_, detail::read_matrix<T>(d_out),
                                embeddings.sparse_grad(), effective_context(context));
  }

 private:
  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& /*place*/) override {
    names.add(embeddings, {.name = "weight"});
  }

  Index padding_row_ = detail::no_row;
};

}  // namespace trainkern
