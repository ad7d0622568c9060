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

/// The ids of a batch, with -1 in place of the padding rows, which are in ascending order.
template <class Id>
struct TrainedIds {
  VectorView<const Id> ids;
  VectorView<const std::int64_t> padding_rows;

  __device__ std::int64_t operator()(Index position) const {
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

using trainkern::AdagradOptions;
using trainkern::AdamOptions;
using trainkern::RowwiseAdagradOptions;
using trainkern::SgdOptions;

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
    if (Rule::kind.has_row_counts) row_counts_ = Vector<std::int64_t>(rows);
  }

  /// Updates the rows that ids name, as on the host. A bad id, or a row's sum that is not finite, stops the call.
  template <class Id>
  void step(MatrixView<T> table, VectorView<Id> ids, MatrixView<const float> grads, const Context& context = {}) {
    using namespace detail::gpu;
    run({{name, "step"}, context}, table, input_ids(ids), unwrap(grads), /*unique_ids=*/false);
  }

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
  [[nodiscard]] VectorView<std::int64_t> row_counts() { return row_counts_; }
  [[nodiscard]] VectorView<const std::int64_t> row_counts() const { return row_counts_; }

 private:
  template <class Id>
  void run(Call call, MatrixView<T> table, trainkern::VectorView<const Id> ids,
           trainkern::MatrixView<const float> grads, bool unique_ids) {
    using namespace detail::gpu;
    call.check.given("ids", ids);
    const auto weights = this->checked_weights(call.check, table, ids.size(), grads, unwrap(row_counts()));
    detail::gpu::Merge merge(call, ids.size(), this->rows(), this->cols(), unique_ids);
    StepPlan<Rule>* plan = nullptr;
    call.allocate([&](detail::Arena& arena) {
      merge.allocate(arena);
      plan = arena.take<StepPlan<Rule>>(1);
    });

    check_ids_on_device(call, ids, this->rows());
    const StoredRows source{grads};
    const Segments segments = merge.run(TrainedIds<Id>{.ids = ids, .padding_rows = unwrap(padding_rows_)}, source);
    this->start_step(call, segments, source, plan);
    const UpdateRow<Element<T>, Rule> kernel{
        .table = weights, .segments = segments, .grads = source, .step_plan = plan};
    call.for_teams(ids.size(), warp_team_for(this->cols()), kernel);
  }

  Vector<std::int64_t> padding_rows_, row_counts_;
};

/// The host's LazyAdam.
template <class T>
using LazyAdam = LazyOptimizer<T, AdamOptions>;

}  // namespace cuda
}  // namespace trainkern
