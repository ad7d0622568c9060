#pragma once

#include <trainkern/module/parameter.hpp>

#include "kernels/instance.hpp"

namespace trainkern {

TEST_KERNEL(class Parameter<double>);
TEST_KERNEL(class Parameter<Eigen::half>);
TEST_KERNEL(class Parameter<Eigen::bfloat16>);

namespace detail {

TEST_KERNEL(class Gradient<double>);
TEST_KERNEL(double largest_magnitude_on(Isa, const double*, Index));
TEST_KERNEL(void update_weights_by_any_rule<double>(AnyRule, WeightUpdates, Range, Isa));
TEST_KERNEL(void update_weights_by_any_rule<Eigen::half>(AnyRule, WeightUpdates, Range, Isa));
TEST_KERNEL(void update_weights_by_any_rule<Eigen::bfloat16>(AnyRule, WeightUpdates, Range, Isa));

}  // namespace detail
}  // namespace trainkern
