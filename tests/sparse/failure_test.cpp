// Whichever allocation fails, a table and a gradient stay as they were.

#include <numeric>

#include "support/all_or_nothing.hpp"
#include "support/hash_tables.hpp"

namespace trainkern::test {
namespace {

/// Small tables, and a batch that makes each of them grow.
struct Growing {
  Growing() {
    std::iota(keys.begin(), keys.end(), 0);
    table.find_or_insert(5);
    gradient.accumulate(Keys{5}, rows.topRows(1));
  }

  [[nodiscard]] std::vector<double> state() const {
    std::vector<double> all{static_cast<double>(table.size()), static_cast<double>(table.step_count()),
                            static_cast<double>(adam.step_count())};
    for (const Matrix<double>& part : {state_of(table, keys), converted<double>(plain),
                                       converted<double>(adam.momentum()), converted<double>(gradient.values())})
      all.insert(all.end(), part.data(), part.data() + part.size());
    return all;
  }

  Keys keys = Keys(3000);
  Matrix<float> rows = Matrix<float>::Ones(3000, 2), plain = rows;
  HashEmbedding<float> table{2};
  LazyAdam<float> adam{3000, 2};
  SparseGradient<float> gradient{2};
};

TEST(FailedAllocation, InAnInsertionAnImportOrAStepChangesNoTable) {
  const HashRows<float> imported{.keys = {5, 6, 7, 8}, .weights = {1, 2, 3, 4, 5, 6, 7, 8}};
  EXPECT_TRUE(all_or_nothing<Growing>([](Growing& g) { g.table.lookup_or_insert(g.keys, g.rows); }));
  EXPECT_TRUE(all_or_nothing<Growing>([](Growing& g) { g.table.find_or_insert(6); }));
  EXPECT_TRUE(all_or_nothing<Growing>([&](Growing& g) { g.table.import_rows(imported); }));
  EXPECT_TRUE(all_or_nothing<Growing>([](Growing& g) { g.table.evict_to(0); }));
  EXPECT_TRUE(all_or_nothing<Growing>([](Growing& g) { g.table.step(g.keys, g.rows); }));
  EXPECT_TRUE(all_or_nothing<Growing>([](Growing& g) { g.adam.step(g.plain, g.keys, g.rows); }));
}

TEST(FailedAllocation, InABackwardChangesNoGradient) {
  const Keys offsets{0, 3000};
  EXPECT_TRUE(all_or_nothing<Growing>([](Growing& g) { g.gradient.accumulate(g.keys, g.rows); }));
  EXPECT_TRUE(all_or_nothing<Growing>([](Growing& g) { gather_backward(g.plain, g.keys, g.rows, g.gradient); }));
  EXPECT_TRUE(all_or_nothing<Growing>(
      [&](Growing& g) { pooled_lookup_backward(g.plain, g.keys, offsets, g.rows.topRows(1), g.gradient); }));
}

}  // namespace
}  // namespace trainkern::test
