#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "trainkern/module/state/writer.hpp"

namespace trainkern::detail {

/// The tensors of one save.
class OutgoingTensors final : public TensorSink {
 public:
  void add(OutgoingTensor&& tensor) override { list.push_back(std::move(tensor)); }

  /// The tensor is filled by bytes, not by rows, so that a long row needs no buffer of its whole size.
  void add_view(const std::string& name, const Shape& shape, const StridedRows<const void>& rows) override {
    const Index element_bytes = info_of(rows.dtype).bytes;
    const ByteRuns runs(shape, element_bytes, rows.row_stride);
    const auto fill = [runs, from = static_cast<const std::byte*>(rows.data)](Index first, Index count, void* out) {
      runs.for_each(first, count, [&](Index done, Index offset, Index size) {
        std::copy_n(from + offset, size, static_cast<std::byte*>(out) + done);
      });
    };
    add({.name = name, .dtype = rows.dtype, .shape = shape, .unit_bytes = 1, .fill = fill});
  }

  void add_copy(const std::string& name, const Shape& shape, Dtype dtype, const void* data) override {
    const auto bytes = static_cast<std::size_t>(element_count(shape) * info_of(dtype).bytes);
    const auto fill = [copy = std::string(static_cast<const char*>(data), bytes)](Index first, Index count, void* out) {
      std::copy_n(copy.begin() + first, count, static_cast<char*>(out));
    };
    add({.name = name, .dtype = dtype, .shape = shape, .unit_bytes = 1, .fill = fill});
  }

  void track_last(const TrackedRows& rows) override { tracked.push_back({.tensor = list.size() - 1, .rows = rows}); }

  struct Tracked {
    std::size_t tensor;  ///< Its place in the list.
    TrackedRows rows;
  };

  std::vector<OutgoingTensor> list;
  std::vector<Tracked> tracked;
};

}  // namespace trainkern::detail
