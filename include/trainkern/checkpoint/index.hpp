#pragma once

// The JSON file that names the parts of a split model, such as Hugging Face's model.safetensors.index.json.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "trainkern/checkpoint/file.hpp"
#include "trainkern/checkpoint/header.hpp"

namespace trainkern::detail {

struct SplitIndex {
  Metadata metadata;                         ///< Its strings and whole numbers.
  std::map<std::string, std::string> files;  ///< From a tensor's name to that of its file.
};

/// The depth is 1 among the sections, and 2 within one.
class IndexParser final : public JsonParser {
 public:
  IndexParser(std::string_view label, SplitIndex& index)
      : JsonParser(label, "the index", "it is not a safetensors file, and as an index it is not valid JSON"),
        index_(index) {}

 private:
  bool number_integer(std::int64_t value) override { return other_value() && keep_if_metadata(std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) override {
    return other_value() && keep_if_metadata(std::to_string(value));
  }

  bool string(std::string& text) override {
    if (!in_weight_map()) return keep_if_metadata(text);
    check_file_name(text);
    if (!index_.files.try_emplace(key_, std::move(text)).second) fail(label_, "the weight_map repeats ", key_);
    return true;
  }

  bool key(std::string& text) override {
    if (depth_ == 1) section_ = text;
    if (depth_ == 2) key_ = text;
    return true;
  }

  bool start_object(std::size_t /*elements*/) override { return descend(!in_weight_map()); }
  bool start_array(std::size_t /*elements*/) override {
    if (depth_ == 1) section_.clear();  // a list is neither the weight_map nor the metadata
    return descend(!in_weight_map());
  }

  [[nodiscard]] bool in_weight_map() const { return depth_ == 2 && section_ == "weight_map"; }

  bool other_value() const override {
    if (in_weight_map()) fail(label_, "the weight_map must give the name of a file for ", key_);
    return true;
  }

  bool keep_if_metadata(const std::string& value) {
    if (depth_ == 2 && section_ == "metadata") index_.metadata[key_] = value;
    return true;
  }

  /// An index from elsewhere must not make the program read files outside its folder.
  void check_file_name(const std::string& name) const {
    const std::filesystem::path path(name);
    const bool leaves_folder = path.has_root_path() || std::find(path.begin(), path.end(), "..") != path.end();
    if (name.empty() || leaves_folder || name.find('\0') != std::string::npos)
      fail(label_, "the file of ", key_, " is \"", name, "\", but must lie in the folder of the index");
  }

  SplitIndex& index_;
  std::string section_, key_;
};

/// Whether the file starts as a JSON object does. A safetensors file has zeros among its first eight bytes.
inline bool starts_as_json(const InputFile& file) {
  const std::string start = file.text(0, std::min<Index>(file.size(), 256));
  if (start.find('\0') < header_length_bytes) return false;
  const std::size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");  // with the byte order mark
  return first != std::string::npos && start[first] == '{' && start.size() > first + 1;
}

template <class = void>  // so that it can be compiled once for many programs
SplitIndex read_index(const InputFile& file) {
  if (file.size() > max_header_bytes)
    fail(file.label(), "it is JSON of ", file.size(), " bytes, but the limit for an index is ", max_header_bytes);
  SplitIndex index;
  IndexParser(file.label(), index).parse(file.text(0, file.size()));
  if (index.files.empty())
    fail(file.label(), "it is JSON without a weight_map, so neither a safetensors file nor the index of several");
  return index;
}

}  // namespace trainkern::detail
