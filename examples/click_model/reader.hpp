#pragma once

#include <cstddef>
#include <deque>
#include <istream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batch.hpp"
#include "common/lines.hpp"
#include "layout.hpp"

namespace click_model {

/// Streams a log in Criteo's layout. docs/examples.md has the rules.
///
/// A line that is no impression, or could be read in two ways, throws std::runtime_error with its number and the cause.
class Reader {
 public:
  /// Reads as far as it takes to know the layout.
  explicit Reader(std::istream& stream);

  [[nodiscard]] bool has_labels() const { return layout_.label.has_value(); }

  /// The next `most` lines, or as many as are left.
  Batch read(std::size_t most);

 private:
  void find_layout();
  std::optional<std::string_view> next_line();
  void split(std::string_view line);
  void split_quoted(std::string_view line);
  [[nodiscard]] bool is_skipped() const;
  void check_width();
  [[nodiscard]] float label_in(std::size_t column) const;
  [[nodiscard]] float count_in(std::size_t column) const;
  [[nodiscard]] std::int64_t key_of(std::size_t category) const;
  [[noreturn]] void refuse(const char* what, std::size_t column, const char* cause) const;

  example::Lines lines_;
  std::deque<std::string> ahead_;  // the first lines, which were searched for a header
  std::string line_;               // the one of those that is being read
  std::size_t line_number_ = 0;

  char separator_ = '\t';
  Layout layout_;
  example::Row header_;                        // without fields if there is none
  std::size_t width_ = 0, line_of_width_ = 0;  // the first impression sets the number of fields

  std::vector<std::string_view> fields_;  // of the line that is being read
  example::Row unquoted_;                 // holds them where they are not parts of the line
};

}  // namespace click_model
