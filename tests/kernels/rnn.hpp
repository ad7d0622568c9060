#pragma once

#include <trainkern/layers/recurrent/recurrent.hpp>

#include "kernels/instance.hpp"

namespace trainkern {

TEST_KERNEL(class RnnCell<double, detail::LstmEquations>);
TEST_KERNEL(class RnnCell<double, detail::GruEquations>);
TEST_KERNEL(class RnnCell<Eigen::bfloat16, detail::LstmEquations>);
TEST_KERNEL(class RnnCell<Eigen::bfloat16, detail::GruEquations>);

}  // namespace trainkern
