#pragma once

// What the trained model is asked: the test, and a query.

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "data.hpp"
#include "model.hpp"

namespace session_recommender {

/// How often the next item is among those recommended, and the mean of 1 / its rank there.
class Hits {
 public:
  void add(tk::VectorView<const Item> recommended, Item next) {
    const Item* const found = std::find(recommended.begin(), recommended.end(), next);
    ++cases_;
    if (found == recommended.end()) return;
    ++hits_;
    reciprocal_ranks_ += 1 / static_cast<double>(found - recommended.begin() + 1);
  }

  void print(const char* name, tk::Index top) const {
    std::printf("%s: recall %.4f, reciprocal rank %.4f at %td\n", name, hits_ / cases_, reciprocal_ranks_ / cases_,
                top);
  }

 private:
  double cases_ = 0, hits_ = 0, reciprocal_ranks_ = 0;
};

inline void print_test(Model& model, const Dataset& data) {
  const tk::Index items = std::ssize(data.counts), top = std::min<tk::Index>(20, items);
  tk::Matrix<Item> most_popular(1, top), best;
  tk::top_k(tk::MatrixView<const float>(data.counts.data(), 1, items), most_popular);
  Hits of_popular, of_model;
  auto window = data.test.begin();
  for (const Batch& batch : batches_of(data.test)) {
    best.resize(std::ssize(batch.lengths), top);
    model.recommend(batch, best);
    for (tk::Index r = 0; r < best.rows(); ++r, ++window) {
      of_popular.add(most_popular, window->back());
      of_model.add(best.row(r), window->back());
    }
  }
  of_popular.print("most popular", top);
  of_model.print("model", top);
}

inline std::string ids_of(std::span<const Item> items, const Dataset& data) {
  std::string ids;
  for (const Item item : items) ids += (ids.empty() ? "" : ", ") + data.item_ids[static_cast<std::size_t>(item)];
  return ids;
}

inline void print_answer(Model& model, const Dataset& data, std::span<const Item> query) {
  query = query.last(std::min(most_steps, query.size()));
  std::vector<Item> with_unknown_target(query.begin(), query.end());
  with_unknown_target.push_back(-1);
  const Window window = with_unknown_target;
  tk::Matrix<Item> best(1, std::min<tk::Index>(10, std::ssize(data.item_ids)));
  model.recommend(Batch({&window, 1}), best);
  std::printf("after %s\ntop %td: %s\n", ids_of(query, data).c_str(), best.size(),
              ids_of({best.data(), static_cast<std::size_t>(best.size())}, data).c_str());
}

}  // namespace session_recommender
