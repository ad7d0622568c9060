#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/errors.hpp"
#include "trainkern/tracking.hpp"

namespace trainkern::test {

struct Item {
  explicit Item(char name = '?') : letter(name) {}
  bool operator==(const Item&) const = default;
  char letter;
};

using ItemPointer = std::shared_ptr<Item>;

inline std::string letters_of(const std::vector<ItemPointer>& items) {
  std::string letters;
  for (const ItemPointer& item : items) letters += item->letter;
  return letters;
}

/// A tracker with one store, and five items for it.
struct WithItems : testing::Test {
  WithItems() { tracker.add_store<Item>("items"); }
  [[nodiscard]] std::string stored() const { return letters_of(tracker.store<Item>("items")); }

  Tracker tracker;
  ItemPointer a = std::make_shared<Item>('a'), b = std::make_shared<Item>('b'), c = std::make_shared<Item>('c'),
              d = std::make_shared<Item>('d'), e = std::make_shared<Item>('e');
};

struct Dense : Module {
  explicit Dense(Index inputs = 2, Index units = 3) : kernel(*this, "kernel", inputs, units) {}
  Parameter<float> kernel;
};

/// The paths of all parameters, each followed by a space.
inline std::string paths_of(const Module& model) {
  std::string paths;
  model.for_each_parameter([&](const std::string& path, const auto&) { paths.append(path).append(" "); });
  return paths;
}

}  // namespace trainkern::test
