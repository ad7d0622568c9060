#pragma once

#include <algorithm>
#include <filesystem>
#include <vector>

#include "scratch.hpp"
#include "streaming.hpp"

namespace trainkern::test {

inline const SaveOptions incrementally{.incremental = true};

/// The bytes of each tensor that a load would find.
inline Snapshot stored_snapshot(const std::filesystem::path& path) {
  detail::Checkpoint source("stored_snapshot", path);
  source.verify_checksums();
  Snapshot all;
  for (const auto& [name, tensor] : source.tensors()) {
    const Index size = tensor->end - tensor->begin;
    if (size == 0) continue;
    std::string& bytes = all[std::string(name)];
    bytes.resize(static_cast<std::size_t>(size));
    constexpr Index piece = 1001;  // so that pieces start within rows
    for (Index first = 0; first < size; first += piece)
      detail::file_of(*tensor).read_bytes(*tensor, first, std::min(piece, size - first), bytes.data() + first);
  }
  return all;
}

inline testing::AssertionResult same_tensors(const Snapshot& actual, const Snapshot& expected) {
  for (const auto& [name, bytes] : expected) {
    if (!actual.contains(name) || actual.at(name) != bytes) return testing::AssertionFailure() << name << " differs";
  }
  return actual.size() == expected.size() ? testing::AssertionSuccess() : testing::AssertionFailure() << "it has more";
}

/// The files that the head at `path` names, the oldest first.
inline std::vector<std::filesystem::path> links_of(const std::filesystem::path& path) {
  const detail::ChainHead head = detail::Checkpoint("links_of", path).head();
  std::vector<std::filesystem::path> links;
  for (std::size_t number = 0; number < head.links.size(); ++number) links.push_back(head.file(path, number));
  return links;
}

struct StreamingRun {
  explicit StreamingRun(std::uint64_t seed = 1, int steps = 1) : model(seed) { train(steps); }
  void train(int steps = 1) {
    for (int step = 0; step < steps; ++step) model.train(adam);
  }
  void save_to(const std::filesystem::path& path) const { save(path, model, &adam, incrementally); }
  void train_and_save(const std::filesystem::path& path, int times) {
    for (int time = 0; time < times; ++time) {
      train();
      save_to(path);
    }
  }
  [[nodiscard]] Snapshot state() const { return snapshot(model, &adam); }

  Streaming model;
  Adam adam{model};
};

}  // namespace trainkern::test
