#pragma once

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>

#include "common/flags.hpp"

namespace example {

/// --loss-csv: a file with a row for each training step. A run that is stopped and resumed writes the same bytes as
/// one that is not.
class LossCsv {
 public:
  static void add_flag(Flags& flags, std::string& path) {
    flags.add_file("--loss-csv", path, "write each step's training loss there, as " + std::string(header));
  }

  /// It writes nothing.
  LossCsv() = default;

  /// Opens the file for a run that has `steps_done` behind it, and keeps the rows of those steps alone.
  ///
  /// With an empty path it writes nothing. Throws if the file cannot be written, if it holds anything but losses, or
  /// if the run is going to save its checkpoint there.
  LossCsv(const std::string& path, std::int64_t steps_done, const std::string& save_path)
      : path_(path), step_(steps_done) {
    namespace fs = std::filesystem;
    if (path.empty()) return;
    if (!save_path.empty() && resolved(path) == resolved(save_path))
      throw std::runtime_error(failure() + ": --save names that file too");
    file_.reset(std::fopen(path.c_str(), "ab"));
    if (!file_) throw std::system_error(errno, std::generic_category(), failure());

    std::uintmax_t kept_bytes = 0;
    if (fs::is_regular_file(path) && !fs::is_empty(path)) {
      kept_bytes = bytes_up_to(steps_done);
      fs::resize_file(path, kept_bytes);
    }
    if (kept_bytes == 0) flush(std::fprintf(file_.get(), "%s\n", header));
  }

  /// Adds the next step, which had this mean loss over `samples` things. Epochs count from 0, but from 1 in the file.
  void add(int epoch, std::int64_t samples, double loss) {
    if (!file_) return;
    ++step_;
    flush(std::fprintf(file_.get(), "%lld,%d,%lld,%.7g\n", static_cast<long long>(step_), epoch + 1,
                       static_cast<long long>(samples), loss));
  }

 private:
  static constexpr const char* header = "step,epoch,samples,loss";

  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  /// Empty for a path that cannot be followed, which fopen then reports.
  static std::filesystem::path resolved(const std::string& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path), ignored);
  }

  [[nodiscard]] std::string failure() const { return "cannot write the losses to " + path_; }

  /// The length of the header and the rows up to this step. A run that was killed has left later rows, and perhaps
  /// half of one.
  [[nodiscard]] std::uintmax_t bytes_up_to(std::int64_t last_step) const {
    std::ifstream stream(path_, std::ios::binary);
    std::string line;
    const auto read_whole_line = [&] { return std::getline(stream, line) && !stream.eof(); };
    if (!read_whole_line() || line != header)
      throw std::runtime_error(failure() + ": it holds something else, which would be overwritten");

    std::uintmax_t bytes = line.size() + 1;
    while (read_whole_line()) {
      std::int64_t step = 0;
      const bool has_step = std::from_chars(line.data(), line.data() + line.size(), step).ec == std::errc();
      if (!has_step || step > last_step) break;
      bytes += line.size() + 1;
    }
    return bytes;
  }

  /// Each row goes out at once, so that the file is never behind a checkpoint, and can be plotted during the run.
  void flush(int printed) const {
    if (printed < 0 || std::fflush(file_.get()) != 0)
      throw std::system_error(errno, std::generic_category(), failure());
  }

  std::string path_;
  std::int64_t step_ = 0;
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace example
