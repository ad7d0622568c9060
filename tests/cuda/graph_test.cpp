// A whole training step: in a graph, and from run to run.

#include <functional>
#include <memory>

#include "cuda/device.hpp"

namespace trainkern::test {
namespace {

/// Every kind of kernel, on shapes that need barriers and runs of equal ids.
class SmallTrainer {
 public:
  static constexpr Index steps = 5, batch = 16, rows = steps * batch, width = 12, classes = 1030;
  static constexpr std::uint64_t keys_per_step = 1;

  explicit SmallTrainer(const cuda::Context& context) {
    Random random(1);
    for (const auto* weights : {&table_, &kernel_, &head_})
      cuda::upload(random.matrix(weights->rows(), weights->cols()), *weights, context);
    cuda::upload(random_ids(random, rows, 0, 1), ids_, context);
    cuda::upload(std::vector<int>(batch, steps - 1), lengths_, context);
  }

  void step(const cuda::Context& context) {
    const Dropout dropout{.rate = 0.2, .key = residual_seeds_.next()};
    const auto sequence = masks_.sequence();
    for (const auto* gradient : {&d_kernel_, &d_recurrent_kernel_, &d_head_}) cuda::zero(*gradient, context);
    d_table_.clear();
    cuda::gather(table_, ids_, x_, context);
    cell_.set_weights({.kernel = kernel_, .recurrent_kernel = kernel_}, context);
    cell_.forward({.x = cuda::time_major(x_, batch),
                   .y = cuda::time_major(y_, batch),
                   .lengths = lengths_,
                   .recurrent_masks = masks_.recurrent_masks(batch, width, context)},
                  tape_, context);
    cuda::bias_dropout_add_norm(y_, {}, x_, x_, y_, dropout, {}, context);
    cuda::matmul(y_, head_, logits_, {}, context);
    cuda::softmax_cross_entropy(logits_, ids_, logits_, loss_, {}, context);

    cuda::matmul(y_, logits_, d_head_, {.transpose_a = true, .accumulate = true}, context);
    cuda::matmul(logits_, head_, y_, {.transpose_b = true}, context);
    cuda::bias_dropout_add_norm_backward(y_, {}, x_, x_, {}, y_, dropout, {}, context);
    cell_.backward({.d_y = cuda::time_major(x_, batch),
                    .d_x = cuda::time_major(y_, batch),
                    .d_weights = {d_kernel_, d_recurrent_kernel_}},
                   tape_, context);
    cuda::gather_backward(table_, ids_, y_, d_table_, context);
    const cuda::GradientRef gradients[]{d_kernel_, d_head_, d_table_};
    cuda::clip_grad_norm(gradients, 0.1, {}, context);
    table_adam_.step(table_, d_table_, context);
    kernel_adam_.step(kernel_, d_kernel_, context);
  }

  void set_learning_rate(double rate, const cuda::Context& context) {
    table_adam_.set_learning_rate(rate, context);
    kernel_adam_.set_learning_rate(rate, context);
  }

  /// The rows of the table and of the kernel.
  Matrix<float> weights(const cuda::Context& context) const {
    Matrix<float> values = Matrix<float>::Zero(2 + width, 4 * width);
    cuda::download(table_, MatrixView<float>(values.data(), 2, width, values.cols()), context);
    cuda::download(kernel_, MatrixView<float>(&values(2, 0), width, 4 * width), context);
    return values;
  }

 private:
  cuda::Matrix<float> table_{2, width}, kernel_{width, 4 * width}, head_{width, classes};
  cuda::Matrix<float> d_kernel_{width, 4 * width}, d_recurrent_kernel_{width, 4 * width}, d_head_{width, classes};
  cuda::Matrix<float> x_{rows, width}, y_{rows, width}, logits_{rows, classes};
  cuda::Vector<std::int64_t> ids_{rows};
  cuda::Vector<int> lengths_{batch};
  cuda::Vector<double> loss_{1};
  cuda::SparseGradient d_table_{width};
  cuda::LstmCell<float> cell_{width, width};
  cuda::RnnTape<float> tape_;
  cuda::RnnMaskCache masks_{{.recurrent_dropout = 0.3}, SeedGenerator(1)};
  SeedGenerator residual_seeds_{2};
  cuda::LazyAdam<float> table_adam_{2, width};
  cuda::DenseAdam<float> kernel_adam_{width, 4 * width};
};

class CudaGraph : public OnDevice {
 protected:
  /// Returns a function that replays the work.
  std::function<void()> captured(const std::function<void()>& work) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    EXPECT_EQ(cudaStreamBeginCapture(context.stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    EXPECT_NO_THROW(work());
    EXPECT_EQ(cudaStreamEndCapture(context.stream, &graph), cudaSuccess);
    EXPECT_EQ(cudaGraphInstantiate(&executable, graph), cudaSuccess);
    EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
    const std::shared_ptr<CUgraphExec_st> owner(executable, cudaGraphExecDestroy);
    return [this, owner] { EXPECT_EQ(cudaGraphLaunch(owner.get(), context.stream), cudaSuccess); };
  }
};
RUN_ON_DEVICE(CudaGraph);

TEST_P(CudaGraph, ReplaysGiveTheBitsOfPlainStepsWithNewMasksRatesAndCounts) {
  SmallTrainer plain(context), replayed(context);
  const Matrix<float> at_first = plain.weights(context);
  for (int step = 0; step < 3; ++step) {
    plain.set_learning_rate(0.1 / (1 + step), context);
    plain.step(context);
  }
  const Matrix<float> expected = plain.weights(context);
  EXPECT_FALSE(close(expected, at_first, 0.01));

#if defined(ON_TEST_BED)
  bed::set_order(bed::Order::random, 2);
#endif
  replayed.set_learning_rate(0.1, context);
  replayed.step(context);
  cuda::KeyOffset offset;
  cuda::Context in_graph = context;
  in_graph.key_offset = offset.data();
  const auto replay = captured([&] {
    replayed.step(in_graph);
    offset.advance(SmallTrainer::keys_per_step, in_graph);
  });
  for (int step = 1; step < 3; ++step) {
    replayed.set_learning_rate(0.1 / (1 + step), context);
    replay();
  }
  EXPECT_TRUE(same_bits(replayed.weights(context), expected));
}

TEST_P(CudaGraph, OutlivesTheGrowthOfItsWorkspace) {
  const cuda::Matrix<float> small = uploaded(Matrix<float>(Matrix<float>::Ones(8, 3))), large(64, 300);
  const cuda::Vector<float> d_bias(3), large_d_bias(300);
  const auto add_columns = [&] { cuda::bias_dropout_add_backward(small, {}, d_bias, {}, context); };
  add_columns();
  const auto replay = captured(add_columns);
  const Index bytes = workspace.bytes();
  cuda::bias_dropout_add_backward(large, {}, large_d_bias, {}, context);
  EXPECT_GT(workspace.bytes(), bytes);
  replay();
  EXPECT_EQ(downloaded(d_bias), std::vector<float>(3, 16));
}

TEST_P(CudaGraph, WhatIsDestroyedDuringTheCaptureDoesNotSpoilIt) {
  const Matrix<float> values = Random(1).matrix(4, 4);
  const cuda::Matrix<float> x = uploaded(values), out(4, 4);
  auto mask = std::make_unique<cuda::DropoutMask>(4, 4, Dropout{.rate = 0.5, .key = {1, 0}}, context);
  auto matrix = std::make_unique<cuda::Matrix<float>>(4, 4);
  auto with_blas = std::make_unique<cuda::Workspace>();
  const cuda::Context other{.stream = context.stream, .workspace = with_blas.get()};
  cuda::matmul(x, x, *matrix, {}, other);
  cuda::synchronize(other);
  captured([&] {
    mask.reset();
    matrix.reset();
    with_blas.reset();
    cuda::dropout(x, out, {}, context);
  })();
  EXPECT_TRUE(same_bits(downloaded(out), values));
}

TEST_P(CudaGraph, ManyTablesStepInIt) {
  using Tables = cuda::EmbeddingBags<float>;
  Tables plain({{3, 8}, {4, 5}}, SeedGenerator(1)), replayed({{3, 8}, {4, 5}}, SeedGenerator(1));
  const cuda::Vector<int> ids = uploaded(std::vector{2, 2, 0, 3}), offsets = uploaded(std::vector{0, 2, 2, 3, 4});
  const cuda::Matrix<float> out(2, 13);
  const auto step = [&](Tables& tables) {
    tables.lookup(ids, offsets, out, {}, context);
    tables.step(ids, offsets, out, {}, context);
  };
  for (int i = 0; i < 3; ++i) step(plain);
  step(replayed);
  const auto replay = captured([&] { step(replayed); });
  replay();
  replay();
  EXPECT_EQ(replayed.step_count(context), 3);
  for (const Index table : {0, 1})
    EXPECT_TRUE(same_bits(downloaded(replayed.table(table)), downloaded(plain.table(table))));
}

TEST_P(CudaGraph, ACallThatIsNotWarmedUpSaysSo) {
  const cuda::Matrix<float> a(4, 4), out(4, 4);
  const cuda::Vector<int> ids(4);
  captured([&] {
    EXPECT_REFUSED("run that once before the capture", cuda::bias_dropout_add_backward(a, {}, out.row(0), {}, context));
    EXPECT_REFUSED("run that once before the capture", cuda::matmul(a, a, out, {}, context));
    EXPECT_REFUSED("run that once before the capture", cuda::gather(a, ids, out, context));
    EXPECT_REFUSED("has to allocate or wait", cuda::synchronize(context));
    cuda::dropout(a, out, {}, context);
  })();
  cuda::synchronize(context);
}

}  // namespace
}  // namespace trainkern::test
