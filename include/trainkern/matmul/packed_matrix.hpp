#pragma once

#include <utility>

#include "trainkern/matmul/matmul.hpp"

namespace trainkern {
namespace detail {
struct PackedMatrixAccess;
}

/// The options of a PackedMatrix.
struct PackOptions {
  bool transpose = false;  ///< The right operand is the transpose of the matrix that is given.
};

/// A copy of a right operand of matmul, in the order in which the product reads it. T is float or double.
///
/// Use it to multiply many batches by one matrix. It works only with the instruction set that it was packed for, and
/// its products have the precision that it was packed with. Threads may share a const one.
template <class T>
class PackedMatrix {
  static_assert(detail::FullPrecision<T>, "a PackedMatrix holds float or double");

 public:
  /// 0 x 0.
  PackedMatrix() = default;

  /// As pack.
  explicit PackedMatrix(MatrixView<const T> b, const PackOptions& options = {}, const Context& context = {}) {
    pack(b, options, context);
  }

  /// Replaces the copy, in the same memory if that is large enough. Throws Error, with nothing changed, if b is absent.
  void pack(MatrixView<const T> b, const PackOptions& options = {}, const Context& context = {}) {
    using namespace detail;
    const Check check{"PackedMatrix"};
    check_context(check.function, context);
    check.given("b", b);
    const Index depth = options.transpose ? b.cols() : b.rows();
    const Index cols = options.transpose ? b.rows() : b.cols();
    const Multiplier<T> multiplier(context);
    const PackedLayout<T> layout = multiplier.layout(depth, cols);
    const bool thin = has_few_cols(cols) || is_shallow<T>(depth, cols, context.isa);
    data_.resize_for_overwrite(thin ? b.size() : layout.size());
    size_ = data_.size();
    rows_ = depth;
    cols_ = cols;
    multiplier_ = multiplier;
    precision_ = context.precision;
    thin_ = thin;
    if (thin) {
      const Product<T> job{.b = b, .transpose_b = options.transpose};
      const bool by_column = has_few_cols(cols);
      return copy_from_b(job, {0, depth}, {0, cols}, data_.data(), by_column ? 1 : cols, by_column ? depth : 1);
    }

    constexpr Index task_size = Index{1} << 16;  // elements
    const Sharing sharing{
        .size = cols, .tasks = task_count(context, b.size(), task_size), .grain = layout.tiling().cols};
    const Operand<T> operand{.elements = rows_in(b), .count = cols, .terms = depth, .transposed = options.transpose};
    for_each_share(context, sharing, [&](Range share) { multiplier.pack_right(operand, layout, share, data_.data()); });
  }

  /// The shape of the operand, after any transposing. One that was moved from has no elements.
  [[nodiscard]] Index rows() const { return moved_from() ? 0 : rows_; }
  [[nodiscard]] Index cols() const { return moved_from() ? 0 : cols_; }

 private:
  friend struct detail::PackedMatrixAccess;

  [[nodiscard]] bool moved_from() const { return data_.size() != size_; }

  detail::Multiplier<T> multiplier_;
  Precision precision_ = Precision::full;
  detail::Buffer<T> data_;
  Index rows_ = 0, cols_ = 0, size_ = 0;
  bool thin_ = false;  // whether data_ is a plain copy for thin.hpp, which is transposed if it has few columns
};

namespace detail {

struct PackedMatrixAccess {
  template <class T>
  static void multiply(MatrixView<const T> a, const PackedMatrix<T>& b, MatrixView<T> out, const MatmulOptions& options,
                       const Context& context) {
    const Check check{"matmul"};
    check_context(check.function, context);
    check.that(!options.transpose_b, "transpose_b is set, but b is packed: transpose it as it is packed");
    check_product(check, a, b.rows(), b.cols(), out, options);
    Product<T> job = product_of(a, out, options);
    check.that(b.data_.size() == 0 || b.multiplier_.isa() == context.isa, "b was packed for ",
               name_of(b.multiplier_.isa()), ", but the context's isa is ", name_of(context.isa));
    // This is refused on every CPU, even one on which the packing rounded nothing.
    check.that(!std::is_same_v<T, float> || b.precision_ != Precision::bf16 || context.precision == Precision::bf16,
               "b was packed under Precision::bf16, but the context does not permit that: pack it with this context");
    if (b.thin_) {
      job.transpose_b = has_few_cols(b.cols());
      job.b = job.transpose_b ? MatrixView<const T>(b.data_.data(), b.cols(), b.rows())
                              : MatrixView<const T>(b.data_.data(), b.rows(), b.cols());
    } else {
      job.packed_b = b.data_.data();
      job.packed_by = job.packed_b != nullptr ? &b.multiplier_.kernels() : nullptr;
    }
    run_activated_product(job, options.activation, context);
  }
};

}  // namespace detail

/// matmul with a right operand that is packed already. It needs scratch only where a is transposed, or in bf16.
///
/// It also throws Error if options.transpose_b is set, if b was packed for another instruction set, or if it was packed
/// under Precision::bf16 and the context does not permit that.
template <class A, class T, class Out>
void matmul(const A& a, const PackedMatrix<T>& b, Out&& out, const MatmulOptions& options = {},
            const Context& context = {}) {
  static_assert(std::is_same_v<detail::ScalarOf<A>, T> && std::is_same_v<detail::ScalarOf<Out>, T>,
                "matmul takes three matrices of float, or three of double");
  detail::PackedMatrixAccess::multiply<T>(detail::read_matrix(a), b, detail::write_matrix(std::forward<Out>(out)),
                                          options, context);
}

}  // namespace trainkern
