#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <trainkern/checkpoint.hpp>
#include <trainkern/threads.hpp>

#include "batch.hpp"
#include "common/files.hpp"
#include "common/flags.hpp"
#include "common/kept_flags.hpp"
#include "common/loss_csv.hpp"

namespace click_model {

/// The command line.
class Options {
 public:
  std::string log_path, save_path, resume_path, loss_csv_path;
  std::int64_t generated_lines = 500'000;
  std::uint64_t seed = 0;
  std::size_t batch_size = 2048;
  int threads = trainkern::usable_cores(), admit_after = 2;
  std::int64_t max_rows = 4'000'000, report_every = 20, save_every = 500, stop_after = 0;
  bool bf16 = false, is_new_log = false, scores = false;

  Options() {
    flags_.add_file("--clicks", log_path, "a log of a label, 13 counts and 26 categories a line (default: generated)");
    flags_.add_number("--lines", generated_lines, "of the generated log", 1);
    flags_.add_number("--seed", seed, "of the weights", 0);
    flags_.add_number("--batch-size", batch_size, "lines in a step", 1, 1 << 20);
    flags_.add_number("--threads", threads, "threads to use (default: all cores); any number gives the same result", 1,
                      1024);
    flags_.add_number("--admit-after", admit_after, "a category gets its row when it has come so often", 1, 65'536);
    flags_.add_number("--max-rows", max_rows, "the table keeps the categories that came last", 1);
    flags_.add_switch("--bf16", bf16, "let all products round to bfloat16, where that is faster");
    flags_.add_number("--report-every", report_every, "batches between two reports", 1);
    flags_.add_file("--save", save_path, "keep a checkpoint there, and write only the rows that have changed");
    flags_.add_number("--save-every", save_every, "batches between two saves", 1);
    flags_.add_number("--stop-after", stop_after, "stop after so many batches, as if interrupted", 1);
    flags_.add_file("--resume", resume_path, "go on from a checkpoint, at the line where it stopped");
    flags_.add_switch("--new-log", is_new_log, "with --resume: the log is another, such as the next day's");
    flags_.add_switch("--score", scores, "with --resume: print each line's chance of a click, and do not train");
    example::LossCsv::add_flag(flags_, loss_csv_path);
    kept_.keep("--seed", seed);
    kept_.keep("--batch-size", batch_size);
    kept_.keep("--admit-after", admit_after);
    kept_.keep("--max-rows", max_rows);
    kept_.keep("--bf16", bf16);
  }

  /// False if --help was asked for. A resumed run takes its options from the checkpoint.
  bool parse(int argc, char** argv) {
    if (!flags_.parse(argc, argv)) return false;
    for (const char* flag : {"--new-log", "--score"}) {
      if (flags_.given(flag) && resume_path.empty()) throw std::runtime_error(flag + std::string(" needs --resume"));
    }
    if (scores && !save_path.empty()) throw std::runtime_error("--score does not train, so it has nothing to --save");
    if (scores && !loss_csv_path.empty())
      throw std::runtime_error("--score does not train, so it has no losses for --loss-csv");
    if (flags_.given("--lines") && !log_path.empty())
      throw std::runtime_error("--lines is for the generated log; --stop-after ends a file early");
    if (!save_path.empty()) example::check_save_path(save_path, log_path);
    if (!resume_path.empty()) kept_.restore(flags_, resume_path, trainkern::read_metadata(resume_path));
    if (const auto keys = static_cast<std::int64_t>(batch_size * category_columns); max_rows < keys)
      throw std::runtime_error("--max-rows must be at least the " + std::to_string(keys) + " categories of a batch");
    return true;
  }

  [[nodiscard]] example::KeptFlags::Metadata metadata() const {
    example::KeptFlags::Metadata metadata;
    kept_.write_to(metadata);
    return metadata;
  }

 private:
  example::Flags flags_{"Trains a click model on a log in Criteo's layout, and tests it on each batch first."};
  example::KeptFlags kept_;
};

}  // namespace click_model
