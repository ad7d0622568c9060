#pragma once

// The tuned matrix product, for the rest of a model. See docs/core.md.

#include "trainkern/matmul/matmul.hpp"
#include "trainkern/matmul/packed_matrix.hpp"
