#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "trainkern/module/gradient.hpp"

namespace trainkern {
namespace detail {

class AnyParameter;
struct TrainableAccess;

/// What a walk over a model hands each weight, for work that depends on where the weight keeps its values. A Parameter
/// adds itself. Any other weight makes its own arrangements, or refuses.
class WeightCollector {
 public:
  virtual void add(AnyParameter& parameter) = 0;

  Check check;
  std::string_view path;  ///< Of the weight at hand.

 protected:
  explicit WeightCollector(const FunctionName& function) : check{function} {}
  ~WeightCollector() = default;
};

/// The callback of update_rows, for each type that arithmetic is done in.
class RowVisitor {
 public:
  virtual void visit(std::int64_t id, VectorView<float> weights, VectorView<const float> gradient) = 0;
  virtual void visit(std::int64_t id, VectorView<double> weights, VectorView<const double> gradient) = 0;

  /// Visits a row of any storage type. 16-bit weights go through `staged`, and are rounded to nearest.
  template <class T>
  void visit_stored(std::int64_t id, VectorView<T> weights, const Compute<T>* gradient, Buffer<Compute<T>>& staged) {
    const VectorView<const Compute<T>> gradient_row(gradient, weights.size());
    if constexpr (SixteenBit<T>) {
      staged.resize_for_overwrite(weights.size());
      for (Index c = 0; c < weights.size(); ++c) staged[c] = static_cast<float>(weights[c]);
      visit(id, VectorView<float>(staged.data(), staged.size()), gradient_row);
      for (Index c = 0; c < weights.size(); ++c) weights[c] = static_cast<T>(staged[c]);
    } else {
      visit(id, weights, gradient_row);
    }
  }

 protected:
  ~RowVisitor() = default;
};

template <class Update>
class RowVisitorFor final : public RowVisitor {
 public:
  explicit RowVisitorFor(Update& update) : update_(update) {}

  void visit(std::int64_t id, VectorView<float> weights, VectorView<const float> gradient) override {
    call(id, weights, gradient);
  }
  void visit(std::int64_t id, VectorView<double> weights, VectorView<const double> gradient) override {
    call(id, weights, gradient);
  }

 private:
  template <class C>
  static constexpr bool takes = std::is_invocable_v<Update&, std::int64_t, VectorView<C>, VectorView<const C>>;
  static_assert(takes<float> || takes<double>, "update_rows calls update(id, weights, gradient), with two VectorViews");

  template <class C>
  void call(std::int64_t id, VectorView<C> weights, VectorView<const C> gradient) {
    if constexpr (takes<C>) {
      update_(id, weights, gradient);
    } else {
      fail("Trainable::update_rows", "the update does not take rows of ",
           std::is_same_v<C, float> ? "float" : "double");
    }
  }

  Update& update_;
};

}  // namespace detail

/// What an optimizer steps: a Parameter of any scalar type, or a hash table. Module::for_each_trainable walks them.
class Trainable {
 public:
  Trainable(const Trainable&) = delete;
  Trainable& operator=(const Trainable&) = delete;

  /// False while it is frozen.
  [[nodiscard]] virtual bool trainable() const = 0;

  /// The L2 norm of the whole gradient, dense and sparse, and its square. They allocate nothing and change nothing.
  [[nodiscard]] double grad_norm() const { return std::sqrt(squared_grad_norm()); }
  [[nodiscard]] double squared_grad_norm() const { return any_gradient().squared_norm(); }

  /// Throws Error, with nothing changed, unless the factor is finite.
  void scale_grad(double factor) {
    detail::Check{"Trainable::scale_grad"}.that(std::isfinite(factor), "factor is ", factor, ", but must be finite");
    any_gradient().scale(factor);
  }

  /// One step of an optimizer of your own: calls update(id, weights, gradient) for each row that has a gradient.
  ///
  /// The id is a row number or a key. weights is a VectorView of float or double, to be written, and gradient a const
  /// one; 16-bit weights come as float, and are then rounded to nearest. A dense gradient gives every row, and a vector
  /// is one row. A weight that is frozen or has no gradient gives none. Throws Error, before the first call, if a
  /// sparse gradient names a row that is not there, or if `update` does not take this weight's type.
  template <class Update>
  void update_rows(Update&& update) {
    if (!trainable() || !any_gradient().due(/*stepped_before=*/false)) return;
    any_gradient().check_ids({"Trainable::update_rows"}, "this weight");
    const detail::GradientRows gradient = any_gradient().rows_for_step(/*was_dense=*/false);
    detail::RowVisitorFor<std::remove_reference_t<Update>> visitor(update);
    visit_rows(gradient, visitor);
    any_gradient().note_step(gradient.dense);
  }

 protected:
  Trainable() = default;
  ~Trainable() = default;

 private:
  friend struct detail::TrainableAccess;

  [[nodiscard]] virtual detail::AnyGradient& any_gradient() const = 0;
  virtual void visit_rows(const detail::GradientRows& gradient, detail::RowVisitor& visitor) = 0;

  /// Does all of an optimizer's step that can fail, and leaves the update with it.
  virtual void join_step(detail::WeightCollector& step) = 0;
  /// Gives the values of which every MPI rank has a copy.
  virtual void join_replica(detail::WeightCollector& replica) = 0;
  /// Whether each rank has a part of it, and not a copy.
  [[nodiscard]] virtual bool is_shard() const { return false; }
};

namespace detail {

struct TrainableAccess {
  static AnyGradient& gradient(Trainable& weight) { return weight.any_gradient(); }
  static const AnyGradient& gradient(const Trainable& weight) { return weight.any_gradient(); }
  static void join_step(Trainable& weight, WeightCollector& step) { weight.join_step(step); }
  static void join_replica(Trainable& weight, WeightCollector& replica) { weight.join_replica(replica); }
  static bool is_shard(const Trainable& weight) { return weight.is_shard(); }
};

}  // namespace detail
}  // namespace trainkern
