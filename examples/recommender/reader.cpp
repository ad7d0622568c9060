#include "reader.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "common/files.hpp"
#include "layout.hpp"

namespace recommender {
namespace {

constexpr float largest_rating = 1e6F;

bool is_digits(std::string_view text, std::size_t least, std::size_t most) {
  return text.size() >= least && text.size() <= most && text.find_first_not_of("0123456789") == std::string_view::npos;
}

/// As in 1,234.
bool may_group_thousands(std::string_view number) {
  const std::size_t comma = number.find(',');
  return comma != std::string_view::npos && !number.starts_with('0') && is_digits(number.substr(0, comma), 1, 3) &&
         is_digits(number.substr(comma + 1), 3, 3);
}

/// As in 1.23457E+11, which is what a spreadsheet leaves of a long id.
bool is_rounded_id(std::string_view id) {
  const std::size_t e = id.find("E+");
  return e != std::string_view::npos && is_digits(id.substr(e + 2), 2, 2) && parse_number(id.substr(0, e));
}

/// Numbers ids as they first appear.
class Numbering {
 public:
  explicit Numbering(std::string kind) : kind_(std::move(kind)) {}

  std::int64_t operator()(const Row& row, std::size_t column) {
    const std::string& id = row.fields[column];
    if (id.empty()) fail_at(row.line, "the " + kind_ + " is missing");
    if (is_rounded_id(id))
      fail_at(row.line, "the " + kind_ + " " + shown(id) + " was rounded by a spreadsheet; export ids as text");
    return numbers_.try_emplace(id, static_cast<std::int64_t>(numbers_.size())).first->second;
  }

  [[nodiscard]] std::size_t size() const { return numbers_.size(); }

 private:
  std::string kind_;
  std::unordered_map<std::string, std::int64_t> numbers_;
};

class Reader {
 public:
  explicit Reader(std::string_view text) : layout_(find_layout(text)) {}

  std::vector<Rating> read() && {
    for (Cursor cursor = layout_.data; !cursor.rest.empty();) {
      const Row row = read_row(cursor, layout_.separator);
      const bool repeats_header = layout_.has_header && row.fields == layout_.first.fields;
      if (row.filled() > 0 && !repeats_header) add(row);
    }
    if (ratings_.empty()) fail_at(layout_.first.line, "there are no ratings below this header");
    check_commas();
    check_title();
    if (!layout_.has_header) check_column_order();
    return std::move(ratings_);
  }

 private:
  void add(const Row& row) {
    if (row.open_quote) fail_at(row.line, "a quote is opened and not closed");
    check_width(row);
    const std::string& text = row.fields[layout_.rating];
    if (text.empty()) fail_at(row.line, "the rating is missing");
    const std::optional<float> value = parse_number(text);
    if (!value) fail_at(row.line, "the rating " + shown(text) + " is not a finite number");
    if (std::abs(*value) > largest_rating)
      fail_at(row.line, shown(text) + " is too large for a rating; is it a time or an id in the wrong column?");
    ratings_.push_back({users_(row, layout_.user), items_(row, layout_.item), *value});

    if (may_be_split(row)) ++split_ratings_;
    if (may_group_thousands(text) && grouped_ratings_++ == 0) first_grouped_ = row;
    if (text.find(',') != std::string::npos) ++comma_ratings_;
  }

  /// Whether the rating and the next field may be the two halves of 4,5.
  [[nodiscard]] bool may_be_split(const Row& row) const {
    return layout_.separator == "," && layout_.rating + 1 < row.fields.size() &&
           is_digits(row.fields[layout_.rating], 1, 3) && is_digits(row.fields[layout_.rating + 1], 1, 2);
  }

  /// A field too many or too few may have moved the others into the wrong columns.
  void check_width(const Row& row) const {
    const Row& first = layout_.first;
    const bool split = row.fields.size() > first.fields.size() && may_be_split(row);
    if (!split && row.fields.size() >= first.filled() && row.filled() <= first.fields.size()) return;
    fail_at(row.line, "expected " + std::to_string(first.fields.size()) + " fields, as on line " +
                          std::to_string(first.line) + ", but found " + std::to_string(row.fields.size()) +
                          (split ? "; a rating with a decimal comma needs quotes" : ""));
  }

  /// 1,234 is a decimal if another rating can be nothing else, or if all have three places.
  void check_commas() const {
    if (grouped_ratings_ == 0 || grouped_ratings_ < comma_ratings_ || grouped_ratings_ == ratings_.size()) return;
    fail_at(first_grouped_.line, "the comma in " + shown(first_grouped_.fields[layout_.rating]) +
                                     " may mark decimals or thousands; write a point, or leave it out");
  }

  /// A date in a title can pass for a row, but not for one on the scale of the ratings.
  void check_title() const {
    float scale = 10;
    for (const Rating& rating : ratings_) scale = std::max(scale, std::abs(rating.value));
    for (const Row& row : layout_.title) {
      if (row.filled() <= std::max({layout_.user, layout_.item, layout_.rating})) continue;
      const std::optional<float> value = parse_number(row.fields[layout_.rating]);
      if (!value || std::abs(*value) > scale) continue;
      fail_at(row.line,
              "this looks like a rating, but stands above the header on line " + std::to_string(layout_.first.line));
    }
  }

  /// Without a header, the first three columns are only a guess where there are more.
  void check_column_order() const {
    const Row& first = layout_.first;
    const std::string remedy = "; add a header that names the columns user, item and rating";
    if (split_ratings_ == ratings_.size()) {
      fail_at(first.line, shown(first.fields[2] + "," + first.fields[3]) +
                              " may be one rating with a decimal comma, or two columns" + remedy);
    }
    if (first.filled() > 3 && ratings_.size() >= 10 && users_.size() == ratings_.size())
      fail_at(first.line, "no value of the first column comes twice, so it may number the rows" + remedy);
  }

  Layout layout_;
  Numbering users_{"user"}, items_{"item"};
  std::vector<Rating> ratings_;
  std::size_t split_ratings_ = 0, comma_ratings_ = 0, grouped_ratings_ = 0;
  Row first_grouped_;
};

}  // namespace

std::vector<Rating> parse_ratings(std::string bytes) {
  const std::string text = decode_text(std::move(bytes));
  return Reader(text).read();
}

std::vector<Rating> read_ratings(const std::string& path) {
  std::string bytes = example::read_file(path);
  try {
    return parse_ratings(std::move(bytes));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

}  // namespace recommender
