#pragma once

#include <trainkern/checkpoint/cpu/crc32.hpp>

#include "kernels/instance.hpp"

namespace trainkern::detail {

TEST_KERNEL(void Crc32::add<void>(const void*, Index, Isa));

}  // namespace trainkern::detail
