#pragma once

#include <string_view>
#include <utility>

#include "trainkern/core/check.hpp"
#include "trainkern/layers/recurrent/slices.hpp"
#include "trainkern/module/state/reader.hpp"
#include "trainkern/module/state/writer.hpp"

namespace trainkern::detail {

/// The h or c that a stateful layer keeps between calls. It has no rows before the first.
template <class T>
class CarriedState {
 public:
  explicit CarriedState(Index units) : units_(units) {}

  /// What a call starts from: the caller's state if given, or else this one, or else nothing.
  [[nodiscard]] MatrixView<const T> initial(MatrixView<const T> given) const {
    return given.given() || batch_ == 0 ? given : view();
  }

  void check_batch(const Check& check, MatrixView<const T> given, Index batch) const {
    check.that(given.given() || batch_ == 0 || batch == batch_, "x has a batch of ", batch,
               ", but the carried state has ", batch_, "; call reset_state() first");
  }

  /// After this, keep() cannot fail for such a batch.
  void reserve(Index batch) { memory_.reserve_exactly(checked_product("trainkern", batch, units_)); }

  void keep(MatrixView<const T> state) {
    memory_.resize_for_overwrite(state.size());
    batch_ = state.rows();
    copy_elements(state, MatrixView<T>(memory_.data(), batch_, units_));
  }

  void reset() { batch_ = 0; }

  TRAINKERN_DETAIL_COLD void save(const StateWriter& writer, std::string_view name) const {
    writer.write(name, view());
  }

  TRAINKERN_DETAIL_COLD void load(const StateReader& reader, std::string_view name) {
    const auto found = reader.find<T>(name, {any_size, units_});
    if (!found) return;
    reader.on_commit([this, tensor = *found, memory = Buffer<T>(found->rows() * units_)]() mutable {
      tensor.read_rows(0, tensor.rows(), memory.data());
      memory_ = std::move(memory);
      batch_ = tensor.rows();
    });
  }

 private:
  [[nodiscard]] MatrixView<const T> view() const { return {memory_.data(), batch_, units_}; }

  Index batch_ = 0, units_;
  Buffer<T> memory_;
};

}  // namespace trainkern::detail
