#include <gtest/gtest.h>

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "common/lines.hpp"
#include "recommender/reader.hpp"

namespace recommender {
namespace {

constexpr std::string_view clean_text = "userId,movieId,rating\n7,31,2.5\n9,31,4.0\n7,50,0.5\n";

Ratings parsed(std::string_view text, const std::string& columns = {}) {
  std::istringstream stream{std::string(text)};
  return parse_ratings(stream, columns);
}

testing::AssertionResult reads_as_clean(std::string_view text, const std::string& columns = {}) {
  const std::vector<Rating> clean{{0, 0, 2.5F}, {1, 0, 4.0F}, {0, 1, 0.5F}};
  if (parsed(text, columns).rows == clean) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "other ratings were read";
}

testing::AssertionResult stops_with(std::string_view text, std::string_view message, const std::string& columns = {}) {
  try {
    parsed(text, columns);
  } catch (const std::runtime_error& error) {
    if (std::string_view(error.what()).starts_with(message)) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "it was read";
}

std::string replaced(std::string_view text, char from, std::string_view to) {
  std::string result;
  for (const char& c : text) result += c == from ? to : std::string_view(&c, 1);
  return result;
}

template <class Unit>
std::string encoded(const std::basic_string<Unit>& text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (std::size_t i = 0; i < sizeof(Unit); ++i)
      bytes += static_cast<char>(unit >> (8 * (big_endian ? sizeof(Unit) - 1 - i : i)));
  }
  return bytes;
}

TEST(RatingsReader, TakesEverySeparatorAndLineEndWithOrWithoutAHeader) {
  for (const std::string_view body : {clean_text, clean_text.substr(clean_text.find('\n') + 1)}) {
    for (const char* separator : {",", "\t", ";", "::", "|", " , ", " ", "   "}) {
      for (const char* line_end : {"\n", "\r\n", "\r", "\r\r\n", "\n\n"}) {
        const std::string text = replaced(replaced(body, ',', separator), '\n', line_end);
        EXPECT_TRUE(reads_as_clean(text)) << text;
        EXPECT_TRUE(reads_as_clean(text.substr(0, text.find_last_not_of("\r\n") + 1))) << text;
      }
    }
  }
}

TEST(RatingsReader, DecodesByteOrderMarksAndWideText) {
  EXPECT_TRUE(reads_as_clean("\xEF\xBB\xBF" + std::string(clean_text)));
  // The two users differ only in the second half of a surrogate pair.
  const std::u16string utf16 = u"\U0001F600,\u010A,2.5\r\n\U0001F601,\u010A,4\r\n\U0001F600,\u0A0D,0.5\r\n";
  const std::u32string utf32(clean_text.begin(), clean_text.end());
  for (const bool big_endian : {false, true}) {
    EXPECT_TRUE(reads_as_clean(encoded(u"\uFEFF" + utf16, big_endian)));
    EXPECT_TRUE(reads_as_clean(encoded(utf16, big_endian)));
    EXPECT_TRUE(reads_as_clean(encoded(U"\uFEFF" + utf32, big_endian)));
  }
}

TEST(RatingsReader, NamesAnEncodingThatTheSystemLacks) {
  try {
    const example::WideDecoder decoder("UTF-99");
    ADD_FAILURE() << "it was accepted";
  } catch (const std::runtime_error& error) {
    EXPECT_STREQ(error.what(), "this system's iconv cannot read UTF-99: save it as UTF-8");
  }
}

TEST(RatingsReader, ALineEndOrACharacterMayBeSplitBetweenTwoPiecesOfTheFile) {
  const auto text_of = [](const std::string& bytes) {
    std::istringstream stream(bytes);
    return example::read_text(stream);
  };
  constexpr std::size_t piece = 1 << 16;
  for (std::size_t short_by = 0; short_by < 6; ++short_by) {
    const std::string filler(piece - short_by, 'x');
    for (const std::string end : {"\r\n", "\r", "\r\r\n"})
      EXPECT_EQ(text_of(filler + end + "y" + end + end + "z"), filler + "\ny\n\nz\n") << short_by;
    const std::u16string wide = std::u16string(piece / 2 - short_by, u'x') + u"\U0001F600\r\ny";
    EXPECT_EQ(text_of(encoded(wide, false)), std::string(piece / 2 - short_by, 'x') + "\U0001F600\ny\n") << short_by;
  }
}

TEST(RatingsReader, FindsColumnsByNameInAnyOrderAndCase) {
  EXPECT_TRUE(reads_as_clean(",Title,RATING (1-5),Movie ID,user_id\n0,a,2.5,31,7\n1,b,4,31,9\n2,c,.5,50,7\n"));
  EXPECT_TRUE(reads_as_clean("customer;product;stars;note\n7;31;2,5;\n9;31;4;a, b\n7;50;0,5;\n"));
}

TEST(RatingsReader, PassesOverTitlesBlankRowsAndRepeatedHeaders) {
  const std::string clean(clean_text);
  EXPECT_TRUE(reads_as_clean("\"Our ratings\nExported, December 25, 2024\n,,\n\n" + clean + " \n,,\n"));
  EXPECT_TRUE(reads_as_clean("sep=;\n7;31;2.5\n;;\n9;31;4\n7;50;0.5"));
  EXPECT_TRUE(reads_as_clean("user,item,rating\n7,31,2.5\n\xEF\xBB\xBFuser,item,rating\n9,31,4\n7,50,0.5\n"));
}

TEST(RatingsReader, TakesQuotesWordsAndDecimalCommas) {
  EXPECT_TRUE(
      reads_as_clean("ann,\"Up, \"\"Up\"\"\",\"2,5\",\"two\nlines\"\nAnn,\"Up, \"\"Up\"\"\",4,\n"
                     "\"ann\",\"Heat\" (1995),5e-1,6\" nails\n"));
  EXPECT_TRUE(reads_as_clean("7\t31\t2,500\n9\t31\t4,000\n7\t50\t0,500\n"));
  EXPECT_TRUE(
      reads_as_clean("18446744073709551616::1::2.5::9\n18446744073709551617::1::+4::9\n"
                     "18446744073709551616::-1::0.5::9\n"));
}

TEST(RatingsReader, NamesTheLineAndCauseOfABrokenRow) {
  const std::string clean(clean_text);
  EXPECT_TRUE(stops_with(clean + "\n1,2,good\n", "line 6: the rating 'good' is not a finite number"));
  EXPECT_TRUE(stops_with(clean + "1,2,nan\n", "line 5: the rating 'nan' is not"));
  EXPECT_TRUE(stops_with(clean + "1,2,\n", "line 5: the rating is missing"));
  EXPECT_TRUE(stops_with(clean + ",2,3\n", "line 5: the user is missing"));
  EXPECT_TRUE(stops_with(clean + "1,2", "line 5: expected 3 fields, as on line 1, but found 2"));
  EXPECT_TRUE(stops_with(clean + "1,2,3,5\n", "line 5: expected 3 fields, as on line 1, but found 4; a rating"));
  EXPECT_TRUE(stops_with(clean + "1,\"2,3\n1,2,3\n", "line 5: a quote is opened and not closed"));
  EXPECT_TRUE(stops_with(clean + "1,\"2,3\n1,\"2\",3\n", "line 5: a quote is opened and not closed"));
  EXPECT_TRUE(stops_with(clean + "1,\"a\nb\",3\n1,1.23457E+11,3\n", "line 7: the item '1.23457E+11' was rounded"));
  EXPECT_TRUE(stops_with("1,2,oops\n1,3,4\n", "line 1: the rating 'oops' is not"));
}

TEST(RatingsReader, DoesNotGuess) {
  EXPECT_TRUE(stops_with("7,31,2,5\n9,31,4,0\n", "line 1: '2,5' may be one rating with a decimal comma"));
  EXPECT_TRUE(stops_with("7;31;12\n9;31;1,234\n", "line 2: the comma in '1,234' may mark decimals or"));
  EXPECT_TRUE(stops_with("1,2,3\n" + std::string(clean_text), "line 1: this looks like a rating"));
  EXPECT_TRUE(stops_with("user,item,rating,Rating\n1,2,3,4\n", "line 1: columns 3 and 4 are both named"));
  EXPECT_TRUE(stops_with("7,31,964982703,2.5\n", "line 1: '964982703' is too large for a rating"));
  std::string numbered;
  for (int row = 0; row < 10; ++row) numbered += std::to_string(row) + ",7,31,2.5\n";
  EXPECT_TRUE(stops_with(numbered, "line 1: no value of the first column comes twice"));
}

TEST(RatingsReader, TakesSpacesButNotProseForAHeader) {
  EXPECT_TRUE(reads_as_clean("  7  31 2,5\n  9  31 4 \n  7  50 0,5\n"));
  EXPECT_TRUE(reads_as_clean("Ratings by user and movie\n" + std::string(clean_text)));
  EXPECT_TRUE(reads_as_clean("Ratings by user and movie\nuser item rating\n7 \"Up 2\" 2.5\n9 \"Up 2\" 4\n7 Up .5\n"));
}

TEST(RatingsReader, SaysWhichColumnsItTook) {
  const std::string amazon = "user_id,parent_asin,rating,timestamp\nA,B0,2.5,1588\nC,B0,4,1589\nA,B1,.5,1590\n";
  EXPECT_TRUE(reads_as_clean(amazon));
  EXPECT_EQ(parsed(amazon).columns,
            "user is column 1 'user_id', item is column 2 'parent_asin', rating is column 3 'rating'");
  EXPECT_EQ(parsed("7,31,2.5,964982703\n").columns, "user is column 1, item is column 2, rating is column 3");
}

TEST(RatingsReader, TakesColumnsByNameOrNumber) {
  const std::string odd = "Export\nverdict;thing;who;rating\n2.5;31;7;1\n4;31;9;1\n.5;50;7;1\n";
  for (const char* columns : {"who,thing,verdict", "3,2,1", "Who, 2, VERDICT"})
    EXPECT_TRUE(reads_as_clean(odd, columns)) << columns;
  EXPECT_TRUE(reads_as_clean("7,31,12,905,2.5\n9,31,12,906,4\n7,50,3,907,.5\n", "1,2,5"));
  EXPECT_TRUE(stops_with(clean_text, "line 1: there is no column for the item", "userId,thing,rating"));
  EXPECT_TRUE(stops_with("7,31,4\n", "line 1: there is no column for the rating", "1,2,5"));
  EXPECT_TRUE(stops_with("7,31,4\n", "line 1: there is no column for the user", "0,1,2"));
  EXPECT_TRUE(stops_with(clean_text, "--columns must be three", "1,2"));
  EXPECT_TRUE(stops_with(clean_text, "--columns names column 1 twice", "1,userId,3"));
  EXPECT_TRUE(stops_with("Title\nuser,thing,rating\n7,31,4\n",
                         "line 2: there is no column for the item; name the columns with --columns"));
  EXPECT_TRUE(stops_with("user,item\n7,31\n", "line 1: there is no column for the rating"));
  EXPECT_TRUE(
      stops_with("a,b,c\n7,31,4\n",
                 "line 1: the rating 'c' is not a finite number, and as a header, there is no column for the user"));
  EXPECT_TRUE(stops_with("7,31,\n9,31,4\n", "line 1: the rating '' is not", "1,2,3"));
}

TEST(RatingsReader, AsksWhereALaterColumnLooksMoreLikeARatingThanTheThird) {
  const auto table = [](auto rest_of_row) {
    std::string text;
    for (int i = 0; i < 200; ++i)
      text += std::to_string(i % 13) + "," + std::to_string(i % 31) + "," + rest_of_row(i) + "\n";
    return text;
  };
  const auto number = [](int n) { return std::to_string(n); };
  for (const int genres : {17, 4}) {
    const auto review = [&](int i) {
      return number(1 + i % 31 % genres) + "," + number(900 + i) + "," + number(1 + i % 5) + ",2001-02-03";
    };
    EXPECT_TRUE(stops_with(table(review), "line 1: column 5 looks more like a rating than column 3; name the columns"));
  }
  for (const int scale : {1, 2, 20}) {
    const auto timed = [&](int i) {
      return number(scale * (1 + i % 5)) + "," + number(964982703 + i) + "," + number(i % 2);
    };
    EXPECT_EQ(parsed(table(timed)).rows[4].value, static_cast<float>(5 * scale));
  }
}

TEST(RatingsReader, StopsReadingAtALineThatIsTooLong) {
  constexpr std::size_t limit = 1 << 20;
  EXPECT_EQ(parsed("7,31,4\n7," + std::string(limit - 4, 'x') + ",4\n").rows.size(), 2U);
  std::istringstream stream("7,31,4\n" + std::string(3 * limit, 'x'));
  EXPECT_THROW(parse_ratings(stream), std::runtime_error);
  EXPECT_LT(static_cast<std::size_t>(stream.tellg()), 2 * limit);
  EXPECT_TRUE(stops_with(stream.str(), "line 2: it is longer than the limit of 1048576 bytes"));
}

TEST(RatingsReader, SaysWhatAFileWithoutRatingsIs) {
  EXPECT_TRUE(stops_with("", "there are no ratings"));
  EXPECT_TRUE(stops_with("user,item,rating\n", "line 1: there are no ratings below this header"));
  EXPECT_TRUE(stops_with("\nsome prose\n", "line 2: expected a user, an item and a rating"));
  EXPECT_TRUE(stops_with("PK\3\4", "this is a workbook or an archive"));
  EXPECT_TRUE(stops_with(std::string(clean_text) + '\0', "line 5: there is a zero byte"));
  EXPECT_TRUE(stops_with(encoded(std::u16string(u"\uFEFF1,2,3\n"), false) + "4", "line 1: there is a zero byte"));
}

}  // namespace
}  // namespace recommender
