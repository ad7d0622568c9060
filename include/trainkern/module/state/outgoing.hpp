#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "trainkern/core/buffer.hpp"
#include "trainkern/module/state/writer.hpp"

namespace trainkern::detail {

/// The tensors of one save.
class OutgoingTensors final : public TensorSink {
 public:
  void add(OutgoingTensor tensor) override { list.push_back(std::move(tensor)); }

  void add_view(const std::string& name, const Shape& shape, const StridedRows<const void>& rows) override {
    const Index row_bytes = row_size_of(shape) * info_of(rows.dtype).bytes;
    const Index stride_bytes = rows.row_stride * info_of(rows.dtype).bytes;
    const auto fill = [=, from = static_cast<const std::byte*>(rows.data)](Index first, Index count, void* out) {
      auto* const to = static_cast<std::byte*>(out);
      if (stride_bytes == row_bytes) {
        std::copy_n(from + first * row_bytes, count * row_bytes, to);
        return;
      }
      for (Index i = 0; i < count; ++i) std::copy_n(from + (first + i) * stride_bytes, row_bytes, to + i * row_bytes);
    };
    add({.name = name, .dtype = rows.dtype, .shape = shape, .fill = fill});
  }

  void add_copy(const std::string& name, const Shape& shape, Dtype dtype, const void* data) override {
    const Index row_bytes = row_size_of(shape) * info_of(dtype).bytes;
    Buffer<std::byte> copy(rows_of(shape) * row_bytes);
    std::copy_n(static_cast<const std::byte*>(data), copy.size(), copy.data());
    const auto fill = [copy, row_bytes](Index first, Index count, void* out) {
      std::copy_n(copy.data() + first * row_bytes, count * row_bytes, static_cast<std::byte*>(out));
    };
    add({.name = name, .dtype = dtype, .shape = shape, .fill = fill});
  }

  std::vector<OutgoingTensor> list;
};

}  // namespace trainkern::detail
