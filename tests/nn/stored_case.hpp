#pragma once

// The results that make_nn_cases.py and make_dense_cases.py, in tests/python, stored.

#include <string>
#include <vector>

#include "support/reference_case.hpp"

namespace trainkern::test {

/// One case, with its inputs as T.
template <class T>
class StoredCase {
 public:
  static constexpr double tolerance = std::same_as<T, float> ? 3e-6 : 1e-13;

  explicit StoredCase(const std::string& name, const std::string& file = "torch_cases")
      : file_(NN_FOLDER "/" + file + ".safetensors"), prefix_(name + ".") {}

  [[nodiscard]] const std::filesystem::path& path() const { return file_.path(); }
  Matrix<T> operator[](const std::string& tensor) const { return file_.matrix<T>(prefix_ + tensor); }
  [[nodiscard]] Matrix<T> zeros_like(const std::string& tensor) const { return 0 * (*this)[tensor]; }
  [[nodiscard]] std::vector<std::int64_t> ids(const std::string& tensor) const {
    return file_.vector<std::int64_t>(prefix_ + tensor);
  }

  template <class Actual>
  void expect(const std::string& tensor, const Actual& actual) const {
    EXPECT_TRUE(close(actual, file_.matrix(prefix_ + tensor), tolerance)) << prefix_ << tensor;
  }
  void expect_loss(double loss) const { expect("loss", MatrixView<double>(&loss, 1, 1)); }

 private:
  ReferenceCase file_;
  std::string prefix_;
};

template <class T>
StoredCase<T> dense_case(const std::string& name) {
  return StoredCase<T>(name, "dense_cases");
}

}  // namespace trainkern::test
