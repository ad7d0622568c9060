#pragma once

// The tensors of a checkpoint under the names by which a load looks for them.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/checkpoint.hpp"
#include "trainkern/tracking/structure.hpp"

namespace trainkern::detail {

inline constexpr std::string_view optimizer_path = "__optimizer__";
inline constexpr std::string_view settings_path = "__optimizer__.settings";
inline constexpr std::string_view slots_path = "__optimizer__.slots";

/// Where a file has the options of an optimizer, by its place in the list.
inline std::string settings_path_of(std::size_t number) {
  return join_path(settings_path, number == 0 ? "" : std::to_string(number));
}

/// People write a prefix with or without the dot that follows it.
inline std::string without_final_dot(std::string_view prefix) {
  if (prefix.ends_with('.')) prefix.remove_suffix(1);
  return std::string(prefix);
}

/// Whether two stored tensors have one shape and the same bits, or the same values in two real types.
inline bool same_values(const TensorInfo& a, const TensorInfo& b) {
  const bool converted = a.dtype != b.dtype;
  if (a.shape != b.shape || (converted && !(is_real(a.dtype) && is_real(b.dtype)))) return false;
  const Index bytes = converted ? element_count(a.shape) * size_of<double> : a.end - a.begin;
  const auto read = [&](const TensorInfo& tensor, Index first, Buffer<std::byte>& piece) {
    piece.resize_for_overwrite(std::min(file_piece_bytes, bytes - first));
    if (!converted) return file_of(tensor).read_bytes(tensor, first, piece.size(), piece.data());
    file_of(tensor).read(tensor, first / size_of<double>, piece.size() / size_of<double>, Dtype::f64, piece.data());
  };
  Buffer<std::byte> piece_of_a, piece_of_b;
  for (Index first = 0; first < bytes; first += file_piece_bytes) {
    read(a, first, piece_of_a);
    read(b, first, piece_of_b);
    if (std::memcmp(piece_of_a.data(), piece_of_b.data(), static_cast<std::size_t>(piece_of_a.size())) != 0)
      return false;
  }
  return true;
}

class NamedTensors {
 public:
  struct Entry {
    const TensorInfo* tensor;
    std::string_view name_in_file;
    bool claimed = false;
  };
  using Table = std::map<std::string, Entry, std::less<>>;

  /// Tensors that have been taken out, each under what follows the path in its name.
  using Taken = std::vector<std::pair<std::string, Entry>>;

  explicit NamedTensors(const Checkpoint& source) {
    for (const auto& [name, tensor] : source.tensors())
      table_.emplace_hint(table_.end(), name, Entry{.tensor = tensor, .name_in_file = name});
  }

  [[nodiscard]] const Table& table() const { return table_; }

  [[nodiscard]] Entry* find(std::string_view name) {
    const auto found = table_.find(name);
    return found != table_.end() ? &found->second : nullptr;
  }

  /// The tensor of that name, and those whose names go on from it with a dot.
  [[nodiscard]] std::vector<Table::iterator> under(const std::string& path) {
    std::vector<Table::iterator> found;
    if (const auto exact = table_.find(path); exact != table_.end() && !path.empty()) found.push_back(exact);
    auto next = path.empty() ? table_.begin() : table_.lower_bound(path + '.');
    for (; next != table_.end() && lies_under(next->first, path); ++next) found.push_back(next);
    return found;
  }

  Taken take_out(const std::string& path) {
    Taken taken;
    for (const Table::iterator position : under(path)) {
      std::string_view rest = std::string_view(position->first).substr(path.size());
      if (!path.empty() && !rest.empty()) rest.remove_prefix(1);
      taken.emplace_back(rest, position->second);
      table_.erase(position);
    }
    return taken;
  }

  /// Puts them under another path. Where a name is in use, it calls clash(name, the tensor there, the new one).
  template <class Clash>
  void put_in(const std::string& path, const Taken& taken, const Clash& clash) {
    for (const auto& [rest, entry] : taken) {
      const auto [position, added] = table_.try_emplace(join_path(path, rest), entry);
      if (!added) clash(position->first, position->second, entry);
    }
  }

 private:
  Table table_;
};

}  // namespace trainkern::detail
