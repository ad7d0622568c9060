#pragma once

// The values of a cell's equations, and the operations on them. See docs/own_cells.md.

#include <array>
#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "trainkern/core/activation.hpp"
#include "trainkern/nn/norm_arguments.hpp"
#include "trainkern/rnn/program/describe.hpp"

namespace trainkern {
namespace detail {
class Tracer;
}

/// A row of numbers for each sample, in a cell's equations. It holds no data: operations on it are recorded.
///
/// Operands of one operation have the same width. A number, or a value of one column, stands for itself in every
/// column. Any other mismatch throws Error, which names the values.
class CellValue {
 public:
  /// No value yet. It may only be assigned to.
  CellValue() = default;

  // These are out of line, so that a definition compiles to little more than calls.
  TRAINKERN_DETAIL_NOINLINE CellValue(const CellValue&) = default;
  TRAINKERN_DETAIL_NOINLINE CellValue& operator=(const CellValue&) = default;
  TRAINKERN_DETAIL_NOINLINE ~CellValue() = default;

  /// The number of columns.
  [[nodiscard]] Index width() const { return slice_.width; }

  /// `count` columns from `first` on. Throws Error unless there are such.
  [[nodiscard]] CellValue columns(Index first, Index count) const;

 private:
  friend class detail::Tracer;
  std::shared_ptr<detail::Graph> graph_;
  detail::Slice slice_;
};

/// The options of normalize in a cell's equations.
struct CellNorm {
  Norm kind = Norm::layer;  ///< Layer or RMS, as in NormOptions.
  double epsilon = 1e-5;    ///< It is added to the variance.
};

namespace detail {

/// A value or a number, as an operand.
struct CellOperand {
  CellOperand(const CellValue& its_value) : value(&its_value) {}
  CellOperand(double its_number) : number(its_number) {}

  const CellValue* value = nullptr;
  double number = 0;
};

/// Adds operations to the graph of a definition that is running.
class Tracer {
 public:
  TRAINKERN_DETAIL_COLD explicit Tracer(std::shared_ptr<Graph> graph) : graph_(std::move(graph)) {
    if (graph_ == nullptr) refuse("a value is used before anything was assigned to it");
    if (!graph_->is_open) refuse("a value or a builder is used after its definition has returned");
  }
  TRAINKERN_DETAIL_COLD explicit Tracer(const CellValue& value) : Tracer(value.graph_) {}
  TRAINKERN_DETAIL_COLD ~Tracer() = default;

  template <class... Parts>
  [[noreturn]] static void refuse(const Parts&... message) {
    fail("CellBuilder", message...);
  }

  [[nodiscard]] Graph& graph() const { return *graph_; }
  [[nodiscard]] std::string name_of(Slice slice) const { return describe(*graph_, slice); }

  [[nodiscard]] TRAINKERN_DETAIL_COLD Slice slice_of(const CellValue& value) const {
    const Tracer owner(value);
    if (owner.graph_ != graph_) refuse(owner.name_of(value.slice_), " belongs to the definition of another cell");
    return value.slice_;
  }

  [[nodiscard]] TRAINKERN_DETAIL_COLD CellValue value_of(Slice slice) const {
    CellValue value;
    value.graph_ = graph_;
    value.slice_ = slice;
    return value;
  }

  /// A value of one column is broadcast. Any other stays as it is.
  [[nodiscard]] TRAINKERN_DETAIL_COLD Slice widened(CellOperand operand, Index width) const {
    if (operand.value == nullptr) {
      if (std::isnan(operand.number)) refuse("a number in the equations is NaN");
      return graph_->add_number(operand.number, width);
    }
    const Slice slice = slice_of(*operand.value);
    return slice.width == 1 && width > 1 ? graph_->add(Operation::broadcast, width, {slice}) : slice;
  }

 private:
  std::shared_ptr<Graph> graph_;
};

TRAINKERN_DETAIL_COLD inline CellValue trace(Operation operation, const CellValue& a, double number = 0) {
  const Tracer tracer(a);
  const Index width = operation == Operation::row_sum ? 1 : a.width();
  const Slice result = tracer.graph().add(operation, width, {tracer.slice_of(a)});
  tracer.graph().node(result.node).number = number;
  return tracer.value_of(result);
}

/// Records an operation of two operands, at least one of which is a value.
TRAINKERN_DETAIL_COLD inline CellValue trace_pair(Operation operation, CellOperand a, CellOperand b) {
  const Tracer tracer(a.value != nullptr ? *a.value : *b.value);
  const auto width_of = [](CellOperand operand) { return operand.value != nullptr ? operand.value->width() : 1; };
  const Index width = std::max(width_of(a), width_of(b));
  const Slice left = tracer.widened(a, width), right = tracer.widened(b, width);
  if (left.width != right.width) {
    Tracer::refuse("the operands of ", spelling_of(operation), " have unequal widths: ", tracer.name_of(left), " has ",
                   left.width, " columns, and ", tracer.name_of(right), " has ", right.width);
  }
  return tracer.value_of(tracer.graph().add(operation, width, {left, right}));
}

/// Two values, or a value and a number.
template <class A, class B>
concept CellOperands = (std::same_as<A, CellValue> && (std::same_as<B, CellValue> || std::is_arithmetic_v<B>)) ||
                       (std::is_arithmetic_v<A> && std::same_as<B, CellValue>);

template <class T>
CellOperand operand_of(const T& operand) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<double>(operand);
  } else {
    return operand;
  }
}

}  // namespace detail

TRAINKERN_DETAIL_COLD inline CellValue CellValue::columns(Index first, Index count) const {
  const detail::Tracer tracer(*this);
  if (first < 0 || count < 1 || count > width() - first) {
    detail::Tracer::refuse("cannot take ", count, " columns from column ", first, " of ", tracer.name_of(slice_),
                           ", which has ", width());
  }
  return tracer.value_of(slice_.part(first, count));
}

/// Arithmetic on two values, or on a value and a number, column by column.
/// @{
template <class A, class B>
requires detail::CellOperands<A, B> CellValue operator+(const A& a, const B& b) {
  return detail::trace_pair(detail::Operation::add, detail::operand_of(a), detail::operand_of(b));
}
template <class A, class B>
requires detail::CellOperands<A, B> CellValue operator-(const A& a, const B& b) {
  return detail::trace_pair(detail::Operation::subtract, detail::operand_of(a), detail::operand_of(b));
}
template <class A, class B>
requires detail::CellOperands<A, B> CellValue operator*(const A& a, const B& b) {
  return detail::trace_pair(detail::Operation::multiply, detail::operand_of(a), detail::operand_of(b));
}
template <class A, class B>
requires detail::CellOperands<A, B> CellValue operator/(const A& a, const B& b) {
  return detail::trace_pair(detail::Operation::divide, detail::operand_of(a), detail::operand_of(b));
}
inline CellValue operator-(const CellValue& a) { return 0 - a; }
/// @}

/// The larger and the smaller of the two. They pass NaN on, and equal operands get half of the gradient each.
/// @{
inline CellValue max(const CellValue& a, const CellValue& b) {
  return detail::trace_pair(detail::Operation::max, a, b);
}
inline CellValue max(const CellValue& a, double b) { return detail::trace_pair(detail::Operation::max, a, b); }
inline CellValue max(double a, const CellValue& b) { return max(b, a); }
inline CellValue min(const CellValue& a, const CellValue& b) {
  return detail::trace_pair(detail::Operation::min, a, b);
}
inline CellValue min(const CellValue& a, double b) { return detail::trace_pair(detail::Operation::min, a, b); }
inline CellValue min(double a, const CellValue& b) { return min(b, a); }
/// @}

/// Functions of each element. softplus is log(1 + exp(a)), and silu is a * sigmoid(a).
/// @{
inline CellValue tanh(const CellValue& a) { return detail::trace(detail::Operation::tanh, a); }
inline CellValue sigmoid(const CellValue& a) { return detail::trace(detail::Operation::sigmoid, a); }
inline CellValue relu(const CellValue& a) { return detail::trace(detail::Operation::relu, a); }
inline CellValue hard_sigmoid(const CellValue& a) { return detail::trace(detail::Operation::hard_sigmoid, a); }
inline CellValue exp(const CellValue& a) { return detail::trace(detail::Operation::exp, a); }
inline CellValue log(const CellValue& a) { return detail::trace(detail::Operation::log, a); }
inline CellValue sqrt(const CellValue& a) { return detail::trace(detail::Operation::sqrt, a); }
inline CellValue softplus(const CellValue& a) { return detail::trace(detail::Operation::softplus, a); }
inline CellValue log_sigmoid(const CellValue& a) { return -softplus(-a); }
inline CellValue silu(const CellValue& a) { return a * sigmoid(a); }
inline CellValue abs(const CellValue& a) { return max(a, -a); }
/// @}

/// An activation that is chosen at run time. Throws Error for gelu, since cells have only gelu_tanh.
TRAINKERN_DETAIL_COLD inline CellValue activate(Activation activation, const CellValue& a) {
  switch (activation) {
    case Activation::tanh:
      return tanh(a);
    case Activation::sigmoid:
      return sigmoid(a);
    case Activation::relu:
      return relu(a);
    case Activation::hard_sigmoid:
      return hard_sigmoid(a);
    case Activation::silu:
      return silu(a);
    case Activation::gelu_tanh:
      return a * sigmoid(a * (detail::GeluTanh::cubic * a * a + detail::GeluTanh::linear));
    case Activation::gelu:
      detail::Tracer::refuse("a cell cannot compute the exact gelu: use Activation::gelu_tanh");
    case Activation::linear:
      break;
  }
  return a;
}

/// The layer or RMS norm of each row, without a gain or a bias. Throws Error if epsilon is negative or not finite.
TRAINKERN_DETAIL_COLD inline CellValue normalize(const CellValue& a, CellNorm norm = {}) {
  using detail::Operation;
  detail::Check{"CellBuilder"}.finite_and_not_negative("the epsilon of normalize", norm.epsilon);
  return detail::trace(norm.kind == Norm::layer ? Operation::layer_norm : Operation::rms_norm, a, norm.epsilon);
}

/// One column: the sum of each row.
inline CellValue row_sum(const CellValue& a) { return detail::trace(detail::Operation::row_sum, a); }

/// Repeats a value of one column. Throws Error if it has more, or if width is below 1.
TRAINKERN_DETAIL_COLD inline CellValue broadcast(const CellValue& column, Index width) {
  const detail::Tracer tracer(column);
  if (column.width() != 1 || width < 1) {
    detail::Tracer::refuse("cannot broadcast ", tracer.name_of(tracer.slice_of(column)), " of ", column.width(),
                           " columns to ", width, ": it must have one");
  }
  return tracer.value_of(tracer.widened(column, width));
}

/// Cuts a value into equally wide parts. Throws Error unless their number divides its width.
TRAINKERN_DETAIL_COLD inline std::vector<CellValue> split(const CellValue& a, Index count) {
  const detail::Tracer tracer(a);
  if (count < 1 || a.width() % count != 0) {
    detail::Tracer::refuse("cannot split ", tracer.name_of(tracer.slice_of(a)), " of ", a.width(), " columns into ",
                           count, " equal parts");
  }
  std::vector<CellValue> parts(static_cast<std::size_t>(count));
  const Index width = a.width() / count;
  for (Index i = 0; i < count; ++i) parts[static_cast<std::size_t>(i)] = a.columns(i * width, width);
  return parts;
}

/// The same for a structured binding: `const auto [z, r] = split<2>(gates);`
template <std::size_t count>
TRAINKERN_DETAIL_COLD std::array<CellValue, count> split(const CellValue& a) {
  const std::vector<CellValue> parts = split(a, Index{count});
  std::array<CellValue, count> fixed;
  for (std::size_t i = 0; i < count; ++i) fixed[i] = parts[i];
  return fixed;
}

/// Values side by side. Throws Error if there are none.
TRAINKERN_DETAIL_COLD inline CellValue concatenate(std::span<const CellValue> parts) {
  if (parts.empty()) detail::Tracer::refuse("concatenate needs at least one value");
  const detail::Tracer tracer(parts[0]);
  std::vector<detail::Slice> slices(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i) slices[i] = tracer.slice_of(parts[i]);
  return tracer.value_of(tracer.graph().add_concatenation(slices));
}

/// The same for a list in braces.
inline CellValue concatenate(std::initializer_list<CellValue> parts) {
  return concatenate(std::span(parts.begin(), parts.size()));
}

/// The same without the braces.
template <std::same_as<CellValue>... Rest>
CellValue concatenate(const CellValue& first, const Rest&... rest) {
  return concatenate({first, rest...});
}

}  // namespace trainkern
