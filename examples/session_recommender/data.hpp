#pragma once

// Each user's history, and which parts of it train and test.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "batch.hpp"
#include "common/fingerprint.hpp"
#include "common/random.hpp"
#include "recommender/reader.hpp"

namespace session_recommender {

/// Users who mostly go from an item to one of its few successors, and else to a popular one. Always the same.
inline recommender::Ratings generated_sessions() {
  constexpr std::int64_t users = 600, items = 1000;
  example::Random random(0);
  recommender::Ratings sessions;
  for (std::int64_t item = 0; item < items; ++item) sessions.items.push_back(std::to_string(item));
  for (std::int64_t user = 0; user < users; ++user) {
    std::int64_t item = random.below(items);
    for (int left = 20 + random.below(80); left > 0; --left) {
      sessions.rows.push_back({.user = user, .item = item});
      const std::int64_t successor = (item * 37 + 101 * random.below(4)) % items;
      const auto popular = static_cast<std::int64_t>(items * std::pow(random.unit(), 3));
      item = random.unit() < 0.7 ? successor : popular;
    }
  }
  return sessions;
}

/// The last five items of a user test, each from those before it. The rest train, cut into windows.
class Dataset {
 public:
  std::vector<std::string> item_ids;
  std::vector<Window> training, test;
  std::vector<float> counts;  // of each item, in what trains

  Dataset(const std::string& name, const recommender::Ratings& ratings)
      : item_ids(ratings.items), counts(item_ids.size()), histories_(histories_in(ratings)) {
    constexpr std::size_t tested = 5;
    for (const Window history : histories_) {
      const std::size_t trained = history.size() - std::min(tested, history.size());
      for (std::size_t first = 0; first + 1 < trained; first += most_steps)
        training.push_back(history.subspan(first, std::min(most_steps + 1, trained - first)));
      for (std::size_t target = std::max<std::size_t>(trained, 1); target < history.size(); ++target)
        test.push_back(history.first(target + 1).last(std::min(most_steps, target) + 1));
      for (const Item item : history.first(trained)) ++counts[static_cast<std::size_t>(item)];
    }
    if (training.empty())
      throw std::runtime_error(name + " is too short: some user needs 7 ratings, since the last 5 of each test");
  }
  Dataset(const Dataset&) = delete;  // the windows point into it
  Dataset& operator=(const Dataset&) = delete;

  [[nodiscard]] std::string fingerprint() const {
    example::Fingerprint result;
    for (const std::vector<Item>& history : histories_) {
      for (const Item item : history) result.add(item);
      result.add(-1);
    }
    return result.text();
  }

  [[nodiscard]] Item item_with_id(const std::string& id) const {
    const auto found = std::find(item_ids.begin(), item_ids.end(), id);
    if (found == item_ids.end()) throw std::runtime_error("--query has the item '" + id + "', which nobody has rated");
    return static_cast<Item>(found - item_ids.begin());
  }

  [[nodiscard]] std::size_t training_steps() const {
    const auto add_steps = [](std::size_t sum, Window window) { return sum + window.size() - 1; };
    return std::accumulate(training.begin(), training.end(), std::size_t{0}, add_steps);
  }

  /// Minus the logarithm of each item's chance to be among a batch's targets or among so many uniform draws.
  [[nodiscard]] std::vector<float> sampling_offsets(int draws) const {
    const double batches = std::ceil(static_cast<double>(training.size()) / batch_size);
    std::vector<float> offsets;
    for (const double count : counts) {
      const double expected = count / batches + draws / static_cast<double>(counts.size());
      offsets.push_back(static_cast<float>(-std::log(-std::expm1(-expected))));
    }
    return offsets;
  }

 private:
  /// In order of time, and of lines where times are equal or absent.
  static std::vector<std::vector<Item>> histories_in(const recommender::Ratings& ratings) {
    std::vector<std::size_t> order(ratings.rows.size());
    std::iota(order.begin(), order.end(), 0);
    const auto is_earlier = [&](std::size_t a, std::size_t b) {
      return ratings.times[a] != ratings.times[b] ? ratings.times[a] < ratings.times[b] : a < b;
    };
    if (!ratings.times.empty()) std::sort(order.begin(), order.end(), is_earlier);
    std::vector<std::vector<Item>> histories;
    for (const std::size_t row : order) {
      const auto user = static_cast<std::size_t>(ratings.rows[row].user);
      histories.resize(std::max(histories.size(), user + 1));
      histories[user].push_back(static_cast<Item>(ratings.rows[row].item));
    }
    return histories;
  }

  std::vector<std::vector<Item>> histories_;
};

}  // namespace session_recommender
