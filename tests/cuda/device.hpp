#pragma once

// What the tests of the GPU's kernels share, on the test bed and on a device.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "support/errors.hpp"
#include "support/padded.hpp"
#include "trainkern/cuda.hpp"

#if defined(ON_TEST_BED)
#include "cuda/bed/bed.hpp"
#endif

namespace trainkern::test {

/// Lends the device copies of views of the host. Views that start at one address share a copy, as in-place calls need.
class Mirror {
 public:
  explicit Mirror(const cuda::Context& context) : context_(context) {}

  template <class T>
  cuda::VectorView<T> operator()(VectorView<T> v) {
    if (!v.given()) return {};
    return {copy_of(v.data(), v.size()), v.size()};
  }
  template <class T>
  cuda::MatrixView<T> operator()(MatrixView<T> m) {
    if (!m.given()) return {};
    const Index extent = m.size() == 0 ? 0 : (m.rows() - 1) * m.row_stride() + m.cols();
    return {copy_of(m.data(), extent), m.rows(), m.cols(), m.row_stride()};
  }
  template <class T>
  cuda::SequenceView<T> operator()(SequenceView<T> s) {
    if (!s.given()) return {};
    const bool empty = s.steps() * s.batch() * s.features() == 0;
    const Index extent = empty ? 0 : &s(s.steps() - 1, s.batch() - 1, s.features() - 1) + 1 - s.data();
    return {copy_of(s.data(), extent), s.steps(), s.batch(), s.features(), s.step_stride(), s.batch_stride()};
  }

  template <class T>
  cuda::MatrixView<T> operator()(Matrix<T>& m) {
    return (*this)(MatrixView<T>(m));
  }
  template <class T>
  cuda::MatrixView<const T> operator()(const Matrix<T>& m) {
    return (*this)(MatrixView<const T>(m));
  }
  template <class Source>
  auto vector(Source& source) {
    return (*this)(VectorView<detail::ElementOf<Source>>(source));
  }

  /// Waits, and copies back what may be written, with the gaps between its rows. Fails the test if an input has
  /// changed.
  void bring_back() {
    for (auto& [address, copy] : copies_) {
      std::vector<std::byte> now(copy.before.size());
      cuda::download(cuda::VectorView<std::byte>(copy.start, std::ssize(now)), now, context_);
      if (copy.writable) {
        std::memcpy(const_cast<void*>(address), now.data(), now.size());
      } else {
        EXPECT_TRUE(now == copy.before) << "an input has changed";
      }
    }
  }

 private:
  struct Copy {
    cuda::Vector<std::byte> memory;
    std::byte* start = nullptr;
    std::vector<std::byte> before;
    bool writable = false;
  };

  /// It is aligned as the original is, and ends where its allocation does.
  template <class T>
  T* copy_of(T* data, Index count) {
    if (count == 0) return nullptr;
    return reinterpret_cast<T*>(copy_of_bytes(data, count * detail::size_of<T>, !std::is_const_v<T>));
  }

  std::byte* copy_of_bytes(const void* data, Index bytes, bool writable) {
    Copy& copy = copies_[data];
    if (copy.start == nullptr) {
      const auto lead = static_cast<Index>(reinterpret_cast<std::uintptr_t>(data) % 16);
      copy.memory = cuda::Vector<std::byte>(lead + bytes);
      copy.start = copy.memory.data() + lead;
      copy.before.assign(static_cast<const std::byte*>(data), static_cast<const std::byte*>(data) + bytes);
      cuda::upload(copy.before, cuda::VectorView<std::byte>(copy.start, bytes), context_);
    }
    copy.writable = copy.writable || writable;
    return copy.start;
  }

  cuda::Context context_;
  std::map<const void*, Copy> copies_;
};

/// A stream and a workspace. On the test bed each test runs in every order of the threads.
class OnDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) GTEST_SKIP() << "there is no GPU";
#if defined(ON_TEST_BED)
    bed::set_order(GetParam() == "forward"   ? bed::Order::forward
                   : GetParam() == "reverse" ? bed::Order::reverse
                                             : bed::Order::random);
#endif
    ASSERT_EQ(cudaStreamCreateWithFlags(&context.stream, cudaStreamNonBlocking), cudaSuccess);
  }

  void TearDown() override {
    if (context.stream == nullptr) return;
    EXPECT_NO_THROW(cuda::synchronize(context));
    EXPECT_EQ(cudaStreamDestroy(context.stream), cudaSuccess);
  }

  template <class T>
  Matrix<std::remove_const_t<T>> downloaded(const cuda::MatrixView<T>& view) {
    Matrix<std::remove_const_t<T>> values(view.rows(), view.cols());
    cuda::download(view, values, context);
    return values;
  }
  template <class T>
  std::vector<std::remove_const_t<T>> downloaded(const cuda::VectorView<T>& view) {
    std::vector<std::remove_const_t<T>> values(static_cast<std::size_t>(view.size()));
    cuda::download(view, values, context);
    return values;
  }

  template <class T>
  cuda::Matrix<T> uploaded(const Matrix<T>& values) {
    cuda::Matrix<T> matrix(values.rows(), values.cols());
    cuda::upload(values, matrix, context);
    return matrix;
  }
  template <class T>
  cuda::Vector<T> uploaded(const std::vector<T>& values) {
    cuda::Vector<T> vector(std::ssize(values));
    cuda::upload(values, vector, context);
    return vector;
  }

  static bool has_bf16_cores() {
    int major = 0;
    EXPECT_EQ(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0), cudaSuccess);
    return major >= 8;
  }

  Matrix<float> dense(const cuda::SparseGradient& gradient, Index rows) {
    const std::vector<std::int64_t> ids = downloaded(gradient.ids());
    Matrix<float> values = Matrix<float>::Zero(rows, gradient.cols());
    std::map<std::int64_t, int> counts;
    const Matrix<float> entries = downloaded(gradient.values());
    for (Index i = 0; i < gradient.size(); ++i) {
      const std::int64_t id = ids.begin()[i];
      if (id == -1) continue;
      EXPECT_EQ(++counts[id], 1) << "entries of the id " << id;
      std::copy_n(entries.data() + i * entries.cols(), entries.cols(), values.data() + id * entries.cols());
    }
    return values;
  }

  cuda::Workspace workspace;
  cuda::Context context{.workspace = &workspace};
};

using Ids = std::vector<std::int64_t>;

inline Ids random_ids(Random& random, Index count, Index low, Index high) {
  Ids ids(static_cast<std::size_t>(count));
  for (std::int64_t& id : ids) id = random.between(low, high);
  return ids;
}

}  // namespace trainkern::test

#if defined(ON_TEST_BED)
#define DEVICE_VARIANTS "forward", "reverse", "random"
#else
#define DEVICE_VARIANTS "device"
#endif

/// For OnDevice under another name, or a class that derives from it.
#define RUN_ON_DEVICE(suite)                                          \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(DEVICE_VARIANTS), \
                           [](const testing::TestParamInfo<std::string>& variant) { return variant.param; })
