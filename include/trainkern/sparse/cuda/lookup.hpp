#pragma once

// The host's lookups, on float and 16-bit tables. A bad id or offset stops the call.

#include "trainkern/sparse/cuda/bag_gradients.hpp"
#include "trainkern/sparse/cuda/checks.hpp"
#include "trainkern/sparse/cuda/pooling.hpp"
#include "trainkern/sparse/cuda/sparse_gradient.hpp"
#include "trainkern/sparse/lookup.hpp"

namespace trainkern {
namespace cuda {

using trainkern::Pooling;

/// As the host's PoolOptions<float>.
struct PoolOptions {
  Pooling pooling = Pooling::sum;
  VectorView<const float> weights = {};
  VectorView<float> d_weights = {};
  Index padding_row = -1;
};

}  // namespace cuda

namespace detail::gpu {

inline PoolOptions<float> unwrap(const cuda::PoolOptions& options) {
  return {.pooling = options.pooling,
          .weights = unwrap(options.weights),
          .d_weights = unwrap(options.d_weights),
          .padding_row = options.padding_row};
}

/// Each id as a bag of its own.
template <class T, class Id>
Bags<float, Scalar<Id>> checked_ids(const Check& check, cuda::MatrixView<T> table, cuda::VectorView<Id> ids) {
  check.given("table", table);
  check.given("ids", ids);
  return {.ids = input_ids(ids)};
}

/// Checks everything except the values of the ids and the offsets, which lie on the device.
template <class T, class Id, class Offset>
auto checked_bags(const Check& check, cuda::MatrixView<T> table, cuda::VectorView<Id> ids,
                  cuda::VectorView<Offset> offsets, const cuda::PoolOptions& options) {
  const auto bags = bags_of(checked_ids(check, table, ids).ids, input_ids(offsets), unwrap(options));
  bags.check_offset_count(check);
  bags.check_pooling(check);
  check_padding_row(check, bags.padding_row, table.rows());
  return bags;
}

template <class T, class Bags, class D>
void run_lookup_backward(Call& call, MatrixView<const T> table, const Bags& bags, MatrixView<const D> d_out,
                         cuda::SparseGradient& d_table, VectorView<float> d_weights) {
  const MatrixView<float> values = unwrap(d_table.values());
  check_d_weights(call.check, bags, d_weights);
  call.check.apart({{"d_weights", d_weights}}, {{"table", table}, {"d_out", d_out}, {"d_table", values}});
  check_d_out(call.check, table, bags, d_out, values, unwrap(d_table.ids()));
  Accumulation accumulation(call, d_table, bags.ids.size(), table.rows());
  BagGradients<OneTable<const T>, Bags, D> batch{.tables = one_table(table), .bags = bags, .d_out = d_out};
  call.allocate([&](Arena& arena) {
    accumulation.allocate(arena);
    batch.allocate(arena);
  });
  check_bags_on_device(call, batch.tables, bags);
  if (bags.ids.size() == 0) return;

  batch.fill_index(call);
  accumulation.add(batch);
  batch.write_d_weights(call, d_weights);
}

}  // namespace detail::gpu

namespace cuda {

/// out.row(i) = table.row(ids[i]), or zeros for id -1.
///
/// table is rows x cols, and out is ids x cols. Throws Error on a bad shape or if out overlaps an input. A bad id stops
/// the call.
template <class T, class Id, class Out>
void gather(MatrixView<T> table, VectorView<Id> ids, MatrixView<Out> out, const Context& context = {}) {
  using namespace detail::gpu;
  Call call("cuda::gather", context);
  const auto bags = checked_ids(call.check, table, ids);
  detail::check_out(call.check, input(table), bags, output(out));
  check_bags_on_device(call, one_table(input(table)), bags);
  const GatherRow<Scalar<T>, Scalar<Id>, Scalar<Out>> kernel{
      .table = input(table), .ids = bags.ids, .out = output(out)};
  for_fragments(call, out.rows(), out.cols(), kernel);
}

/// Adds d_out.row(i) to the gradient of row ids[i]. Of the table only the shape is used.
///
/// d_out is ids x cols. Throws Error on a bad shape. A bad id stops the call.
template <class T, class Id, class D>
void gather_backward(MatrixView<T> table, VectorView<Id> ids, MatrixView<D> d_out, SparseGradient& d_table,
                     const Context& context = {}) {
  using namespace detail::gpu;
  Call call("cuda::gather_backward", context);
  run_lookup_backward(call, input(table), checked_ids(call.check, table, ids), input(d_out), d_table, {});
}

/// out.row(b) = the sum, mean or max of the rows ids[offsets[b]], ..., ids[offsets[b + 1] - 1]. Offsets of {} mean
/// one id in each bag.
///
/// offsets has bags + 1 elements, and out is bags x cols. Throws Error on a bad shape, on weights without a sum, or if
/// out overlaps an input. A bad id or offset stops the call.
template <class T, class Id, class Offset = std::int64_t, class Out>
void pooled_lookup(MatrixView<T> table, VectorView<Id> ids, VectorView<Offset> offsets, MatrixView<Out> out,
                   const PoolOptions& options = {}, const Context& context = {}) {
  using namespace detail::gpu;
  Call call("cuda::pooled_lookup", context);
  const auto bags = checked_bags(call.check, table, ids, offsets, options);
  detail::check_out(call.check, input(table), bags, output(out));
  check_bags_on_device(call, one_table(input(table)), bags);
  pool_bags(call, one_table(input(table)), bags, output(out));
}

/// Adds the table's gradient to d_table, and overwrites options.d_weights.
///
/// d_out is bags x cols, and d_weights has one element per id. The other shapes and the errors are pooled_lookup's.
template <class T, class Id, class Offset = std::int64_t, class D>
void pooled_lookup_backward(MatrixView<T> table, VectorView<Id> ids, VectorView<Offset> offsets, MatrixView<D> d_out,
                            SparseGradient& d_table, const PoolOptions& options = {}, const Context& context = {}) {
  using namespace detail::gpu;
  Call call("cuda::pooled_lookup_backward", context);
  const auto bags = checked_bags(call.check, table, ids, offsets, options);
  run_lookup_backward(call, input(table), bags, input(d_out), d_table, output(options.d_weights));
}

}  // namespace cuda
}  // namespace trainkern
