#pragma once

// Where in a table the ratings stand.

#include <array>
#include <cmath>
#include <cstdint>

#include "common/fields.hpp"
#include "common/table.hpp"

namespace recommender {

using example::Cursor, example::Row, example::read_row, example::row_at, example::fail_at, example::shown;
using example::has_digit, example::is_digits, example::is_rounded_number, example::parse_number, example::plain_name;

enum Role : std::size_t { user_role, item_role, rating_role };
inline constexpr std::array roles{user_role, item_role, rating_role};
inline constexpr std::array role_names{"user", "item", "rating"};
inline constexpr const char* name_the_columns = "; name the columns with --columns USER,ITEM,RATING";
inline constexpr const char* name_the_log_columns = "; name the columns with --columns USER,ITEM,TIME";

// Files with any other separator may have commas in their numbers, and spaces anywhere.
inline constexpr std::array<std::string_view, 6> separators{"::", "\t", ";", "|", ",", " "};
inline constexpr std::size_t most_title_lines = 100;
inline constexpr float largest_rating = 1e6F;

// Column names by Role, best first. Each may also be followed by "id", which is better still.
inline constexpr std::array usual_names{
    "user uid customer reviewer member username u",
    "item movie iid product book film song track game anime business asin isbn title i parentasin",
    "rating ratings userrating bookrating score stars overall rate value r"};

struct Fault {
  std::size_t line = 0;  // 0 for none
  std::string cause = {};
};

struct Layout {
  std::string_view separator;
  Row first;    // the header, or else the first rating; it sets the width of all rows
  Cursor data;  // at the first rating
  bool has_header = false;
  bool has_rating = true;
  std::array<std::size_t, 3> columns{0, 1, 2};  // by Role
  std::vector<Row> title = {};                  // the lines above the header

  [[nodiscard]] bool has_role(std::size_t column) const {
    return column == columns[user_role] || column == columns[item_role] ||
           (has_rating && column == columns[rating_role]);
  }

  [[nodiscard]] std::optional<float> rating_in(const Row& row) const {
    if (*std::max_element(columns.begin(), columns.end()) >= row.filled()) return {};
    return parse_number(row.fields[columns[rating_role]]);
  }
};

/// The columns with the name or number that was asked for, or else with the best of the usual names.
inline std::vector<std::size_t> columns_for(const Row& row, std::string_view usual, const std::string& asked) {
  const std::size_t number = is_digits(asked, 1, 8) ? std::stoul(asked) : 0;
  if (number > 0 && number <= row.fields.size()) return {number - 1};
  std::vector<std::string> fields(row.fields.size());
  std::transform(row.fields.begin(), row.fields.end(), fields.begin(), plain_name);
  const auto names = asked.empty() ? row_at({usual}, " ").fields : std::vector{plain_name(asked)};
  std::vector<std::size_t> columns;
  for (const char* ending : {asked.empty() ? "id" : "", ""}) {
    for (const std::string& name : names) {
      for (std::size_t column = 0; column < fields.size(); ++column)
        if (fields[column] == name + ending) columns.push_back(column);
      if (!columns.empty()) return columns;
    }
  }
  return columns;
}

inline std::string no_column_for(Role role) {
  return std::string("there is no column for the ") + role_names[role] + name_the_columns;
}

/// A header has a column for each role, and a word over the ratings. Prose is a header only if ratings follow it.
/// The first row that lacks only one role is noted in `near_miss`.
inline std::optional<Layout> header_at(Cursor cursor, std::string_view separator, const Row& asked, Fault& near_miss) {
  Layout layout{.separator = separator, .first = read_row(cursor, separator), .data = cursor, .has_header = true};
  std::vector<Role> lacking;
  std::string twice;
  for (const Role role : roles) {
    const std::vector<std::size_t> found = columns_for(layout.first, usual_names[role], asked.fields[role]);
    if (found.empty()) lacking.push_back(role);
    if (!found.empty()) layout.columns[role] = found[0];
    if (found.size() > 1) twice = std::to_string(found[0] + 1) + " and " + std::to_string(found[1] + 1);
  }
  if (lacking.size() == 1 && near_miss.line == 0) near_miss = {layout.first.line, no_column_for(lacking[0])};
  if (!lacking.empty() || layout.first.fields[layout.columns[rating_role]].empty()) return {};
  while (!cursor.rest.empty() && row_at(cursor, separator).filled() == 0) cursor.skip_line();
  const bool may_be_prose = separator == " " || is_digits(asked.fields[rating_role], 1, 8);
  if (layout.rating_in(layout.first) || (may_be_prose && !layout.rating_in(row_at(cursor, separator)))) return {};
  if (!twice.empty()) fail_at(layout.first.line, "columns " + twice + " are both named alike" + name_the_columns);
  return layout;
}

inline Cursor at_first_row(Cursor cursor) {
  if (cursor.rest.starts_with("sep=")) cursor.skip_line();  // Excel's hint
  const auto is_blank = [&](std::string_view separator) { return row_at(cursor, separator).filled() == 0; };
  for (; std::any_of(separators.begin(), separators.end(), is_blank); cursor.skip_line())
    if (cursor.rest.empty()) throw std::runtime_error("there are no ratings");
  return cursor;
}

inline Layout layout_without_header(Cursor cursor, const Row& asked, Fault fault) {
  cursor = at_first_row(cursor);
  bool is_table = false;
  for (const std::string_view separator : separators) {
    Layout layout{.separator = separator, .first = row_at(cursor, separator), .data = cursor};
    if (layout.first.fields.size() < 3 || (separator == " " && is_table)) continue;
    is_table = true;
    for (const Role role : roles) {
      const std::string& name = asked.fields[role];
      if (!name.empty()) layout.columns[role] = is_digits(name, 1, 8) ? std::stoul(name) - 1 : SIZE_MAX;
    }
    if (layout.rating_in(layout.first)) return layout;
    if (fault.line > 0) continue;
    const auto lacks = [&](Role role) {
      return columns_for(layout.first, usual_names[role], asked.fields[role]).empty();
    };
    const auto* const lacking = std::find_if(roles.begin(), roles.end(), lacks);
    const std::size_t column = std::min(layout.columns[rating_role], layout.first.fields.size() - 1);
    fault = {cursor.line, "the rating " + shown(layout.first.fields[column]) + " is not a finite number"};
    if (lacking != roles.end()) fault.cause += ", and as a header, " + no_column_for(*lacking);
  }
  if (fault.line > 0) fail_at(fault.line, fault.cause);
  fail_at(cursor.line, "expected a user, an item and a rating, separated by commas, tabs, semicolons, spaces or ::");
}

/// The first layout that header_at(cursor, separator) finds near the top, with the lines above it as its title.
template <class HeaderAt>
std::optional<Layout> find_header(std::string_view text, const HeaderAt& header_at) {
  for (Cursor cursor{text}; !cursor.rest.empty() && cursor.line <= most_title_lines; cursor.skip_line()) {
    for (const std::string_view separator : separators) {
      std::optional<Layout> layout = header_at(cursor, separator);
      if (!layout) continue;
      for (Cursor title{text.substr(0, text.size() - cursor.rest.size())}; !title.rest.empty();)
        layout->title.push_back(read_row(title, separator));
      return layout;
    }
  }
  return {};
}

inline std::optional<Layout> find_ratings_header(std::string_view text, const Row& asked, Fault& near_miss) {
  return find_header(
      text, [&](Cursor cursor, std::string_view separator) { return header_at(cursor, separator, asked, near_miss); });
}

/// `columns` is as for parse_ratings.
inline Layout find_layout(std::string_view text, std::string_view columns) {
  const Row asked = row_at({columns.empty() ? ",," : columns}, ",");
  if (!columns.empty() && (asked.fields.size() != 3 || std::count(asked.fields.begin(), asked.fields.end(), "") > 0))
    throw std::runtime_error("--columns must be three names or numbers, as in user,item,rating or 1,2,5");
  Fault near_miss;
  const std::optional<Layout> layout = find_ratings_header(text, asked, near_miss);
  return layout ? *layout : layout_without_header({text}, asked, near_miss);
}

}  // namespace recommender
