#include "reader.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <utility>

#include "common/fingerprint.hpp"

namespace click_model {
namespace {

constexpr std::size_t most_title_lines = 100;

example::Row row_of(std::string_view line, std::size_t number, char separator) {
  return example::row_at({.rest = line, .line = number}, {&separator, 1});
}

/// The quick way for what logs mostly hold: 12, or 12.0 where pandas has written a column with gaps.
std::optional<float> whole_number(std::string_view text) {
  if (text.ends_with(".0")) text.remove_suffix(2);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return static_cast<float>(number);
}

/// As R, NumPy and databases spell a number that is not there.
bool means_missing(std::string_view text) {
  return is_one_of(text, {"NA", "N/A", "#N/A", "nan", "NaN", "null", "NULL", "None", "\\N"});
}

bool is_empty(std::string_view field) { return field.empty(); }

/// Neither a space nor a quote.
bool is_plain(char byte) { return byte > '"' && byte <= '~'; }

}  // namespace

Reader::Reader(std::istream& stream) : lines_(stream) { find_layout(); }

void Reader::find_layout() {
  std::optional<example::Row> first;  // that is not blank
  while (!first || ahead_.size() < most_title_lines) {
    const std::optional<std::string_view> line = lines_.next();
    if (!line) break;
    const char separator = separator_of(*line);
    example::Row row = row_of(*line, lines_.number(), separator);
    if (is_header(row)) {
      if (first && first->fields.size() >= feature_columns && example::parse_number(first->fields[0]))
        example::fail_at(first->line, "this looks like data, but stands above the header");
      separator_ = separator;
      header_ = std::move(row);
      layout_ = layout_of_header(header_);
      line_number_ = header_.line;
      ahead_.clear();
      return;
    }
    if (!first && row.filled() > 0 && !line->starts_with("sep=")) {  // Excel's hint
      separator_ = separator;
      line_number_ = row.line - 1;
      first = std::move(row);
    }
    if (first) ahead_.emplace_back(*line);
  }
  if (!first) throw std::runtime_error("there are no lines");
  layout_ = layout_without_header(*first);
}

Batch Reader::read(std::size_t most) {
  Batch batch;
  batch.counts.reserve(most * count_columns);
  batch.keys.reserve(most * vectors);
  while (batch.size() < most) {
    const std::optional<std::string_view> line = next_line();
    if (!line) break;
    split(*line);
    if (is_skipped()) continue;
    check_width();
    if (layout_.label) batch.labels.push_back(label_in(*layout_.label));
    for (std::size_t count = 0; count < count_columns; ++count) {
      const float value = count_in(layout_.features[count]);
      batch.counts.push_back(std::copysign(std::log(1 + std::abs(value)), value));
    }
    batch.keys.push_back(padding_key);
    for (std::size_t category = 0; category < category_columns; ++category) batch.keys.push_back(key_of(category));
  }
  if (width_ == 0 && most > 0) example::fail_at(header_.line, "there are no lines below this header");
  return batch;
}

std::optional<std::string_view> Reader::next_line() {
  ++line_number_;
  if (ahead_.empty()) return lines_.next();
  line_ = std::move(ahead_.front());
  ahead_.pop_front();
  return line_;
}

void Reader::split(std::string_view line) {
  fields_.clear();
  for (std::string_view rest = line;;) {
    const std::size_t end = rest.find(separator_);
    std::string_view field = rest.substr(0, end);
    if (!field.empty() && !(is_plain(field.front()) && is_plain(field.back()))) {
      field = example::trimmed(field);
      const bool is_simply_quoted = field.starts_with('"') && field.find('"', 1) == field.size() - 1;
      if (field.starts_with('"') && !is_simply_quoted) return split_quoted(line);
      if (is_simply_quoted) field = example::trimmed(field.substr(1, field.size() - 2));
    }
    fields_.push_back(field);
    if (end == std::string_view::npos) return;
    rest.remove_prefix(end + 1);
  }
}

/// For a line with separators or quotes inside its quotes.
void Reader::split_quoted(std::string_view line) {
  unquoted_ = row_of(line, line_number_, separator_);
  if (unquoted_.open_quote) example::fail_at(line_number_, "a quote is opened and not closed");
  fields_.assign(unquoted_.fields.begin(), unquoted_.fields.end());
}

/// Blank lines, and the header again where files were joined. Without labels, an impression may have only empty fields.
bool Reader::is_skipped() const {
  const bool is_blank = std::ranges::all_of(fields_, is_empty);
  if (is_blank) return has_labels() || fields_.size() < feature_columns;
  return std::ranges::equal(fields_, header_.fields);
}

/// A field too many or too few has moved the others into the wrong columns.
void Reader::check_width() {
  if (width_ == 0) {
    const std::size_t named = header_.filled();
    const auto unnamed = fields_.begin() + static_cast<std::ptrdiff_t>(std::min(named, fields_.size()));
    const bool fits_header = named == 0 || (fields_.size() >= named && std::all_of(unnamed, fields_.end(), is_empty));
    width_ = fits_header ? fields_.size() : named;
    line_of_width_ = fits_header ? line_number_ : header_.line;
  }
  if (fields_.size() == width_) return;
  example::fail_at(line_number_, "expected " + std::to_string(width_) + " fields, as on line " +
                                     std::to_string(line_of_width_) + ", but found " + std::to_string(fields_.size()));
}

float Reader::label_in(std::size_t column) const {
  const std::string_view text = fields_[column];
  std::optional<float> label = whole_number(text);
  if (!label) label = example::parse_number(std::string(text));
  if (label == 1.0F || is_one_of(text, {"true", "True", "TRUE"})) return 1;
  if (label == 0.0F || is_one_of(text, {"false", "False", "FALSE"})) return 0;
  refuse("label", column, "must be 0 or 1");
}

float Reader::count_in(std::size_t column) const {
  const std::string_view text = fields_[column];
  if (text.empty()) return 0;
  if (const std::optional<float> count = whole_number(text)) return *count;
  if (means_missing(text)) return 0;
  if (example::may_group_thousands(text))
    refuse("count", column, "has a comma that may mark decimals or thousands; write a point, or leave it out");
  const std::optional<float> count = example::parse_number(std::string(text));
  if (!count) refuse("count", column, "is not a finite number");
  return *count;
}

std::int64_t Reader::key_of(std::size_t category) const {
  const std::size_t column = layout_.features[count_columns + category];
  const std::string_view text = fields_[column];
  if (text.size() > 4 && text[text.size() - 3] == '+' && example::is_rounded_number(text))
    refuse("category", column, "was rounded by a spreadsheet; export it as text");
  example::Fingerprint hash;
  hash.add(static_cast<std::int64_t>(category));
  for (const char byte : text) hash.add(static_cast<unsigned char>(byte));
  return static_cast<std::int64_t>(hash.value());
}

void Reader::refuse(const char* what, std::size_t column, const char* cause) const {
  example::fail_at(line_number_, std::string("the ") + what + " " + example::shown(fields_[column]) + " in column " +
                                     std::to_string(column + 1) + " " + cause);
}

}  // namespace click_model
