#pragma once

// Embedding tables: lookups, lazy Adam, and a table that grows with its keys. See docs/sparse.md.

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/sparse/adam_options.hpp"
#include "trainkern/sparse/hash_embedding.hpp"
#include "trainkern/sparse/lazy_adam.hpp"
#include "trainkern/sparse/lookup.hpp"
