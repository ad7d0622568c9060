#include <gtest/gtest.h>

#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "recommender/reader.hpp"

namespace recommender {
namespace {

std::vector<double> times_in(const std::string& text, const std::string& columns = {}) {
  std::istringstream stream(text);
  return parse_ratings(stream, columns, Times::read).times;
}

std::string refusal_of(const std::string& text, const std::string& columns = {}) try {
  times_in(text, columns);
  return "it was read";
} catch (const std::runtime_error& error) {
  return error.what();
}

std::string one_rating_at(const std::string& time) { return "user,item,rating,timestamp\n7,31,4," + time + "\n"; }

TEST(RatingTimes, ComeFromTheColumnWithAUsualNameOrTheOneAskedFor) {
  const std::vector<double> times{964982703, 964981247};
  EXPECT_EQ(times_in("userId,movieId,rating,timestamp\n7,31,4,964982703\n9,31,2,964981247\n"), times);
  EXPECT_EQ(times_in("Date;User;Item;Rating\n964982703;7;31;4\n964981247;9;31;2\n"), times);
  EXPECT_EQ(times_in("7::31::4::964982703\n9::31::2::964981247\n"), times);
  EXPECT_EQ(times_in("user,item,rating,seen\n7,31,4,964982703\n9,31,2,964981247\n", "user,item,rating,seen"), times);
  EXPECT_EQ(times_in("7,31,4,1,964982703\n9,31,2,2,964981247\n", "1,2,3,5"), times);
}

TEST(RatingTimes, AreAbsentWhereTheTableHasNone) {
  EXPECT_TRUE(times_in("user,item,rating\n7,31,4\n").empty());
  EXPECT_TRUE(times_in("7,31,4\n9,31,2\n").empty());
}

TEST(RatingTimes, OneMomentIsTheSameInEverySpelling) {
  for (const char* time : {"1710003900", "1710003900.0", "2024-03-09 17:05", "2024/03/09 17:05:00",
                           "2024-03-09T17:05:00Z", "2024-03-09 17:05:00.000 UTC", "2024-03-09T18:05:00+01:00",
                           "2024-03-09 11:35:00 -0530", "2024-03-09 19:05:00+02"})
    EXPECT_EQ(times_in(one_rating_at(time)), std::vector{1710003900.0}) << time;
  EXPECT_EQ(times_in(one_rating_at("1970-01-02")), std::vector{86400.0});
}

TEST(RatingTimes, WhatCouldBeReadInTwoWaysOrInNoneIsRefusedWithItsLine) {
  for (const std::string time : {"03/09/2024", "2024-02-30", "2024-03-09 25:00", "2024-03-09 5:05 PM", "soon", "nan"}) {
    EXPECT_EQ(refusal_of(one_rating_at(time)),
              "line 2: the time '" + time + "' is no number, nor a date that starts with its year");
  }
  EXPECT_EQ(refusal_of(one_rating_at("")), "line 2: the time is missing");
  EXPECT_TRUE(refusal_of(one_rating_at("1.71E+12")).starts_with("line 2: the time '1.71E+12' was rounded"));
  EXPECT_TRUE(refusal_of("user,item,rating\n7,31,4\n", "1,2,3,seen").starts_with("line 1: there is no column for"));
  EXPECT_TRUE(refusal_of("user,item,rating,time,time\n7,31,4,1,2\n").starts_with("line 1: there are several columns"));
}

testing::AssertionResult reads_as_log(const std::string& text, const std::string& columns, bool has_times) {
  std::istringstream stream(text);
  const Ratings log = parse_ratings(stream, columns, Times::read);
  const std::vector<Rating> events{{0, 0, 1}, {1, 0, 1}, {0, 1, 1}};
  const std::vector<double> times = has_times ? std::vector<double>{1e9 + 3, 1e9 + 1, 1e9 + 2} : std::vector<double>{};
  if (log.rows == events && log.times == times && log.items == std::vector<std::string>{"31", "50"})
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "it was read otherwise: " << log.columns;
}

TEST(Logs, NeedNoRating) {
  const std::string timed = "7,31,1000000003\n9,31,1000000001\n7,50,1000000002\n", pairs = "7,31\n9,31\n7,50\n";
  for (const std::string header : {"", "user_id:token,item_id:token,timestamp:float\n", "Clicks\n\nUser,Item,Time\n"}) {
    for (const char* columns : {"", "1,2", "1,2,3"})
      EXPECT_TRUE(reads_as_log(header + timed, columns, true)) << header << columns;
  }
  EXPECT_TRUE(reads_as_log("session_id,item_id,ts\n" + timed, "", true));
  for (const char* columns : {"who,what,when", "1,2,3", "who,2,when"})
    EXPECT_TRUE(reads_as_log("who,what,when\n" + timed, columns, true)) << columns;
  for (const std::string header : {"", "user,item\n"}) EXPECT_TRUE(reads_as_log(header + pairs, "", false));
  for (const char* columns : {"who,what", "1,2"}) EXPECT_TRUE(reads_as_log("who,what\n" + pairs, columns, false));
  EXPECT_TRUE(reads_as_log(
      "timestamp;visitorid;event;itemid\n1000000003;7;view;31\n1000000001;9;buy;31\n1000000002;7;view;50", "", true));
}

TEST(Logs, RatingsWithTwoGenresAreNoPairs) {
  std::istringstream stream("7,31,4,Drama|War\n9,31,2,Crime|Horror\n");
  EXPECT_EQ(parse_ratings(stream, {}, Times::read).rows, (std::vector<Rating>{{0, 0, 4}, {1, 0, 2}}));
}

TEST(Logs, AreRefusedWhereTheyCouldBeReadInAnotherWay) {
  EXPECT_TRUE(refusal_of("who,what\n7,31\n").starts_with("line 1: this may be a header"));
  EXPECT_TRUE(refusal_of("7,31\nuser,item\n9,31\n").starts_with("line 1: this looks like a row of the log"));
  EXPECT_TRUE(refusal_of("user,item,Item\n7,31,50\n").starts_with("line 1: two columns are named alike"));
  EXPECT_TRUE(refusal_of("7,31\n9,31\n", "1,3").starts_with("line 1: there is no column for the item"));
  EXPECT_TRUE(refusal_of("7,31\n9,31\n", "1,1").starts_with("--columns names column 1 twice"));
  EXPECT_TRUE(refusal_of("user,item\n7,31\n9\n").starts_with("line 3: expected 2 fields"));
}

TEST(Logs, TimesAndLatitudesAreNotTakenForItems) {
  const auto check_ins = [](const std::string& first, const std::string& second) {
    return "7\t" + first + "\t30.2\t-97.8\t31\n9\t" + second + "\t30.3\t-97.7\t31\n";
  };
  const std::string iso = check_ins("2010-10-19T23:55:27Z", "2010-10-18T22:17:43Z");
  for (const std::string& text :
       {iso, check_ins("1287532527", "1287440263"), check_ins("1287532527000", "1287440263000"),
        check_ins("10/19/2010", "1/2/10"), check_ins("Tue Oct 19 23:55:27 2010", "18.10.2010 22:17"),
        check_ins("48.85", "52.52"), std::string("7,2010-10-19,31\n9,2010-10-19,50\n")}) {
    for (const Times times : {Times::read, Times::unread}) {
      std::istringstream stream(text);
      try {
        parse_ratings(stream, {}, times);
        ADD_FAILURE() << "it was read: " << text;
      } catch (const std::runtime_error& error) {
        const std::string message = error.what();
        EXPECT_TRUE(message.starts_with("line 1: column 2 holds ")) << message;
        EXPECT_NE(message.find("--columns"), std::string::npos);
      }
    }
  }
  EXPECT_EQ(times_in(iso, "1,5,2"), (std::vector<double>{1287532527, 1287440263}));
  EXPECT_EQ(refusal_of("7,1558746218,4\n9,1558746218,5\n8,1558746218,1\n"), "it was read");
}

}  // namespace
}  // namespace recommender
