#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "support/matrices.hpp"

namespace trainkern::test {

/// Inputs with the results that Keras or PyTorch give for them, from one safetensors file.
class ReferenceCase {
 public:
  explicit ReferenceCase(const std::filesystem::path& path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::string name() const { return path_.stem().string(); }

  [[nodiscard]] const std::string& text(const std::string& option) const { return options_.at(option); }
  [[nodiscard]] bool flag(const std::string& option) const { return text(option) == "true"; }
  [[nodiscard]] double real(const std::string& option) const { return std::stod(text(option)); }
  [[nodiscard]] Index integer(const std::string& option) const { return std::stoll(text(option)); }
  [[nodiscard]] std::uint64_t natural(const std::string& option) const { return std::stoull(text(option)); }

  [[nodiscard]] bool has(const std::string& tensor) const { return tensors_.contains(tensor); }
  [[nodiscard]] const std::vector<Index>& shape(const std::string& tensor) const { return tensors_.at(tensor).shape; }

  /// The last axis gives the columns, and the others the rows.
  template <class T = double>
  [[nodiscard]] Matrix<T> matrix(const std::string& tensor) const {
    return converted<T>(tensors_.at(tensor).values);
  }

  template <class T>
  [[nodiscard]] std::vector<T> vector(const std::string& tensor) const {
    const Matrix<T> values = matrix<T>(tensor);
    return {values.data(), values.data() + values.size()};
  }

 private:
  struct Tensor {
    std::vector<Index> shape;
    Matrix<double> values;
  };

  std::filesystem::path path_;
  std::map<std::string, std::string> options_;
  std::map<std::string, Tensor> tensors_;
};

/// The cases of one kind in tests/cases/data, and in any folder that TRAINKERN_CASES names. Throws if there is none.
std::vector<ReferenceCase> reference_cases(const std::string& kind);

}  // namespace trainkern::test
