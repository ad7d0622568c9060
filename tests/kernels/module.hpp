#pragma once

#include <trainkern/module/parameter.hpp>

#include "kernels/instance.hpp"

namespace trainkern {

TEST_KERNEL(class Parameter<double>);
TEST_KERNEL(class Parameter<Eigen::half>);
TEST_KERNEL(class Parameter<Eigen::bfloat16>);

}  // namespace trainkern
