// A save removes the partial files of dead writers, and no others.

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <thread>

#include "scratch.hpp"

namespace trainkern::test {
namespace {

/// Calls `interruption` while its partial file is being written.
class Pausing : public Module {
 public:
  explicit Pausing(std::function<void()> interruption) : interruption_(std::move(interruption)) {}

 private:
  void save_state(StateWriter& writer) const override {
    writer.write_rows<float>("value", {1}, [this](Index /*first*/, Index /*count*/, float* out) {
      interruption_();
      *out = 1;
    });
  }

  std::function<void()> interruption_;
};

struct Leftovers : WithScratch {
  /// A process that has got this signal in the middle of a save.
  static pid_t signalled_in_save(const std::filesystem::path& path, int signal) {
    const pid_t child = ::fork();
    if (child == 0) {
      try {
        save(path, Pausing([signal] { std::raise(signal); }));
      } catch (const Error&) {
        ::_exit(1);
      }
      ::_exit(0);
    }
    ::waitpid(child, nullptr, WUNTRACED);
    return child;
  }

  [[nodiscard]] std::filesystem::path plant(const std::string& name) const {
    write_bytes(folder / name, "data");
    return folder / name;
  }
};

TEST_F(Leftovers, OfKilledSavesAreGoneAfterAWholeOne) {
  const std::filesystem::path paths[]{file, folder / "epoch-1", folder / std::string(200, 'n')};
  for (const auto& path : paths) {
    for (int i = 0; i < 3; ++i) signalled_in_save(path, SIGKILL);
    EXPECT_EQ(files_in(folder), 1);
  }
  save(file, Affine());
  EXPECT_EQ(files_in(folder), 1);
  EXPECT_TRUE(exists(file));
}

TEST_F(Leftovers, AreGoneEvenIfTheirProcessNumberIsInUseAgain) {
  static_cast<void>(plant("model.safetensors.partial-" + std::to_string(::getpid()) + "-0-on-7"));
  save_torch(file, Affine());
  EXPECT_EQ(files_in(folder), 1);
}

TEST_F(Leftovers, AnotherProcessFinishesItsSave) {
  const pid_t writer = signalled_in_save(file, SIGSTOP);
  save(file, Affine());
  EXPECT_EQ(files_in(folder), 2);
  ::kill(writer, SIGCONT);
  int status = -1;
  ::waitpid(writer, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(files_in(folder), 1);
  EXPECT_EQ(read_tensors(file).at(0).name, "value");
}

TEST_F(Leftovers, OtherThreadsFinishTheirSaves) {
  save(file, Pausing([&] { std::thread([&] { save(file, Affine()); }).join(); }));
  EXPECT_EQ(read_tensors(file).at(0).name, "value");

  const Affine model;
  const auto save_often = [&] {
    for (int i = 0; i < 25; ++i) EXPECT_NO_THROW(save(file, model));
  };
  std::thread threads[]{std::thread(save_often), std::thread(save_often), std::thread(save_often)};
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(files_in(folder), 1);
}

TEST_F(Leftovers, OfRelease1AreGoneOnceTheirProcessIsOrTheyAreIdle) {
  const std::string start = "model.safetensors.partial-";
  const auto dead = plant(start + std::to_string(signalled_in_save(file, SIGKILL)) + "-0");
  const auto live = plant(start + std::to_string(::getpid()) + "-0");
  const auto idle = plant(start + std::to_string(::getpid()) + "-1");
  last_write_time(idle, last_write_time(idle) - std::chrono::hours(2));
  save(file, Affine());
  EXPECT_TRUE(!exists(dead) && exists(live) && !exists(idle));
}

TEST_F(Leftovers, FilesThatOnlyLookAlikeStay) {
  for (const char* name : {"model.safetensors.partial-notes", "model.safetensors.partial-99999999-0.bak",
                           "other.partial-99999999-0", "other.partial-99999999-0-on-7"}) {
    const auto path = plant(name);
    save(file, Affine());
    EXPECT_TRUE(exists(path)) << name;
  }
  const auto link = folder / "model.safetensors.partial-99999999-1";
  create_symlink(plant("precious"), link);
  save(file, Affine());
  EXPECT_EQ(read_bytes(link), "data");
}

}  // namespace
}  // namespace trainkern::test
