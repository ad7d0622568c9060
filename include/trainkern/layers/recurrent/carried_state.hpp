#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "trainkern/layers/recurrent/arguments.hpp"
#include "trainkern/module/state/access.hpp"

namespace trainkern::detail {

/// What a stateful layer keeps between calls: for each sample a row of h, and then c if there is one.
///
/// It has no rows before the first call, and it is always finite.
template <class T>
class CarriedState {
  using C = Compute<T>;

 public:
  CarriedState(Index h_size, Index c_size) : h_size_(h_size), c_size_(c_size) {}

  [[nodiscard]] Index width() const { return h_size_ + c_size_; }
  [[nodiscard]] MatrixView<C> h_of(MatrixView<C> state) const { return columns_of(state, {0, h_size_}); }
  [[nodiscard]] MatrixView<C> c_of(MatrixView<C> state) const {
    return c_size_ > 0 ? columns_of(state, {h_size_, width()}) : MatrixView<C>();
  }

  /// What a call with this batch starts from: absent for zeros.
  [[nodiscard]] MatrixView<C> start_for(Index batch) {
    return batch == batch_ ? MatrixView<C>(memory_.data(), batch_, width()) : MatrixView<C>();
  }

  /// After this, keep() cannot fail for that call.
  void prepare(const Check& check, const RecurrentForward<T>& a) {
    const bool is_replaced = a.h0.given() && (a.c0.given() || c_size_ == 0);
    check.that(batch_ == 0 || batch_ == a.x.batch() || is_replaced || just_loaded_, "x has a batch of ", a.x.batch(),
               ", but the carried state has ", batch_, "; call reset_state() first");
    memory_.reserve_exactly(checked_product(check.function, a.x.batch(), width()));
  }

  /// Stores the final state of a call, but not a sample's that is not finite.
  ///
  /// If that sample's input was not finite either, the input is to blame, and the sample keeps its earlier state.
  /// Otherwise the state itself has overflowed and would again, so the sample goes on from zeros.
  void keep(MatrixView<const C> state, const SequenceView<const T>& x) {
    if (state.rows() != batch_) {
      batch_ = state.rows();
      memory_.resize_for_overwrite(state.size());
      memory_.zero();
    }
    just_loaded_ = false;
    for (Index sample = 0; sample < batch_; ++sample) {
      if (is_finite(row_data(state, sample), width())) {
        std::copy_n(row_data(state, sample), width(), row(sample));
      } else if (is_finite(x, sample)) {
        std::fill_n(row(sample), width(), C{0});
      }
    }
  }

  void reset() { batch_ = 0; }

  TRAINKERN_DETAIL_COLD void save(const StateWriter& writer) const {
    if (StateAccess::omissions(writer).slots) return;
    const MatrixView<const C> state(memory_.data(), batch_, width());
    writer.write("h", columns_of(state, {0, h_size_}));
    if (c_size_ > 0) writer.write("c", columns_of(state, {h_size_, width()}));
  }

  /// Weights that come without a state start from zeros, and a layer that is not stateful ignores the file's.
  TRAINKERN_DETAIL_COLD void load(const StateReader& reader, bool stateful, bool has_weights) {
    const LoadPlan& plan = StateAccess::plan(reader);
    const bool is_wanted = stateful && !plan.omits.slots && reader.contains("h");
    const auto h = is_wanted ? reader.find<C>("h", {any_size, h_size_}) : std::nullopt;
    const Index batch = h ? h->rows() : 0;
    if (h) {
      incoming_ = Buffer<C>(batch * width());
      const MatrixView<C> state(incoming_.data(), batch, width());
      reader.read("h", h_of(state));
      if (c_size_ > 0) reader.read("c", c_of(state));
    } else {
      StateAccess::skip_all(reader, "h");
      if (c_size_ > 0) StateAccess::skip_all(reader, "c");
    }
    if (h || plan.strict || has_weights) reader.on_commit([this, batch] { take_incoming(batch); });
  }

 private:
  [[nodiscard]] C* row(Index sample) { return memory_.data() + sample * width(); }

  template <class Element>
  static bool is_finite(const Element* values, Index count) {
    return !any_element(values, count, [](Element value) { return !std::isfinite(static_cast<C>(value)); });
  }

  TRAINKERN_DETAIL_COLD static bool is_finite(const SequenceView<const T>& x, Index sample) {
    for (Index t = 0; t < x.steps(); ++t) {
      if (!is_finite(&x(t, sample, 0), x.features())) return false;
    }
    return true;
  }

  TRAINKERN_DETAIL_COLD void take_incoming(Index batch) {
    memory_ = std::move(incoming_);
    batch_ = batch;
    just_loaded_ = true;
    for (Index sample = 0; sample < batch_; ++sample) {
      if (!is_finite(row(sample), width())) std::fill_n(row(sample), width(), C{0});
    }
  }

  Index h_size_, c_size_, batch_ = 0;
  bool just_loaded_ = false;  // if so, a call with another batch size starts from zeros instead of throwing
  Buffer<C> memory_;
  Buffer<C> incoming_;  // the state that a load has read, until it commits
};

}  // namespace trainkern::detail
