#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "trainkern/sparse/cpu/rows.hpp"

namespace trainkern {

/// How the rows of a bag become one. Id -1 and the padding row are skipped, and do not count towards a mean.
enum class Pooling { sum, mean, max };

/// The options of a pooled lookup and its backward. C is the table's Compute type.
template <class C>
struct PoolOptions {
  Pooling pooling = Pooling::sum;
  VectorView<const C> weights = {};  ///< One for each id. Only with Pooling::sum.
  VectorView<C> d_weights = {};      ///< Overwritten by the backward, if given.
  Index padding_row = -1;            ///< An id that is skipped as -1 is, like PyTorch's padding_idx. -1 is none.
};

namespace detail {

inline void check_padding_row(const Check& check, Index padding_row, Index rows) {
  check.that(padding_row >= no_row && padding_row < rows, "padding_row is ", padding_row,
             ", but must be -1 or a row of a table with ", rows, " rows");
}

/// Ids in bags. Without offsets each id is a bag of its own.
template <class C, class Id, class Offset = std::int64_t>
struct Bags {
  VectorView<const Id> ids;
  VectorView<const Offset> offsets = {};
  VectorView<const C> weights = {};
  Pooling pooling = Pooling::sum;
  Index padding_row = no_row;
  Index first_position = 0;  ///< Without offsets, the position of the id of bag 0.

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index size() const {
    return offsets.given() ? offsets.size() - 1 : ids.size() - first_position;
  }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index start(Index bag) const {
    return offsets.given() ? offsets[bag] : first_position + bag;
  }
  [[nodiscard]] Range positions() const { return {start(0), start(size())}; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE C weight(Index i) const { return weights.given() ? weights[i] : C{1}; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE bool skips(Index i) const {
    return ids[i] == no_row || ids[i] == padding_row;
  }

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE C divisor(Index bag) const {
    if (pooling != Pooling::mean) return 1;
    Index counted = 0;
    for (Index i = start(bag); i < start(bag + 1); ++i) counted += skips(i) ? 0 : 1;
    return static_cast<C>(max_of<Index>(counted, 1));
  }

  /// `count` of the bags, from `first` on. Their positions stay those of all the ids.
  [[nodiscard]] Bags slice(Index first, Index count) const {
    Bags some = *this;
    if (offsets.given()) {
      some.offsets = {offsets.data() + first, count + 1};
    } else {
      some.ids = {ids.data(), start(first + count)};
      some.first_position = start(first);
    }
    return some;
  }

  [[nodiscard]] bool have_one_id_each() const {
    if (!offsets.given()) return true;
    // There are as many ids as bags, and no bag is empty.
    const auto size_minus_one = [first = offsets.data()](Index bag) {
      return static_cast<std::uint64_t>(first[bag + 1] - first[bag] - 1);
    };
    return positions().size() == size() && none_negative(size(), size_minus_one);
  }

  /// Whether each bag's result is the row of its one id, as it stands.
  [[nodiscard]] bool are_single_rows() const { return !weights.given() && padding_row == no_row && have_one_id_each(); }

  /// Whether any of `bags` has more than `size` ids. Each binary search skips all the bags that end within `size` ids.
  [[nodiscard]] bool has_bag_longer_than(Index size, Range bags) const {
    if (!offsets.given()) return false;
    const Offset* const last = offsets.data() + bags.end;
    for (const Offset* first = offsets.data() + bags.begin; *last - *first > size;) {
      const Offset* const beyond = std::upper_bound(first, last, Index{*first} + size);
      if (beyond == first + 1) return true;
      first = beyond - 1;
    }
    return false;
  }

  /// The rows that a pass over the first `bags` reads or writes.
  [[nodiscard]] Index rows_before(Index bags) const { return start(bags) - start(0) + bags; }

  /// The first bag with at least that many rows before it, or size().
  [[nodiscard]] Index bag_after(Index rows) const {
    if (!offsets.given()) return std::clamp<Index>(ceil_div(rows, 2), 0, size());
    const auto too_early = [&](const Offset& offset) { return rows_before(&offset - offsets.data()) < rows; };
    return std::partition_point(offsets.begin(), offsets.end() - 1, too_early) - offsets.begin();
  }

  void check_offset_count(const Check& check) const {
    check.that(!offsets.given() || offsets.size() > 0,
               "offsets is empty, but must have bags + 1 elements, or be {} for one id in each bag");
  }

  /// `place_of(i)` is the text that tells, in an Error, where offset i belongs.
  template <class PlaceOf>
  void check_offsets(const Check& check, const PlaceOf& place_of) const {
    if (!offsets.given()) return;
    check_offset_count(check);
    if (offsets[0] != 0) fail(check.function, "offsets[0]", place_of(0), " is ", offsets[0], ", but must be 0");
    if (ascends_to(offsets, ids.size())) return;
    for (Index i = 1; i < size(); ++i) {
      if (offsets[i] > ids.size())
        fail(check.function, "offsets[", i, "]", place_of(i), " is ", offsets[i], ", but there are ", ids.size(),
             " ids, and offsets[", i + 1, "] is ", offsets[i + 1]);
      check_ascent(check, i, place_of);
    }
    if (size() > 0) check_ascent(check, size(), place_of);
    fail(check.function, "the last of offsets", place_of(size()), " is ", offsets[size()], ", but there are ",
         ids.size(), " ids");
  }

  void check_pooling(const Check& check) const {
    check.that(pooling == Pooling::sum || pooling == Pooling::mean || pooling == Pooling::max, "pooling is ",
               static_cast<int>(pooling), ", but must be sum or mean or max");
    check.that(pooling == Pooling::sum || !weights.given(), "weights are given, but pooling is ",
               pooling == Pooling::mean ? "mean" : "max", ", not sum");
    check.shape("weights", weights, ids.size());
  }

  void check_apart(const Check& check, std::initializer_list<Argument> outputs) const {
    check.apart(outputs, {{"ids", ids}, {"offsets", offsets}, {"weights", weights}});
  }

 private:
  template <class PlaceOf>
  void check_ascent(const Check& check, Index i, const PlaceOf& place_of) const {
    if (offsets[i] >= offsets[i - 1]) return;
    fail(check.function, "offsets[", i, "]", place_of(i), " is ", offsets[i],
         ", but must not be below the one before, ", offsets[i - 1]);
  }

  static bool ascends_to(VectorView<const Offset> values, Index last) {
    // The sign bit is set if the next value is negative, or below this one.
    const auto descent = [values](Index i) {
      const auto next = static_cast<std::uint64_t>(values[i + 1]);
      return next | (next - static_cast<std::uint64_t>(values[i]));
    };
    return none_negative(values.size() - 1, descent) && values[values.size() - 1] == last;
  }
};

template <class C, class Id, class Offset>
Bags<C, Id, Offset> bags_of(VectorView<const Id> ids, VectorView<const Offset> offsets, const PoolOptions<C>& options) {
  return {.ids = ids,
          .offsets = offsets,
          .weights = options.weights,
          .pooling = options.pooling,
          .padding_row = options.padding_row};
}

}  // namespace detail
}  // namespace trainkern
