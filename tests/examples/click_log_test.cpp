#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "click_model/log.hpp"
#include "click_model/metrics.hpp"
#include "common/random.hpp"

namespace click_model {
namespace {

using Fields = std::vector<std::string>;
using Rows = std::vector<Fields>;

/// Three impressions. The last has only a label.
Rows clean_rows() {
  Rows rows{{"1"}, {"0"}, Fields(40)};
  rows[2][0] = "1";
  for (int count = 0; count < 13; ++count) {
    rows[0].push_back(std::to_string(count * 100 - 2));
    rows[1].push_back(count % 2 == 0 ? "" : "7");
  }
  for (int category = 0; category < 26; ++category) {
    rows[0].push_back("68fd1e" + std::to_string(category));
    rows[1].push_back(category < 20 ? "same" : "");
  }
  return rows;
}

Fields names(const std::string& label, const std::string& count, const std::string& category, int first = 1) {
  Fields header{label};
  for (int i = 0; i < 13; ++i) header.push_back(count + std::to_string(first + i));
  for (int i = 0; i < 26; ++i) header.push_back(category + std::to_string(first + i));
  return header;
}

Rows with_header(const Fields& header = names("Label", "I", "C")) {
  Rows rows = clean_rows();
  rows.insert(rows.begin(), header);
  return rows;
}

std::string text_of(const Rows& rows, const std::string& separator = "\t", const std::string& line_end = "\n") {
  std::string text;
  for (const Fields& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) text += (column == 0 ? "" : separator) + row[column];
    text += line_end;
  }
  return text;
}

Batch batch_of(const std::string& text) {
  std::istringstream stream(text);
  return Reader(stream).read(1000);
}

bool reads_as_clean(const std::string& text) { return batch_of(text) == batch_of(text_of(clean_rows())); }

std::string refusal_of(const std::string& text) try {
  batch_of(text);
  return "it was read";
} catch (const std::runtime_error& error) {
  return error.what();
}

std::string with_field(std::size_t row, std::size_t column, const std::string& field) {
  Rows rows = clean_rows();
  rows[row][column] = field;
  return text_of(rows, ",");
}

TEST(ClickLog, GivesLabelsLogarithmsAndAKeyForEachCategoryOfEachColumn) {
  const Batch batch = batch_of(text_of(clean_rows()));
  EXPECT_EQ(batch.labels, (std::vector<float>{1, 0, 1}));
  EXPECT_FLOAT_EQ(batch.counts[0], -std::log(3.0F));
  EXPECT_FLOAT_EQ(batch.counts[12], std::log(1199.0F));
  EXPECT_EQ(batch.counts[13], 0);
  EXPECT_EQ(batch.keys[vectors], padding_key);
  EXPECT_EQ(batch.keys[2 * vectors - 1], batch.keys[3 * vectors - 1]);  // both are empty
  EXPECT_EQ(std::set(batch.keys.begin(), batch.keys.end()).size(), 1 + 26 + 26 + 20U);
}

TEST(ClickLog, TakesEverySeparatorAndLineEndWithOrWithoutAHeader) {
  for (const Rows& rows : {clean_rows(), with_header()}) {
    for (const std::string separator : {"\t", ",", ";", "|", ", "}) {
      for (const std::string& line_end : Fields{"\n", "\r\n", "\r", "\n\n", separator + "\n"})
        EXPECT_TRUE(reads_as_clean("\xEF\xBB\xBF" + text_of(rows, separator, line_end))) << separator << line_end;
    }
    std::string wide = "\xFF\xFE";
    for (const char byte : text_of(rows, "\t", "\r\n")) wide += {byte, '\0'};
    EXPECT_TRUE(reads_as_clean(wide));
  }
}

TEST(ClickLog, SkipsTitlesBlankLinesAndRepeatedHeaders) {
  Rows rows = with_header();
  rows.insert(rows.begin() + 2, {rows[0], Fields(40), {" "}});
  EXPECT_TRUE(reads_as_clean("Clicks, day 3\n" + text_of({Fields(40)}, ",") + text_of(rows, ",")));
  EXPECT_TRUE(reads_as_clean("sep=;\n\n" + text_of(clean_rows(), ";")));
}

TEST(ClickLog, FindsNumberedColumnsInAnyOrderAmongOthers) {
  Rows rows = with_header(names("clicked", "int_", "cat_", 0));
  for (Fields& row : rows) {
    std::reverse(row.begin(), row.end());
    row.insert(row.begin() + 5, "note");
  }
  EXPECT_TRUE(reads_as_clean(text_of(rows)));
}

TEST(ClickLog, TakesOtherNamesInOrderAfterAnIndex) {
  for (const std::string stem : {"", "V", "_c"}) {
    Fields header;
    for (int column = 0; column < 40; ++column) header.push_back(stem + std::to_string(column));
    Rows rows = with_header(header);
    EXPECT_TRUE(reads_as_clean(text_of(rows, ","))) << stem;
    for (std::size_t row = 0; row < rows.size(); ++row)
      rows[row].insert(rows[row].begin(), row == 0 ? "" : std::to_string(row));
    EXPECT_TRUE(reads_as_clean(text_of(rows, ","))) << stem;
  }
}

TEST(ClickLog, TakesFieldsAsProgramsWriteThem) {
  for (const char* count : {"7.0", "+7", "7e0", "\"7\"", "\"7,0\"", " 7 ", "7.000"})
    EXPECT_TRUE(reads_as_clean(with_field(1, 2, count))) << count;
  for (const char* count : {"NA", "nan", "NULL", "\"\""}) EXPECT_TRUE(reads_as_clean(with_field(1, 1, count))) << count;
  for (const char* label : {"1.0", "TRUE", "\"1\""}) EXPECT_TRUE(reads_as_clean(with_field(0, 0, label))) << label;
  EXPECT_TRUE(reads_as_clean(with_field(1, 14, " \"same\" ")));
  Rows rows = clean_rows();
  rows[1][14] = "a, \"b\"";
  EXPECT_EQ(batch_of(with_field(1, 14, R"("a, ""b""")")), batch_of(text_of(rows)));
}

TEST(ClickLog, MayHaveNoLabels) {
  Batch expected = batch_of(text_of(clean_rows()));
  expected.labels.clear();
  for (Rows rows : {clean_rows(), with_header()}) {
    for (Fields& row : rows) row.erase(row.begin());
    EXPECT_EQ(batch_of(text_of(rows)), expected);
  }
  EXPECT_EQ(batch_of(text_of(with_header(names("Id", "I", "C")))), expected);
}

TEST(ClickLog, NamesTheLineAndCauseOfABadLine) {
  EXPECT_EQ(refusal_of(with_field(1, 0, "-1")), "line 2: the label '-1' in column 1 must be 0 or 1");
  EXPECT_EQ(refusal_of(with_field(1, 0, "")), "line 2: the label '' in column 1 must be 0 or 1");
  for (const std::string count : {"7x", "inf", "1e99"}) {
    EXPECT_EQ(refusal_of("\n" + with_field(2, 13, count)),
              "line 4: the count '" + count + "' in column 14 is not a finite number");
  }
  EXPECT_TRUE(refusal_of(with_field(0, 1, "\"1,382\"")).starts_with("line 1: the count '1,382' in column 2 has a"));
  EXPECT_TRUE(
      refusal_of(with_field(0, 20, "6.80E+42")).starts_with("line 1: the category '6.80E+42' in column 21 was"));
  EXPECT_EQ(refusal_of(with_field(1, 20, "a,b")), "line 2: expected 40 fields, as on line 1, but found 41");
  EXPECT_EQ(refusal_of(with_field(1, 20, "\"a")), "line 2: a quote is opened and not closed");

  std::string long_log;
  for (int copy = 0; copy < 50; ++copy) long_log += text_of(clean_rows());
  EXPECT_EQ(refusal_of(long_log + "1\t2"), "line 151: expected 40 fields, as on line 1, but found 2");
}

TEST(ClickLog, SaysWhatIsWrongWithItsStart) {
  EXPECT_EQ(refusal_of("\n"), "there are no lines");
  EXPECT_EQ(refusal_of(text_of({with_header()[0]})), "line 1: there are no lines below this header");
  EXPECT_TRUE(refusal_of("1\t2\n" + text_of(clean_rows())).starts_with("line 1: expected a label, 13 counts and 26"));
  EXPECT_EQ(refusal_of(text_of(clean_rows()) + text_of(with_header())),
            "line 1: this looks like data, but stands above the header");
  EXPECT_EQ(refusal_of(text_of(with_header(names("label", "f", "f")))), "line 1: two columns are named like 'f1'");
  Rows rows = with_header();
  rows[1].pop_back();
  EXPECT_EQ(refusal_of(text_of(rows)), "line 2: expected 40 fields, as on line 1, but found 39");
}

TEST(ClickLog, GoesOnAtAPositionWhateverTheBatchesWere) {
  Log first("", 50, 7, true);
  for (int batch = 0; batch < 3; ++batch) first.next();
  Log second("", 50, 4, false);
  ASSERT_TRUE(second.skip_to(first.position()));
  const Batch expected = first.next().value_or(Batch{}), batch = second.next().value_or(Batch{});
  ASSERT_EQ(batch.size(), 4U);
  EXPECT_TRUE(std::equal(batch.keys.begin(), batch.keys.end(), expected.keys.begin()));
  EXPECT_FALSE(Log("", 20, 7, false).skip_to(first.position()));
}

TEST(ClickMetrics, MatchTheirDefinitions) {
  example::Random random(1);
  std::vector<float> logits{40, -40}, labels{0, 0};
  for (int line = 0; line < 500; ++line) {
    logits.push_back(std::round(128 * random.normal(2)) / 128);  // some tie, and the others are bins apart
    labels.push_back(random.normal(2) < logits.back() ? 1 : 0);
  }
  double loss = 0, ordered = 0, all_pairs = 0;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    loss += std::log(1 + std::exp(double{logits[i]})) - labels[i] * logits[i];
    for (std::size_t j = 0; j < logits.size(); ++j) {
      if (labels[i] <= labels[j]) continue;
      ordered += logits[i] == logits[j] ? 0.5 : static_cast<double>(logits[i] > logits[j]);
      ++all_pairs;
    }
  }
  Metrics metrics;
  metrics.add(std::vector{1.0F}, std::vector{1.0F});
  EXPECT_EQ(metrics.text(), "log loss 0.3133, no AUC");
  metrics.clear();
  metrics.add(logits, labels);
  EXPECT_NEAR(metrics.log_loss(), loss / 502, 1e-9);
  EXPECT_NEAR(metrics.auc(), ordered / all_pairs, 1e-12);
}

}  // namespace
}  // namespace click_model
