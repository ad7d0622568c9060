#pragma once

// Where the users, items and times stand in a log that has no ratings, such as one of clicks.

#include "times.hpp"

namespace recommender {

/// In a log without users, these stand for them.
inline constexpr std::string_view usual_session_names = "session visitor";

struct AskedOfLog {
  std::string user = {}, item = {}, time = {};
};

/// From USER,ITEM or USER,ITEM,TIME or nothing. Four names have a rating among them.
inline std::optional<AskedOfLog> asked_of_log(const std::string& columns) {
  if (columns.empty()) return AskedOfLog{};
  const std::vector<std::string> names = row_at({columns}, ",").fields;
  if (names.size() < 2 || names.size() > 3 || std::count(names.begin(), names.end(), "") > 0) return {};
  return AskedOfLog{.user = names[0], .item = names[1], .time = names.size() == 3 ? names[2] : ""};
}

/// The first row at or below the cursor that is not blank.
inline Row filled_row_at(Cursor cursor, std::string_view separator) {
  while (!cursor.rest.empty()) {
    if (Row row = read_row(cursor, separator); row.filled() > 0) return row;
  }
  return {};
}

/// Three names may also be USER,ITEM,RATING. They are not if the third is called a time, or holds one.
inline bool names_a_time(const std::string& asked, const Row& first, const Row& event) {
  const std::vector<std::size_t> found = columns_for(first, {}, asked);
  if (found.empty()) return false;
  const Row name{.fields = {first.fields[found[0]]}};
  return !columns_for(name, usual_time_names, {}).empty() || parse_time(event.fields[found[0]]) > largest_rating;
}

/// A row is a log's header if it names the user and the item, and the next is as wide.
inline std::optional<Layout> log_header_at(Cursor cursor, std::string_view separator, const AskedOfLog& asked) {
  const Row header = read_row(cursor, separator), event = filled_row_at(cursor, separator);
  if (event.fields.size() != header.fields.size()) return {};
  std::vector<std::size_t> users = columns_for(header, usual_names[user_role], asked.user);
  if (users.empty() && asked.user.empty()) users = columns_for(header, usual_session_names, {});
  const std::vector<std::size_t> items = columns_for(header, usual_names[item_role], asked.item);
  if (users.empty() || items.empty()) return {};
  if (!asked.time.empty() && !names_a_time(asked.time, header, event)) return {};

  // Any row has columns of the numbers that were asked for, so it takes more to tell a header.
  if (is_digits(asked.user, 1, 8) && is_digits(asked.item, 1, 8)) {
    const std::vector<std::size_t> times = columns_for(header, usual_time_names, asked.time);
    const bool names_the_time = !times.empty() && !parse_time(header.fields[times[0]]);
    const bool names_the_user = columns_for(header, usual_names[user_role], {}) == users;
    const bool is_words_over_numbers = header.line == 1 &&
                                       !has_digit(header.fields[users[0]] + header.fields[items[0]]) &&
                                       has_digit(event.fields[users[0]]) && has_digit(event.fields[items[0]]);
    if (!names_the_time && !names_the_user && !is_words_over_numbers) return {};
  }
  if (users.size() > 1 || items.size() > 1)
    fail_at(header.line, std::string("two columns are named alike") + name_the_log_columns);
  return Layout{.separator = separator,
                .first = header,
                .data = cursor,
                .has_header = true,
                .has_rating = false,
                .columns = {users[0], items[0]}};
}

/// The one that makes the most fields of a row. Spaces count only where there is no other.
inline std::string_view widest_separator(Cursor cursor) {
  std::string_view widest = " ";
  std::size_t most_fields = 1;
  for (const std::string_view separator : separators) {
    const std::size_t fields = row_at(cursor, separator).filled();
    if (separator == " " || fields <= most_fields) continue;
    widest = separator;
    most_fields = fields;
  }
  return widest;
}

/// Unless it was asked for, a log without a header is only a user and an item, and perhaps a time.
inline std::optional<Layout> log_without_header(Cursor cursor, const AskedOfLog& asked) {
  cursor = at_first_row(cursor);
  const std::string_view separator = widest_separator(cursor);
  Layout layout{.separator = separator, .first = row_at(cursor, separator), .data = cursor, .has_rating = false};
  const Row& first = layout.first;

  if (asked.user.empty()) {
    read_row(cursor, separator);
    const Row second = filled_row_at(cursor, separator);
    const bool is_pair =
        first.filled() == 2 && second.filled() == 2 && (separator != " " || has_digit(first.fields[1]));
    if (is_pair && !has_digit(first.fields[0] + first.fields[1]) && has_digit(second.fields[0] + second.fields[1]))
      fail_at(first.line, std::string("this may be a header, with no column for the user") + name_the_log_columns);
    const bool is_timed = first.filled() == 3 && looks_like_a_time(first.fields[2]);
    return is_pair || is_timed ? std::optional(layout) : std::nullopt;
  }
  if (!asked.time.empty() && !names_a_time(asked.time, first, first)) return {};
  for (const Role role : {user_role, item_role}) {
    const std::string& name = role == user_role ? asked.user : asked.item;
    if (!is_digits(name, 1, 8) || columns_for(first, {}, name).empty())
      fail_at(first.line, std::string("there is no column for the ") + role_names[role] + name_the_log_columns);
    layout.columns[role] = std::stoul(name) - 1;
  }
  return layout;
}

/// Nothing if the table has ratings, or is no log.
inline std::optional<Layout> find_log_layout(std::string_view text, const AskedOfLog& asked) {
  if (Fault unused; asked.user.empty() && find_ratings_header(text, row_at({",,"}, ","), unused)) return {};
  const auto header_at = [&](Cursor cursor, std::string_view separator) {
    return log_header_at(cursor, separator, asked);
  };
  if (std::optional<Layout> layout = find_header(text, header_at)) return layout;
  return log_without_header({text}, asked);
}

}  // namespace recommender
