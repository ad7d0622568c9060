#pragma once

#include <string_view>

#include "trainkern/sparse/cuda/rule_owner.hpp"
#include "trainkern/sparse/cuda/slots.hpp"
#include "trainkern/sparse/table_step.hpp"

namespace trainkern::detail::gpu {

/// An update rule with its slots, for one matrix that the caller owns: what lazy and dense steps share.
template <class T, class Rule>
class Optimizer : public RuleOwner<Optimizer<T, Rule>, T, Rule> {
 public:
  [[nodiscard]] Index rows() const { return slots_.rows(); }
  [[nodiscard]] Index cols() const { return slots_.cols(); }

  /// As on the host. They are writable so that a run can be resumed.
  [[nodiscard]] cuda::MatrixView<float> slot(std::string_view name) { return named(name); }
  [[nodiscard]] cuda::MatrixView<const float> slot(std::string_view name) const { return named(name); }
  [[nodiscard]] cuda::MatrixView<float> momentum() { return named("momentum"); }
  [[nodiscard]] cuda::MatrixView<float> velocity() { return named("velocity"); }
  [[nodiscard]] cuda::MatrixView<const float> momentum() const { return named("momentum"); }
  [[nodiscard]] cuda::MatrixView<const float> velocity() const { return named("velocity"); }

 protected:
  Optimizer(Index rows, Index cols, const typename Rule::Options& options, const char* name)
      : Optimizer::RuleOwner(options, name), slots_(rows, cols) {
    checked_size({name}, rows, cols);
    slots_.reserve_for(Rule(options));
  }

  /// Checks the shapes of a step, whose gradient has `count` rows.
  [[nodiscard]] Table<Element<T>> checked_table(const Check& check, cuda::MatrixView<T> weights, Index count,
                                                MatrixView<const float> grads) const {
    this->check_not_moved_from(check);
    const Table<Element<T>> table = slots_.with(unwrap(weights));
    check.required("table", table.weights, rows(), cols());
    const SlottedTable<Element<T>> views{
        .weights = table.weights, .slots = {table.slots[0], table.slots[1]}, .counts = unwrap(slots_.row_counts())};
    check_grads(check, Rule::kind, views, count, grads);
    return table;
  }

  DeviceSlots<Rule> slots_;

 private:
  friend class RuleOwner<Optimizer, T, Rule>;

  void prepare_for(const Call& /*call*/, const Rule& rule) { slots_.reserve_for(rule); }

  [[nodiscard]] cuda::MatrixView<float> named(std::string_view slot) const {
    return slots_.named({this->name_, "slot"}, slot);
  }
};

}  // namespace trainkern::detail::gpu
