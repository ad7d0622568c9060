// Whichever allocation fails in a layer's call, nothing has been written, drawn or carried, and its tape is whole.

#include <string>

#include "checkpoint/snapshot.hpp"
#include "harness.hpp"
#include "support/all_or_nothing.hpp"

namespace trainkern::test {
namespace {

/// A stack whose tape holds a small call, and the arguments of a larger one.
template <class Layer>
struct Interruptible {
  using T = typename Layer::Scalar;

  template <class... More>
  explicit Interruptible(const RecurrentOptions& options, const More&... more)
      : stack(2, 2, 2, SeedGenerator(1), options, more...), small(stack, 1, 1, random), large(stack, 3, 40, random) {
    stack.forward(small.forward(), tape);
  }

  [[nodiscard]] Snapshot state() const {
    Snapshot all = snapshot(stack);
    const auto add = [&](const std::string& name, const auto& matrix) {
      all[name].assign(reinterpret_cast<const char*>(matrix.data()),
                       static_cast<std::size_t>(matrix.size()) * sizeof(T));
    };
    for (const Matrix<T>* output : {&large.y, &large.last, &large.h, &large.c, &large.d_x, &large.d_h0, &small.d_x})
      add("output " + std::to_string(all.size()), *output);
    stack.for_each_trainable([&](const std::string& path, const Trainable& weight) {
      all["gradient of " + path] = std::to_string(weight.grad_norm());
    });
    return all;
  }

  Random random{1};
  Stacked<Layer> stack;
  typename Stacked<Layer>::Tape tape;
  LayerRun<Stacked<Layer>> small, large;
};

template <class Layer, class... Arguments>
void expect_calls_to_be_all_or_nothing(const Arguments&... arguments) {
  using Run = Interruptible<Layer>;
  const auto forward = [](Run& run) { run.stack.forward(run.large.forward(), run.tape); };
  EXPECT_TRUE(all_or_nothing<Run>(forward, arguments...));
  EXPECT_TRUE(all_or_nothing<Run>([](Run& run) { run.stack.backward(run.small.backward(), run.tape); }, arguments...));

  Run undisturbed(arguments...);
  undisturbed.stack.backward(undisturbed.small.backward(), undisturbed.tape);
  for (std::int64_t number = 0;; ++number) {
    Run run(arguments...);
    if (!under(FailingAllocation(number), [&] { forward(run); }).threw) break;
    run.stack.backward(run.small.backward(), run.tape);
    ASSERT_TRUE(run.state() == undisturbed.state()) << "the failure of allocation " << number << " changes the tape";
  }
}

constexpr RecurrentOptions with_masks_and_state{.dropout = 0.2, .recurrent_dropout = 0.3, .stateful = true};

TEST(FailedAllocation, InAStackOfBidirectionalLayersChangesNothing) {
  expect_calls_to_be_all_or_nothing<Bidirectional<Lstm<float>>>(with_masks_and_state, Merge::multiply);
}

TEST(FailedAllocation, OnTheStandardBackendChangesNothing) {
  RecurrentOptions options = with_masks_and_state;
  options.backend = Backend::standard;
  expect_calls_to_be_all_or_nothing<Gru<float>>(options);
}

TEST(FailedAllocation, InRepackingForAnotherIsaLeavesACellItsWeights) {
  const Matrix<float> kernel = Matrix<float>::Ones(1, 4), x = Matrix<float>::Ones(1, 1);
  const RnnWeights<const float> weights{.kernel = kernel, .recurrent_kernel = kernel};
  if (best_isa() == Isa::portable) GTEST_SKIP() << "this CPU has one instruction set";
  for (std::int64_t number = 0;; ++number) {
    LstmCell<float> cell(1, 1);
    cell.set_weights(weights, {.isa = Isa::portable});
    if (!under(FailingAllocation(number), [&] { cell.set_weights(weights); }).threw) break;
    Matrix<float> h = nans(1, 1);
    cell.forward({.x = time_major(x, 1), .h = h}, {.isa = Isa::portable});
    ASSERT_NEAR(h(0, 0), 0.3696, 1e-4);
  }
}

}  // namespace
}  // namespace trainkern::test
