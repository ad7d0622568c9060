#pragma once

// What lookups and steps share: the check of ids, and the gradient of a max.

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "trainkern/core/check.hpp"
#include "trainkern/core/key_index.hpp"
#include "trainkern/simd/rows.hpp"

namespace trainkern::detail {

/// to += the elements of `from` that `position` has won in a max pooling.
template <class C, class From>
TRAINKERN_DETAIL_NOINLINE void add_won_elements(C* to, const From* from, const Index* winners, Index position,
                                                Index cols) {
  for (Index c = 0; c < cols; ++c) to[c] += winners[c] == position ? static_cast<C>(from[c]) : C{0};
}

/// Whether bits_of(i) lacks the sign bit for each i below count. Without a branch or a comparison, compilers vectorise
/// it.
template <class BitsOf>
bool none_negative(Index count, const BitsOf& bits_of) {
  constexpr Index piece = 16;
  std::uint64_t bits = 0;
  Index i = 0;
  for (; i + piece <= count; i += piece) {
    for (Index k = 0; k < piece; ++k) bits |= bits_of(i + k);
  }
  for (; i < count; ++i) bits |= bits_of(i);
  return bits >> 63 == 0;
}

/// The first of `positions` whose id is neither -1 nor a row, or no_row.
template <class Id>
TRAINKERN_DETAIL_NOINLINE Index find_bad_id(const Id* ids, Range positions, Index rows) {
  // The sign bit is set if id + 1 is negative, or above `rows`.
  const auto outside = [first = ids + positions.begin, rows](Index i) {
    const std::uint64_t above_no_row = static_cast<std::uint64_t>(first[i]) + 1;
    return above_no_row | (static_cast<std::uint64_t>(rows) - above_no_row);
  };
  if (none_negative(positions.size(), outside)) return no_row;
  const auto bad = [rows](Id id) { return id < no_row || id >= rows; };
  return std::find_if(ids + positions.begin, ids + positions.end, bad) - ids;
}

/// `place` says which table it is, if there are several.
[[noreturn]] TRAINKERN_DETAIL_COLD inline void refuse_id(const Check& check, Index position, std::string_view place,
                                                         std::int64_t id, Index rows) {
  fail(check.function, "ids[", position, "]", place, " is ", id, ", but must be -1 or a row of a table with ", rows,
       " rows");
}

template <class Id>
void check_ids(const Check& check, VectorView<const Id> ids, Index rows) {
  check.given("ids", ids);
  const Index bad = find_bad_id(ids.data(), {0, ids.size()}, rows);
  if (bad != no_row) refuse_id(check, bad, "", ids[bad], rows);
}

}  // namespace trainkern::detail
