#include <numeric>
#include <set>

#include "plain.hpp"
#include "support/allocations.hpp"
#include "support/bf16.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(LinearLoss);

enum class HeadForm { table, kernel, sampled, sampled_sparse };

/// The weights' gradient is classes x inputs, whatever their form.
struct HeadResult {
  double loss = 0;
  Matrix<double> row_losses, d_x, d_table, d_bias;

  bool operator==(const HeadResult&) const = default;
};

/// out += a * b, in plain loops, which stay quick without optimisation.
void add_plain_product(const Matrix<double>& a, const Matrix<double>& b, Matrix<double>& out) {
  const Index depth = a.cols(), cols = b.cols();
  const double *const left = a.data(), *const right = b.data();
  for (Index r = 0; r < a.rows(); ++r) {
    double* const sums = out.data() + r * cols;
    for (Index k = 0; k < depth; ++k) {
      for (Index c = 0; c < cols; ++c) sums[c] += left[r * depth + k] * right[k * cols + c];
    }
  }
}

template <class T>
struct HeadCase {
  HeadForm form;
  CrossEntropyOptions options;
  std::vector<std::int64_t> targets;
  std::vector<std::int32_t> sampled;
  Matrix<T> x, table, bias, offsets, d_table_before, d_bias_before;

  HeadCase(Random& random, HeadForm head_form, Index rows, Index inputs, Index classes)
      : form(head_form),
        options(random_options(random)),
        targets(random_targets(random, rows, classes)),
        x(random.matrix<T>(rows, inputs)),
        table(random.matrix<T>(classes, inputs, 6 / std::sqrt(1.0 + static_cast<double>(inputs)))),
        bias(random.matrix<T>(1, classes, 3)),
        offsets(random.matrix<T>(1, classes)),
        d_table_before(random.matrix<T>(classes, inputs, 1e-3)),
        d_bias_before(random.matrix<T>(1, classes, 1e-3)) {
    if (form == HeadForm::sampled_sparse) d_table_before.setZero();
    for (Index i = random.between(1, classes); i > 0; --i)
      sampled.push_back(static_cast<std::int32_t>(random.between(0, classes - 1)));
    if (random.chance(0.3)) ignore_another(random, classes, options, targets);
    if (random.chance(0.3)) mask_all_but_targets_in({0, random.between(0, classes)});
  }

  void mask_all_but_targets_in(detail::Range classes) {
    const std::set<std::int64_t> kept(targets.begin(), targets.end());
    for (Index c = classes.begin; c < classes.end; ++c) {
      if (!kept.contains(c)) bias(c) = masked;
    }
  }

  void sample_every_class() {
    sampled.resize(static_cast<std::size_t>(table.rows()));
    std::iota(sampled.rbegin(), sampled.rend(), 0);
  }

  [[nodiscard]] bool samples() const { return form == HeadForm::sampled || form == HeadForm::sampled_sparse; }

  [[nodiscard]] HeadResult tuned(const Context& context) const {
    const bool transposes = form == HeadForm::kernel;
    const auto in_form = [&](const Matrix<T>& matrix) { return transposes ? Matrix<T>(matrix.transpose()) : matrix; };
    Padded<T> samples_then_gradient(x), weights(in_form(table)), d_weights(in_form(d_table_before));
    Matrix<T> d_bias = d_bias_before;
    SparseGradient<T> d_rows(x.cols());
    LinearCrossEntropy<T> call{.x = samples_then_gradient.view(), .targets = targets, .bias = bias, .offsets = offsets};
    (transposes ? call.kernel : call.table) = weights.view();
    if (samples()) call.sampled = sampled;
    const double loss_alone = linear_cross_entropy(call, options, context);

    call.d_x = samples_then_gradient.view();
    call.d_bias = d_bias;
    if (form == HeadForm::sampled_sparse) {
      call.d_rows = &d_rows;
    } else {
      (transposes ? call.d_kernel : call.d_table) = d_weights.view();
    }
    HeadResult result{.row_losses = nans<double>(1, x.rows()), .d_x = {}, .d_table = {}, .d_bias = {}};
    CrossEntropyOptions with_rows = options;
    with_rows.row_losses = result.row_losses;
    result.loss = linear_cross_entropy(call, with_rows, context);
    EXPECT_EQ(loss_alone, result.loss);
    result.d_x = converted<double>(samples_then_gradient.values());
    result.d_table = converted<double>(in_form(d_weights.values()));
    for (Index i = 0; i < d_rows.size(); ++i)
      result.d_table.row(d_rows.ids()[i]) += converted<double>(d_rows.values().eigen().row(i));
    result.d_bias = converted<double>(d_bias);
    return result;
  }

  /// A class that is not sampled counts as masked.
  [[nodiscard]] HeadResult plain() const {
    const Matrix<double> inputs = converted<double>(x), weights = converted<double>(table);
    std::set<std::int64_t> taking_part(sampled.begin(), sampled.end());
    for (const std::int64_t target : targets) {
      if (target != options.ignore_index) taking_part.insert(target);
    }
    Matrix<double> logits = Matrix<double>::Zero(x.rows(), table.rows());
    add_plain_product(inputs, weights.transpose(), logits);
    for (Index c = 0; c < logits.cols(); ++c) {
      const double added = samples() && !taking_part.contains(c) ? masked : double{bias(c)} + offsets(c);
      for (Index r = 0; r < logits.rows(); ++r) logits(r, c) += added;
    }
    const LossResult loss = plain_cross_entropy(logits, targets, options);
    HeadResult result{.loss = loss.loss,
                      .row_losses = loss.row_losses,
                      .d_x = Matrix<double>::Zero(x.rows(), x.cols()),
                      .d_table = converted<double>(d_table_before),
                      .d_bias = converted<double>(d_bias_before)};
    add_plain_product(loss.d_logits, weights, result.d_x);
    add_plain_product(loss.d_logits.transpose(), inputs, result.d_table);
    add_plain_product(Matrix<double>::Ones(1, x.rows()), loss.d_logits, result.d_bias);
    return result;
  }

  void expect_plain_result(const Context& context, double tolerance) const {
    SCOPED_TRACE(testing::Message() << x.rows() << " x " << x.cols() << " x " << table.rows() << ", form "
                                    << static_cast<int>(form));
    const HeadResult actual = tuned(context), expected = plain();
    EXPECT_NEAR(actual.loss, expected.loss, tolerance * (1 + expected.loss));
    EXPECT_TRUE(close_at_scale(actual.row_losses, expected.row_losses, tolerance, 1));
    EXPECT_TRUE(close(actual.d_x, expected.d_x, tolerance));
    EXPECT_TRUE(close(actual.d_table, expected.d_table, tolerance));
    EXPECT_TRUE(close(actual.d_bias, expected.d_bias, tolerance));
  }
};

constexpr HeadForm all_forms[]{HeadForm::table, HeadForm::kernel, HeadForm::sampled, HeadForm::sampled_sparse};

template <class T>
void expect_plain_heads(const Context& context, double tolerance) {
  Random random(1);
  for (const HeadForm form : all_forms) {
    const auto check = [&](Index rows, Index inputs, Index classes) {
      HeadCase<T>(random, form, rows, inputs, classes).expect_plain_result(context, tolerance);
    };
    for (int trial = 0; trial < 12; ++trial) {
      const Index rows = random.between(4, 90), inputs = random.between(1, 40);
      check(rows, inputs, random.between(2, 450));
    }
    check(0, 5, 7);
    check(5, 0, 7);
    check(1, 3, 20);
    check(700, 5, 31);
    check(9, 790, 29);
    check(19, 4, 4500);
  }
}

TEST_P(LinearLoss, FloatAgreesWithThePlainTwin) { expect_plain_heads<float>(context(), 1e-5); }

TEST_P(LinearLoss, DoubleAgreesWithThePlainTwin) { expect_plain_heads<double>(context(), 1e-13); }

TEST_P(LinearLoss, WeightsAgreeWithThePlainTwin) {
  Random random(7);
  RandomWeights<float> weights(8);
  for (int trial = 0; trial < 32; ++trial) {
    const Index rows = trial == 0 ? 600 : random.between(4, 40), classes = trial == 1 ? 2300 : random.between(2, 450);
    HeadCase<float> head(random, all_forms[trial % 4], rows, random.between(1, 9), classes);
    if (trial < 2) head.options.label_smoothing = 0.1;
    head.options.class_weights = weights.draw(classes);
    head.options.row_weights = weights.draw(rows);
    head.expect_plain_result(context(), 1e-5);
  }
}

TEST(LinearLossOfManyClasses, ComputesLogitsTwiceWhereTheyWouldNotFit) {
  constexpr Index rows = 17, inputs = 1, classes = 190'000;
  ASSERT_FALSE(detail::HeadPlan(rows, inputs, classes, sizeof(double)).keeps_logits);
  Random random(2);
  Workspace workspace;
  HeadCase<double>(random, HeadForm::table, rows, inputs, classes)
      .expect_plain_result({.workspace = &workspace}, 1e-11);
  EXPECT_LT(workspace.bytes(), rows * classes);
}

TEST_P(LinearLoss, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(3);
  const auto check = [&](HeadForm form, Index rows, Index inputs, Index classes) {
    HeadCase<float> head(random, form, rows, inputs, classes);
    head.sample_every_class();
    const HeadResult serial = head.tuned(context());
    for_several_thread_counts([&](Executor* executor) { EXPECT_TRUE(head.tuned(context(executor)) == serial); });
  };
  for (const HeadForm form : {HeadForm::table, HeadForm::kernel, HeadForm::sampled_sparse}) check(form, 70, 33, 4300);
  check(HeadForm::table, 601, 151, 77);
  check(HeadForm::kernel, 500, 1500, 5);
}

TEST(LinearLossOfManyClasses, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(6);
  const HeadCase<double> head(random, HeadForm::table, 17, 1, 190'000);
  ThreadExecutor executor(3);
  EXPECT_TRUE(head.tuned({.executor = &executor}) == head.tuned({}));
  EXPECT_GT(executor.runs(), 0);
}

BF16_SUITE(Bf16LinearLoss);

/// Beyond x and the weights, only the gradient of the logits is rounded, which the loss and the bias do not see.
void expect_head_of_rounded_operands(HeadCase<float> head, const Context& context) {
  SCOPED_TRACE(testing::Message() << head.x.rows() << " x " << head.x.cols() << " x " << head.table.rows() << ", form "
                                  << static_cast<int>(head.form));
  const HeadResult actual = head.tuned(context), exact = head.plain();
  Matrix<double> magnitudes = Matrix<double>::Zero(head.x.rows(), head.table.rows());
  add_plain_product(converted<double>(head.x).cwiseAbs(), converted<double>(head.table).cwiseAbs().transpose(),
                    magnitudes);
  for (Index r = 0; r < head.x.rows(); ++r)
    EXPECT_NEAR(actual.row_losses(r), exact.row_losses(r), 0.016 * magnitudes.row(r).maxCoeff() + 1e-5);

  head.x = rounded_to_bf16(head.x);
  head.table = rounded_to_bf16(head.table);
  const HeadResult expected = head.plain();
  EXPECT_TRUE(close_at_scale(actual.row_losses, expected.row_losses, 1e-5, 1));
  EXPECT_TRUE(close(actual.d_bias, expected.d_bias, 1e-5));
  EXPECT_TRUE(close(actual.d_x, expected.d_x, 0.008));
  EXPECT_TRUE(close(actual.d_table, expected.d_table, 0.008));
}

TEST_P(Bf16LinearLoss, IsThatOfTheRoundedOperands) {
  Random random(7);
  for (const HeadForm form : all_forms) {
    const auto check = [&](Index rows, Index inputs, Index classes) {
      expect_head_of_rounded_operands({random, form, rows, inputs, classes}, context());
    };
    for (int trial = 0; trial < 6; ++trial) {
      const Index rows = random.between(4, 90), inputs = random.between(1, 70);
      check(rows, inputs, random.between(2, 450));
    }
    check(0, 5, 7);
    check(5, 0, 7);
    check(700, 5, 31);
    check(9, 790, 29);
  }
}

TEST_P(Bf16LinearLoss, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(9);
  CrowdExecutor crowd;
  ThreadExecutor three(3);
  for (const HeadForm form : {HeadForm::table, HeadForm::kernel, HeadForm::sampled_sparse}) {
    HeadCase<float> head(random, form, 151, 71, 1250);
    head.sample_every_class();
    const HeadResult serial = head.tuned(context());
    EXPECT_TRUE(head.tuned(context(&crowd)) == serial);
    EXPECT_TRUE(head.tuned(context(&three)) == serial);
  }
  EXPECT_GT(three.runs(), 0);
}

TEST_P(LinearLoss, DoesNotAllocateWhenWarm) {
  Random random(4);
  HeadCase<float> head(random, HeadForm::table, 70, 33, 2100);
  SparseGradient<float> d_rows(33);
  ThreadExecutor executor(2);
  Workspace workspace;
  const Context warm = context(&executor, &workspace);
  const auto step = [&] {
    d_rows.clear();
    LinearCrossEntropy<float> call{.x = head.x, .targets = head.targets, .table = head.table, .d_x = head.x};
    linear_cross_entropy(call, head.options, warm);
    call.sampled = head.sampled;
    call.offsets = head.offsets;
    call.d_rows = &d_rows;
    linear_cross_entropy(call, head.options, warm);
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
}

TEST(LinearLossInput, IsCheckedBeforeAnythingIsWritten) {
  Random random(5);
  Matrix<float> x = random.matrix(3, 4), table = random.matrix(5, 4), d_table = Matrix<float>::Zero(5, 4);
  const Matrix<float> before = x, offsets = random.matrix(1, 5);
  const std::vector targets{0, 1, 2}, out_of_range{0, 1, 5};
  SparseGradient<float> d_rows(4), narrow(3);
  using Call = LinearCrossEntropy<float>;
  const auto with = [&](const auto& change) {
    Call call{.x = x, .targets = targets, .table = table, .d_x = x, .d_table = d_table};
    change(call);
    return linear_cross_entropy(call);
  };
  const auto sparse_in = [&](SparseGradient<float>& gradient, const std::vector<int>& sampled) {
    return linear_cross_entropy(
        {.x = x, .targets = targets, .table = table, .sampled = sampled, .offsets = offsets, .d_rows = &gradient});
  };
  EXPECT_REFUSED("linear_cross_entropy: targets[2] is 5", with([&](Call& call) { call.targets = out_of_range; }));
  EXPECT_REFUSED("targets is required", with([](Call& call) { call.targets = {}; }));
  EXPECT_REFUSED("both are absent", with([](Call& call) { call.table = {}; }));
  EXPECT_REFUSED("both are given", with([&](Call& call) { call.kernel = table; }));
  EXPECT_REFUSED("table is 5 x 3", with([&](Call& call) { call.table = table.leftCols(3); }));
  EXPECT_REFUSED("d_kernel is given, but kernel is absent", with([&](Call& call) { call.d_kernel = d_table; }));
  EXPECT_REFUSED("bias has 4 elements", with([&](Call& call) { call.bias = table.row(0); }));
  EXPECT_REFUSED("d_table overlaps table", with([&](Call& call) { call.d_table = table; }));
  EXPECT_REFUSED("sampled is absent", with([&](Call& call) { call.d_rows = &d_rows; }));
  EXPECT_REFUSED("sampled is given without offsets", with([&](Call& call) { call.sampled = targets; }));
  EXPECT_REFUSED("sampled[2] is 5", sparse_in(d_rows, out_of_range));
  EXPECT_REFUSED("d_rows has 3 columns", sparse_in(narrow, targets));
  EXPECT_TRUE(same_bits(x, before));
  EXPECT_TRUE(d_table.isZero(0) && d_rows.empty());
}

}  // namespace
}  // namespace trainkern::test
