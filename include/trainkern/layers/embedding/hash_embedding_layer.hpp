#pragma once

#include <optional>
#include <utility>

#include "trainkern/layers/embedding/hash_module.hpp"

namespace trainkern {

/// A HashEmbedding as part of a Module: an optimizer steps it, clipping counts it and checkpoints hold it.
///
/// Options is the type of its optimizer's options, and fixes the slots in its rows. The rate and the rest of the update
/// are that optimizer's. table() gives the HashEmbedding, to evict or export; gradient() is what backward has
/// collected. A frozen table gains no keys and no gradient, and one in evaluation gains no keys.
template <class T, class Options = AdamOptions>
class HashEmbeddingLayer : public detail::HashModule<T, Options> {
 public:
  /// Without a seed, or with 0, it takes one that no other table of its model has.
  ///
  /// Throws Error as HashEmbedding does, and on an option of the update other than bias_correction.
  explicit HashEmbeddingLayer(Index cols, const detail::HashOptionsFor<Options>& options = {})
      : detail::HashModule<T, Options>(cols, options, std::nullopt) {}

  /// out.row(i) = the weights of keys[i]. New keys get a row, unless the layer is frozen or in evaluation.
  ///
  /// out is keys x cols. Throws Error as HashEmbedding::lookup_or_insert does.
  template <class Keys = detail::Absent, class Out = detail::Absent>
  void forward(const Keys& keys, Out&& out, const Context& context = {}) {
    this->look_up(this->inserts(), keys, std::forward<Out>(out), this->effective_context(context));
  }

  /// The same, but it never inserts: a key that is not there gives zeros. Throws Error as HashEmbedding::lookup does.
  template <class Keys = detail::Absent, class Out = detail::Absent>
  void lookup(const Keys& keys, Out&& out, const Context& context = {}) const {
    this->table().lookup(keys, std::forward<Out>(out), this->effective_context(context));
  }

  /// Adds d_out (keys x cols, in Compute<T>) to the keys' gradients. Throws Error on a shape mismatch.
  template <class Keys = detail::Absent, class DOut = detail::Absent>
  void backward(const Keys& keys, const DOut& d_out, const Context& context = {}) {
    const Context effective = this->effective_context(context);
    detail::check_context("HashEmbeddingLayer::backward", effective);
    if (this->trainable())
      this->collect(detail::read_keys(keys), detail::view_of<MatrixView<const Compute<T>>>(d_out), effective);
  }
};

}  // namespace trainkern
