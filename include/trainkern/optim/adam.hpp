#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "trainkern/module/parameter.hpp"
#include "trainkern/optim/keyed_table.hpp"
#include "trainkern/sparse/lazy_adam.hpp"

namespace trainkern {
namespace detail {

/// What Adam holds for a parameter, from the first step in which that has a gradient.
struct ParameterSlots {
  std::weak_ptr<const void> owner;  ///< It also keeps the parameter's address from being reused.
  std::int64_t step_count = 0;
  bool dense = false;  ///< It has had a dense gradient, so from now on every row moves.
  std::tuple<std::optional<AdamSlots<float>>, std::optional<AdamSlots<double>>> moments = {};

  template <class T>
  explicit ParameterSlots(const Parameter<T>& parameter) : owner(identity_of(parameter)) {
    std::get<std::optional<AdamSlots<Compute<T>>>>(moments).emplace(parameter.rows(), parameter.cols());
  }

  template <class T>
  [[nodiscard]] AdamSlots<Compute<T>>& of() {
    return *std::get<std::optional<AdamSlots<Compute<T>>>>(moments);
  }
  template <class T>
  [[nodiscard]] const AdamSlots<Compute<T>>& of() const {
    return *std::get<std::optional<AdamSlots<Compute<T>>>>(moments);
  }
};

struct AdamState;

}  // namespace detail

/// Adam over a whole Module: dense parameters in full, embeddings and hash tables lazily.
///
/// The update is LazyAdam's, with a step count for each parameter. One that is frozen, or has never had a
/// gradient, gets no update, decay or count. One with both kinds of gradient steps densely on their sum. The
/// module may gain and lose parameters between steps, and must outlive the optimizer.
class Adam {
 public:
  /// Throws Error on an option out of range.
  explicit Adam(Module& module, const AdamOptions& options = {})
      : module_(&module), factors_(detail::checked({"Adam"}, options)) {}

  /// Leaves the gradients as they are: see zero_grads. Throws Error, with nothing changed, if a sparse
  /// gradient names a row that its parameter lacks.
  template <class = void>  // so that only a file that calls it compiles the kernels for every scalar type
  void step(const Context& context = {}) {
    detail::check_context("Adam::step", context);
    std::erase_if(slots_, [](const auto& entry) { return entry.second.owner.expired(); });
    module_->for_each_parameter([&](const std::string& path, auto& parameter) { prepare(path, parameter); });
    std::uint64_t position = 0;
    module_->for_each_parameter([&](auto& parameter) { update(parameter, position++, context); });
    detail::for_each_keyed_table(*module_, [&](detail::KeyedTable& table) {
      if (table.trainable()) table.step_with(options(), context);
    });
  }

  /// Each throws Error on a value out of range, with nothing changed.
  void set_options(const AdamOptions& options) {
    factors_ = detail::AdamFactors(detail::checked({"Adam::set_options"}, options));
  }
  void set_learning_rate(double learning_rate) {
    set_options(detail::with_learning_rate({"Adam::set_learning_rate"}, options(), learning_rate));
  }

  [[nodiscard]] const AdamOptions& options() const { return factors_.options(); }
  [[nodiscard]] const Module& module() const { return *module_; }

  /// The steps that have updated a parameter.
  template <class T>
  [[nodiscard]] std::int64_t step_count(const Parameter<T>& parameter) const {
    const auto found = slots_.find(key_of(parameter));
    return found == slots_.end() ? 0 : found->second.step_count;
  }

 private:
  friend struct detail::AdamState;
  using SlotMap = std::unordered_map<const void*, detail::ParameterSlots>;

  template <class T>
  static const void* key_of(const Parameter<T>& parameter) {
    return detail::identity_of(parameter).get();
  }

  /// The checks and the large allocations, which come before any update.
  template <class T>
  void prepare(const std::string& path, Parameter<T>& parameter) {
    if (!parameter.trainable()) return;
    const detail::Check check{"Adam::step"};
    if (parameter.has_sparse_grad()) {
      for (const std::int64_t id : parameter.sparse_grad().ids()) {
        check.that(id >= 0 && id < parameter.rows(), "the gradient of ", path, " has the id ", id, ", but there are ",
                   parameter.rows(), " rows");
      }
    }
    if (!parameter.has_grad() && !parameter.has_sparse_grad() && step_count(parameter) == 0) return;
    detail::ParameterSlots& slots = slots_.try_emplace(key_of(parameter), parameter).first->second;
    detail::next_step(check, slots.step_count);
    if (slots.dense) static_cast<void>(parameter.grad());  // a resumed model may not have asked for it yet
  }

  template <class T>
  void update(Parameter<T>& parameter, std::uint64_t position, const Context& context) {
    const auto found = slots_.find(key_of(parameter));
    if (!parameter.trainable() || found == slots_.end()) return;
    detail::ParameterSlots& slots = found->second;
    const auto weights = parameter.edit();
    const detail::AdamTable<T> table = slots.of<T>().beside(weights.view());
    LazyAdamStep next{.step = slots.step_count + 1, .options = options(), .unique_ids = true};
    next.options.rounding_seed ^= detail::hash_key(static_cast<std::int64_t>(position));
    slots.dense = parameter.has_grad();
    if (slots.dense) {
      detail::update_dense({factors_, next.step, next.options.rounding_seed}, table, whole_gradient(parameter),
                           context);
    } else {
      const auto& gradient = parameter.sparse_grad();
      detail::step_table({"Adam::step"}, table, gradient.ids(), gradient.values(), next, factors_, workspace_, context);
    }
    slots.step_count = next.step;
  }

  template <class T>
  MatrixView<const Compute<T>> whole_gradient(const Parameter<T>& parameter) {
    if (!parameter.has_sparse_grad()) return parameter.grad();
    Compute<T>* sum = nullptr;
    detail::Arena::allocate(workspace_, [&](detail::Arena& arena) { sum = arena.take<Compute<T>>(parameter.size()); });
    std::copy_n(parameter.grad().data(), parameter.size(), sum);
    const auto ids = parameter.sparse_grad().ids();
    const auto values = parameter.sparse_grad().values();
    for (Index i = 0; i < ids.size(); ++i)
      detail::add_elements(sum + ids[i] * values.cols(), detail::row_data(values, i), values.cols());
    return {sum, parameter.rows(), parameter.cols()};
  }

  Module* module_;
  detail::AdamFactors factors_;
  SlotMap slots_;
  Workspace workspace_;
};

}  // namespace trainkern
