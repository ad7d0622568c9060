#pragma once

#include <concepts>
#include <limits>
#include <utility>

#include "trainkern/core/check.hpp"
#include "trainkern/nn/cpu/top_k.hpp"

namespace trainkern {

/// The columns of each row's k largest scores, from the largest down, and those scores.
///
/// Of equal scores the earlier column comes first, and NaN counts as the largest. scores is rows x cols. indices, of
/// int32 or int64, is rows x k, which sets k; values has that shape and the scores' type, or is {}. Throws Error on a
/// shape mismatch, an overlap or a k above cols, before anything is written.
template <class Scores, class Indices, class Values = detail::Absent>
void top_k(const Scores& scores, Indices&& indices, Values&& values = {}, const Context& context = {}) {
  using namespace detail;
  using T = ScalarOf<Scores>;
  using Id = ScalarOf<Indices>;
  static_assert(Real<T> && std::same_as<ScalarOf<Values, T>, T>, "scores and values must have one floating type");
  static_assert(std::signed_integral<Id> && sizeof(Id) >= 4, "indices must be int32 or int64");
  const Check check{"top_k"};
  const auto from = read_matrix(scores);
  const auto best = write_matrix(std::forward<Indices>(indices));
  const auto best_scores = write_matrix<T>(std::forward<Values>(values));
  const Index rows = from.rows(), cols = from.cols(), k = best.cols();
  check_context(check.function, context);
  check.given("scores", from);
  check.required("indices", best, rows, k);
  check.shape("values", best_scores, rows, k);
  check.that(k <= cols, "indices has ", k, " columns, but scores has only ", cols);
  check.that(cols - 1 <= std::numeric_limits<Id>::max(), "scores has ", cols, " columns, too many for int32 indices");
  check.apart({{"indices", best}, {"values", best_scores}}, {{"scores", from}});
  if (k == 0) return;

  share_rows(context, rows, cols, [&](Range share) {
    for (Index r = share.begin; r < share.end; ++r) {
      top_k_of_row(row_data(from, r), cols, row_data(best, r), k, context.isa);
      if (!best_scores.given()) continue;
      for (Index i = 0; i < k; ++i) best_scores(r, i) = from(r, best(r, i));
    }
  });
}

}  // namespace trainkern
