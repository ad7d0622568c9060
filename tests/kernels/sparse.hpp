#pragma once

#include <cstdint>
#include <span>
#include <trainkern/sparse.hpp>

#include "kernels/instance.hpp"

namespace trainkern::detail {

#define TEST_UPDATE(T, Rule, Rows) \
  TEST_KERNEL(void update_batch<T>(const Rule&, const SparseBatch<Compute<T>>&, const Rows<T>&, const Context&))

TEST_UPDATE(float, AdagradRule, KeyedSlots);
TEST_UPDATE(float, RowwiseAdagradRule, KeyedSlots);
TEST_UPDATE(float, SgdRule, KeyedSlots);
TEST_UPDATE(double, AdamRule, SlottedTables);
TEST_UPDATE(double, AdamRule, KeyedSlots);
TEST_UPDATE(double, SgdRule, SlottedTables);
TEST_UPDATE(double, SgdRule, KeyedSlots);
TEST_UPDATE(Eigen::half, AdamRule, SlottedTables);
TEST_UPDATE(Eigen::half, AdamRule, KeyedSlots);
TEST_UPDATE(Eigen::bfloat16, AdagradRule, SlottedTables);
TEST_UPDATE(Eigen::bfloat16, SgdRule, SlottedTables);
TEST_UPDATE(Eigen::bfloat16, AdamRule, SlottedTables);
TEST_UPDATE(Eigen::bfloat16, AdamRule, KeyedSlots);
TEST_UPDATE(Eigen::bfloat16, RowwiseAdagradRule, SlottedTables);
TEST_UPDATE(Eigen::bfloat16, RowwiseAdagradRule, KeyedSlots);
#undef TEST_UPDATE

#define TEST_POOL(T, Out, Offset)                                                                        \
  TEST_KERNEL(void pool_range(MatrixView<const T>, const Bags<Compute<T>, std::int64_t, Offset>&, Range, \
                              MatrixView<Out>, Isa))

TEST_POOL(float, float, std::int64_t);
TEST_POOL(double, double, std::int64_t);
TEST_POOL(Eigen::bfloat16, float, std::int64_t);
TEST_POOL(Eigen::bfloat16, Eigen::bfloat16, std::int32_t);
#undef TEST_POOL

#define TEST_DOT(T, D)                                                                                               \
  TEST_KERNEL(void dot_range(MatrixView<const T>, const Bags<Compute<T>, std::int64_t>&, Range, MatrixView<const D>, \
                             Compute<T>*, Isa))

TEST_DOT(float, float);
TEST_DOT(double, double);
TEST_DOT(Eigen::bfloat16, float);
TEST_DOT(Eigen::bfloat16, Eigen::bfloat16);
#undef TEST_DOT

TEST_KERNEL(void add_bag_gradients(const Bags<double, std::int64_t>&, MatrixView<const double>, MatrixView<const Index>,
                                   Index, SparseGradient<double>&, const Context&));
TEST_KERNEL(void gather_all(const KeyedWeights<Eigen::bfloat16>&, MatrixView<float>, const Context&));
TEST_KERNEL(void gather_all(const KeyedWeights<Eigen::bfloat16>&, MatrixView<Eigen::bfloat16>, const Context&));
TEST_KERNEL(void gather_all(const KeyedWeights<double>&, MatrixView<double>, const Context&));
TEST_KERNEL(void gather_all(const NamedRows<Eigen::bfloat16, std::int32_t>&, MatrixView<float>, const Context&));
TEST_KERNEL(void gather_all(const NamedRows<Eigen::bfloat16, std::int64_t>&, MatrixView<float>, const Context&));
TEST_KERNEL(void gather_into_columns(const NamedRows<Eigen::bfloat16, std::int64_t>&, Range, MatrixView<float>, Index,
                                     Isa));
TEST_KERNEL(void sum_groups_on(Isa, MatrixView<const float>, IdGroups, Range, const Index*, MatrixView<float>, float*));
TEST_KERNEL(struct BagGradient<float>);
TEST_KERNEL(double copy_bag_rows(MatrixView<const double>, std::span<const TableColumns<double>>, const Context&));
TEST_KERNEL(double copy_bag_rows(MatrixView<const Eigen::bfloat16>, std::span<const TableColumns<float>>,
                                 const Context&));

}  // namespace trainkern::detail
