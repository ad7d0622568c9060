#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/core/check.hpp"

namespace trainkern {

/// How the weights of a group differ from their optimizer's options. What is not given stays as other groups have it.
struct GroupOptions {
  std::optional<double> learning_rate_scale = {};  ///< Finite, 0 or more. It follows every change of the rate.
  std::optional<double> weight_decay = {};         ///< In place of the optimizer's.

  bool operator==(const GroupOptions&) const = default;
};

namespace detail {

/// Whether a character is in a set such as "ab", "0-9" or "!0", which is given without its brackets.
inline bool in_glob_set(std::string_view set, char character) {
  const bool negated = set.starts_with('!');
  if (negated) set.remove_prefix(1);
  while (!set.empty()) {
    const bool is_range = set.size() >= 3 && set[1] == '-';
    const char first = set[0], last = is_range ? set[2] : set[0];
    if (first <= character && character <= last) return !negated;
    set.remove_prefix(is_range ? 3 : 1);
  }
  return negated;
}

/// The length of the start of `pattern` that matches this one character, or 0 if it does not.
inline std::size_t match_glob_character(std::string_view pattern, char character) {
  if (pattern.empty()) return 0;
  // A set is never empty, so "[]]" holds a bracket. One that is never closed is no set.
  const std::size_t set_end = pattern[0] == '[' ? pattern.find(']', pattern.starts_with("[!") ? 3 : 2) : pattern.npos;
  if (set_end != pattern.npos) return in_glob_set(pattern.substr(1, set_end - 1), character) ? set_end + 1 : 0;
  return pattern[0] == '?' || pattern[0] == character ? 1 : 0;
}

/// `*` matches any characters, dots included; `?` matches one, and so does a set in brackets.
TRAINKERN_DETAIL_NOINLINE inline bool matches_glob(std::string_view pattern, std::string_view text) {
  // After a mismatch, the last star takes one more character.
  bool had_star = false;
  std::string_view pattern_after_star, text_after_star;
  while (!text.empty()) {
    if (pattern.starts_with('*')) {
      pattern.remove_prefix(1);
      had_star = true;
      pattern_after_star = pattern;
      text_after_star = text;
    } else if (const std::size_t length = match_glob_character(pattern, text[0]); length > 0) {
      pattern.remove_prefix(length);
      text.remove_prefix(1);
    } else if (had_star) {
      text_after_star.remove_prefix(1);
      pattern = pattern_after_star;
      text = text_after_star;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*') == pattern.npos;
}

/// The pattern that matches only this text.
inline std::string glob_for(std::string_view text) {
  std::string pattern;
  for (const char character : text) {
    const bool special = character == '*' || character == '?' || character == '[';
    pattern += special ? std::string{'[', character, ']'} : std::string(1, character);
  }
  return pattern;
}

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
TRAINKERN_DETAIL_NOINLINE void check_group(const Check& check, const typename Rule::Options& options,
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
