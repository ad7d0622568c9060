#pragma once

// Where in a log's lines the label, the counts and the categories stand.

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batch.hpp"
#include "common/fields.hpp"
#include "common/table.hpp"

namespace click_model {

inline constexpr std::size_t feature_columns = count_columns + category_columns;

using Names = std::vector<std::string>;
using Columns = std::vector<std::size_t>;

struct Layout {
  std::optional<std::size_t> label = {};
  Columns features = {};  // the counts, and then the categories
};

/// The separator that makes the most fields of a line.
inline char separator_of(std::string_view line) {
  const auto makes_fewer = [&](char a, char b) { return std::ranges::count(line, a) < std::ranges::count(line, b); };
  return std::max({'\t', ',', ';', '|'}, makes_fewer);
}

/// Whether the last fields are 0, 1, 2 and so on, as pandas names the columns that have no names.
inline bool numbers_the_columns(const example::Row& row) {
  const std::size_t first = row.fields[0].empty() ? 1 : 0;
  for (std::size_t column = first; column < row.filled(); ++column) {
    if (row.fields[column] != std::to_string(column - first)) return false;
  }
  return true;
}

/// A header has a name for each feature, and no number.
inline bool is_header(const example::Row& row) {
  const auto is_name = [](const std::string& field) { return !field.empty(); };
  const auto is_number = [](const std::string& field) { return example::parse_number(field).has_value(); };
  if (static_cast<std::size_t>(std::ranges::count_if(row.fields, is_name)) < feature_columns) return false;
  return std::ranges::none_of(row.fields, is_number) || numbers_the_columns(row);
}

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// The columns with one stem and `size` different numbers, as in I1 to I13, in the order of those numbers.
inline Columns numbered_group(const Names& names, std::size_t size) {
  std::map<std::string, std::map<unsigned long, std::size_t>> groups;
  for (std::size_t column = 0; column < names.size(); ++column) {
    const std::string& name = names[column];
    const std::size_t stem = name.find_last_not_of("0123456789") + 1;
    if (!example::is_digits(name.substr(stem), 1, 4)) continue;
    groups[name.substr(0, stem)].emplace(std::stoul(name.substr(stem)), column);
  }
  Columns columns;
  for (const auto& [stem, group] : groups) {
    if (group.size() != size) continue;
    for (const auto& [number, column] : group) columns.push_back(column);
  }
  return columns.size() == size ? columns : Columns{};
}

/// Numbered names are found in any order, among any others. Other names must stand in Criteo's order.
inline Layout layout_of_header(const example::Row& header) {
  Names names;
  for (const std::string& field : header.fields) names.push_back(example::plain_name(field));
  Layout layout;
  for (std::size_t column = 0; column < names.size(); ++column) {
    const std::string& name = names[column];
    if (is_one_of(name, {"", "id", "index", "unnamed"})) continue;
    const bool is_label = is_one_of(name, {"label", "labels", "click", "clicked", "isclick", "target", "y"});
    if (std::ranges::count(names, name) > 1 || (is_label && layout.label))
      example::fail_at(header.line, "two columns are named like " + example::shown(header.fields[column]));
    if (is_label) layout.label = column;
    if (!is_label) layout.features.push_back(column);
  }

  Columns numbered = numbered_group(names, count_columns);
  const Columns categories = numbered_group(names, category_columns);
  numbered.insert(numbered.end(), categories.begin(), categories.end());
  const bool are_numbered = numbered.size() == feature_columns;
  if (!layout.label && layout.features.size() == 1 + feature_columns) {
    const auto is_other = [&](std::size_t column) {
      return !are_numbered || std::ranges::count(numbered, column) == 0;
    };
    const auto label = std::ranges::find_if(layout.features, is_other);
    layout.label = *label;
    layout.features.erase(label);
  }
  if (are_numbered) layout.features = numbered;
  if (layout.features.size() != feature_columns) {
    example::fail_at(header.line,
                     "expected 13 counts and 26 categories, such as I1 to I13 and C1 to C26, but the "
                     "header names " +
                         std::to_string(layout.features.size()) + " features");
  }
  return layout;
}

/// A line without a label has a field less. One that ends with a separator has an empty field more.
inline Layout layout_without_header(const example::Row& first) {
  const bool has_label = first.fields.size() > feature_columns;
  if (first.fields.size() < feature_columns || first.filled() > 1 + feature_columns) {
    example::fail_at(first.line,
                     "expected a label, 13 counts and 26 categories, separated by tabs or commas, but "
                     "found " +
                         std::to_string(first.fields.size()) + " fields");
  }
  Layout layout{.features = Columns(feature_columns)};
  std::iota(layout.features.begin(), layout.features.end(), has_label ? 1 : 0);
  if (has_label) layout.label = 0;
  return layout;
}

}  // namespace click_model
