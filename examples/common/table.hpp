#pragma once

// Delimited text, as spreadsheets and scripts write it.

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/lines.hpp"

namespace example {

inline std::size_t lines_in(std::string_view text) {
  return static_cast<std::size_t>(std::count(text.begin(), text.end(), '\n'));
}

/// Text that is read from the front.
struct Cursor {
  std::string_view rest;
  std::size_t line = 1;

  void advance(std::size_t bytes) {
    line += lines_in(rest.substr(0, bytes));
    rest.remove_prefix(std::min(bytes, rest.size()));
  }
  void skip_line() { advance(std::min(rest.find('\n'), rest.size()) + 1); }
};

struct Row {
  std::size_t line = 0;                  // where it starts; a quoted field may go on over several
  std::vector<std::string> fields = {};  // without their quotes and the spaces around them
  bool open_quote = false;               // a quote is never closed, and was read as a plain character

  /// The number of fields up to the last that is not empty: 0 for a blank row.
  [[nodiscard]] std::size_t filled() const {
    const auto last = std::find_if(fields.rbegin(), fields.rend(), [](const auto& field) { return !field.empty(); });
    return static_cast<std::size_t>(fields.rend() - last);
  }
};

inline std::string_view trimmed(std::string_view text) {
  // The last two are the no-break and the zero-width space, which come along with text copied from web pages.
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\xC2\xA0", "\xE2\x80\x8B"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

/// The bytes before the next separator or line end.
inline std::size_t plain_length(std::string_view text, std::string_view separator) {
  std::size_t length = 0;
  while (length < text.size() && text[length] != '\n' && !text.substr(length).starts_with(separator)) ++length;
  return length;
}

/// Reads a field in quotes, where "" stands for ". Nothing if the quotes are only a part of the field's text.
inline std::optional<std::string> read_quoted(Cursor& cursor, std::string_view separator, bool& open_quote) {
  const std::string_view text = cursor.rest.substr(0, most_line_bytes);
  std::string field;
  std::size_t at = text.find('"');
  do {
    const std::size_t quote = text.find('"', at + 1);
    if (quote == std::string_view::npos) {
      open_quote = true;
      return std::nullopt;
    }
    field += text.substr(at + 1, quote - at);
    at = quote + 1;
  } while (text.substr(at).starts_with('"'));
  field.pop_back();

  const std::size_t tail = plain_length(text.substr(at), separator);
  if (!trimmed(text.substr(at, tail)).empty()) {
    open_quote = open_quote || field.find('\n') != std::string::npos;
    return std::nullopt;
  }
  cursor.advance(at + tail);
  return std::string(trimmed(field));
}

/// Reads the row at the cursor, and moves past it. The separator " " stands for any run of spaces.
inline Row read_row(Cursor& cursor, std::string_view separator) {
  for (Row row{.line = cursor.line};; cursor.advance(separator.size())) {
    if (separator == " ") cursor.advance(cursor.rest.find_first_not_of(' '));
    const std::size_t length = plain_length(cursor.rest, separator);
    const std::string_view plain = trimmed(cursor.rest.substr(0, length));
    const auto quoted = plain.starts_with('"') ? read_quoted(cursor, separator, row.open_quote) : std::nullopt;
    if (!quoted) cursor.advance(length);
    row.fields.emplace_back(quoted ? *quoted : plain);
    if (cursor.rest.starts_with(separator)) continue;
    cursor.skip_line();
    return row;
  }
}

inline Row row_at(Cursor cursor, std::string_view separator) { return read_row(cursor, separator); }

}  // namespace example
