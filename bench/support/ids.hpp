#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/philox.hpp"
#include "trainkern/core/views.hpp"

namespace trainkern::bench {

/// How ids are drawn from the rows. zipf has exponent 1, with its hot rows scattered; ranked is the same with the
/// hottest row first; repeated is one id a batch.
enum class Draw { uniform, zipf, ranked, repeated };

/// Hands out a new batch of ids at each call. They are drawn beforehand, and so many that their rows have
/// left every cache before a batch comes again.
class FreshIds {
 public:
  /// Each id is a row's number times `spacing`.
  FreshIds(Index rows, Index batch, Draw draw = Draw::uniform, std::int64_t spacing = 1, std::uint64_t stream = 0)
      : FreshIds(std::span(&rows, 1), batch, draw, spacing, stream) {}

  /// A batch has `per_table` ids for each table in turn.
  FreshIds(std::span<const Index> table_rows, Index per_table, Draw draw, std::int64_t spacing = 1,
           std::uint64_t stream = 0)
      : batch_(per_table * std::ssize(table_rows)), ids_(detail::round_up(Index{1} << 22, batch_)) {
    for (Index i = 0; i < ids_.size(); ++i) {
      const Index rows = table_rows.begin()[i % batch_ / per_table];
      const auto block = static_cast<std::uint64_t>(draw == Draw::repeated ? i / batch_ : i);
      const double unit = detail::unit_interval(detail::philox(2, stream, block)[0]);
      ids_[i] = row_at(unit, rows, draw) * spacing;
    }
  }

  VectorView<const std::int64_t> next() {
    first_ = (first_ + batch_) % ids_.size();
    return {ids_.data() + first_, batch_};
  }

 private:
  static Index row_at(double unit, Index rows, Draw draw) {
    const auto size = static_cast<double>(rows);
    if (draw == Draw::zipf) return static_cast<Index>(std::pow(size, unit)) * 1000003 % rows;
    if (draw == Draw::ranked) return static_cast<Index>(std::pow(size, unit)) - 1;
    return static_cast<Index>(unit * size);
  }

  Index batch_, first_ = 0;
  detail::Buffer<std::int64_t> ids_;
};

}  // namespace trainkern::bench
