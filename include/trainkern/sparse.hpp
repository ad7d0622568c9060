#pragma once

// Embedding tables: lookups, lazy updates, many tables at once, and a table that grows with its keys.
// See docs/sparse.md and docs/hash_tables.md.

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/sparse/embedding_bags.hpp"
#include "trainkern/sparse/hash_embedding.hpp"
#include "trainkern/sparse/lazy_optimizer.hpp"
#include "trainkern/sparse/lookup.hpp"
