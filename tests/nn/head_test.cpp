// What SoftmaxHead adds to its kernel: its modes, and the classes that it draws.

#include <numeric>

#include "checkpoint/scratch.hpp"
#include "model.hpp"
#include "support/allocations.hpp"

namespace trainkern::test {
namespace {

using Head = WithScratch;

TEST_F(Head, ACallInEvaluationThatGivesDxGetsTheGradientsOverAllClasses) {
  const Matrix<float> x = Random(1).matrix(3, 4), offsets = Random(2).matrix(1, 9);
  const std::vector targets{8, -1, 2}, sampled{1};
  SoftmaxHead<float> trained(4, 9, SeedGenerator(1)), evaluated(4, 9, SeedGenerator(1));
  Matrix<float> expected = nans(3, 4), d_x = expected;
  const double loss = trained.loss({.x = x, .targets = targets, .d_x = expected});

  EXPECT_EQ(evaluated.loss({.x = x, .targets = targets, .training = false}), loss);
  EXPECT_FALSE(evaluated.table().has_grad() || evaluated.bias().has_grad());
  EXPECT_EQ(evaluated.loss(
                {.x = x, .targets = targets, .d_x = d_x, .sampled = sampled, .offsets = offsets, .training = false}),
            loss);
  EXPECT_EQ(d_x, expected);
  EXPECT_EQ(whole_gradient(evaluated.table()), whole_gradient(trained.table()));
  EXPECT_EQ(whole_gradient(evaluated.bias()), whole_gradient(trained.bias()));
}

TEST_F(Head, IgnoresTheTargetThatIsNamed) {
  SoftmaxHead<float> head(2, 4, SeedGenerator(1));
  const Matrix<float> x = Matrix<float>::Zero(3, 2);
  const std::vector targets{2, -100, 0};
  EXPECT_NEAR(head.loss({.x = x, .targets = targets}, {.ignore_index = -100}), 1.3863, 1e-4);
}

/// Targets whose chances fall as 1 / rank, whatever the input.
class ZipfTrainer {
 public:
  static constexpr Index classes = 2000, batch = 64;
  SoftmaxHead<float> head{1, classes, SeedGenerator(1)};

  ZipfTrainer() {
    for (Index rank = 0; rank < classes; ++rank) chances_.push_back(1 / static_cast<double>(rank + 1));
    const double total = std::accumulate(chances_.begin(), chances_.end(), 0.0);
    for (double& chance : chances_) chance /= total;
  }

  void reverse_ranks() { std::reverse(chances_.begin(), chances_.end()); }

  /// `offsets` go with 50 uniform samples of the caller's own.
  void train(int steps, VectorView<const float> offsets = {}) {
    std::vector<double> up_to(chances_.size());
    std::partial_sum(chances_.begin(), chances_.end(), up_to.begin());
    std::vector<std::int64_t> targets(batch), sampled(50);
    for (int step = 0; step < steps; ++step) {
      for (std::int64_t& target : targets)
        target = std::lower_bound(up_to.begin(), up_to.end() - 1, (random_.real() + 1) / 2) - up_to.begin();
      for (std::int64_t& sample : sampled) sample = random_.between(0, classes - 1);
      HeadLoss<float> call{.x = x_, .targets = targets, .offsets = offsets};
      if (offsets.given()) call.sampled = sampled;
      clear_grads(head);
      head.loss(call);
      adam_.set_learning_rate(0.05 * linear_decay(step, steps));
      adam_.step();
    }
  }

  /// Over all classes, and expected over all targets.
  double loss() {
    Matrix<float> logits(1, classes);
    head.logits(x_.topRows(1), logits);
    log_softmax(logits, logits);
    return -std::inner_product(chances_.begin(), chances_.end(), logits.data(), 0.0);
  }

 private:
  Random random_{1};
  std::vector<double> chances_;
  Matrix<float> x_ = Matrix<float>::Zero(batch, 1);
  Adam adam_{head};
};

TEST_F(Head, ItsOwnSamplesReachTheLossOfTheFullSoftmaxOnZipfTargets) {
  ZipfTrainer full, sampling, uncorrected;
  sampling.head.set_sampling(50, SeedGenerator(2));
  full.train(1500);
  sampling.train(1500);
  const std::vector<float> zeros(ZipfTrainer::classes);
  uncorrected.train(1500, zeros);
  EXPECT_LT(full.loss(), 5.67);
  EXPECT_NEAR(sampling.loss(), full.loss(), 0.01);
  EXPECT_GT(uncorrected.loss(), 6.3);
  EXPECT_FALSE(sampling.head.table().has_grad());
}

TEST_F(Head, ItsCorrectionFollowsFrequenciesThatChange) {
  ZipfTrainer trainer;
  trainer.head.set_sampling(50, SeedGenerator(2));
  trainer.train(4000);
  trainer.reverse_ranks();
  trainer.train(4000);
  EXPECT_LT(trainer.loss(), 5.67);
}

struct SamplingHead : SoftmaxHead<float> {
  explicit SamplingHead(std::uint64_t seed, Index draws = 5, Index classes = 60)
      : SoftmaxHead(4, classes, SeedGenerator(seed)) {
    set_sampling(draws, SeedGenerator(seed).fork("samples"));
  }

  double step() {
    clear_grads(*this);
    return loss({.x = x, .targets = targets}, {.ignore_index = 0});
  }

  Matrix<float> x = Random(1).matrix(4, 4);
  std::vector<int> targets{7, 0, 7, 31};
};

TEST_F(Head, ACheckpointResumesItsSamplesAtAnyStep) {
  for (const int steps : {0, 3, 500}) {
    SamplingHead first(1), second(2);
    for (int step = 0; step < steps; ++step) first.step();
    second.step();
    save(file, first);
    load(file, second);
    const double loss = first.step();
    EXPECT_EQ(second.step(), loss);
    EXPECT_NE(first.step(), loss);
  }
}

TEST_F(Head, FilesPassBetweenHeadsThatSampleAndHeadsThatDoNot) {
  SamplingHead plain(1, 0), sampling(1), other(2);
  EXPECT_TRUE(same_bits(sampling.table().value(), plain.table().value()));
  EXPECT_EQ(snapshot(plain).size(), 2U);
  save(file, plain);
  load(file, other);
  EXPECT_TRUE(same_bits(other.table().value(), plain.table().value()));

  save(file, SamplingHead(4));
  load(file, plain);
  EXPECT_TRUE(same_bits(plain.table().value(), SamplingHead(4).table().value()));
}

TEST_F(Head, ASamplerOfOtherClassesIsSkippedWithItsHead) {
  struct Classifier : Module {
    explicit Classifier(Index classes) : head(*this, "head", 1, 5, classes) {}
    Parameter<float> body{*this, "body", 3};
    Tracked<SamplingHead> head;
  };
  Classifier saved(60), wider(70), untouched(70);
  saved.head->step();
  save(file, saved);
  load(file, wider, nullptr, {.skip_mismatched = true});
  EXPECT_EQ(snapshot(wider), snapshot(untouched));
}

TEST_F(Head, EvaluationAndRefusedCallsDrawNothing) {
  SamplingHead head(1), plain(1, 0);
  const Snapshot before = snapshot(head);
  const std::vector out_of_range{0, 60, 0, 0};
  EXPECT_EQ(head.loss({.x = head.x, .targets = head.targets, .training = false}, {.ignore_index = 0}), plain.step());
  EXPECT_REFUSED("draws its own samples", head.loss({.x = head.x, .targets = head.targets, .sampled = head.targets}));
  EXPECT_REFUSED("targets[1] is 60", head.loss({.x = head.x, .targets = out_of_range}));
  EXPECT_REFUSED("label_smoothing", head.loss({.x = head.x, .targets = head.targets}, {.label_smoothing = 2}));
  EXPECT_REFUSED("draws is -1", head.set_sampling(-1, SeedGenerator(1)));
  EXPECT_EQ(snapshot(head), before);
  EXPECT_REFUSED("set_sampling", plain.loss({.x = head.x, .targets = head.targets, .sampled = head.targets}));
}

TEST_F(Head, SampledStepsAfterAFullLossMoveOnlyTheRowsThatTookPart) {
  SamplingHead head(1, 0);
  Adam adam(head);
  head.step();
  adam.step();
  head.set_sampling(5, SeedGenerator(1));
  const Matrix<float> before = head.table().value().eigen();
  head.step();
  EXPECT_FALSE(head.table().has_grad());
  const Index took_part = head.table().sparse_grad().size();
  adam.step();
  Index moved = 0;
  for (Index r = 0; r < before.rows(); ++r) moved += head.table().value().eigen().row(r) == before.row(r) ? 0 : 1;
  EXPECT_EQ(moved, took_part);
}

TEST_F(Head, AWarmSampledLossAllocatesNothing) {
  SamplingHead head(1);
  EXPECT_EQ(allocations_when_warm([&] { head.step(); }), 0);
}

}  // namespace
}  // namespace trainkern::test
