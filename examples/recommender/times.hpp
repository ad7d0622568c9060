#pragma once

// When each rating was given.

#include <chrono>
#include <cstdio>

#include "layout.hpp"

namespace recommender {

inline constexpr std::string_view usual_time_names =
    "timestamp unixreviewtime datetime eventtime ratedat createdat ts time date t";

struct AskedColumns {
  std::string of_ratings, of_times = {};
};

/// Takes a fourth name off USER,ITEM,RATING,TIME.
inline AskedColumns with_time_apart(const std::string& columns) {
  const Row asked = row_at({columns}, ",");
  if (asked.fields.size() != 4 || asked.fields[3].empty()) return {.of_ratings = columns};
  return {.of_ratings = columns.substr(0, columns.rfind(',')), .of_times = asked.fields[3]};
}

/// Seconds since 1970, from a date that starts with its year: 2024-03-09, which may go on as in T17:05:59.5+01:00.
inline std::optional<double> parse_date(const std::string& text) {
  using namespace std::chrono;
  const char* rest = text.c_str();
  const auto scan = [&](const char* format, auto*... values) {
    int used = 0;
    std::sscanf(rest, format, values..., &used);
    rest += used;
    return used > 0;
  };
  unsigned y = 0, m = 0, d = 0, hour = 0, minute = 0, zone_hours = 0, zone_minutes = 0;
  double second = 0;
  char sign = '+';
  if (!is_digits(text.substr(0, 4), 4, 4) || !scan("%4u%*1[-/.]%2u%*1[-/.]%2u%n", &y, &m, &d)) return {};
  if (scan("%*1[T ]%2u:%2u%n", &hour, &minute)) scan(":%lf%n", &second);
  if (!scan("Z%n") && !scan(" UTC%n") && scan(" %c%2u%n", &sign, &zone_hours) && !scan(":%2u%n", &zone_minutes))
    scan("%2u%n", &zone_minutes);
  const year_month_day date{year(static_cast<int>(y)), month(m), day(d)};
  const bool is_time = hour < 24 && minute < 60 && second >= 0 && second < 61 && (sign == '+' || sign == '-');
  if (*rest != '\0' || !date.ok() || !is_time) return {};
  const double zone = (sign == '-' ? -60.0 : 60.0) * (60 * zone_hours + zone_minutes);
  const duration<double> midnight = sys_days(date).time_since_epoch();
  return midnight.count() + 3600.0 * hour + 60.0 * minute + second - zone;
}

/// A number in any unit, or a date.
inline std::optional<double> parse_time(const std::string& text) {
  const std::optional<double> number = parse_number<double>(text);
  return number ? number : parse_date(text);
}

/// A date or a time of day in any spelling, or seconds, or thousandths of them, between 1990 and 2050.
inline bool looks_like_a_time(const std::string& text) {
  if (const std::optional<double> number = parse_number<double>(text)) {
    const auto is_recent = [&](double unit) { return *number * unit > 6.3e8 && *number * unit < 2.5e9; };
    return is_recent(1) || is_recent(1e-3) || is_recent(1e-6) || is_recent(1e-9);
  }
  std::string shape = text;
  std::replace_if(
      shape.begin(), shape.end(), [](unsigned char byte) { return std::isdigit(byte) != 0; }, '0');
  const auto has = [&](std::string_view part) { return shape.find(part) != std::string::npos; };
  const bool is_short_date = shape.size() <= 10 && (has("0/0/00") || has("0/00/00") || has("0.00.0000"));
  return parse_date(text) || is_short_date || has("0:00:00") || has(" 00:00") || has(" 0:00");
}

inline double time_in(const Row& row, std::size_t column) {
  if (column >= row.fields.size() || row.fields[column].empty()) fail_at(row.line, "the time is missing");
  const std::string& text = row.fields[column];
  if (is_rounded_number(text))
    fail_at(row.line, "the time " + shown(text) + " was rounded by a spreadsheet; export it with all its digits");
  const std::optional<double> time = parse_time(text);
  if (!time) fail_at(row.line, "the time " + shown(text) + " is no number, nor a date that starts with its year");
  return *time;
}

/// The one that was asked for, or that has a usual name. Without a header, the first that is too large for a rating.
inline std::optional<std::size_t> find_time_column(const Layout& layout, const std::string& asked) {
  const std::vector<std::string>& fields = layout.first.fields;
  if (layout.has_header || !asked.empty()) {
    const std::vector<std::size_t> found = columns_for(layout.first, usual_time_names, asked);
    if (found.size() == 1) return found[0];
    if (found.empty() && asked.empty()) return {};
    fail_at(layout.first.line,
            std::string(found.empty() ? "there is no column" : "there are several columns") + " for the time" +
                (layout.has_rating ? name_the_columns + std::string(",TIME") : name_the_log_columns));
  }
  for (std::size_t column = 0; column < fields.size(); ++column) {
    if (!layout.has_role(column) && parse_time(fields[column]) > largest_rating) return column;
  }
  return {};
}

}  // namespace recommender
