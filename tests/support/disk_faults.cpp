// The linker's --wrap sends a program's calls of these functions here.

#include "support/disk_faults.hpp"

#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstddef>

namespace {

std::atomic<std::int64_t> disk_calls = 0, failing_disk_call = -1;

bool disk_fails() {
  if (disk_calls++ != failing_disk_call) return false;
  errno = EIO;
  return true;
}

}  // namespace

trainkern::test::FailingDisk::FailingDisk(std::int64_t number) : failing_(disk_calls + number) {
  failing_disk_call = failing_;
}
trainkern::test::FailingDisk::~FailingDisk() { failing_disk_call = -1; }
bool trainkern::test::FailingDisk::struck() const { return disk_calls > failing_; }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" {
ssize_t __real_pwrite(int file, const void* data, std::size_t size, off_t offset);
int __real_fsync(int file);
int __real_renameat(int from_folder, const char* from, int to_folder, const char* to);

ssize_t __wrap_pwrite(int file, const void* data, std::size_t size, off_t offset) {
  return disk_fails() ? -1 : __real_pwrite(file, data, size, offset);
}
int __wrap_fsync(int file) { return disk_fails() ? -1 : __real_fsync(file); }
int __wrap_renameat(int from_folder, const char* from, int to_folder, const char* to) {
  return disk_fails() ? -1 : __real_renameat(from_folder, from, to_folder, to);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
