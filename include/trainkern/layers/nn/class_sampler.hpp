#pragma once

// The classes that a SoftmaxHead draws for itself, and the offsets that correct them.
//
// The draws are uniform, but a class also takes part whenever it is a target of the batch. So its chance to take part
// depends on how frequent it is, and the sampler counts the targets to know that.

#include <cmath>
#include <cstdint>
#include <utility>

#include "trainkern/module/state/access.hpp"
#include "trainkern/nn/linear_arguments.hpp"

namespace trainkern::detail {

template <class T>
class ClassSampler {
 public:
  ClassSampler(Index classes, Index draws, SeedGenerator seeds)
      : seeds_(std::move(seeds)), counts_(classes), offsets_(classes), sampled_(draws) {}

  /// Gives a call its samples and offsets. It throws Error on a bad target, and changes only scratch.
  void prepare(const Check& check, LinearCrossEntropy<T>& call, std::int64_t ignored) {
    check.that(!call.sampled.given() && !call.offsets.given(),
               "this head draws its own samples: leave out sampled and offsets, or call set_sampling with 0 draws");
    const RandomKey key = seeds_.state();
    check.that(keys_left(seeds_) > 0, "the generator was moved from, or has no keys left");
    batch_targets_ = static_cast<double>(check_targets(check, call.targets, call.x.rows(), counts_.size(), ignored));

    for (Index i = 0; i < sampled_.size(); ++i) {
      const auto words = philox(key.seed, key.stream, static_cast<std::uint64_t>(i));
      const std::uint64_t bits = words[0] | std::uint64_t{words[1]} << 32;
      sampled_[i] = static_cast<std::int64_t>(bits % static_cast<std::uint64_t>(counts_.size()));
      set_offset(sampled_[i]);
    }
    for (Index r = 0; r < call.targets.size(); ++r) {
      if (call.targets[r] != ignored) set_offset(call.targets[r]);
    }
    call.sampled = VectorView<const std::int64_t>(sampled_.data(), sampled_.size());
    call.offsets = VectorView<const T>(offsets_.data(), offsets_.size());
  }

  /// Follows a prepared call that has succeeded. It cannot fail.
  void commit(const IdVector& targets, std::int64_t ignored) {
    seeds_.next();
    for (Index r = 0; r < targets.size(); ++r) {
      if (targets[r] != ignored) ++counts_[targets[r]];
    }
    total_ += batch_targets_;

    // Old counts fade, so that the offsets follow targets whose frequencies drift. This waits until one count is small
    // beside the draws, which also makes the pass over all classes rare.
    constexpr double negligible = 1.0 / 32;
    if (batch_targets_ == 0) return;
    const double expected_per_count = batch_targets_ / total_;  // what one count adds to `expected` in set_offset
    if (expected_per_count > negligible * draws_per_class()) return;
    for (Index c = 0; c < counts_.size(); ++c) counts_[c] /= 2;
    total_ /= 2;
  }

  void save(const StateWriter& writer) const {
    writer.write_generator("seeds", seeds_);
    writer.write("counts", VectorView<const double>(counts_.data(), counts_.size()));
    writer.write_value("total", total_);
  }

  /// False, and the sampler stays as it is, if the file's head did not sample or is skipped for having other classes.
  [[nodiscard]] bool load(const StateReader& reader) {
    if (!reader.contains("counts") || StateAccess::is_mismatched(reader, "counts", {counts_.size()})) return false;
    reader.read_generator("seeds", seeds_);
    reader.read("counts", VectorView<double>(counts_.data(), counts_.size()));
    reader.read_value("total", total_);
    return true;
  }

 private:
  [[nodiscard]] double draws_per_class() const {
    return static_cast<double>(sampled_.size()) / static_cast<double>(counts_.size());
  }

  /// A class that comes `expected` times a call on average comes at least once with the probability 1 - e^-expected.
  void set_offset(std::int64_t c) {
    const double frequency = total_ > 0 ? counts_[c] / total_ : 0;
    const double expected = draws_per_class() + frequency * batch_targets_;
    offsets_[c] = static_cast<T>(-std::log(-std::expm1(-expected)));
  }

  SeedGenerator seeds_;
  Buffer<double> counts_;  // of each class as a target
  double total_ = 0;       // the sum of the counts

  // Of the call at hand. Only the classes that take part have their offsets set.
  Buffer<T> offsets_;
  Buffer<std::int64_t> sampled_;
  double batch_targets_ = 0;
};

}  // namespace trainkern::detail
