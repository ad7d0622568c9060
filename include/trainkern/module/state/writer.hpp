#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "trainkern/core/seed_generator.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/module/state/tensor.hpp"
#include "trainkern/tracking/structure.hpp"

namespace trainkern {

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
  TRAINKERN_DETAIL_COLD void write_rows(std::string_view name, Shape shape, Fill fill) const {
    for (const Index size : shape)
      if (size < 0) detail::fail("StateWriter", name, " has the negative size ", size);
    tensors_->push_back({.name = detail::join_path(path_, name),
                         .dtype = detail::dtype_of<T>(),
                         .shape = std::move(shape),
                         .fill = [fill = std::move(fill)](Index first, Index count, void* out) mutable {
                           fill(first, count, static_cast<T*>(out));
                         }});
  }

  template <class T>
  void write(std::string_view name, MatrixView<T> matrix) const {
    using Plain = std::remove_const_t<T>;
    write_rows<Plain>(name, {matrix.rows(), matrix.cols()}, [matrix](Index first, Index count, Plain* out) {
      for (Index i = 0; i < count; ++i)
        std::copy_n(detail::row_data(matrix, first + i), matrix.cols(), out + i * matrix.cols());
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
  void write_generator(std::string_view name, const SeedGenerator& generator) const {
    const std::array<std::uint64_t, 2> words{generator.state().seed, generator.state().stream};
    write_rows<std::uint64_t>(name, {2}, [words](Index first, Index count, std::uint64_t* out) {
      std::copy_n(words.begin() + first, count, out);
    });
  }

 private:
  std::vector<detail::OutgoingTensor>* tensors_;
  std::string path_;
};

}  // namespace trainkern
