#pragma once

// Biased matrix factorisation: rating = mean + user's bias + item's bias + dot(user's factors, item's factors).
// The tables count in stars, whatever the scale of the ratings.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <trainkern/trainkern.hpp>
#include <type_traits>
#include <utility>
#include <vector>

#include "data.hpp"

namespace recommender {

namespace tk = trainkern;

constexpr tk::Index factor_count = 64;
constexpr int default_epochs = 10;
constexpr float l2 = 0.1F;  // on the factors, once for each rating that touches them

/// The users, or the items: two hash tables, and the rows of them that one batch names.
template <class Table>
struct Side : tk::Module {
  using Options = std::remove_cvref_t<decltype(std::declval<Table>().table().options())>;

  tk::Tracked<Table> bias_table, factor_table;
  std::vector<std::int64_t> keys;
  tk::Matrix<float> biases, factors;

  template <class... TableArguments>
  explicit Side(std::uint64_t seed, const TableArguments&... first)
      : bias_table(*this, "biases", first..., 1, Options{.initial_range = 0}),
        factor_table(*this, "factors", first..., factor_count, Options{.seed = seed}) {}

  /// In training a new key gets a row. Otherwise it reads as zeros, and the tables stay as they are.
  void forward(Batch batch, std::int64_t Rating::*key, bool training) {
    keys.clear();
    for (const Rating& rating : batch) keys.push_back(rating.*key);
    biases.resize(std::ssize(keys), 1);
    factors.resize(std::ssize(keys), factor_count);
    if (training) {
      bias_table->forward(keys, biases);
      factor_table->forward(keys, factors);
    } else {
      bias_table->lookup(keys, biases);
      factor_table->lookup(keys, factors);
    }
  }

  void backward(const tk::Matrix<float>& d_biases, const tk::Matrix<float>& d_factors) {
    bias_table->backward(keys, d_biases);
    factor_table->backward(keys, d_factors);
  }
};

/// Table is HashEmbeddingLayer<float>, or one with the same calls.
template <class Table>
class Model : public tk::Module {
 public:
  /// `first` is what a Table's constructor takes before its width.
  template <class... TableArguments>
  Model(const Dataset& data, const tk::SeedGenerator& seeds, const TableArguments&... first)
      : data_(data),
        users_(*this, "users", seeds.fork("users").state().seed, first...),
        items_(*this, "items", seeds.fork("items").state().seed, first...) {}

  /// Adds these ratings' share to the gradient of the mean loss of a batch of `whole_batch` ratings. Returns
  /// the sum of their squared errors.
  double learn(Batch ratings, std::size_t whole_batch) {
    const double squares = find_errors(ratings, true);
    const float scale = 2 / static_cast<float>(whole_batch);
    errors_ *= scale;
    const auto backward = [&](Side<Table>& side, const Side<Table>& other) {
      d_factors_ = errors_.col(0).asDiagonal() * other.factors + scale * l2 * side.factors;
      side.backward(errors_, d_factors_);
    };
    backward(*users_, *items_);
    backward(*items_, *users_);
    return squares;
  }

  /// The sum of the squared errors, with predictions held to the range of the training ratings.
  double squared_error(Batch ratings) { return find_errors(ratings, false); }

 private:
  double find_errors(Batch ratings, bool training) {
    Side<Table>&users = *users_, &items = *items_;
    users.forward(ratings, &Rating::user, training);
    items.forward(ratings, &Rating::item, training);
    errors_.resize(std::ssize(ratings), 1);
    double squares = 0;
    for (tk::Index r = 0; r < errors_.rows(); ++r) {
      const Rating& rating = ratings[static_cast<std::size_t>(r)];
      const float star = data_.star;
      float stars =
          data_.mean / star + users.biases(r) + items.biases(r) + users.factors.row(r).dot(items.factors.row(r));
      if (!training) stars = std::clamp(stars, data_.lowest / star, data_.highest / star);
      const float error = stars - rating.value / star;
      errors_(r) = error;
      squares += error * error;
    }
    return squares * data_.star * data_.star;
  }

  const Dataset& data_;
  tk::Tracked<Side<Table>> users_, items_;
  tk::Matrix<float> errors_, d_factors_;
};

}  // namespace recommender
