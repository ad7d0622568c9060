#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "trainkern/sparse/cpu/rows.hpp"

namespace trainkern {

/// How the rows of a bag become one. A mean does not count id -1.
enum class Pooling { sum, mean };

namespace detail {

/// Ids in bags. Without offsets each id is a bag of its own.
template <class C, class Id, class Offset = std::int64_t>
struct Bags {
  VectorView<const Id> ids;
  VectorView<const Offset> offsets = {};
  VectorView<const C> weights = {};
  Pooling pooling = Pooling::sum;

  [[nodiscard]] Index size() const { return offsets.given() ? offsets.size() - 1 : ids.size(); }
  [[nodiscard]] Index start(Index bag) const { return offsets.given() ? offsets[bag] : bag; }
  [[nodiscard]] C weight(Index i) const { return weights.given() ? weights[i] : C{1}; }

  [[nodiscard]] C divisor(Index bag) const {
    if (pooling == Pooling::sum) return 1;
    const Index skipped = std::count(ids.data() + start(bag), ids.data() + start(bag + 1), no_row);
    return static_cast<C>(std::max<Index>(start(bag + 1) - start(bag) - skipped, 1));
  }

  /// The bags that start within a share of the ids. The last share also gets the empty ones at the end.
  [[nodiscard]] Range starting_in(Range positions, bool last) const {
    const auto first_from = [&](Index i) {
      return std::lower_bound(offsets.begin(), offsets.end(), i) - offsets.begin();
    };
    return {first_from(positions.begin), last ? size() : first_from(positions.end)};
  }

  void check_pooling(const Check& check) const {
    check.given("offsets", offsets);
    check.that(offsets.size() > 0, "offsets is empty, but must have bags + 1 elements");
    check.that(offsets[0] == 0, "offsets[0] is ", offsets[0], ", but must be 0");
    for (Index i = 1; i < offsets.size(); ++i) {
      check.that(offsets[i] >= offsets[i - 1], "offsets[", i, "] is ", offsets[i],
                 ", but must not be below the one before, ", offsets[i - 1]);
    }
    check.that(offsets[size()] == ids.size(), "the last of offsets is ", offsets[size()], ", but there are ",
               ids.size(), " ids");
    check.that(pooling == Pooling::sum || pooling == Pooling::mean, "pooling is ", static_cast<int>(pooling),
               ", but must be sum or mean");
    check.that(pooling == Pooling::sum || !weights.given(), "weights are given, but pooling is mean, not sum");
    check.shape("weights", weights, ids.size());
  }

  void check_apart(const Check& check, std::initializer_list<Argument> outputs) const {
    check.apart(outputs, {{"ids", ids}, {"offsets", offsets}, {"weights", weights}});
  }
};

}  // namespace detail
}  // namespace trainkern
