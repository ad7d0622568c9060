#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/core/check.hpp"
#include "trainkern/optim/glob.hpp"

namespace trainkern {

/// How the weights of a group differ from their optimizer's options. What is not given stays as other groups have it.
struct GroupOptions {
  std::optional<double> learning_rate_scale = {};  ///< Finite, 0 or more. It follows every change of the rate.
  std::optional<double> weight_decay = {};         ///< In place of the optimizer's.

  bool operator==(const GroupOptions&) const = default;
};

namespace detail {

struct Group {
  std::string pattern;
  GroupOptions options;
};

using Groups = std::vector<Group>;

/// For each option, the last group that matches the path and gives it wins.
inline GroupOptions group_of(const Groups& groups, std::string_view path) {
  GroupOptions combined;
  for (const auto& [pattern, options] : groups) {
    if (!matches_glob(pattern, path)) continue;
    if (options.learning_rate_scale) combined.learning_rate_scale = options.learning_rate_scale;
    if (options.weight_decay) combined.weight_decay = options.weight_decay;
  }
  return combined;
}

/// An optimizer's options, or a RuleStep, as they hold within a group.
template <class Options>
Options in_group(Options options, const GroupOptions& group) {
  options.learning_rate *= group.learning_rate_scale.value_or(1);
  options.weight_decay = group.weight_decay.value_or(options.weight_decay);
  return options;
}

/// Throws Error unless the options stay in range within the group.
template <class Rule>
TRAINKERN_DETAIL_COLD void check_group(const Check& check, const typename Rule::Options& options,
                                       std::string_view pattern, const GroupOptions& group) {
  try {
    const Check within{pattern};
    within.finite_and_not_negative("learning_rate_scale", group.learning_rate_scale.value_or(1));
    Rule::check_options(within, in_group(options, group));
  } catch (const Error& error) {
    fail(check.function, "in the group ", error.what());
  }
}

}  // namespace detail
}  // namespace trainkern
