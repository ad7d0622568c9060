// The stored results come from tests/python/make_table_cases.py.

#include <string>

#include "bags.hpp"
#include "support/contexts.hpp"
#include "support/reference_case.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(AgainstPeers);

const ReferenceCase& peer_results() {
  static const ReferenceCase stored(SPARSE_FOLDER "/peers.safetensors");
  return stored;
}

Pooling pooling_named(const std::string& name) {
  if (name == "max") return Pooling::max;
  return name == "mean" ? Pooling::mean : Pooling::sum;
}

template <class Options>
void expect_fbgemm(const std::string& rule, const std::string& pooling, const Options& options,
                   const Context& context) {
  const std::string name = rule + "." + pooling;
  SCOPED_TRACE(name);
  const ReferenceCase& stored = peer_results();
  EmbeddingBags<float, Options> tables({{5, 4}, {23, 20}, {9, 72}}, SeedGenerator(1), options);
  for (Index t = 0; t < 3; ++t) tables.table(t).eigen() = stored.matrix<float>("table." + std::to_string(t));
  Matrix<float> out = nans(7, tables.cols());
  for (const std::string step : {"step.0.", "step.1.", "step.2."}) {
    const Keys ids = stored.vector<std::int64_t>(step + "ids"), offsets = stored.vector<std::int64_t>(step + "offsets");
    const auto weights = stored.vector<float>(step + "weights");
    PoolOptions<float> pool{.pooling = pooling_named(pooling)};
    if (pooling == "weighted") pool.weights = weights;
    tables.lookup(ids, offsets, out, pool, context);
    tables.step(ids, offsets, stored.matrix<float>(step + "d_out"), pool, context);
  }
  EXPECT_TRUE(close(out, stored.matrix(name + ".last_out"), 1e-6));
  for (Index t = 0; t < 3; ++t) {
    EXPECT_TRUE(close(tables.table(t), stored.matrix(name + ".table." + std::to_string(t)), 1e-6));
    if (rule != "adagrad") continue;
    const Matrix<double> accumulator = stored.matrix(name + ".accumulator." + std::to_string(t)).transpose();
    EXPECT_TRUE(close(tables.slot(t, "accumulator"), accumulator, 1e-6));
  }
}

TEST_P(AgainstPeers, RowwiseAdagradAndSgdFollowFbgemm) {
  for (const char* pooling : {"sum", "mean", "weighted"}) {
    expect_fbgemm("adagrad", pooling, RowwiseAdagradOptions{.learning_rate = 0.1, .epsilon = 1e-3}, context());
    expect_fbgemm("sgd", pooling, SgdOptions{.learning_rate = 0.1}, context());
  }
}

TEST_P(AgainstPeers, PoolingFollowsEmbeddingBag) {
  const ReferenceCase& stored = peer_results();
  const auto table = stored.matrix<float>("bag.table"), d_out = stored.matrix<float>("bag.d_out");
  const Keys ids = stored.vector<std::int64_t>("bag.ids"), offsets = stored.vector<std::int64_t>("bag.offsets");
  const auto weights = stored.vector<float>("bag.weights");
  for (const std::string pooling : {"sum", "mean", "max", "weighted"}) {
    for (const Index padding_row : {-1, 2}) {
      const std::string name = padding_row < 0 ? pooling : pooling + "_padded";
      SCOPED_TRACE(name);
      Matrix<float> out = nans(7, 19), d_weights = nans(1, std::ssize(ids));
      PoolOptions<float> pool{.pooling = pooling_named(pooling), .padding_row = padding_row};
      if (pooling == "weighted") pool = {.weights = weights, .d_weights = d_weights, .padding_row = padding_row};
      SparseGradient<float> gradient(19);
      pooled_lookup(table, ids, offsets, out, pool, context());
      pooled_lookup_backward(table, ids, offsets, d_out, gradient, pool, context());

      Matrix<float> d_table = Matrix<float>::Zero(5, 19);
      for (Index i = 0; i < gradient.size(); ++i) d_table.row(gradient.ids()[i]) = gradient.values().eigen().row(i);
      EXPECT_TRUE(close(out, stored.matrix(name + ".out"), 1e-6));
      EXPECT_TRUE(close(d_table, stored.matrix(name + ".d_table"), 1e-6));
      if (pooling != "weighted") continue;
      EXPECT_TRUE(close(d_weights, stored.matrix(name + ".d_weights"), 1e-6));
    }
  }
}

}  // namespace
}  // namespace trainkern::test
