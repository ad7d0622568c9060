#pragma once

#include <cstddef>
#include <span>

#include "trainkern/module/gradient.hpp"
#include "trainkern/sparse/cpu/bags_step.hpp"

namespace trainkern::detail {

/// What the backward of an EmbeddingBagsLayer leaves for the optimizer.
template <class T>
class PendingBags final : public PendingBatch {
  using C = Compute<T>;

 public:
  void add_to(AnyGradient& gradient, Index table, const Context& context) const override;
  void prepare_step(std::span<const PendingUpdate> updates, const Check& check, bool check_finite,
                    const Context& context) override;
  void run_step(AnyRule rule, const Context& context) const override;
  void mark_rows(Index table, RowTracker& tracker) const override {
    tracker.mark_all(gradients[table].ids.data(), gradients[table].ids.size());
  }

  Workspace memory;
  const BagGradient<C>* gradients = nullptr;  ///< In `memory`, one for each table.
  Isa isa = Isa::portable;  ///< Of the backward. A merge uses it too, so that asking for the gradient changes no bit.

 private:
  Workspace scratch_;
  BagsStep<T> step_;
};

template <class T>
void PendingBags<T>::add_to(AnyGradient& gradient, Index table, const Context& context) const {
  gradients[table].add_to(static_cast<Gradient<C>&>(gradient).merged_rows(),
                          {.executor = context.executor, .isa = isa});
}

template <class T>
void PendingBags<T>::prepare_step(std::span<const PendingUpdate> updates, const Check& check, bool check_finite,
                                  const Context& context) {
  const auto update_of = [&](Index i) {
    const auto& [rows, path, weight] = updates[static_cast<std::size_t>(i)];
    return BagUpdate<T>{
        .gradient = gradients + rows->table, .table = weight.template slotted<T>(), .step = weight.step};
  };
  step_ = BagsStep<T>(std::ssize(updates), update_of, scratch_, context);
  if (!check_finite) return;
  for (Index i = 0; i < std::ssize(updates); ++i) {
    const PendingUpdate& update = updates[static_cast<std::size_t>(i)];
    const FiniteCheck finite{.function = check.function, .path = update.path, .limit = update.weight.gradient_limit};
    if (!step_.is_safe(i, finite)) step_.check_sums(i, finite);
  }
}

template <class T>
void PendingBags<T>::run_step(AnyRule rule, const Context& context) const {
  std::visit([&](const auto* typed_rule) { step_.run(*typed_rule, context); }, rule);
}

TRAINKERN_DETAIL_PRECOMPILED(class PendingBags<float>);

}  // namespace trainkern::detail
