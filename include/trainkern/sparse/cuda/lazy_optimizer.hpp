#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <type_traits>
#include <utility>
#include <vector>

#include "trainkern/sparse/cuda/checks.hpp"
#include "trainkern/sparse/cuda/optimizer.hpp"
#include "trainkern/sparse/cuda/sparse_gradient.hpp"

namespace trainkern {
namespace detail::gpu {

/// A Batch of ids with a row of gradients for each. The padding rows, which are in ascending order, get no key.
template <class Id>
struct IdsWithGradients {
  VectorView<const Id> ids;
  MatrixView<const float> grads;
  VectorView<const std::int64_t> padding_rows;

  [[nodiscard]] __device__ Fragment gradient(Place at) const { return load(grads, at); }

  [[nodiscard]] __device__ std::int64_t key_at(Index position) const {
    const std::int64_t id = ids[position];
    for (Range rest{0, padding_rows.size()}; rest.size() > 0;) {
      const Index middle = rest.begin + rest.size() / 2;
      if (padding_rows[middle] == id) return no_row;
      rest = padding_rows[middle] < id ? Range{middle + 1, rest.end} : Range{rest.begin, middle};
    }
    return id;
  }
};

}  // namespace detail::gpu

namespace cuda {

/// The host's LazyOptimizer, for a table of float or a 16-bit type. It moves but does not copy.
template <class T, class Options>
class LazyOptimizer : public detail::gpu::Optimizer<T, detail::RuleFor<Options>> {
  using Rule = detail::RuleFor<Options>;
  using Call = detail::gpu::Call;
  static constexpr const char* name = std::is_same_v<Options, AdamOptions> ? "cuda::LazyAdam" : "cuda::LazyOptimizer";

 public:
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  LazyOptimizer(Index rows, Index cols, const Options& options = {})
      : detail::gpu::Optimizer<T, Rule>(rows, cols, options, name) {
    if (Rule::kind.has_row_counts) this->slots_.reserve_row_counts();
  }

  /// Updates the rows that ids name, as on the host. table is rows x cols, and grads is ids x cols.
  ///
  /// Throws Error on a bad shape or an overlap. A bad id, or a row's sum that is not finite, stops the call.
  template <class Id>
  void step(MatrixView<T> table, VectorView<Id> ids, MatrixView<const float> grads, const Context& context = {}) {
    using namespace detail::gpu;
    run({{name, "step"}, context}, table, input_ids(ids), unwrap(grads), /*unique_ids=*/false);
  }

  /// The same, on a gradient whose equal ids have been merged already.
  void step(MatrixView<T> table, const SparseGradient& gradient, const Context& context = {}) {
    using namespace detail::gpu;
    run({{name, "step"}, context}, table, unwrap(gradient.ids()), unwrap(gradient.values()), /*unique_ids=*/true);
  }

  /// Replaces the set of rows that steps leave alone, from ids of the host. It waits, and a graph that holds a step
  /// must then be captured again. Throws Error on a row outside the table.
  template <class Ids = std::initializer_list<std::int64_t>>
  void set_padding_rows(const Ids& ids, const Context& context = {}) {
    const Call call({name, "set_padding_rows"}, context);
    std::vector<std::int64_t> sorted(std::begin(ids), std::end(ids));
    detail::check_padding_rows(call.check, trainkern::VectorView<const std::int64_t>(sorted), this->rows());
    std::sort(sorted.begin(), sorted.end());
    Vector<std::int64_t> rows(std::ssize(sorted));
    call.transfer_bytes(rows.data(), sorted.data(), rows.size() * detail::size_of<std::int64_t>,
                        cudaMemcpyHostToDevice);
    padding_rows_ = std::move(rows);
  }

  /// The updates that each row has had under BiasCorrection::per_row. Absent for a rule without that option.
  [[nodiscard]] VectorView<std::int64_t> row_counts() { return this->slots_.row_counts(); }
  [[nodiscard]] VectorView<const std::int64_t> row_counts() const { return this->slots_.row_counts(); }

 private:
  template <class Id>
  void run(Call call, MatrixView<T> table, trainkern::VectorView<const Id> ids,
           trainkern::MatrixView<const float> grads, bool unique_ids) {
    using namespace detail::gpu;
    call.check.given("ids", ids);
    const OneTable<Element<T>> tables{this->checked_table(call.check, table, ids.size(), grads)};
    detail::gpu::Merge merge(call, ids.size(), this->rows(), this->cols(), unique_ids);
    StepPlan<Rule>* plan = nullptr;
    call.allocate([&](detail::Arena& arena) {
      merge.allocate(arena);
      plan = arena.take<StepPlan<Rule>>(1);
    });

    check_bags_on_device(call, tables, detail::Bags<float, Id>{.ids = ids});
    const IdsWithGradients<Id> batch{.ids = ids, .grads = grads, .padding_rows = unwrap(padding_rows_)};
    const auto gradient = merged_gradient(tables, merge, batch);
    this->start_step(call, gradient, plan);
    detail::gpu::update_rows(call, gradient, plan);
  }

  Vector<std::int64_t> padding_rows_;
};

/// The host's LazyAdam.
template <class T>
using LazyAdam = LazyOptimizer<T, AdamOptions>;

}  // namespace cuda
}  // namespace trainkern
