#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/check.hpp"
#include "trainkern/core/seed_generator.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/module/state/tensor.hpp"
#include "trainkern/module/state/tracked_rows.hpp"
#include "trainkern/sparse/shards.hpp"
#include "trainkern/tracking/structure.hpp"

namespace trainkern {
namespace detail {

struct StateAccess;

/// A further path to a shared module or a tied parameter, and the path that it is listed under.
struct SecondPath {
  std::string path, first_path;
};

/// Records the requests of a StateReader. Behind this interface, a program that never loads compiles none of a load.
class LoadPlan {
 public:
  [[nodiscard]] virtual bool contains(const std::string& name) const = 0;
  /// Marks a tensor as claimed by the model. Returns null, and notes the fault, if it is missing or does not fit.
  virtual const TensorInfo* find(const std::string& name, Dtype dtype, const Shape& shape) = 0;
  virtual void refuse(std::string_view name, std::string_view why) = 0;
  virtual void on_commit(std::function<void()> change) = 0;
  virtual void read_on_commit(const TensorInfo& tensor, const StridedRows<void>& out) = 0;

  // The rest is for files. A StateSnapshot restores the model that it came from, so it keeps these defaults.

  /// Skips all tensors under a path: they count as claimed, but are not read.
  virtual void skip_all(const std::string& /*path*/) {}
  /// Whether this tensor is there, and is skipped for having another shape.
  [[nodiscard]] virtual bool is_mismatched(const std::string& /*name*/, const Shape& /*shape*/) const { return false; }
  /// As is_mismatched, but it also claims such a tensor and reports it as skipped.
  virtual bool skips(const std::string& /*name*/, const Shape& /*shape*/) { return false; }
  /// What the file has under a second path is from now on found under the first. Both lie under `root`.
  virtual void merge_paths(const std::string& /*root*/, const std::vector<SecondPath>& /*paths*/) {}
  /// The same load, from the file of another rank of the set.
  virtual LoadPlan& of_rank(int /*rank*/) { return *this; }
  /// Call it after requesting the commit that copies this tensor to those rows, if the file has it.
  virtual void track(const std::string& /*name*/, const TrackedRows& /*rows*/) {}

  Omissions omits;
  bool strict = true;
  std::optional<Shard> place_in_set;   ///< If the file is one of those of save_sharded.
  std::optional<int> fork_generators;  ///< This rank, if a lower one reads the same file and would draw the same masks.

 protected:
  ~LoadPlan() = default;
};

/// `expected` may hold any_size.
inline bool has_shape(const TensorInfo& tensor, const Shape& expected) {
  const auto fits = [](Index wanted, Index size) { return wanted == any_size || wanted == size; };
  return std::equal(expected.begin(), expected.end(), tensor.shape.begin(), tensor.shape.end(), fits);
}

/// Reads a whole tensor. Rows with gaps between them go through a piece on the stack, since a commit must not allocate.
inline void read_strided(const TensorInfo& tensor, const StridedRows<void>& out) {
  const Index size = element_count(tensor.shape);
  const Index element_bytes = info_of(out.dtype).bytes;
  const ByteRuns runs(tensor.shape, element_bytes, out.row_stride);
  if (!runs.has_gaps()) return tensor.file->read(tensor, 0, size, out.dtype, out.data);

  alignas(cache_line) std::array<std::byte, 1 << 14> piece;
  const Index piece_size = std::ssize(piece) / element_bytes;
  for (Index first = 0; first < size; first += piece_size) {
    const Index count = std::min(piece_size, size - first);
    tensor.file->read(tensor, first, count, out.dtype, piece.data());
    runs.for_each(first * element_bytes, count * element_bytes, [&](Index done, Index offset, Index bytes) {
      std::copy_n(piece.data() + done, bytes, static_cast<std::byte*>(out.data) + offset);
    });
  }
}

}  // namespace detail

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
    tensor_->file->read(*tensor_, first * row_size(), count * row_size(), detail::dtype_of<T>(), out);
  }

  /// Reads it all. Throws Error unless `out` has its rows and row size.
  void read(MatrixView<T> out) const {
    const detail::Check check{"StoredTensor"};
    check.required("out", out, rows(), row_size());
    detail::read_strided(*tensor_, detail::strided_rows(out.data(), out.row_stride()));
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
  explicit StoredTensor(const detail::TensorInfo& tensor) : tensor_(&tensor) {}

  [[nodiscard]] Index row_size() const { return detail::row_size_of(shape()); }

  const detail::TensorInfo* tensor_;
};

/// Gives a Module its saved state, by the names that it wrote.
///
/// A load has two phases. First every module requests its tensors, and changes nothing; faults are gathered, not
/// thrown. If there were none, the reads and the on_commit() callbacks then run in the order of their calls.
class StateReader {
 public:
  explicit StateReader(detail::LoadPlan& plan, std::string path = {}) : plan_(&plan), path_(std::move(path)) {}

  /// A reader whose names start with `name` and a dot.
  [[nodiscard]] StateReader under(std::string_view name) const { return StateReader(*plan_, full(name)); }

  /// Whether the file has this tensor. A missing one is no fault here.
  [[nodiscard]] bool contains(std::string_view name) const { return plan_->contains(full(name)); }

  /// A tensor of this shape, in which `any_size` leaves a size to the file. If it is missing or does not fit,
  /// the fault is noted and nothing is returned.
  template <class T>
  [[nodiscard]] TRAINKERN_DETAIL_COLD std::optional<StoredTensor<T>> find(std::string_view name,
                                                                          const Shape& shape) const {
    const detail::TensorInfo* tensor = plan_->find(full(name), detail::dtype_of<T>(), shape);
    if (!tensor) return std::nullopt;
    return StoredTensor<T>(*tensor);
  }

  /// Fails the load with the line "name why".
  void refuse(std::string_view name, std::string_view why) const { plan_->refuse(full(name), why); }

  /// Runs `change` if the whole load is good. It should not throw: check and reserve memory beforehand.
  TRAINKERN_DETAIL_COLD void on_commit(std::function<void()> change) const { plan_->on_commit(std::move(change)); }

  /// Fills the matrix at the commit, so it must live until the load returns. The tensor must have the matrix's shape;
  /// if it is missing or does not fit, the fault is noted as by find().
  template <class T>
  void read(std::string_view name, MatrixView<T> matrix) const {
    read_as(name, {matrix.rows(), matrix.cols()}, detail::strided_rows(matrix.data(), matrix.row_stride()));
  }

  /// The same for a tensor of one dimension.
  template <class T>
  void read(std::string_view name, VectorView<T> vector) const {
    read_as(name, Shape{vector.size()}, detail::strided_rows(vector.data(), 1));
  }

  /// The same for a scalar.
  template <class T>
  void read_value(std::string_view name, T& value) const {
    read_as(name, {}, detail::strided_rows(&value, 1));
  }

  /// The same for what StateWriter::write_generator wrote.
  TRAINKERN_DETAIL_COLD void read_generator(std::string_view name, SeedGenerator& generator) const {
    if (plan_->omits.generators) return;
    const auto tensor = find<std::uint64_t>(name, {2});
    if (!tensor) return;
    std::array<std::uint64_t, 2> words{};
    tensor->read_rows(0, 2, words.data());
    RandomKey state{words[0], words[1]};
    // Ranks that read one file get different seeds, unless the generator was constructed with the file's seed: that one
    // is meant to be the same on all of them.
    if (plan_->fork_generators && state.seed != generator.state().seed)
      state.seed = SeedGenerator(state.seed).fork(*plan_->fork_generators).state().seed;
    on_commit([state, &generator] { generator.resume(state); });
  }

 private:
  friend struct detail::StateAccess;

  [[nodiscard]] std::string full(std::string_view name) const { return detail::join_path(path_, name); }

  void read_as(std::string_view name, const Shape& shape, const detail::StridedRows<void>& out) const {
    if (const detail::TensorInfo* tensor = plan_->find(full(name), out.dtype, shape))
      plan_->read_on_commit(*tensor, out);
  }

  detail::LoadPlan* plan_;
  std::string path_;
};

}  // namespace trainkern
