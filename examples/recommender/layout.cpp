#include "layout.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <span>
#include <stdexcept>
#include <string>

namespace recommender {
namespace {

// The comma comes last, because files with any other separator may have it in their numbers.
constexpr std::array<std::string_view, 5> separators{"::", "\t", ";", "|", ","};
constexpr std::size_t most_title_lines = 100;

// Column names, best first. Each may also be followed by "id", which is better still.
constexpr auto user_names =
    std::to_array<std::string_view>({"user", "uid", "customer", "reviewer", "member", "username", "u"});
constexpr auto item_names =
    std::to_array<std::string_view>({"item", "movie", "iid", "product", "book", "film", "song", "track", "game",
                                     "anime", "business", "asin", "isbn", "title", "i"});
constexpr auto rating_names = std::to_array<std::string_view>(
    {"rating", "ratings", "userrating", "bookrating", "score", "stars", "overall", "rate", "value", "r"});

/// "User ID", "user_id:token" and "userId (hashed)" all give "userid".
std::string plain_name(std::string_view field) {
  std::string name;
  for (const char c : field.substr(0, field.find_first_of("([:"))) {
    const auto byte = static_cast<unsigned char>(c);
    if (std::isalnum(byte) != 0 || byte >= 0x80) name += static_cast<char>(std::tolower(byte));
  }
  return name;
}

/// The columns that have the best of `names` that the row holds.
std::vector<std::size_t> columns_named(const Row& row, std::span<const std::string_view> names) {
  std::vector<std::string> fields(row.fields.size());
  std::transform(row.fields.begin(), row.fields.end(), fields.begin(), plain_name);
  std::vector<std::size_t> columns;
  for (const char* suffix : {"id", ""}) {
    for (const std::string_view name : names) {
      for (std::size_t column = 0; column < fields.size(); ++column)
        if (fields[column] == std::string(name) + suffix) columns.push_back(column);
      if (!columns.empty()) return columns;
    }
  }
  return columns;
}

std::optional<Layout> header_at(Cursor cursor, std::string_view separator) {
  const Row row = read_row(cursor, separator);
  const std::array found{columns_named(row, user_names), columns_named(row, item_names),
                         columns_named(row, rating_names)};
  if (std::any_of(found.begin(), found.end(), [](const auto& columns) { return columns.empty(); })) return {};
  for (const auto& columns : found) {
    if (columns.size() == 1) continue;
    fail_at(row.line, "columns " + std::to_string(columns[0] + 1) + " and " + std::to_string(columns[1] + 1) +
                          " are both named '" + row.fields[columns[0]] + "'; rename one");
  }
  return Layout{separator, found[0][0], found[1][0], found[2][0], true, row, {}, cursor};
}

std::optional<Layout> find_header(std::string_view text) {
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

Row row_at(Cursor cursor, std::string_view separator) { return read_row(cursor, separator); }

Layout layout_without_header(std::string_view text) {
  Cursor cursor{text};
  if (text.starts_with("sep=")) cursor.skip_line();  // Excel's hint
  const auto is_blank = [&](std::string_view separator) { return row_at(cursor, separator).filled() == 0; };
  while (std::any_of(separators.begin(), separators.end(), is_blank)) {
    if (cursor.rest.empty()) throw std::runtime_error("there are no ratings");
    cursor.skip_line();
  }

  std::string cause = "expected a user, an item and a rating, separated by commas, tabs, semicolons or ::";
  for (const std::string_view separator : separators) {
    const Row row = row_at(cursor, separator);
    if (row.fields.size() < 3) continue;
    if (parse_number(row.fields[2])) return {separator, 0, 1, 2, false, row, {}, cursor};
    cause = "the rating " + shown(row.fields[2]) +
            " is not a finite number; if this is a header, it must name the columns user, item and rating";
  }
  fail_at(cursor.line, cause);
}

}  // namespace

Layout find_layout(std::string_view text) {
  if (std::optional<Layout> layout = find_header(text)) return *layout;
  return layout_without_header(text);
}

std::optional<float> parse_number(std::string_view text) {
  std::string digits(text);
  std::replace(digits.begin(), digits.end(), ',', '.');
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.erase(0, 1);
  if (digits.starts_with("\u2212")) digits.replace(0, 3, "-");  // the typographer's minus
  float value = 0;
  const char* const last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, value);
  if (error != std::errc() || end != last || !std::isfinite(value)) return {};
  return value;
}

}  // namespace recommender
