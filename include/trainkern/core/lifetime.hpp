#pragma once

#include <memory>
#include <mutex>

namespace trainkern::detail {

/// A member that lets others learn when its object is destroyed. It stays with the address, so a copy has its own.
class Lifetime {
 public:
  Lifetime() = default;
  Lifetime(const Lifetime& /*other*/) noexcept {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
  Lifetime& operator=(const Lifetime& /*other*/) noexcept { return *this; }

  /// It expires with the object. The first call allocates.
  [[nodiscard]] std::weak_ptr<const void> watch() const {
    static std::mutex first_call;
    const std::scoped_lock guard(first_call);
    if (!token_) token_ = std::make_shared<char>();
    return token_;
  }

 private:
  mutable std::shared_ptr<const void> token_;
};

}  // namespace trainkern::detail
