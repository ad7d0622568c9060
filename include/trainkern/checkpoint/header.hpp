#pragma once

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/cpu/crc32.hpp"
#include "trainkern/module/state/tensor.hpp"

namespace trainkern {

/// The user's own notes in a checkpoint, as UTF-8 text.
using Metadata = std::map<std::string, std::string>;

namespace detail {

static_assert(std::endian::native == std::endian::little, "safetensors data is little-endian");

inline constexpr Index header_length_bytes = 8;
inline constexpr Index max_header_bytes = 100'000'000;
inline constexpr int max_json_depth = 16;
inline constexpr std::size_t max_rank = 64;
inline constexpr std::string_view metadata_key = "__metadata__";

inline constexpr std::string_view own_key_prefix = "trainkern.";
inline constexpr const char* version_key = "trainkern.version";
inline constexpr const char* checksum_key = "trainkern.checksum";
inline constexpr const char* format_version = "1";
/// The version of those files of an incremental save that are not a whole checkpoint, so that 1.x refuses them.
inline constexpr const char* chain_version = "chain-1";

struct Header {
  Metadata metadata;
  TensorTable tensors;
};

/// Identifies a file by its contents, whatever its path.
struct FileId {
  std::int64_t checksum = 0, bytes = 0;

  bool operator==(const FileId&) const = default;

  static FileId of(const std::string& checksum_digits, Index bytes) {
    FileId id{.checksum = -1, .bytes = bytes};
    std::from_chars(checksum_digits.data(), checksum_digits.data() + checksum_digits.size(), id.checksum, 16);
    return id;
  }
};

/// The bytes of a tensor. Throws Error if they overflow, even where a zero among the sizes would hide that.
inline Index byte_size(std::string_view label, std::string_view name, Dtype dtype, const Shape& shape) {
  Index bits = info_of(dtype).bits;
  for (const Index size : shape) {
    if (size > std::numeric_limits<Index>::max() / bits)
      fail(label, "the shape of ", name, ", ", shape_text(shape), ", overflows");
    bits *= std::max<Index>(size, 1);
  }
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  if (bits % 8 != 0) fail(label, name, " has ", bits, " bits, which are no whole bytes");
  return bits / 8;
}

/// What the parsers of headers and of indexes share. They refuse a fault as it arrives and build no tree, so a hostile
/// file cannot make them recurse, or allocate more than a small multiple of its own length.
class JsonParser : public nlohmann::json::json_sax_t {
 public:
  void parse(const std::string& text) {
    check_nesting(text);
    nlohmann::json::sax_parse(text, static_cast<nlohmann::json::json_sax_t*>(this));
  }

 protected:
  /// For messages, `subject` names the text, and `not_json` says that it has a syntax error.
  JsonParser(std::string_view label, const char* subject, const char* not_json)
      : label_(label), subject_(subject), not_json_(not_json) {}

  /// Called for a value that the parser does not keep. Throws Error if the format wants another type of value there.
  virtual bool other_value() const = 0;

  bool null() override { return other_value(); }
  bool boolean(bool /*value*/) override { return other_value(); }
  bool number_integer(std::int64_t /*negative*/) override { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return other_value(); }
  bool binary(binary_t& /*value*/) override { return other_value(); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    --depth_;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    fail(label_, not_json_, ", at its byte ", position);
  }

  bool descend(bool expected) {
    if (!expected) other_value();
    ++depth_;
    return true;
  }

  std::string_view label_;
  int depth_ = 0;  // the objects and lists that are open

 private:
  /// A pass of its own, which refuses text that nests too deep in a tenth of the time that parsing would take.
  void check_nesting(std::string_view json) const {
    int depth = 0;
    bool in_string = false;
    for (std::size_t i = 0; i < json.size(); ++i) {
      const char byte = json[i];
      if (byte == '"') in_string = !in_string;
      if (byte == '\\') ++i;
      if (in_string) continue;
      if (byte == '}' || byte == ']') --depth;
      if ((byte == '{' || byte == '[') && ++depth > max_json_depth)
        fail(label_, subject_, " nests deeper than ", max_json_depth, " levels");
    }
  }

  const char *subject_, *not_json_;
};

/// The depth is 1 among the tensors, 2 among the fields of one, and 3 in a list of sizes.
class HeaderParser final : public JsonParser {
 public:
  HeaderParser(std::string_view label, Header& header)
      : JsonParser(label, "the header", "the header is not valid JSON"), header_(header) {}

 private:
  bool null() override {
    const bool no_metadata = in_metadata() && depth_ == 1;
    return no_metadata || other_value();
  }

  bool number_unsigned(std::uint64_t value) override {
    if (!in_sizes() || depth_ != 3 || value > std::uint64_t{std::numeric_limits<Index>::max()}) return other_value();
    Shape& sizes = field_ == "shape" ? tensor_.shape : offsets_;
    if (sizes.size() == max_rank) fail(label_, "the ", field_, " of ", name_, " has over ", max_rank, " numbers");
    sizes.push_back(static_cast<Index>(value));
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ != 2) return other_value();
    if (in_metadata()) {
      header_.metadata[field_] = std::move(text);
    } else if (field_ == "dtype") {
      const auto found = std::find_if(dtypes.begin(), dtypes.end(), [&](auto dtype) { return dtype.name == text; });
      if (found == dtypes.end()) fail(label_, name_, " has the unknown dtype \"", text, "\"");
      tensor_.dtype = static_cast<Dtype>(found - dtypes.begin());
    } else {
      other_value();
    }
    return true;
  }

  bool key(std::string& text) override {
    if (depth_ == 1) {
      name_ = std::move(text);
      const bool repeated = in_metadata() ? had_metadata_ : header_.tensors.contains(name_);
      if (repeated) fail(label_, "the header repeats the key ", name_);
      if (in_metadata()) had_metadata_ = true;
    } else if (depth_ == 2) {
      field_ = std::move(text);
      if (!fields_.insert(field_).second) fail(label_, "the header repeats the key ", field_, " in ", name_);
    }
    return true;
  }

  bool start_object(std::size_t /*elements*/) override { return descend(depth_ < 2); }
  bool start_array(std::size_t /*elements*/) override { return descend(depth_ == 2 && in_sizes()); }

  bool end_object() override {
    if (--depth_ != 1) return true;
    if (!in_metadata()) add_tensor();
    fields_.clear();
    offsets_.clear();
    return true;
  }

  [[nodiscard]] bool in_metadata() const { return name_ == metadata_key; }
  [[nodiscard]] bool in_sizes() const { return !in_metadata() && (field_ == "shape" || field_ == "data_offsets"); }

  /// Only a field that the format does not define may hold any value.
  bool other_value() const override {
    if (depth_ < 2) fail(label_, "the header's entry ", name_, " must be a JSON object");
    if (in_metadata()) fail(label_, "the metadata ", field_, " must be a string");
    if (field_ == "dtype") fail(label_, "the dtype of ", name_, " must be a string");
    if (in_sizes()) fail(label_, "the ", field_, " of ", name_, " must be a list of integers in [0, 2^63)");
    return true;
  }

  void add_tensor() {
    for (const char* field : {"dtype", "shape", "data_offsets"})
      if (!fields_.contains(field)) fail(label_, name_, " has no ", field);
    if (offsets_.size() != 2) fail(label_, "the data_offsets of ", name_, " must be two numbers");
    tensor_.begin = offsets_[0];
    tensor_.end = offsets_[1];
    const Index bytes = byte_size(label_, name_, tensor_.dtype, tensor_.shape);
    if (tensor_.end - tensor_.begin != bytes)
      fail(label_, name_, " spans ", tensor_.end - tensor_.begin, " bytes, but its shape and dtype need ", bytes);
    tensor_.number = header_.tensors.size();
    header_.tensors.emplace(name_, std::exchange(tensor_, {}));
  }

  Header& header_;
  std::string name_, field_;
  std::set<std::string> fields_;
  TensorInfo tensor_;
  Shape offsets_;
  bool had_metadata_ = false;
};

/// Throws Error unless the tensors tile the data exactly.
inline void check_layout(std::string_view label, const TensorTable& tensors, Index data_bytes) {
  std::vector<const TensorTable::value_type*> by_offset;
  by_offset.reserve(tensors.size());
  for (const auto& entry : tensors) by_offset.push_back(&entry);
  std::sort(by_offset.begin(), by_offset.end(), [](const auto* a, const auto* b) {
    return std::pair(a->second.begin, a->second.end) < std::pair(b->second.begin, b->second.end);
  });
  Index end = 0;
  for (const auto* entry : by_offset) {
    const auto& [name, tensor] = *entry;
    if (tensor.begin < end) fail(label, name, " overlaps the tensor before it");
    if (tensor.begin > end) fail(label, "there is a gap of ", tensor.begin - end, " bytes before ", name);
    end = tensor.end;
  }
  if (end > data_bytes) fail(label, "the file is cut short: it has ", data_bytes, " of ", end, " bytes of data");
  if (end < data_bytes) fail(label, "the file has ", data_bytes - end, " bytes after its last tensor");
}

template <class = void>  // so that it can be compiled once for many programs
Header parse_header(std::string_view label, const std::string& text, Index data_bytes) {
  // The parser would take a zero byte for the end, and skip a byte order mark.
  if (!text.starts_with('{') || text.find('\0') != std::string::npos)
    fail(label, "it is not a safetensors file: its header is not a JSON object");
  Header header;
  HeaderParser(label, header).parse(text);
  check_layout(label, header.tensors, data_bytes);
  return header;
}

/// Padded with spaces, so that the data starts at a multiple of 8.
template <class = void>  // so that it can be compiled once for many programs
std::string format_header(std::string_view label, const Header& header) {
  const auto quote = [&](const std::string& text) {
    try {
      return nlohmann::json(text).dump();
    } catch (const nlohmann::json::type_error&) {
      const auto shown = nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
      fail(label, "names and metadata must be UTF-8, but ", shown, " is not");
    }
  };
  std::string text = "{\"";
  text.append(metadata_key).append("\":{");
  const auto add_item = [&](const std::string& item) {
    const bool is_first = text.back() == '{' || text.back() == '[';
    if (!is_first) text += ',';
    text += item;
  };
  for (const auto& [key, value] : header.metadata) {
    add_item(quote(key));
    text.append(":").append(quote(value));
  }
  text += '}';
  for (const auto& [name, tensor] : header.tensors) {
    add_item(quote(name));
    text.append(R"(:{"dtype":")").append(info_of(tensor.dtype).name).append(R"(","shape":[)");
    for (const Index size : tensor.shape) add_item(std::to_string(size));
    text += R"(],"data_offsets":[)";
    add_item(std::to_string(tensor.begin));
    add_item(std::to_string(tensor.end));
    text += "]}";
  }
  text += '}';
  text.resize(static_cast<std::size_t>(round_up(std::ssize(text), header_length_bytes)), ' ');
  if (std::ssize(text) > max_header_bytes)
    fail(label, "names and metadata take ", text.size(), " bytes, but a header has at most ", max_header_bytes);
  return text;
}

/// Covers the metadata and each tensor's name, type, shape and data_crc(tensor), but not where they
/// lie, so a file that another program has only rearranged keeps its checksum.
template <class DataCrc>
std::string file_checksum(const Header& header, DataCrc data_crc) {
  Crc32 crc;
  for (const auto& [key, value] : header.metadata) {
    if (key == checksum_key) continue;
    crc.add_field(key);
    crc.add_field(value);
  }
  for (const auto& [name, tensor] : header.tensors) {
    crc.add_field(name);
    crc.add_field(info_of(tensor.dtype).name);
    for (const Index size : tensor.shape) crc.add_field(std::to_string(size));
    crc.add_field(data_crc(tensor).hex());
  }
  return crc.hex();
}

}  // namespace detail
}  // namespace trainkern
