#include <array>
#include <cfenv>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/matmul.hpp"
#include "support/allocations.hpp"
#include "support/bf16.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"
#include "trainkern/matmul.hpp"

namespace trainkern::test {
namespace {

using detail::BlockProduct, detail::EmulatedTiles, detail::LeftLayout, detail::Multiplier, detail::Panels;
using detail::TileConfig;

BF16_SUITE(Bf16Products);

Matrix<double> product_in_double(const Matrix<float>& a, const Matrix<float>& b) {
  const Index depth = a.cols(), cols = b.cols();
  Matrix<double> out = Matrix<double>::Zero(a.rows(), cols);
  for (Index r = 0; r < a.rows(); ++r) {
    double* const sums = out.data() + r * cols;
    for (Index k = 0; k < depth; ++k) {
      const double left = a(r, k);
      const float* const right = b.data() + k * cols;
      for (Index c = 0; c < cols; ++c) sums[c] += left * right[c];
    }
  }
  return out;
}

struct RoundedCase {
  MatmulOptions options;
  Matrix<float> a, b, before, bias;

  RoundedCase(Random& random, Index rows, Index depth, Index cols)
      : options{random.chance(0.5), random.chance(0.5), random.chance(0.5)},
        a(random.matrix(rows, depth)),
        b(random.matrix(depth, cols)),
        before(options.accumulate ? random.matrix(rows, cols) : nans(rows, cols)),
        bias(random.matrix(random.between(0, 1), cols)) {}

  [[nodiscard]] Matrix<float> tuned(const Context& context, bool packs = false) const {
    Padded<float> left(options.transpose_a ? Matrix<float>(a.transpose()) : a);
    Padded<float> right(options.transpose_b ? Matrix<float>(b.transpose()) : b), out(before);
    MatmulOptions all = options;
    if (bias.rows() > 0) all.bias = bias;
    if (packs) {
      const PackedMatrix<float> packed(right.view(), {.transpose = std::exchange(all.transpose_b, false)}, context);
      matmul(left.view(), packed, out.view(), all, context);
    } else {
      matmul(left.view(), right.view(), out.view(), all, context);
    }
    return out.values();
  }

  [[nodiscard]] Matrix<double> plain() const {
    Matrix<double> out = product_in_double(rounded_to_bf16(a), rounded_to_bf16(b));
    for (Index i = 0; i < out.size(); ++i)
      out(i) += (options.accumulate ? double{before(i)} : 0) + (bias.rows() > 0 ? bias(i % out.cols()) : 0);
    return out;
  }
};

TEST_P(Bf16Products, AreFloatSumsOfRoundedOperands) {
  Random random(1);
  const auto check = [&](Index rows, Index depth, Index cols) {
    SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << cols);
    const RoundedCase product(random, rows, depth, cols);
    const Matrix<float> out = product.tuned(context());
    EXPECT_TRUE(close(out, product.plain(), 2e-6));
    EXPECT_TRUE(same_bits(product.tuned(context(), true), out));
  };
  for (Index depth = 9; depth <= 70; ++depth) {
    const Index rows = random.between(9, 70);
    check(rows, depth, random.between(8, 140));
  }
  for (int trial = 0; trial < 4; ++trial) {
    check(32, 64, 64);
    check(17, 768, 33);
    check(9, 1601, 19);
    check(1301, 11, 17);
    check(19, 35, 1101);
  }
}

TEST_P(Bf16Products, StayWithinTheStatedErrorOfDouble) {
  Random random(2);
  for (const Index depth : {9, 200, 5000}) {
    const Matrix<float> a = random.matrix(40, depth), b = random.matrix(depth, 50);
    Matrix<float> out(40, 50);
    matmul(a, b, out, {}, context());
    const Matrix<double> exact = product_in_double(a, b), error = converted<double>(out) - exact;
    const Matrix<double> magnitudes = product_in_double(a.cwiseAbs(), b.cwiseAbs());
    for (Index i = 0; i < out.size(); ++i) ASSERT_LE(std::abs(error(i)), 0.008 * magnitudes(i));
    EXPECT_LT(error.norm(), 0.003 * exact.norm());
    EXPECT_GT(error.norm(), 0.001 * exact.norm());
  }
  // Both operands lie halfway, and round down.
  const Matrix<float> worst = Matrix<float>::Constant(16, 16, 1 + 0x1p-8F);
  Matrix<float> out(16, 16);
  matmul(worst, worst, out, {}, context());
  EXPECT_EQ(out(3, 5), 16);
}

TEST_P(Bf16Products, KeepInfinitiesAndNansWhereTheyBelong) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (const Index depth : {33, 47, 64}) {
    for (const Index k : {Index{0}, depth - 16, depth - 1}) {
      Matrix<float> a = Matrix<float>::Ones(21, depth), b = Matrix<float>::Ones(depth, 19), out(21, 19);
      a(20, k) = std::numeric_limits<float>::quiet_NaN();
      b(k, 18) = -infinity;
      matmul(a, b, out, {}, context());
      EXPECT_TRUE(out.row(20).array().isNaN().all());
      EXPECT_TRUE((out.topRightCorner(20, 1).array() == -infinity).all());
      EXPECT_TRUE((out.topLeftCorner(20, 18).array() == static_cast<float>(depth)).all());
    }
  }
}

TEST_P(Bf16Products, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(3);
  for (const auto& [rows, depth, cols] : {std::array<Index, 3>{151, 401, 141}, {9, 801, 1201}}) {
    const RoundedCase product(random, rows, depth, cols);
    const Matrix<float> serial = product.tuned(context());
    for_several_thread_counts([&](Executor* executor) {
      EXPECT_TRUE(same_bits(product.tuned(context(executor), executor->concurrency() % 2 == 1), serial));
    });
  }
}

TEST_P(Bf16Products, RoundToNearestInAnyMode) {
  Random random(4);
  const Matrix<float> a = random.matrix(20, 90), b = random.matrix(90, 20);
  Matrix<float> nearest(20, 20), upward(20, 20);
  matmul(a, b, nearest, {}, context());
  std::fesetround(FE_UPWARD);
  matmul(a, b, upward, {}, context());
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(same_bits(upward, nearest));
}

TEST_P(Bf16Products, ThinProductsAndDoublesAreNotRounded) {
  Random random(5);
  const Context full{.isa = context().isa};
  for (const auto& [rows, depth, cols] : {std::array<Index, 3>{8, 40, 40}, {40, 8, 40}, {40, 40, 7}}) {
    RoundedCase product(random, rows, depth, cols);
    product.options.transpose_a = false;
    EXPECT_TRUE(same_bits(product.tuned(context()), product.tuned(full)));
  }
  const Matrix<double> a = random.matrix<double>(40, 40);
  Matrix<double> permitted(40, 40), exact(40, 40);
  matmul(a, a, permitted, {}, context());
  matmul(a, a, exact, {}, full);
  EXPECT_TRUE(same_bits(permitted, exact));
}

TEST_P(Bf16Products, APackedMatrixKeepsThePrecisionThatItWasPackedWith) {
  const Matrix<float> a = Random(6).matrix(40, 40);
  const Context full{.isa = context().isa};
  Matrix<float> out(40, 40), exact(40, 40);
  matmul(a, a, exact, {}, full);
  matmul(a, PackedMatrix<float>(a, {}, full), out, {}, context());
  EXPECT_TRUE(same_bits(out, exact));
  EXPECT_REFUSED("b was packed under Precision::bf16", matmul(a, PackedMatrix<float>(a, {}, context()), out, {}, full));
  EXPECT_TRUE(same_bits(out, exact));
}

TEST_P(Bf16Products, DoNotAllocateWithAWarmWorkspace) {
  const Matrix<float> a = Random(7).matrix(70, 70);
  Matrix<float> out(70, 70);
  Workspace workspace;
  const Context warm = context(nullptr, &workspace);
  EXPECT_EQ(allocations_when_warm([&] { matmul(a, a, out, {.transpose_a = true}, warm); }), 0);
}

/// The operands of one block, in memory that ends where they do, and is NaN where they are not.
class BlockOfWords {
 public:
  BlockOfWords(const Context& context, const Matrix<float>& a, const Matrix<float>& b, bool transposed)
      : multiplier_(context),
        panels_{.depth = multiplier_.words(a.cols()), .count = b.cols(), .width = multiplier_.tiling().cols},
        a_words_(a.rows(), panels_.depth),
        b_words_(nans(1, panels_.size())) {
    const Matrix<float> left = transposed ? Matrix<float>(a.transpose()) : a;
    const Matrix<float> right = transposed ? Matrix<float>(b.transpose()) : b;
    panels_.data = b_words_.data();
    multiplier_.pack_right({{right.data(), right.cols()}, b.cols(), b.rows(), transposed}, panels_);
    Matrix<float> room = nans(1, multiplier_.left_room(a.rows(), a.cols()));
    const auto words = multiplier_.left({{left.data(), left.cols()}, a.rows(), a.cols(), transposed}, room.data()).a;
    for (Index r = 0; r < a.rows(); ++r) std::copy_n(words[r], panels_.depth, a_words_.data() + r * panels_.depth);
  }

  [[nodiscard]] Index panel_cols() const { return panels_.width; }

  /// Adds a part of the product to the same part of out. If `reversed`, its rows are listed from the last.
  void add(detail::Range rows, detail::Range cols, LeftLayout layout, bool reversed, MatrixView<float> out) const {
    const Index width = multiplier_.tiling().rows, depth = panels_.depth;
    Matrix<float> left = layout == LeftLayout::plain        ? nans(rows.size(), depth)
                         : layout == LeftLayout::transposed ? nans(depth, rows.size())
                                                            : nans(detail::ceil_div(rows.size(), width), depth * width);
    std::vector<Index> listed;
    for (Index r = 0; r < rows.size(); ++r) {
      listed.push_back(reversed ? rows.size() - 1 - r : r);
      for (Index k = 0; k < depth; ++k) {
        float& word = layout == LeftLayout::plain        ? left(r, k)
                      : layout == LeftLayout::transposed ? left(k, r)
                                                         : left(r / width, k * width + r % width);
        word = a_words_(rows.begin + listed.back(), k);
      }
    }
    multiplier_.multiply({.a = {left.data(), left.cols()},
                          .a_layout = layout,
                          .rows = rows.size(),
                          .b = panels_.readable().part(cols),
                          .out = detail::rows_in(out).from(rows.begin, cols.begin),
                          .accumulate = true,
                          .next_b = panels_.data,
                          .out_rows = reversed ? listed.data() : nullptr});
  }

 private:
  Multiplier<float> multiplier_;
  Panels<float> panels_;
  Matrix<float> a_words_, b_words_;
};

TEST_P(Bf16Products, ABlockHasTheSameBitsInAnyPartsAndLayouts) {
  Random random(8);
  for (int trial = 0; trial < 45; ++trial) {
    const Index rows = random.between(1, 75), cols = random.between(1, 150);
    const Index terms = trial < 3 ? random.between(770, 1700) : random.between(1, 100);
    SCOPED_TRACE(testing::Message() << rows << " x " << terms << " x " << cols);
    const Matrix<float> a = random.matrix(rows, terms), b = random.matrix(terms, cols);
    const Matrix<float> before = random.matrix(rows, cols);
    const BlockOfWords block(context(), a, b, trial % 2 == 0);
    Padded<float> whole(before), in_parts(before);
    block.add({0, rows}, {0, cols}, LeftLayout::plain, false, whole.view());
    const Matrix<double> expected =
        product_in_double(rounded_to_bf16(a), rounded_to_bf16(b)) + converted<double>(before);
    EXPECT_TRUE(close(whole.values(), expected, 4e-6));

    const Index row = random.between(0, rows), col = random.between(0, cols) / block.panel_cols() * block.panel_cols();
    for (const detail::Range some_rows : {detail::Range{0, row}, detail::Range{row, rows}}) {
      for (const detail::Range some_cols : {detail::Range{0, col}, detail::Range{col, cols}}) {
        if (some_rows.size() == 0 || some_cols.size() == 0) continue;
        const LeftLayout layout = random.pick({LeftLayout::plain, LeftLayout::transposed, LeftLayout::packed});
        block.add(some_rows, some_cols, layout, random.chance(0.5), in_parts.view());
      }
    }
    EXPECT_TRUE(same_bits(in_parts.values(), whole.values()));
  }
}

TEST_P(Bf16Products, ABlockWithoutTermsIsZero) {
  const Multiplier<float> multiplier(context());
  Matrix<float> out = nans(35, 37), room = nans(1, 1000);
  multiplier.multiply({.a = {room.data(), 1},
                       .rows = 35,
                       .b = {.data = room.data(), .depth = 0, .count = 37, .width = multiplier.tiling().cols},
                       .out = {out.data(), 37}});
  EXPECT_TRUE(same_bits(out, Matrix<float>::Zero(35, 37).eval()));
}

TEST(ProductMethod, IsFloatUnlessBf16IsPermittedAndFaster) {
  using enum ProductMethod;
  EXPECT_EQ(product_method({}), float_vectors);
  EXPECT_EQ(product_method({.isa = Isa::portable, .precision = Precision::bf16}), float_vectors);
  EXPECT_EQ(product_method({.isa = Isa::avx2, .precision = Precision::bf16}), float_vectors);
  for (const ProductMethod method : {float_vectors, bf16_pairs, bf16_tiles}) {
    Context context = emulate(method);
    EXPECT_EQ(product_method(context), method);
    context.precision = Precision::full;
    EXPECT_EQ(product_method(context), float_vectors);
  }
}

TEST(ProductMethod, TellsWhetherOperandsAreRounded) {
  const Context context{.precision = Precision::bf16};
  const Matrix<float> a = Random(9).matrix(40, 40);
  Matrix<float> permitted(40, 40), exact(40, 40);
  matmul(a, a, permitted, {}, context);
  matmul(a, a, exact);
  EXPECT_EQ(permitted == exact, product_method(context) == ProductMethod::float_vectors);
  const PackedMatrix<float> packed(a, {}, context);
  EXPECT_REFUSED("b was packed under Precision::bf16", matmul(a, packed, exact));
}

TEST(Tiles, NeedTheCpuTheSystemAndPermission) {
  using detail::can_use_tiles, detail::TileFeatures;
  constexpr TileFeatures all{.leaf7_edx = 1U << 22 | 1U << 24,
                             .leaf7_1_eax = 1U << 5,
                             .palette_ebx = 0x00080040,
                             .palette_ecx = 0x10,
                             .unit_ebx = 0x4010,
                             .saved_state = 0x600E7};
  EXPECT_TRUE(can_use_tiles(all, [] { return true; }));
  EXPECT_FALSE(can_use_tiles(all, [] { return false; }));
  const auto with = [&](unsigned TileFeatures::*field, unsigned value) {
    TileFeatures features = all;
    features.*field = value;
    return can_use_tiles(features, [] {
      ADD_FAILURE() << "permission was asked for in vain";
      return true;
    });
  };
  EXPECT_FALSE(with(&TileFeatures::leaf7_edx, 1U << 22));
  EXPECT_FALSE(with(&TileFeatures::leaf7_edx, 1U << 24));
  EXPECT_FALSE(with(&TileFeatures::leaf7_1_eax, 0));
  EXPECT_FALSE(with(&TileFeatures::palette_ebx, 0x00040040));
  EXPECT_FALSE(with(&TileFeatures::palette_ebx, 0x00080020));
  EXPECT_FALSE(with(&TileFeatures::palette_ecx, 8));
  EXPECT_FALSE(with(&TileFeatures::unit_ebx, 0));
  EXPECT_FALSE(with(&TileFeatures::saved_state, 0x200E7));
}

TileConfig current_tiles() {
  TileConfig config{};
  EmulatedTiles::store_config(config);
  return config;
}

TEST(Tiles, AreSetUpOnceForATaskAndLeftAsTheyWereFound) {
  const Context context = emulate(ProductMethod::bf16_tiles);
  const Matrix<float> a = Random(10).matrix(100, 900), bias = Random(11).matrix(1, 100);
  Matrix<float> out(100, 100);
  const auto configurations_of_a_product = [&] {
    const Index before = EmulatedTiles::configurations();
    matmul(a, a, out, {.transpose_b = true, .bias = bias}, context);
    return EmulatedTiles::configurations() - before;
  };
  EXPECT_EQ(configurations_of_a_product(), 1);
  EXPECT_TRUE(current_tiles() == TileConfig{});
  {
    const detail::ProductScope scope(Multiplier<float>{context});
    EXPECT_EQ(configurations_of_a_product(), 0);
    EXPECT_TRUE(current_tiles() == detail::full_tiles);
  }
  EXPECT_TRUE(current_tiles() == TileConfig{});

  TileConfig of_another_library = detail::full_tiles;
  of_another_library.rows[0] = 3;
  EmulatedTiles::load_config(of_another_library);
  const Matrix<float> expected = out;
  EXPECT_EQ(configurations_of_a_product(), 2);
  EXPECT_TRUE(same_bits(out, expected));
  EXPECT_TRUE(current_tiles() == of_another_library);
  EmulatedTiles::release();
}

TEST(Tiles, TheTwinFaultsWhereTheCpuDoes) {
  using Twin = EmulatedTiles;
  std::array<float, 256> memory{};
  const auto configure = [](const auto& change) {
    TileConfig config = detail::full_tiles;
    change(config);
    Twin::load_config(config);
  };
  const auto multiply = Twin::multiply<0, 1, 2>;
  EXPECT_REFUSED("has not configured", Twin::zero<0>());
  EXPECT_REFUSED("has not configured", Twin::load<0>(memory.data(), 64));
  EXPECT_REFUSED("has not configured", multiply());
  EXPECT_REFUSED("no palette 2", configure([](TileConfig& c) { c.palette = 2; }));
  EXPECT_REFUSED("reserved", configure([](TileConfig& c) { c.reserved[13] = 1; }));
  EXPECT_REFUSED("17 rows", configure([](TileConfig& c) { c.rows[1] = 17; }));
  EXPECT_REFUSED("68 bytes", configure([](TileConfig& c) { c.row_bytes[1] = 68; }));
  EXPECT_REFUSED("0 rows", configure([](TileConfig& c) { c.rows[7] = 0; }));
  EXPECT_REFUSED("tile 8", configure([](TileConfig& c) { c.row_bytes[8] = c.rows[8] = 4; }));

  configure([](TileConfig& c) { c.row_bytes[2] = c.rows[2] = 0; });
  EXPECT_REFUSED("tile 2 is not configured", Twin::store<2>(memory.data(), 64));
  EXPECT_REFUSED("tile 2 is not configured", multiply());
  configure([](TileConfig& c) { c.row_bytes[1] = 62; });
  EXPECT_REFUSED("not whole words", Twin::load<1>(memory.data(), 64));
  configure([](TileConfig& c) { c.start_row = 16; });
  EXPECT_REFUSED("start row", Twin::load<1>(memory.data(), 64));
  for (const int tile : {0, 1, 2}) {
    configure([&](TileConfig& c) { c.rows[tile] = 15; });
    EXPECT_REFUSED("shapes do not match", multiply());
    configure([&](TileConfig& c) { c.row_bytes[tile] = 60; });
    EXPECT_REFUSED("shapes do not match", multiply());
  }
  Twin::load_config(detail::full_tiles);
  EXPECT_REFUSED("named twice", (Twin::multiply<0, 1, 1>()));
  std::thread([&] { EXPECT_REFUSED("has not configured", multiply()); }).join();
  Twin::release();
  EXPECT_REFUSED("has not configured", multiply());
}

}  // namespace
}  // namespace trainkern::test
