#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/check.hpp"
#include "trainkern/core/seed_generator.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/module/state/restore.hpp"
#include "trainkern/tracking/structure.hpp"

namespace trainkern {

/// A tensor of the file that is being loaded. It can be read, any number of times, until the load returns.
template <class T>
class StoredTensor {
 public:
  [[nodiscard]] const Shape& shape() const { return tensor_->shape; }
  /// The outermost size; 1 for a scalar.
  [[nodiscard]] Index rows() const { return detail::rows_of(shape()); }

  /// Writes `count` rows to `out`, without gaps. Throws Error if the tensor does not have them.
  TRAINKERN_DETAIL_NOINLINE void read_rows(Index first, Index count, T* out) const {
    if (first < 0 || count < 0 || count > rows() - first)
      detail::fail("StoredTensor", "cannot read ", count, " rows from row ", first, " of ", rows());
    source_->read(*tensor_, first * row_size(), count * row_size(), detail::dtype_of<T>(), out);
  }

  /// Reads it all. Throws Error unless `out` has its rows and row size.
  void read(MatrixView<T> out) const {
    const detail::Check check{"StoredTensor"};
    check.required("out", out, rows(), row_size());
    if (out.row_stride() == out.cols()) return read_rows(0, rows(), out.data());
    constexpr Index piece_size = 1 << 16;
    const Index piece_rows = std::min(rows(), piece_size / out.cols() + 1);
    detail::Buffer<T> piece(piece_rows * out.cols());
    for (Index first = 0; first < rows(); first += piece_rows) {
      const Index count = std::min(piece_rows, rows() - first);
      read_rows(first, count, piece.data());
      for (Index i = 0; i < count; ++i)
        std::copy_n(piece.data() + i * out.cols(), out.cols(), detail::row_data(out, first + i));
    }
  }

  /// Throws Error unless it has exactly one element.
  [[nodiscard]] T value() const {
    T value{};
    detail::Check{"StoredTensor"}.shape("out", MatrixView<T>(&value, 1, 1), rows(), row_size());
    read_rows(0, 1, &value);
    return value;
  }

 private:
  friend class StateReader;
  StoredTensor(const detail::TensorSource& source, const detail::TensorInfo& tensor)
      : source_(&source), tensor_(&tensor) {}

  [[nodiscard]] Index row_size() const { return detail::row_size_of(shape()); }

  const detail::TensorSource* source_;
  const detail::TensorInfo* tensor_;
};

/// Gives a Module its saved state, by the names that it wrote.
///
/// A load has two halves. First every module says what it wants, and changes nothing; faults are gathered, not thrown.
/// If there were none, the reads and the on_commit() callbacks then run in the order of their calls.
class StateReader {
 public:
  explicit StateReader(detail::Restore& restore, std::string path = {}) : restore_(&restore), path_(std::move(path)) {}

  /// A reader whose names start with `name` and a dot.
  [[nodiscard]] StateReader under(std::string_view name) const { return StateReader(*restore_, full(name)); }

  [[nodiscard]] bool contains(std::string_view name) const { return restore_->source().tensors().contains(full(name)); }

  /// A tensor of this shape, in which `any_size` leaves a size to the file. If it is missing or does not fit,
  /// the fault is noted and nothing is returned.
  template <class T>
  [[nodiscard]] TRAINKERN_DETAIL_COLD std::optional<StoredTensor<T>> find(std::string_view name,
                                                                          const Shape& shape) const {
    const detail::TensorInfo* tensor = restore_->find(full(name), detail::dtype_of<T>(), shape);
    if (!tensor) return std::nullopt;
    return StoredTensor<T>(restore_->source(), *tensor);
  }

  /// Fails the load with the line "name why".
  void refuse(std::string_view name, std::string_view why) const { restore_->refuse(full(name), why); }

  /// Runs `change` if the whole load is good. It should not throw: check and reserve memory beforehand.
  TRAINKERN_DETAIL_COLD void on_commit(std::function<void()> change) const { restore_->on_commit(std::move(change)); }

  template <class T>
  void read(std::string_view name, MatrixView<T> matrix) const {
    read_as(name, {matrix.rows(), matrix.cols()}, matrix);
  }

  template <class T>
  void read(std::string_view name, VectorView<T> vector) const {
    read_as(name, {vector.size()}, MatrixView<T>(vector.data(), vector.size(), 1));
  }

  template <class T>
  void read_value(std::string_view name, T& value) const {
    read_as(name, {}, MatrixView<T>(&value, 1, 1));
  }

  TRAINKERN_DETAIL_COLD void read_generator(std::string_view name, SeedGenerator& generator) const {
    const auto tensor = find<std::uint64_t>(name, {2});
    if (!tensor) return;
    std::array<std::uint64_t, 2> words{};
    tensor->read_rows(0, 2, words.data());
    on_commit([words, &generator] { generator.resume({words[0], words[1]}); });
  }

 private:
  [[nodiscard]] std::string full(std::string_view name) const { return detail::join_path(path_, name); }

  template <class T>
  void read_as(std::string_view name, const Shape& shape, MatrixView<T> out) const {
    const auto found = find<T>(name, shape);
    if (found && out.size() > 0) on_commit([tensor = *found, out] { tensor.read(out); });
  }

  detail::Restore* restore_;
  std::string path_;
};

}  // namespace trainkern
