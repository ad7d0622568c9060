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

}  // namespace
}  // namespace recommender
