#pragma once

#include "trainkern/core/context.hpp"
#include "trainkern/module/module.hpp"
#include "trainkern/sparse/adam_options.hpp"

namespace trainkern::detail {

/// A Module whose weights, gradient and slots are not Parameters: what Adam and clipping need of a hash table.
class KeyedTable : public Module {
 public:
  [[nodiscard]] virtual double squared_grad_norm() const = 0;
  virtual void scale_grad(double factor) = 0;
  virtual void zero_grad() = 0;
  /// The table takes these options over, but for its own bias correction and seed.
  virtual void step_with(const AdamOptions& options, const Context& context) = 0;
};

/// Calls visit(table) for each KeyedTable of a tree, with the tree's constness.
template <class Root, class Visit>
void for_each_keyed_table(Root& root, const Visit& visit) {
  root.for_each_module([&](Root& module) {
    if (auto* table = dynamic_cast<ConstLike<Root, KeyedTable>*>(&module)) visit(*table);
  });
}

}  // namespace trainkern::detail
