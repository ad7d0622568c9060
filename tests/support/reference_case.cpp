#include "support/reference_case.hpp"

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

namespace trainkern::test {
namespace {

template <class T>
double element(const char* data, Index i) {
  T value;
  std::memcpy(&value, data + i * detail::size_of<T>, sizeof value);
  return static_cast<double>(value);
}

auto element_reader(const std::string& dtype) {
  if (dtype == "F32") return element<float>;
  if (dtype == "F64") return element<double>;
  if (dtype == "I32") return element<std::int32_t>;
  if (dtype == "I64") return element<std::int64_t>;
  if (dtype == "BOOL") return element<std::uint8_t>;
  throw std::runtime_error("unexpected dtype " + dtype);
}

}  // namespace

ReferenceCase::ReferenceCase(const std::filesystem::path& path) : path_(path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  const auto header_size = static_cast<std::size_t>(element<std::uint64_t>(bytes.data(), 0));
  const auto header = nlohmann::json::parse(bytes.substr(8, header_size));
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() == "__metadata__") {
      entry->get_to(options_);
      continue;
    }
    Tensor& tensor = tensors_[entry.key()];
    entry->at("shape").get_to(tensor.shape);
    Index rows = 1;
    for (std::size_t axis = 0; axis + 1 < tensor.shape.size(); ++axis) rows *= tensor.shape[axis];
    tensor.values.resize(rows, tensor.shape.empty() ? 1 : tensor.shape.back());
    const char* data = bytes.data() + 8 + header_size + entry->at("data_offsets").at(0).get<std::size_t>();
    const auto read = element_reader(entry->at("dtype").get<std::string>());
    for (Index i = 0; i < tensor.values.size(); ++i) tensor.values(i) = read(data, i);
  }
}

std::vector<ReferenceCase> reference_cases(const std::string& kind) {
  // A program that was built on another machine is told where the source tree now lies.
  const char* const moved = std::getenv("TRAINKERN_KEPT_CASES");
  std::vector<std::filesystem::path> folders{moved != nullptr ? moved : KEPT_CASES};
  if (const char* more = std::getenv("TRAINKERN_CASES")) folders.emplace_back(more);
  std::set<std::filesystem::path> paths;
  for (const std::filesystem::path& folder : folders) {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().filename().string().starts_with(kind + "_")) paths.insert(entry.path());
    }
  }
  if (paths.empty()) throw std::runtime_error("there is no case of the kind " + kind);
  return {paths.begin(), paths.end()};
}

}  // namespace trainkern::test
