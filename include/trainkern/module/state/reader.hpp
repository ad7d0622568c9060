#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/check.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/module/state/restore.hpp"
#include "trainkern/tracking/structure.hpp"

namespace trainkern {
namespace detail {

/// A SeedGenerator, which tracking knows only by its manner.
template <class T>
concept Generator = requires(T& generator) {
  generator.state().seed;
  generator.state().stream;
  generator.resume(generator.state());
};

}  // namespace detail

/// Takes what a Module saves, as tensors whose names are relative to the module.
///
/// Views and callbacks are read after save_state() has returned, so they must refer to what outlives it.
class StateWriter {
 public:
  explicit StateWriter(std::vector<detail::OutgoingTensor>& tensors, std::string path = {})
      : tensors_(&tensors), path_(std::move(path)) {}

  /// A writer whose names start with `name` and a dot.
  [[nodiscard]] StateWriter under(std::string_view name) const {
    return StateWriter(*tensors_, detail::join_path(path_, name));
  }

  /// A tensor that is made piece by piece: fill(first, count, T* out) writes those rows without gaps. It is
  /// called once for each piece, in rising order. Throws Error on a negative size.
  template <class T, class Fill>
  void write_rows(std::string_view name, Shape shape, Fill fill) const {
    for (const Index size : shape)
      if (size < 0) detail::fail("StateWriter", name, " has the negative size ", size);
    tensors_->push_back({detail::join_path(path_, name), detail::dtype_of<T>(), std::move(shape),
                         [fill = std::move(fill)](Index first, Index count, void* out) mutable {
                           fill(first, count, static_cast<T*>(out));
                         }});
  }

  template <class T>
  void write(std::string_view name, MatrixView<T> matrix) const {
    using Plain = std::remove_const_t<T>;
    write_rows<Plain>(name, {matrix.rows(), matrix.cols()}, [matrix](Index first, Index count, Plain* out) {
      for (Index r = first; r < first + count; ++r) out = std::copy_n(detail::row_data(matrix, r), matrix.cols(), out);
    });
  }

  template <class T>
  void write(std::string_view name, VectorView<T> vector) const {
    using Plain = std::remove_const_t<T>;
    write_rows<Plain>(name, {vector.size()}, [vector](Index first, Index count, Plain* out) {
      std::copy_n(vector.data() + first, count, out);
    });
  }

  /// A number, copied now.
  template <class T>
  void write_value(std::string_view name, T value) const {
    write_rows<T>(name, {}, [value](Index, Index, T* out) { *out = value; });
  }

  /// The seed and position of a SeedGenerator, copied now.
  template <detail::Generator T>
  void write_generator(std::string_view name, const T& generator) const {
    const std::array<std::uint64_t, 2> words{generator.state().seed, generator.state().stream};
    write_rows<std::uint64_t>(name, {2}, [words](Index first, Index count, std::uint64_t* out) {
      std::copy_n(words.begin() + first, count, out);
    });
  }

 private:
  std::vector<detail::OutgoingTensor>* tensors_;
  std::string path_;
};

/// A tensor of the file that is being loaded. It can be read, any number of times, until the load returns.
template <class T>
class StoredTensor {
 public:
  [[nodiscard]] const Shape& shape() const { return tensor_->shape; }
  /// The outermost size; 1 for a scalar.
  [[nodiscard]] Index rows() const { return detail::rows_of(shape()); }

  /// Writes `count` rows to `out`, without gaps. Throws Error if the tensor does not have them.
  void read_rows(Index first, Index count, T* out) const {
    if (first < 0 || count < 0 || count > rows() - first)
      detail::fail("StoredTensor", "cannot read ", count, " rows from row ", first, " of ", rows());
    source_->read(*tensor_, first * row_size(), count * row_size(), detail::dtype_of<T>(), out);
  }

  /// Reads it all. Throws Error unless `out` has its rows and row size.
  void read(MatrixView<T> out) const {
    const detail::Check check{"StoredTensor"};
    check.given("out", out);
    check.shape("out", out, rows(), row_size());
    if (out.row_stride() == out.cols()) return read_rows(0, rows(), out.data());
    constexpr Index piece_size = 1 << 16;
    const Index step = std::min(rows(), piece_size / out.cols() + 1);
    detail::Buffer<T> piece(step * out.cols());
    for (Index r = 0; r < rows(); ++r) {
      if (r % step == 0) read_rows(r, std::min(step, rows() - r), piece.data());
      std::copy_n(piece.data() + r % step * out.cols(), out.cols(), detail::row_data(out, r));
    }
  }

  /// Throws Error unless it has exactly one element.
  [[nodiscard]] T value() const {
    T value{};
    read({&value, 1, 1});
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
  [[nodiscard]] std::optional<StoredTensor<T>> find(std::string_view name, const Shape& shape) const {
    const detail::TensorInfo* tensor = restore_->find(full(name), detail::dtype_of<T>(), shape);
    if (!tensor) return std::nullopt;
    return StoredTensor<T>(restore_->source(), *tensor);
  }

  /// Fails the load with the line "name why".
  void refuse(std::string_view name, std::string_view why) const { restore_->refuse(full(name), why); }

  /// Runs `change` if the whole load is good. It should not throw: check and reserve memory beforehand.
  void on_commit(std::function<void()> change) const { restore_->on_commit(std::move(change)); }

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

  template <detail::Generator T>
  void read_generator(std::string_view name, T& generator) const {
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
    if (const auto found = find<T>(name, shape)) {
      if (out.size() > 0) on_commit([tensor = *found, out] { tensor.read(out); });
    }
  }

  detail::Restore* restore_;
  std::string path_;
};

}  // namespace trainkern
