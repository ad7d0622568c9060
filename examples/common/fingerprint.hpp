#pragma once

#include <cstdint>
#include <string>

namespace example {

/// Tells a run's data from other data: FNV-1a over a sequence of numbers.
class Fingerprint {
 public:
  void add(std::int64_t number) { hash_ = (hash_ ^ static_cast<std::uint64_t>(number)) * 0x100000001B3; }
  [[nodiscard]] std::uint64_t value() const { return hash_; }
  [[nodiscard]] std::string text() const { return std::to_string(hash_); }

 private:
  std::uint64_t hash_ = 0xCBF29CE484222325;
};

}  // namespace example
