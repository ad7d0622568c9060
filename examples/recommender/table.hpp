#pragma once

// Delimited text, as spreadsheets and scripts write it.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace recommender {

/// The text of a file in UTF-8, UTF-16 or UTF-32, with \n for every line end and no byte order mark.
///
/// Other encodings that extend ASCII pass through. Throws std::runtime_error on what is not text.
std::string decode_text(std::string bytes);

/// Throws std::runtime_error("line 7: cause").
[[noreturn]] void fail_at(std::size_t line, const std::string& cause);

/// A field in quotes, cut to fit a message of one line.
std::string shown(const std::string& field);

/// Text that is read from the front.
struct Cursor {
  std::string_view rest;
  std::size_t line = 1;

  void advance(std::size_t bytes);
  void skip_line();
};

struct Row {
  std::size_t line = 0;             // where it starts; a quoted field may go on over several
  std::vector<std::string> fields;  // without their quotes and the spaces around them
  bool open_quote = false;          // a quote is never closed, and was read as a plain character

  /// The number of fields up to the last that is not empty: 0 for a blank row.
  [[nodiscard]] std::size_t filled() const;
};

/// Reads the row at the cursor, and moves past it.
Row read_row(Cursor& cursor, std::string_view separator);

}  // namespace recommender
