#include "reader.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <stdexcept>
#include <system_error>
#include <unordered_map>
#include <utility>

#include "log_layout.hpp"

namespace recommender {
namespace {

/// How much a column looks like ratings.
class Likeness {
 public:
  void add(const std::string& field, std::int64_t item) {
    const float value = parse_number(field).value_or(HUGE_VALF);
    lowest_ = std::min(lowest_, value);
    highest_ = std::max(highest_, value);
    if (std::abs(value) > 100) return;
    const auto [first, is_new] = by_item_.try_emplace(item, value);
    if (!is_new) ++(first->second == value ? same_for_item_ : other_for_item_);
  }

  /// Stars rank highest, then marks out of ten, then per cent and flags. What follows from the item is no rating.
  [[nodiscard]] int rank() const {
    if (lowest_ >= highest_ || lowest_ < -100 || highest_ > 100 || (same_for_item_ >= 20 && other_for_item_ == 0))
      return 0;
    if (lowest_ < 0 || highest_ > 10 || highest_ - lowest_ <= 1) return 1;
    return highest_ > 5 ? 2 : 3;
  }

 private:
  float lowest_ = HUGE_VALF, highest_ = -HUGE_VALF;
  std::unordered_map<std::int64_t, float> by_item_;
  std::size_t same_for_item_ = 0, other_for_item_ = 0;
};

class Reader {
 public:
  Reader(Layout layout, const AskedColumns& asked, Times times)
      : layout_(std::move(layout)), guessed_(asked.of_ratings.empty() && !layout_.has_header) {
    if (times == Times::read) time_column_ = find_time_column(layout_, asked.of_times);
    if (guessed_ && layout_.first.filled() > 3) likeness_.resize(layout_.first.filled());
  }

  Ratings read() && {
    for (Cursor cursor = layout_.data; !cursor.rest.empty();) {
      const Row row = read_row(cursor, layout_.separator);
      const bool repeats_header = layout_.has_header && row.fields == layout_.first.fields;
      if (row.filled() > 0 && !repeats_header) add(row);
    }
    if (ratings_.empty()) fail_at(layout_.first.line, "there are no ratings below this header");
    check_commas();
    check_title();
    if (guessed_) check_ids();
    if (guessed_ && layout_.has_rating) check_column_order();
    std::string columns = column_of(user_role) + ", " + column_of(item_role);
    if (layout_.has_rating) columns += ", " + column_of(rating_role);
    if (time_column_) columns += ", " + describe("time", *time_column_);
    std::vector<std::string> items(numbers_[item_role].size());
    for (const auto& [id, number] : numbers_[item_role]) items[static_cast<std::size_t>(number)] = id;
    return {.rows = std::move(ratings_), .columns = columns, .items = std::move(items), .times = std::move(times_)};
  }

 private:
  [[nodiscard]] const std::string& field(const Row& row, Role role) const {
    const std::size_t column = layout_.columns[role];
    if (column >= row.fields.size() || row.fields[column].empty())
      fail_at(row.line, std::string("the ") + role_names[role] + " is missing");
    return row.fields[column];
  }

  [[nodiscard]] std::string column_of(Role role) const {
    const std::size_t column = layout_.columns[role];
    const auto* const last = layout_.columns.data() + (layout_.has_rating ? 3 : 2);
    if (std::count(layout_.columns.data(), last, column) > 1 || time_column_ == column)
      throw std::runtime_error("--columns names column " + std::to_string(column + 1) + " twice");
    return describe(role_names[role], column);
  }

  [[nodiscard]] std::string describe(const std::string& role, std::size_t column) const {
    const std::string name = layout_.has_header ? " " + shown(layout_.first.fields[column]) : "";
    return role + " is column " + std::to_string(column + 1) + name;
  }

  /// Ids are numbered as they first appear.
  std::int64_t number_of(const Row& row, Role role) {
    const std::string& id = field(row, role);
    if (is_rounded_number(id))
      fail_at(row.line,
              "the " + (role_names[role] + (" " + shown(id))) + " was rounded by a spreadsheet; export ids as text");
    return numbers_[role].try_emplace(id, std::ssize(numbers_[role])).first->second;
  }

  void add(const Row& row) {
    if (row.open_quote) fail_at(row.line, "a quote is opened and not closed");
    check_width(row);
    const float value = layout_.has_rating ? rating_in(row) : 1;
    ratings_.push_back({.user = number_of(row, user_role), .item = number_of(row, item_role), .value = value});
    if (time_column_) times_.push_back(time_in(row, *time_column_));
    for (std::size_t column = 2; column < likeness_.size(); ++column)
      likeness_[column].add(row.fields[column], ratings_.back().item);
  }

  float rating_in(const Row& row) {
    const std::string& text = field(row, rating_role);
    const std::optional<float> value = parse_number(text);
    if (!value) fail_at(row.line, "the rating " + shown(text) + " is not a finite number");
    if (std::abs(*value) > largest_rating)
      fail_at(row.line, shown(text) + " is too large for a rating, and may be a time or an id" + name_the_columns);
    if (may_be_split(row)) ++split_ratings_;
    if (example::may_group_thousands(text) && grouped_ratings_++ == 0) first_grouped_ = row;
    if (text.find(',') != std::string::npos) ++comma_ratings_;
    return *value;
  }

  /// Whether the rating and the next field may be the two halves of 4,5.
  [[nodiscard]] bool may_be_split(const Row& row) const {
    const std::size_t column = layout_.columns[rating_role];
    return layout_.has_rating && layout_.separator == "," && column + 1 < row.fields.size() &&
           is_digits(row.fields[column], 1, 3) && is_digits(row.fields[column + 1], 1, 2);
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
    fail_at(first_grouped_.line, "the comma in " + shown(field(first_grouped_, rating_role)) +
                                     " may mark decimals or thousands; write a point, or leave it out");
  }

  /// A date in a title can pass for a row, but not for one on the scale of the ratings.
  void check_title() const {
    float scale = 10;
    for (const Rating& rating : ratings_) scale = std::max(scale, std::abs(rating.value));
    for (const Row& row : layout_.title) {
      const bool is_rating = layout_.has_rating && std::abs(layout_.rating_in(row).value_or(HUGE_VALF)) <= scale;
      if (!is_rating && !is_event(row)) continue;
      fail_at(row.line, std::string("this looks like ") + (is_rating ? "a rating" : "a row of the log") +
                            ", but stands above the header on line " + std::to_string(layout_.first.line));
    }
  }

  [[nodiscard]] bool is_event(const Row& row) const {
    if (layout_.has_rating || row.filled() != layout_.first.filled()) return false;
    if (time_column_ && !parse_time(row.fields[*time_column_])) return false;
    return has_digit(row.fields[layout_.columns[user_role]]) && has_digit(row.fields[layout_.columns[item_role]]);
  }

  /// Without a header, the first three columns are only a guess where there are more.
  void check_column_order() const {
    const Row& first = layout_.first;
    if (split_ratings_ == ratings_.size()) {
      fail_at(first.line, shown(first.fields[2] + "," + first.fields[3]) +
                              " may be one rating with a decimal comma, or two columns" + name_the_columns);
    }
    if (first.filled() > 3 && ratings_.size() >= 10 && numbers_[user_role].size() == ratings_.size())
      fail_at(first.line,
              std::string("no value of the first column comes twice, so it may number the rows") + name_the_columns);
    for (std::size_t column = 3; column < likeness_.size(); ++column) {
      if (likeness_[column].rank() <= likeness_[2].rank()) continue;
      fail_at(first.line,
              "column " + std::to_string(column + 1) + " looks more like a rating than column 3" + name_the_columns);
    }
  }

  /// Without a header, the second column is often a time, or a place's latitude.
  void check_ids() const {
    for (const Role role : {user_role, item_role}) {
      std::size_t times = 0, whole_numbers = 0, fractions = 0;
      for (const auto& [id, number] : numbers_[role]) {
        const std::optional<double> value = parse_number<double>(id);
        if (looks_like_a_time(id)) ++times;
        if (value) ++(*value == std::floor(*value) ? whole_numbers : fractions);
      }
      // Long numbers are also ids, but those come again, where times seldom do.
      const std::size_t ids = numbers_[role].size();
      const bool are_times = times == ids && (whole_numbers == 0 || 2 * ids > ratings_.size());
      const bool are_measures = fractions + whole_numbers == ids && 2 * fractions > ids;
      if (!are_times && !are_measures) continue;
      fail_at(layout_.first.line, "column " + std::to_string(layout_.columns[role] + 1) + " holds " +
                                      (are_times ? "times" : "fractions") + ", so it may not be the " +
                                      role_names[role] + name_the_columns);
    }
  }

  Layout layout_;
  bool guessed_;
  std::array<std::unordered_map<std::string, std::int64_t>, 2> numbers_;  // of users and of items
  std::vector<Rating> ratings_;
  std::optional<std::size_t> time_column_;
  std::vector<double> times_;
  std::vector<Likeness> likeness_;  // by column, where the third is only a guess
  std::size_t split_ratings_ = 0, comma_ratings_ = 0, grouped_ratings_ = 0;
  Row first_grouped_;
};

}  // namespace

Ratings parse_ratings(std::istream& stream, const std::string& columns, Times times) {
  const std::string text = example::read_text(stream);
  if (const std::optional<AskedOfLog> asked = asked_of_log(columns); asked && times == Times::read) {
    if (std::optional<Layout> log = find_log_layout(text, *asked))
      return Reader(std::move(*log), {.of_ratings = columns, .of_times = asked->time}, times).read();
  }
  const AskedColumns asked = times == Times::read ? with_time_apart(columns) : AskedColumns{columns};
  return Reader(find_layout(text, asked.of_ratings), asked, times).read();
}

Ratings read_ratings(const std::string& path, const std::string& columns, Times times) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot open " + path);
  try {
    return parse_ratings(file, columns, times);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

}  // namespace recommender
