#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "trainkern/core/seed_generator.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/module/state/tensor.hpp"
#include "trainkern/module/state/tracked_rows.hpp"
#include "trainkern/tracking/structure.hpp"

namespace trainkern {
namespace detail {

struct StateAccess;

/// What a StateWriter hands its tensors to. Behind this interface, a program that never saves compiles none of a save.
class TensorSink {
 public:
  virtual void add(OutgoingTensor&& tensor) = 0;
  /// The memory is read later.
  virtual void add_view(const std::string& name, const Shape& shape, const StridedRows<const void>& rows) = 0;
  /// The memory has no gaps, and is copied now.
  virtual void add_copy(const std::string& name, const Shape& shape, Dtype dtype, const void* data) = 0;
  /// Called just before the generator's tensor is added.
  virtual void note_generator(const SeedGenerator& /*generator*/) {}
  /// Called just after adding a tensor whose changed rows are known.
  virtual void track_last(const TrackedRows& /*rows*/) {}

  Omissions omits;

 protected:
  ~TensorSink() = default;
};

}  // namespace detail

/// Takes what a Module saves, as tensors whose names are relative to the module.
///
/// Views and callbacks are read after save_state() has returned, so they must refer to what outlives it.
class StateWriter {
 public:
  explicit StateWriter(detail::TensorSink& sink, std::string path = {}) : sink_(&sink), path_(std::move(path)) {}

  /// A writer whose names start with `name` and a dot.
  [[nodiscard]] StateWriter under(std::string_view name) const {
    return StateWriter(*sink_, detail::join_path(path_, name));
  }

  /// A tensor that is made piece by piece: fill(first, count, T* out) writes those rows without gaps. It is
  /// called once for each piece, in rising order. Throws Error on a negative size.
  template <class T, class Fill>
  void write_rows(std::string_view name, const Shape& shape, Fill fill) const {
    for (const Index size : shape)
      if (size < 0) detail::fail("StateWriter", name, " has the negative size ", size);
    sink_->add({.name = detail::join_path(path_, name),
                .dtype = detail::dtype_of<T>(),
                .shape = shape,
                .unit_bytes = detail::checked_product("StateWriter", detail::row_size_of(shape), detail::size_of<T>),
                .fill = [fill = std::move(fill)](Index first, Index count, void* out) mutable {
                  fill(first, count, static_cast<T*>(out));
                }});
  }

  /// A tensor of rows x cols. The view is not copied, but read after save_state() has returned.
  template <class T>
  void write(std::string_view name, MatrixView<T> matrix) const {
    write_view(name, {matrix.rows(), matrix.cols()}, detail::strided_rows<const T>(matrix.data(), matrix.row_stride()));
  }

  /// The same for a tensor of one dimension.
  template <class T>
  void write(std::string_view name, VectorView<T> vector) const {
    write_view(name, Shape{vector.size()}, detail::strided_rows<const T>(vector.data(), 1));
  }

  /// A number, copied now.
  template <class T>
  void write_value(std::string_view name, T value) const {
    write_copy(name, {}, detail::dtype_of<T>(), &value);
  }

  /// The seed and position of a SeedGenerator, copied now.
  void write_generator(std::string_view name, const SeedGenerator& generator) const {
    if (sink_->omits.generators) return;
    sink_->note_generator(generator);
    const std::array<std::uint64_t, 2> words{generator.state().seed, generator.state().stream};
    write_copy(name, {2}, detail::Dtype::u64, words.data());
  }

 private:
  friend struct detail::StateAccess;

  TRAINKERN_DETAIL_COLD void write_view(std::string_view name, const Shape& shape,
                                        const detail::StridedRows<const void>& rows) const {
    sink_->add_view(detail::join_path(path_, name), shape, rows);
  }

  TRAINKERN_DETAIL_COLD void write_copy(std::string_view name, const Shape& shape, detail::Dtype dtype,
                                        const void* data) const {
    sink_->add_copy(detail::join_path(path_, name), shape, dtype, data);
  }

  detail::TensorSink* sink_;
  std::string path_;
};

}  // namespace trainkern
