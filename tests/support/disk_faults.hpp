#pragma once

#include <cstdint>

namespace trainkern::test {

/// While it lives, the write, sync or rename with this number, counted from 0, fails with EIO.
class FailingDisk {
 public:
  explicit FailingDisk(std::int64_t number);
  ~FailingDisk();
  FailingDisk(const FailingDisk&) = delete;
  FailingDisk& operator=(const FailingDisk&) = delete;

  [[nodiscard]] bool struck() const;

 private:
  std::int64_t failing_;
};

}  // namespace trainkern::test
