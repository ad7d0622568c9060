#pragma once

#include <utility>

#include "trainkern/layers/embedding/hash_state.hpp"
#include "trainkern/optim/keyed_table.hpp"
#include "trainkern/sparse/hash_embedding.hpp"

namespace trainkern {
namespace detail {

/// A HashEmbedding and its gradient as a Module, whichever way its keys reach it.
template <class T>
class HashModule : public KeyedTable {
 public:
  [[nodiscard]] HashEmbedding<T>& table() { return table_; }
  [[nodiscard]] const HashEmbedding<T>& table() const { return table_; }
  [[nodiscard]] const SparseGradient<Compute<T>>& gradient() const { return gradient_; }
  [[nodiscard]] Index cols() const { return table_.cols(); }

  /// For use without an Adam: one step with the table's own options, which uses the gradient up.
  void step(const Context& context = {}) {
    if (trainable()) table_.step(gradient_, context);
    gradient_.clear();
  }

 protected:
  HashModule(Index cols, const HashEmbeddingOptions& options) : table_(cols, options), gradient_(cols) {}

  /// A frozen table gains no keys.
  template <class Keys, class Out>
  void look_up(bool insert, const Keys& keys, Out&& out, const Context& context) {
    if (insert && trainable()) return table_.lookup_or_insert(keys, std::forward<Out>(out), context);
    table_.lookup(keys, std::forward<Out>(out), context);
  }

  [[nodiscard]] SparseGradient<Compute<T>>& own_gradient() { return gradient_; }

  void save_state(StateWriter& writer) const override { save_hash_table(table_, writer); }
  void load_state(StateReader& reader) override { load_hash_table(table_, {reader}, any_id); }

 private:
  [[nodiscard]] double squared_grad_norm() const final { return gradient_.squared_norm(); }
  void scale_grad(double factor) final { gradient_.scale(factor); }
  void zero_grad() final { gradient_.clear(); }

  void step_with(const AdamOptions& options, const Context& context) final {
    HashEmbeddingOptions own = with_adam_options(table_.options(), options);
    own.bias_correction = table_.options().bias_correction;
    if (own != table_.options()) table_.set_options(own);
    table_.step(gradient_, context);
  }

  HashEmbedding<T> table_;
  SparseGradient<Compute<T>> gradient_;
};

}  // namespace detail

/// A HashEmbedding as part of a Module: Adam steps it, clipping counts it and checkpoints hold it.
///
/// Adam's options replace the table's, all but bias_correction and the seed. table() gives the HashEmbedding, to evict
/// or export; gradient() is what backward has collected. A frozen table gains no keys and no gradient.
template <class T>
class HashEmbeddingLayer : public detail::HashModule<T> {
 public:
  /// Throws Error as HashEmbedding does.
  explicit HashEmbeddingLayer(Index cols, const HashEmbeddingOptions& options = {})
      : detail::HashModule<T>(cols, options) {}

  /// For training: HashEmbedding::lookup_or_insert. out is keys x cols.
  template <class Keys = detail::Absent, class Out = detail::Absent>
  void forward(const Keys& keys, Out&& out, const Context& context = {}) {
    this->look_up(true, keys, std::forward<Out>(out), context);
  }

  /// For evaluation: HashEmbedding::lookup, which gives zeros for a key that is not there.
  template <class Keys = detail::Absent, class Out = detail::Absent>
  void lookup(const Keys& keys, Out&& out, const Context& context = {}) const {
    this->table().lookup(keys, std::forward<Out>(out), context);
  }

  /// Adds d_out (keys x cols, in Compute<T>) to the keys' gradients. Throws Error on a shape mismatch.
  template <class Keys = detail::Absent, class DOut = detail::Absent>
  void backward(const Keys& keys, const DOut& d_out, const Context& context = {}) {
    detail::check_context("HashEmbeddingLayer::backward", context);
    if (this->trainable()) this->own_gradient().accumulate_keys(keys, d_out);
  }
};

}  // namespace trainkern
