#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "trainkern/module/gradient.hpp"

namespace trainkern {
namespace detail {

struct TrainableAccess;

/// The callback of update_rows, for each type that arithmetic is done in.
class RowVisitor {
 public:
  template <class Update>
  explicit RowVisitor(Update& update) {
    constexpr bool takes_float = std::is_constructible_v<Callback<float>, std::reference_wrapper<Update>>;
    constexpr bool takes_double = std::is_constructible_v<Callback<double>, std::reference_wrapper<Update>>;
    static_assert(takes_float || takes_double, "update_rows calls update(id, weights, gradient), with two VectorViews");
    if constexpr (takes_float) std::get<Callback<float>>(callbacks_) = std::ref(update);
    if constexpr (takes_double) std::get<Callback<double>>(callbacks_) = std::ref(update);
  }

  /// Visits a row of any storage type. 16-bit weights go through `staged`, and are rounded as a rule's `step` would.
  template <class T>
  void visit_stored(std::int64_t id, VectorView<T> weights, const Compute<T>* gradient, const RuleStep& step,
                    Buffer<Compute<T>>& staged) {
    const auto& visit = std::get<Callback<Compute<T>>>(callbacks_);
    if (!visit)
      fail("Trainable::update_rows", "the update does not take rows of ",
           std::is_same_v<T, double> ? "double" : "float");
    const VectorView<const Compute<T>> gradient_row(gradient, weights.size());
    if constexpr (SixteenBit<T>) {
      staged.resize_for_overwrite(weights.size());
      convert_elements(weights.data(), weights.size(), staged.data());
      visit(id, VectorView<float>(staged.data(), staged.size()), gradient_row);
      portable::round_row(VectorView<const float>(staged.data(), staged.size()), weights.data(), id, step);
    } else {
      visit(id, weights, gradient_row);
    }
  }

 private:
  template <class C>
  using Callback = std::function<void(std::int64_t, VectorView<C>, VectorView<const C>)>;

  std::tuple<Callback<float>, Callback<double>> callbacks_;
};

/// Where a sparse part cancels a dense one, rounding may leave less than 0.
inline double finish_squared_norm(ElementPass<>& pass) {
  const double sum = pass.finish();
  return sum < 0 ? 0 : sum;
}

inline void check_no_other_optimizer(const Check& check, std::string_view path, const AnyGradient& gradient) {
  check.that(gradient.optimizer.expired(), "another optimizer steps ", path,
             ", perhaps through a tie or a shared module: let only one of them reach it, or destroy the earlier one");
}

}  // namespace detail

/// What an optimizer steps: a Parameter of any scalar type, or a hash table. Module::for_each_trainable walks them.
class Trainable {
 public:
  Trainable(const Trainable&) = delete;
  Trainable& operator=(const Trainable&) = delete;

  /// False while it is frozen.
  [[nodiscard]] virtual bool trainable() const = 0;

  /// The L2 norm of the whole gradient, dense and sparse, and its square. Asking never changes training.
  [[nodiscard]] double grad_norm(const Context& context = {}) const { return std::sqrt(squared_grad_norm(context)); }
  [[nodiscard]] double squared_grad_norm(const Context& context = {}) const {
    detail::ElementPass pass(model_context(context));
    any_gradient().add_squared_norm(pass);
    return detail::finish_squared_norm(pass);
  }

  /// Multiplies the whole gradient by `factor`. Throws Error, with nothing changed, unless the factor is finite.
  void scale_grad(double factor, const Context& context = {}) {
    detail::Check{"Trainable::scale_grad"}.that(std::isfinite(factor), "factor is ", factor, ", but must be finite");
    detail::ElementPass pass(model_context(context));
    any_gradient().scale(factor, pass);
    pass.finish();
  }

  /// One step of an optimizer of your own: calls update(id, weights, gradient) for each row that has a gradient.
  ///
  /// The id is a row number or a key. weights is a VectorView of float or double, to be written, and gradient a const
  /// one; 16-bit weights come as float, and are then rounded stochastically. A dense gradient gives every row, and a
  /// vector is one row. A weight that is frozen or has no gradient gives none.
  ///
  /// Before the first call it throws NonFiniteGradient if the gradient or its square is not finite, and Error if a
  /// sparse gradient names a row that is not there, if another optimizer steps the weight, or if `update` does not
  /// take its type.
  template <class Update>
  void update_rows(Update&& update) {
    const detail::Check check{"Trainable::update_rows"};
    detail::AnyGradient& gradient = any_gradient();
    if (!trainable() || gradient.kind() == detail::GradientKind::none) return;
    detail::check_no_other_optimizer(check, "this weight", gradient);
    const detail::GradientRows rows = gradient.rows_for_step(check, "this weight", model_context({}));
    gradient.check_finite(check, rows);
    detail::RowVisitor visitor(update);
    visit_rows(rows, visitor);
    gradient.mark_used();
  }

 protected:
  Trainable() = default;
  ~Trainable() = default;

 private:
  friend struct detail::TrainableAccess;

  [[nodiscard]] virtual detail::AnyGradient& any_gradient() const = 0;
  /// The effective context of the module that has it.
  [[nodiscard]] virtual Context model_context(const Context& call) const = 0;
  virtual void visit_rows(const detail::GradientRows& gradient, detail::RowVisitor& visitor) = 0;
};

namespace detail {

struct TrainableAccess {
  static AnyGradient& gradient(const Trainable& weight) { return weight.any_gradient(); }
};

/// A hash table: each row has its optimizer slots beside it, laid out for one update rule.
class KeyedWeight : public Trainable {
 public:
  [[nodiscard]] virtual std::string_view rule_name() const = 0;
  /// Whether each MPI rank has a part of it, and not a copy.
  [[nodiscard]] virtual bool is_shard() const = 0;
  /// Its seed, or nothing while that may still be chosen.
  [[nodiscard]] virtual std::optional<std::uint64_t> settled_seed() const = 0;

  /// Does the checks and allocations of a step, so that run_step cannot fail. It reads only the two rates of `step`.
  virtual void prepare_step(const Check& check, std::string_view path, AnyRule rule, const RuleStep& step,
                            const Context& context) = 0;
  virtual void run_step(AnyRule rule, const Context& context) = 0;

 protected:
  ~KeyedWeight() = default;
};

}  // namespace detail
}  // namespace trainkern
