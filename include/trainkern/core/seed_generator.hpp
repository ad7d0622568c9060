#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "trainkern/core/census.hpp"
#include "trainkern/core/error.hpp"
#include "trainkern/core/philox.hpp"

namespace trainkern {

/// Names one stream of random numbers. RandomKey{} is no key.
struct RandomKey {
  std::uint64_t seed = 0, stream = UINT64_MAX;
  bool operator==(const RandomKey&) const = default;
};

/// Hands out keys, each once. It moves but does not copy, since a copy would repeat the masks of its original.
///
/// A Module that draws from a member of this type in training must save it, or steps and saves refuse the model.
class SeedGenerator {
 public:
  explicit SeedGenerator(std::uint64_t seed) : next_{seed, 0} {}
  SeedGenerator(SeedGenerator&& other) noexcept { *this = std::move(other); }
  SeedGenerator& operator=(SeedGenerator&& other) noexcept {
    next_ = std::exchange(other.next_, {other.next_.seed, spent});
    return *this;
  }

  /// {seed, 0}, then {seed, 1}, and so on. Throws Error if the generator has been moved from.
  RandomKey next() {
    if (next_.stream == spent)
      detail::fail("SeedGenerator::next", "this generator was moved from, or has no keys left");
    if (!census_) enter_census();
    census_->note_change();
    return {next_.seed, next_.stream++};
  }

  /// An independent generator, the same for the same seed and label. Nothing is drawn from this one.
  ///
  /// Its seed is words 0 (low) and 1 (high) of the Philox block number `label` of the key {seed, 2^64 - 1}.
  template <std::integral Label>
  [[nodiscard]] SeedGenerator fork(Label label) const {
    return child(UINT64_MAX, static_cast<std::uint64_t>(label));
  }

  /// The same for a string: the block number is its 64-bit FNV-1a hash, and the key is {seed, 2^64 - 2}.
  [[nodiscard]] SeedGenerator fork(std::string_view label) const {
    std::uint64_t hash = 0xCBF29CE484222325;
    for (const char byte : label) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
    return child(UINT64_MAX - 1, hash);
  }

  /// The key that next() will give. Pass it to resume() to go on from here.
  [[nodiscard]] RandomKey state() const { return next_; }
  void resume(RandomKey state) { next_ = state; }

 private:
  /// next() for a dropout mask. The census then knows that the generator is used in training, not only to initialise.
  friend RandomKey next_in_training(SeedGenerator& generator) {
    const RandomKey key = generator.next();
    if (generator.census_) generator.census_->note_change_in_training();
    return key;
  }

  static constexpr std::uint64_t spent = UINT64_MAX;

  [[nodiscard]] SeedGenerator child(std::uint64_t stream, std::uint64_t block) const {
    const auto words = detail::philox(next_.seed, stream, block);
    return SeedGenerator(words[0] | (std::uint64_t{words[1]} << 32));
  }

  TRAINKERN_DETAIL_NOINLINE void enter_census() {
    census_.emplace(
        "an RnnMaskCache or a SeedGenerator as a plain member, so a resumed run would repeat its keys: hold it in a "
        "Saved<RnnMaskCache> or a Saved<SeedGenerator>, or pass it to write_generator in save_state");
  }

  RandomKey next_;
  std::optional<detail::CensusEntry> census_;  // from the first key on
};

namespace detail {

/// How often next() will still succeed. It is 0 for a generator that was moved from.
inline std::uint64_t keys_left(const SeedGenerator& generator) { return RandomKey{}.stream - generator.state().stream; }

}  // namespace detail

}  // namespace trainkern
