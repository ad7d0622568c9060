#include <algorithm>
#include <functional>
#include <map>
#include <random>

#include "items.hpp"

namespace trainkern::test {
namespace {

/// Random mutations of containers on one tracker, beside standard containers of letters that mirror them.
class RandomMutations {
 public:
  explicit RandomMutations(unsigned seed) : random_(seed) {
    tracker_.add_store<Item>("items");
    for (char letter = 'a'; letter <= 'z'; ++letter) pool_.push_back(std::make_shared<Item>(letter));
  }

  /// Returns whether the lock refused it.
  bool step() {
    if (below(8) == 0) tracker_.locked() ? tracker_.unlock() : tracker_.lock("frozen");
    Mirror next = mirror_;
    const std::function<void()> mutate = choose(next);
    const std::string order = expected_order(next.letters());
    const bool refused = tracker_.locked() && order.size() > order_.size();
    if (refused) {
      EXPECT_REFUSED("frozen", mutate());
    } else {
      mutate();
      mirror_ = next;
      order_ = order;
    }
    EXPECT_EQ(letters_of(flatten(std::tuple(rows_, map_, set_))), mirror_.letters());
    EXPECT_EQ(letters_of(tracker_.store<Item>("items")), order_);
    return refused;
  }

 private:
  struct Mirror {
    std::vector<std::string> rows;
    std::map<int, char> map;
    std::string set;

    [[nodiscard]] std::string letters() const {
      std::string all;
      for (const std::string& row : rows) all += row;
      for (const auto& entry : map) all += entry.second;
      return all + set;
    }
  };

  static bool has(const std::string& letters, char letter) { return letters.find(letter) != std::string::npos; }

  /// Newcomers take the places of those that are no longer reachable, in order, and then go to the end.
  [[nodiscard]] std::string expected_order(const std::string& reachable) const {
    std::string order = order_, vacated;
    for (const char letter : mirror_.letters())
      if (!has(reachable, letter) && !has(vacated, letter)) vacated += letter;
    for (const char letter : reachable) {
      if (has(order, letter)) continue;
      if (vacated.empty()) {
        order += letter;
      } else {
        order[order.find(vacated.front())] = letter;
        vacated.erase(0, 1);
      }
    }
    std::erase_if(order, [&](char letter) { return has(vacated, letter); });
    return order;
  }

  std::size_t below(std::size_t bound) { return random_() % bound; }
  char any_letter() { return static_cast<char>('a' + below(pool_.size())); }
  [[nodiscard]] ItemPointer item(char letter) const { return pool_[static_cast<std::size_t>(letter - 'a')]; }

  std::string any_letters() {
    std::string letters(below(4), ' ');
    for (char& letter : letters) letter = any_letter();
    return letters;
  }

  [[nodiscard]] TrackedVector<Item> items(const std::string& letters) const {
    TrackedVector<Item> vector;
    for (const char letter : letters) vector.push_back(item(letter));
    return vector;
  }

  /// These apply a mutation to `next`, and return the same one for the tracked containers.
  std::function<void()> choose(Mirror& next) {
    const std::size_t kind = below(5);
    if (kind == 0) return choose_for_map(next.map);
    if (kind == 1) return choose_for_set(next.set);
    if (kind == 2 || next.rows.empty()) return choose_for_rows(next.rows);
    const std::size_t r = below(next.rows.size());
    return choose_for_row(next.rows[r], rows_[r]);
  }

  std::function<void()> choose_for_rows(std::vector<std::string>& rows) {
    const std::string letters = any_letters();
    const std::size_t kind = rows.empty() ? 0 : below(5);
    if (kind < 2) {
      const std::size_t i = below(rows.size() + 1);
      rows.insert(rows.begin() + static_cast<std::ptrdiff_t>(i), letters);
      return [=, this] { rows_.insert(i, items(letters)); };
    }
    const std::size_t i = below(rows.size()), j = below(rows.size());
    if (kind == 2) {
      std::swap(rows[i], rows[j]);
      return [=, this] { swap(rows_[i], rows_[j]); };
    }
    if (kind == 3) {
      rows[i] = letters;
      return [=, this] { rows_.set(i, items(letters)); };
    }
    rows.resize(i);
    return [=, this] { rows_.resize(i); };
  }

  std::function<void()> choose_for_row(std::string& row, TrackedVector<Item>& vector) {
    const char letter = any_letter();
    const std::string letters = any_letters();
    const std::size_t i = below(row.size() + 1), count = below(row.size() - i + 1);
    const auto first = vector.begin() + static_cast<std::ptrdiff_t>(i);
    switch (below(i < row.size() ? 7 : 6)) {
      case 0:
        row += letter;
        return [=, this, &vector] { vector.push_back(item(letter)); };
      case 1:
        row.insert(i, letters);
        return [=, &vector, more = items(letters)] { vector.insert(first, more.begin(), more.end()); };
      case 2:
        row.erase(i, count);
        return [=, &vector] { vector.erase(first, first + static_cast<std::ptrdiff_t>(count)); };
      case 3:
        row = letters;
        return [=, this, &vector] { vector = items(letters); };
      case 4:
        row = letters;
        return [=, &vector, unwatched = items(letters)]() mutable { vector.swap(unwatched); };
      case 5:
        std::erase_if(row, [=](char other) { return other < letter; });
        return [=, &vector] { erase_if(vector, [=](const Item& other) { return other.letter < letter; }); };
      default:
        row[i] = letter;
        return [=, this, &vector] { vector.set(i, item(letter)); };
    }
  }

  std::function<void()> choose_for_map(std::map<int, char>& map) {
    const char letter = any_letter();
    const auto key = static_cast<int>(below(6));
    switch (below(5)) {
      case 0:
        map[key] = letter;
        return [=, this] { map_.set(key, item(letter)); };
      case 1:
        map.emplace(key, letter);
        return [=, this] { map_.emplace(key, item(letter)); };
      case 2:
        map.erase(map.find(key), map.end());
        return [=, this] { map_.erase(map_.find(key), map_.end()); };
      case 3:
        std::erase_if(map, [=](const auto& entry) { return entry.first < key; });
        return [=, this] { erase_if(map_, [=](const auto& entry) { return entry.first < key; }); };
      default:
        map = {{key, letter}, {7, 'z'}};
        return [=, this] { map_ = {{key, item(letter)}, {7, item('z')}}; };
    }
  }

  std::function<void()> choose_for_set(std::string& set) {
    const char letter = any_letter();
    const std::string letters = any_letters();
    switch (below(4)) {
      case 0:
        std::erase(set, letter);
        return [=, this] { set_.erase(item(letter)); };
      case 1:
        set = std::string(1, letter);
        return [=, this] { set_ = {item(letter)}; };
      default:
        for (const char added : letters)
          if (!has(set, added)) set += added;
        return [this, more = items(letters)] { set_.insert(more.begin(), more.end()); };
    }
  }

  std::mt19937 random_;
  std::vector<ItemPointer> pool_;
  Tracker tracker_;
  TrackedVector<TrackedVector<Item>> rows_{tracker_};
  TrackedMap<int, Item> map_{tracker_};
  TrackedSet<Item> set_{tracker_};
  Mirror mirror_;
  std::string order_;
};

TEST(RandomMutations, LeaveTheStoreWithExactlyWhatIsReachableInOrder) {
  int refusals = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    RandomMutations mutations(seed);
    for (int step = 0; step < 500; ++step) {
      refusals += mutations.step() ? 1 : 0;
      ASSERT_FALSE(HasFailure()) << "seed " << seed << ", step " << step;
    }
  }
  EXPECT_GT(refusals, 500);
}

}  // namespace
}  // namespace trainkern::test
