#include <array>

#include "tracking/items.hpp"

namespace trainkern::test {
namespace {

static_assert(!std::is_default_constructible_v<Parameter<float>> && !std::is_copy_constructible_v<Parameter<float>>);
static_assert(std::is_same_v<decltype(std::declval<Parameter<float>&>().value()), MatrixView<const float>>);
static_assert(std::is_same_v<decltype(std::declval<Parameter<Eigen::half>&>().grad()), MatrixView<const float>>);

// A plain view or pointer that outlived its edit could write unseen.
using FloatEdit = Parameter<float>::Edit;
template <class Edit>
concept GivesAPointer = requires(Edit&& edit) {
  std::forward<Edit>(edit).data();
};
static_assert(!GivesAPointer<FloatEdit> && GivesAPointer<FloatEdit&>);
static_assert(!std::is_constructible_v<MatrixView<float>, FloatEdit> &&
              !std::is_assignable_v<MatrixView<float>&, FloatEdit>);
static_assert(!std::is_constructible_v<VectorView<float>, decltype(std::declval<FloatEdit>().row(0))>);
static_assert(std::is_convertible_v<FloatEdit&, MatrixView<float>> &&
              std::is_convertible_v<FloatEdit, MatrixView<const float>>);

TEST(Parameter, StartsAtZeroAndGetsGradientsOnFirstUse) {
  Module model;
  Parameter<double> bias(model, "bias", 5);
  EXPECT_EQ(bias.value().eigen(), Matrix<double>::Zero(1, 5));
  EXPECT_FALSE(bias.has_grad() || bias.has_sparse_grad() || std::as_const(bias).grad().given());
  EXPECT_EQ(bias.grad().eigen(), Matrix<double>::Zero(1, 5));
  EXPECT_TRUE(bias.sparse_grad().empty());
  EXPECT_FALSE(bias.has_grad() || bias.has_sparse_grad()) << "reading gives it none";
  bias.edit_grad()(0, 1) = 2;
  bias.sparse_grad().accumulate(std::array{0}, bias.value());
  EXPECT_TRUE(bias.has_grad() && bias.has_sparse_grad());
  EXPECT_EQ(bias.grad()(0, 1), 2);
}

TEST(Parameter, AllThatComesFromAnEditKeepsItOpen) {
  Dense dense;
  const auto expect_open = [&](const auto& make) {
    auto during = dense.kernel.version();
    {
      [[maybe_unused]] const auto kept = make();
      during = dense.kernel.version();
      EXPECT_TRUE(dense.kernel.is_being_edited());
    }
    EXPECT_FALSE(dense.kernel.is_being_edited());
    EXPECT_GT(dense.kernel.version(), during);
  };
  expect_open([&] { return dense.kernel.edit().row(1); });
  expect_open([&] { return dense.kernel.edit().view(); });
  expect_open([&] { return dense.kernel.edit().eigen(); });
  expect_open([&] { return dense.kernel.edit().eigen().row(0); });
  expect_open([&] { return dense.kernel.edit().eigen().transpose().array().topRows(1); });
  expect_open([&] { return dense.kernel.edit().row(0).eigen().tail(1); });
}

TEST(Parameter, RefusesImpossibleSizesAndLeavesNoTrace) {
  Module model;
  EXPECT_REFUSED("negative size -1", Parameter<float>(model, "w", 3, -1));
  EXPECT_REFUSED("overflows", Parameter<float>(model, "w", Index{1} << 40, Index{1} << 40));
  const Parameter<float> empty(model, "w", 0, 3);
  EXPECT_TRUE(empty.value().given());
  EXPECT_EQ(paths_of(model), "w ");
}

TEST(Parameter, AVersionSeenDuringAnEditIsStaleAfterIt) {
  Dense dense;
  const auto before = dense.kernel.version();
  auto during = before;
  {
    const auto kernel = dense.kernel.edit();
    during = dense.kernel.version();
    kernel(1, 2) = 3;
  }
  EXPECT_LT(before, during);
  EXPECT_LT(during, dense.kernel.version());
  EXPECT_EQ(dense.kernel.value()(1, 2), 3);
}

TEST(Parameter, ATiedWeightIsOneParameterListedOnce) {
  Module model;
  Tracked<Dense> input(model, "input", std::in_place), output(model, "output", 2, 3);
  EXPECT_EQ(paths_of(model), "input.kernel output.kernel ");
  for (int i = 0; i < 3; ++i) output->kernel.edit()(0, 0) = 1;
  input->kernel.edit()(0, 0) = 2;
  const auto version = output->kernel.version();

  output->kernel.tie(input->kernel);
  EXPECT_EQ(paths_of(model), "input.kernel ");
  EXPECT_GT(output->kernel.version(), version);
  EXPECT_EQ(output->kernel.grad().data(), input->kernel.grad().data());
  output->set_trainable(false);
  EXPECT_FALSE(input->kernel.trainable());

  input.reset();
  EXPECT_EQ(paths_of(model), "output.kernel ");
  EXPECT_EQ(output->kernel.value()(0, 0), 2);
}

TEST(Parameter, TiesOutliveAnyOfTheirMembers) {
  Dense a, b, c, d;
  {
    Dense gone;
    a.kernel.tie(gone.kernel);
    b.kernel.tie(gone.kernel);
  }
  c.kernel.tie(d.kernel);
  b.kernel.tie(c.kernel);
  d.kernel.edit()(0, 0) = 4;
  for (const Dense* dense : {&a, &b, &c}) EXPECT_EQ(dense->kernel.value()(0, 0), 4);
}

TEST(Parameter, TiesAreTransitiveAndNeedEqualShapes) {
  Dense a, b, c, other(3, 2);
  a.kernel.tie(b.kernel);
  b.kernel.tie(c.kernel);
  c.kernel.tie(a.kernel);
  EXPECT_TRUE(a.kernel.is_tied_to(c.kernel));
  EXPECT_REFUSED("this one is 2 x 3, but the other is 3 x 2", a.kernel.tie(other.kernel));
}

}  // namespace
}  // namespace trainkern::test
