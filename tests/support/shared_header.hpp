#pragma once

// The precompiled header of the tests.

#include <gtest/gtest.h>

#include <trainkern/checkpoint.hpp>
#include <trainkern/trainkern.hpp>

#include "kernels/checkpoint.hpp"
#include "kernels/crc.hpp"
#include "kernels/dropout.hpp"
#include "kernels/matmul.hpp"
#include "kernels/module.hpp"
#include "kernels/nn.hpp"
#include "kernels/rnn.hpp"
#include "kernels/sparse.hpp"
