#pragma once

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/nn/loss_options.hpp"

namespace trainkern {

/// The arguments of linear_cross_entropy. T is float or double. x, targets and one of table and kernel are required.
///
/// d_x may be x; otherwise what is written overlaps no other argument.
template <class T>
struct LinearCrossEntropy {
  MatrixView<const T> x = {};       ///< rows x inputs
  detail::IdVector targets = {};    ///< rows, of int32 or int64
  MatrixView<const T> table = {};   ///< classes x inputs, as an embedding table is
  MatrixView<const T> kernel = {};  ///< inputs x classes, as the right operand of matmul is
  VectorView<const T> bias = {};    ///< classes; minus infinity masks a class
  /// Classes of a table, of int32 or int64. If given, the softmax is over these and the targets alone, each once.
  detail::IdVector sampled = {};
  /// One for each class, added to the logits as the bias is. `sampled` needs them: each is minus the logarithm of the
  /// probability that its class takes part, as a sample or as a target.
  VectorView<const T> offsets = {};

  MatrixView<T> d_x = {};                     ///< Overwritten.
  MatrixView<T> d_table = {}, d_kernel = {};  ///< Added to.
  SparseGradient<T>* d_rows = nullptr;        ///< With `sampled`, takes the table's gradient in place of d_table.
  VectorView<T> d_bias = {};                  ///< Added to.
};

namespace detail {

template <class T>
Index class_count(const LinearCrossEntropy<T>& a) {
  return a.table.given() ? a.table.rows() : a.kernel.cols();
}

template <class T>
bool wants_table_gradient(const LinearCrossEntropy<T>& a) {
  return a.d_table.given() || a.d_rows != nullptr;
}

template <class T>
bool wants_gradients(const LinearCrossEntropy<T>& a) {
  return wants_table_gradient(a) || a.d_kernel.given() || a.d_x.given() || a.d_bias.given();
}

template <class T>
void check_sampling(const Check& check, const LinearCrossEntropy<T>& a) {
  const Index classes = class_count(a);
  check.that(!a.sampled.given() || a.table.given(), "sampled needs a table, but a kernel is given");
  for (Index i = 0; i < a.sampled.size(); ++i) {
    check.that(a.sampled[i] >= 0 && a.sampled[i] < classes, "sampled[", i, "] is ", a.sampled[i],
               ", but must be one of ", classes, " classes");
  }
  check.that(!a.sampled.given() || a.offsets.given(),
             "sampled is given without offsets, which would train against frequent classes: set each class's offset to "
             "minus the logarithm of its chance to take part, or let a SoftmaxHead draw with set_sampling");
  if (a.d_rows == nullptr) return;
  check.that(a.sampled.given(), "d_rows is given, but sampled is absent: the gradient of all classes goes to d_table");
  check.that(!a.d_table.given(), "d_rows and d_table are both given, but the gradient goes to one");
  check.that(a.d_rows->cols() == a.x.cols(), "d_rows has ", a.d_rows->cols(), " columns, but x has ", a.x.cols());
}

/// Returns the number of targets that are not ignored.
template <class T>
Index check_linear_arguments(const Check& check, const LinearCrossEntropy<T>& a, const CrossEntropyOptions& options) {
  const Index rows = a.x.rows(), inputs = a.x.cols(), classes = class_count(a);
  check.given("x", a.x);
  check.that(a.table.given() != a.kernel.given(), "one of table and kernel is required, but ",
             a.table.given() ? "both are given" : "both are absent");
  check.that(!a.d_table.given() || a.table.given(), "d_table is given, but table is absent");
  check.that(!a.d_kernel.given() || a.kernel.given(), "d_kernel is given, but kernel is absent");
  check.shape("table", a.table, classes, inputs);
  check.shape("kernel", a.kernel, inputs, classes);
  check.shape("bias", a.bias, classes);
  check.shape("offsets", a.offsets, classes);
  check.shape("d_x", a.d_x, rows, inputs);
  check.shape("d_table", a.d_table, classes, inputs);
  check.shape("d_kernel", a.d_kernel, inputs, classes);
  check.shape("d_bias", a.d_bias, classes);
  check_sampling(check, a);
  check_softmax_options<T>(check, options, rows, classes);
  const MatrixView<T> sparse_values = a.d_rows != nullptr ? a.d_rows->values() : MatrixView<T>();
  const VectorView<const std::int64_t> sparse_ids =
      a.d_rows != nullptr ? a.d_rows->ids() : VectorView<const std::int64_t>();
  check.apart({{.name = "d_x", .bytes = a.d_x, .may_be = {"x"}},
               {"d_table", a.d_table},
               {"d_kernel", a.d_kernel},
               {"d_rows", sparse_values},
               {"d_rows", sparse_ids},
               {"d_bias", a.d_bias},
               {"row_losses", options.row_losses}},
              {{"x", a.x},
               {"targets", a.targets},
               {"table", a.table},
               {"kernel", a.kernel},
               {"bias", a.bias},
               {"sampled", a.sampled},
               {"offsets", a.offsets},
               {"class_weights", options.class_weights},
               {"row_weights", options.row_weights}});
  return check_targets(check, a.targets, rows, classes, ignored_class(options));
}

}  // namespace detail
}  // namespace trainkern
