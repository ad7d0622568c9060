#pragma once

// Which ratings train, which test, and in what order.

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <trainkern/dropout.hpp>
#include <vector>

#include "common/fingerprint.hpp"
#include "common/random.hpp"
#include "common/run.hpp"
#include "reader.hpp"

namespace recommender {

/// Half stars that follow from a few hidden tastes, with noise. Always the same.
inline std::vector<Rating> generated_ratings() {
  using Traits = std::array<float, 4>;  // a bias, then the tastes
  example::Random random(0);
  std::vector<Traits> users(400), items(600);
  for (std::vector<Traits>* table : {&users, &items}) {
    for (Traits& traits : *table) std::generate(traits.begin(), traits.end(), [&] { return random.within(0.9); });
  }
  std::vector<Rating> ratings(50'000);
  for (Rating& rating : ratings) {
    const std::size_t u = random.below(users.size());
    const std::size_t i = random.below(items.size());
    const Traits &user = users[u], &item = items[i];
    const float taste = std::inner_product(user.begin() + 1, user.end(), item.begin() + 1, 0.0F);
    const float stars = 3 + user[0] + item[0] + taste + random.within(0.5);
    rating = {static_cast<std::int64_t>(u), static_cast<std::int64_t>(i),
              std::clamp(std::round(2 * stars) / 2, 0.5F, 5.0F)};
  }
  return ratings;
}

/// --ratings and --columns.
struct DataOptions {
  std::string path, columns;

  void add_to(example::Flags& flags) {
    flags.add_file("--ratings", path, "a table of user, item and rating (default: generated ratings)");
    flags.add_text("--columns", columns, "the table's columns, by name or by number from 1 (default: found)",
                   {.shown_as = "USER,ITEM,RATING", .needs = "--ratings"});
  }
};

/// Every tenth rating tests, and the others train.
struct Dataset {
  std::vector<Rating> training, test;
  std::string columns;
  float mean = 0, lowest = 0, highest = 0;  // of the training ratings
  /// What counts as one star, for which the learning rate and the penalty are chosen.
  float star = 1;

  explicit Dataset(const DataOptions& options) {
    const std::string& path = options.path;
    const Ratings ratings = path.empty() ? Ratings{generated_ratings()} : read_ratings(path, options.columns);
    columns = ratings.columns;
    for (std::size_t i = 0; i < ratings.rows.size(); ++i) (i % 10 == 9 ? test : training).push_back(ratings.rows[i]);
    if (test.empty()) {
      throw std::runtime_error(path + " is too short: it has " + std::to_string(ratings.rows.size()) +
                               " ratings, and at least 10 are needed, since every tenth tests");
    }
    measure();
    if (lowest == highest)
      throw std::runtime_error(path + ": all ratings that train are the same, so there is nothing to learn");
  }

  /// The training ratings in an order that depends on the seed and the epoch alone, so that a run can resume.
  [[nodiscard]] std::vector<Rating> shuffled(std::uint64_t seed, int epoch) const {
    std::vector<Rating> ratings = training;
    example::Random(trainkern::SeedGenerator(seed).fork(epoch).state().seed).shuffle(ratings);
    return ratings;
  }

  /// Checks the data against that of a resumed run. Release 1.0 took every scale for stars, and its runs go on so.
  void prepare(example::Checkpoints& checkpoints, example::RunOptions& run, const DataOptions& options) {
    checkpoints.prepare(run, options.path,
                        {{"data", fingerprint(training)}, {"test_data", fingerprint(test)}, {"star", "scaled"}});
    if (checkpoints.resumes_without("star")) star = 1;
  }

  static std::string fingerprint(const std::vector<Rating>& ratings) {
    example::Fingerprint result;
    for (const Rating& rating : ratings) {
      result.add(rating.user);
      result.add(rating.item);
      result.add(std::bit_cast<std::int32_t>(rating.value));
    }
    return result.text();
  }

 private:
  /// The top of the scale is five stars, unless an outlier or an offset makes that far from the ratings' spread.
  void measure() {
    const auto count = static_cast<double>(training.size());
    double sum = 0, squares = 0;
    lowest = highest = training.front().value;
    for (const Rating& rating : training) {
      sum += rating.value;
      lowest = std::min(lowest, rating.value);
      highest = std::max(highest, rating.value);
    }
    mean = static_cast<float>(sum / count);
    for (const Rating& rating : training) squares += std::pow(rating.value - sum / count, 2);
    const double deviation = std::sqrt(squares / count);
    const double fifth_of_scale = std::max(std::abs(lowest), std::abs(highest)) / 5.0;
    star = std::max(static_cast<float>(std::clamp(fifth_of_scale, deviation / 2, 2 * deviation)), FLT_MIN);
  }
};

using Batch = std::span<const Rating>;

/// The last batch is shorter.
inline std::vector<Batch> batches_of(Batch ratings) {
  constexpr std::size_t batch_size = 1024;
  std::vector<Batch> batches;
  for (std::size_t first = 0; first < ratings.size(); first += batch_size)
    batches.push_back(ratings.subspan(first, std::min(batch_size, ratings.size() - first)));
  return batches;
}

}  // namespace recommender
