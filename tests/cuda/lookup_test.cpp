// Lookups and their gradients on the device, against the host's and the reference cases.

#include "cuda/device.hpp"
#include "support/reference_case.hpp"
#include "trainkern/sparse.hpp"

namespace trainkern::test {
namespace {

using CudaLookup = OnDevice;
RUN_ON_DEVICE(CudaLookup);

Matrix<float> dense_on_host(const SparseGradient<float>& gradient, Index rows) {
  Matrix<float> values = Matrix<float>::Zero(rows, gradient.cols());
  for (Index i = 0; i < gradient.size(); ++i) {
    for (Index c = 0; c < gradient.cols(); ++c) values(gradient.ids()[i], c) = gradient.values()(i, c);
  }
  return values;
}

TEST_P(CudaLookup, GatherAndItsGradientFollowTheHostOverSeveralBatches) {
  Random random(1);
  for (const Index cols : {1, 8, 21, 300}) {
    const Matrix<Eigen::half> table = random.matrix<Eigen::half>(40, cols);
    const Matrix<float> wide_table = converted<float>(table);
    SparseGradient<float> expected_gradient(cols);
    cuda::SparseGradient gradient(cols);
    for (const Index count : {1, 0, 30, 200}) {
      const std::vector<std::int64_t> ids = random_ids(random, count, -1, random.pick({2, 39}));
      const std::vector<int> narrow_ids(ids.begin(), ids.end());
      const Matrix<float> d_out = random.matrix(count, cols);
      Padded<float> out(count, cols);
      Mirror on(context);
      if (count > 0) cuda::gather(on(table), on.vector(narrow_ids), on(out.view()), context);
      cuda::gather_backward(on(table), on.vector(ids), on(d_out), gradient, context);
      on.bring_back();

      Matrix<float> expected(count, cols);
      gather(wide_table, ids, expected);
      gather_backward(wide_table, ids, d_out, expected_gradient);
      EXPECT_TRUE(same_bits(out.values(), expected));
      EXPECT_TRUE(close(dense(gradient, 40), dense_on_host(expected_gradient, 40), 3e-6));
    }
    gradient.clear();
    EXPECT_EQ(gradient.size(), 0);
  }
}

TEST_P(CudaLookup, AHotIdIsAddedUpInRunsAtEveryLevel) {
  // Small whole numbers have exact sums in any order.
  Random random(2);
  constexpr Index count = 70000;
  std::vector<std::int64_t> ids = random_ids(random, count, -1, 200);
  Matrix<float> d_out(count, 2), expected = Matrix<float>::Zero(4, 2);
  for (Index i = 0; i < count; ++i) {
    std::int64_t& id = ids.begin()[i];
    if (id > 3) id = 2;
    for (Index c = 0; c < 2; ++c) {
      d_out(i, c) = static_cast<float>(random.between(0, 9));
      if (id >= 0) expected(id, c) += d_out(i, c);
    }
  }
  cuda::SparseGradient gradient(2);
  cuda::gather_backward(cuda::Matrix<Eigen::half>(4, 2), uploaded(ids), uploaded(d_out), gradient, context);
  EXPECT_TRUE(same_bits(dense(gradient, 4), expected));
}

TEST_P(CudaLookup, IdsBeyond32BitsStayApart) {
  constexpr std::int64_t far = std::int64_t{1} << 32;
  const cuda::Matrix<float> d_out = uploaded(Matrix<float>(Matrix<float>::Ones(4, 1)));
  // Of the table only the shape is used.
  const cuda::MatrixView<const float> table(d_out.data(), 2 * far, 1);
  cuda::SparseGradient gradient(1);
  const auto ids = uploaded(std::vector<std::int64_t>{far + 1, 1, far + 1, far});
  cuda::gather_backward(table, ids, d_out, gradient, context);
  EXPECT_EQ(downloaded(gradient.ids()), (std::vector<std::int64_t>{far + 1, 1, -1, far}));
  EXPECT_EQ(downloaded(gradient.values())(0, 0), 2);
}

TEST_P(CudaLookup, AFailureThatTheProgramHasHandledDoesNotStopTheSort) {
  const cuda::Matrix<float> table = uploaded(Matrix<float>(Matrix<float>::Ones(2, 2)));
  const cuda::Vector<int> ids(2);
  cuda::SparseGradient gradient(2);
  void* memory = nullptr;
  ASSERT_EQ(cudaMalloc(&memory, std::size_t{1} << 50), cudaErrorMemoryAllocation);
  cuda::gather_backward(table, ids, table, gradient, context);
  EXPECT_EQ(dense(gradient, 2)(0, 1), 2);
}

TEST_P(CudaLookup, BagsFollowTheHostUnderEveryPooling) {
  Random random(3);
  for (int round = 0; round < 24; ++round) {
    SCOPED_TRACE(round);
    const Index cols = random.pick({1, 8, 17, 270}), bags = random.between(1, 12), longest = random.pick({0, 5, 60});
    std::vector<std::int64_t> offsets{0};
    for (Index bag = 0; bag < bags; ++bag) offsets.push_back(offsets.back() + random.between(0, longest));
    const std::vector<std::int64_t> ids = random_ids(random, offsets.back(), -1, 6);
    const Matrix<float> table = random.matrix(7, cols), d_out = random.matrix(bags, cols);
    const Matrix<float> weights = random.matrix(1, offsets.back());
    Matrix<float> d_weights = nans(1, offsets.back()), expected_d_weights = d_weights, expected(bags, cols);
    PoolOptions<float> options{.pooling = random.pick({Pooling::sum, Pooling::mean, Pooling::max}),
                               .padding_row = random.pick({-1, 3})};
    const bool weighted = options.pooling == Pooling::sum && random.chance(0.7);
    if (weighted) options = {Pooling::sum, weights, expected_d_weights, options.padding_row};
    SparseGradient<float> expected_gradient(cols);
    pooled_lookup(table, ids, offsets, expected, options);
    pooled_lookup_backward(table, ids, offsets, d_out, expected_gradient, options);

    Padded<float> out(bags, cols);
    Mirror on(context);
    const cuda::PoolOptions its_options{options.pooling, on(options.weights),
                                        weighted ? on.vector(d_weights) : cuda::VectorView<float>(),
                                        options.padding_row};
    cuda::SparseGradient gradient(cols);
    cuda::pooled_lookup(on(table), on.vector(ids), on.vector(offsets), on(out.view()), its_options, context);
    cuda::pooled_lookup_backward(on(table), on.vector(ids), on.vector(offsets), on(d_out), gradient, its_options,
                                 context);
    on.bring_back();
    EXPECT_TRUE(close(out.values(), expected, 3e-6));
    EXPECT_TRUE(close(dense(gradient, 7), dense_on_host(expected_gradient, 7), 3e-6));
    EXPECT_TRUE(!weighted || close(d_weights, expected_d_weights, 3e-6));
  }
}

TEST_P(CudaLookup, WithoutOffsetsEachIdIsABag) {
  Random random(5);
  const std::vector<std::int64_t> ids = random_ids(random, 20, -1, 6);
  const Matrix<float> table = random.matrix(7, 17), d_out = random.matrix(20, 17), weights = random.matrix(1, 20);
  for (const Pooling pooling : {Pooling::sum, Pooling::mean, Pooling::max}) {
    const bool weighted = pooling == Pooling::sum;
    Matrix<float> d_weights = nans(1, 20), expected_d_weights = d_weights, out = nans(20, 17), expected = out;
    PoolOptions<float> options{.pooling = pooling, .padding_row = 3};
    if (weighted) options = {Pooling::sum, weights, expected_d_weights, 3};
    SparseGradient<float> expected_gradient(17);
    pooled_lookup(table, ids, {}, expected, options);
    pooled_lookup_backward(table, ids, {}, d_out, expected_gradient, options);

    Mirror on(context);
    const cuda::PoolOptions its_options{pooling, on(options.weights),
                                        weighted ? on.vector(d_weights) : cuda::VectorView<float>(), 3};
    cuda::SparseGradient gradient(17);
    cuda::pooled_lookup(on(table), on.vector(ids), {}, on(out), its_options, context);
    cuda::pooled_lookup_backward(on(table), on.vector(ids), {}, on(d_out), gradient, its_options, context);
    on.bring_back();
    EXPECT_TRUE(close(out, expected, 3e-6));
    EXPECT_TRUE(close(dense(gradient, 7), dense_on_host(expected_gradient, 7), 3e-6));
    EXPECT_TRUE(!weighted || close(d_weights, expected_d_weights, 3e-6));
  }
}

TEST_P(CudaLookup, ALongBagKeepsItsLaterTerms) {
  const std::vector<int> ids(400'000, 0), offsets{0, 400'000};
  const Matrix<float> table = Matrix<float>::Constant(1, 1, 0.1F);
  Matrix<float> out(1, 1);
  Mirror on(context);
  cuda::pooled_lookup(on(table), on.vector(ids), on.vector(offsets), on(out), {.pooling = Pooling::mean}, context);
  on.bring_back();
  EXPECT_NEAR(out(0), 0.1, 2e-5);
}

TEST_P(CudaLookup, BagsGivePyTorchsNumbers) {
  for (const ReferenceCase& c : reference_cases("embedding_bag")) {
    SCOPED_TRACE(c.name());
    const auto table = uploaded(c.matrix<float>("table")), d_out = uploaded(c.matrix<float>("d_out"));
    const auto ids = uploaded(c.vector<std::int64_t>("ids")), offsets = uploaded(c.vector<std::int64_t>("offsets"));
    const cuda::Matrix<float> out(d_out.rows(), d_out.cols()), d_weights(1, ids.size());
    const auto weights = c.has("weights") ? uploaded(c.vector<float>("weights")) : cuda::Vector<float>();
    const cuda::PoolOptions options{.pooling = c.text("mode") == "mean" ? Pooling::mean : Pooling::sum,
                                    .weights = weights,
                                    .d_weights = weights.given() ? d_weights.row(0) : cuda::VectorView<float>()};
    cuda::SparseGradient gradient(table.cols());
    cuda::pooled_lookup(table, ids, offsets, out, options, context);
    cuda::pooled_lookup_backward(table, ids, offsets, d_out, gradient, options, context);
    EXPECT_TRUE(close(downloaded(out), c.matrix("expected.out"), 3e-6));
    EXPECT_TRUE(close(dense(gradient, table.rows()), c.matrix("expected.d_table"), 3e-6));
    EXPECT_TRUE(!weights.given() || close(downloaded(d_weights), c.matrix("expected.d_weights"), 3e-6));
  }
}

TEST_P(CudaLookup, ABadIdStopsItsCallAloneAndTheFirstIsReported) {
  const Matrix<float> values = Random(4).matrix(3, 2);
  const cuda::Matrix<float> table = uploaded(values), stopped(3, 2), out(3, 2);
  const cuda::Vector<int> good = uploaded(std::vector{0, 1, 2}), bad = uploaded(std::vector{0, -2, 1 << 30});
  cuda::SparseGradient gradient(2);
  cuda::gather_backward(table, good, table, gradient, context);
  cuda::gather(table, bad, stopped, context);
  cuda::gather_backward(table, bad, table, gradient, context);
  cuda::gather(table, good, out, context);
  EXPECT_REFUSED("cuda::gather: ids[1] is -2, but must be -1 or a row of a table with 3 rows", downloaded(out));
  EXPECT_TRUE(same_bits(downloaded(out), values));
  EXPECT_TRUE(close(downloaded(stopped), Matrix<float>(Matrix<float>::Zero(3, 2)), 0));
  EXPECT_TRUE(same_bits(dense(gradient, 3), values));
}

TEST_P(CudaLookup, BadOffsetsStopTheCall) {
  const cuda::Matrix<float> table = uploaded(Random(5).matrix(3, 2)), out(2, 2);
  const cuda::Vector<std::int64_t> ids = uploaded(Ids{0, 1, 2});
  const std::map<std::string, Ids> bad{{"offsets[0] is 1", {1, 2, 3}},
                                       {"offsets[1] is -1", {0, -1, 3}},
                                       {"offsets[1] is 9", {0, 9, 3}},
                                       {"offsets[2] is 2, but offsets must ascend from 0 to the 3 ids", {0, 1, 2}}};
  for (const auto& [words, offsets] : bad) {
    cuda::SparseGradient gradient(2);
    const cuda::Vector<std::int64_t> its_offsets = uploaded(offsets);
    cuda::pooled_lookup(table, ids, its_offsets, out, {}, context);
    EXPECT_REFUSED(words, cuda::synchronize(context));
    cuda::pooled_lookup_backward(table, ids, its_offsets, out, gradient, {.pooling = Pooling::max}, context);
    EXPECT_REFUSED(words, cuda::synchronize(context));
    EXPECT_EQ(downloaded(gradient.ids()), Ids(3, -1));
  }
  EXPECT_TRUE(close(downloaded(out), Matrix<float>(Matrix<float>::Zero(2, 2)), 0));
  EXPECT_REFUSED("out is 2 x 2, but must be 3 x 2", cuda::gather(table, cuda::Vector<int>(3), out, context));
}

}  // namespace
}  // namespace trainkern::test
