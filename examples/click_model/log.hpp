#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <future>
#include <istream>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>

#include "common/fingerprint.hpp"
#include "generated.hpp"
#include "reader.hpp"

namespace click_model {

/// How far a run has come in its log.
struct Position {
  std::int64_t lines = 0;
  std::uint64_t fingerprint = 0;  ///< Of those lines.

  bool operator==(const Position&) const = default;
};

/// The batches of a file or a pipe, or generated ones. With `reads_ahead`, a thread reads the next while one trains.
class Log {
 public:
  Log(const std::string& path, std::int64_t generated_lines, std::size_t batch_size, bool reads_ahead)
      : name_(path.empty() ? "the generated log" : path),
        batch_size_(batch_size),
        launch_(reads_ahead ? std::launch::async : std::launch::deferred),
        generated_(generated_lines),
        stream_(path.empty() ? static_cast<std::streambuf*>(&generated_) : open(path)),
        reader_(naming_the_log([&] { return Reader(stream_); })) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool has_labels() const { return reader_.has_labels(); }

  /// After the last batch that next() gave.
  [[nodiscard]] Position position() const { return {.lines = lines_, .fingerprint = fingerprint_.value()}; }

  /// Call it before next(). False if the log does not start with the lines of that position.
  [[nodiscard]] bool skip_to(const Position& target) {
    while (lines_ < target.lines) {
      const Batch batch = read(std::min(batch_size_, static_cast<std::size_t>(target.lines - lines_)));
      if (batch.size() == 0) break;
      advance(batch);
    }
    return position() == target;
  }

  std::optional<Batch> next() {
    Batch batch = ahead_.valid() ? ahead_.get() : read(batch_size_);
    if (batch.size() == 0) return {};
    ahead_ = std::async(launch_, [this] { return read(batch_size_); });
    advance(batch);
    return batch;
  }

 private:
  std::streambuf* open(const std::string& path) {
    if (file_.open(path, std::ios::in | std::ios::binary) != nullptr) return &file_;
    throw std::system_error(errno, std::generic_category(), "cannot open " + path);
  }

  template <class Read>
  std::invoke_result_t<Read> naming_the_log(const Read& read) const try {
    return read();
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(name_ + ": " + error.what());
  }

  Batch read(std::size_t most) {
    return naming_the_log([&] { return reader_.read(most); });
  }

  /// The counts stay out of the fingerprint, since their logarithms may round otherwise on another machine.
  void advance(const Batch& batch) {
    for (std::size_t line = 0; line < batch.size(); ++line) {
      std::int64_t mixed = has_labels() ? static_cast<std::int64_t>(batch.labels[line]) : 0;
      for (std::size_t key = 0; key < vectors; ++key) mixed ^= batch.keys[line * vectors + key];
      fingerprint_.add(mixed);
    }
    lines_ += static_cast<std::int64_t>(batch.size());
  }

  std::string name_;
  std::size_t batch_size_;
  std::launch launch_;
  GeneratedLog generated_;
  std::filebuf file_;
  std::istream stream_;
  Reader reader_;
  std::int64_t lines_ = 0;
  example::Fingerprint fingerprint_;
  std::future<Batch> ahead_;  // last, so that its thread ends before the reader does
};

}  // namespace click_model
