#pragma once

#include <cstdint>
#include <utility>

#include "trainkern/dropout/cpu/mask.hpp"

namespace trainkern {
namespace detail {
struct MaskAccess;

/// For a mask of rows x cols.
template <class X, class Out>
void check_mask_application(const Check& check, Index rows, Index cols, MatrixView<const X> x, MatrixView<Out> out) {
  require_mixable<X, Out>();
  check.required("x", x, rows == 1 ? x.rows() : rows, cols);
  check.required("out", out, x.rows(), cols);
  check.apart({{.name = "out", .bytes = out, .may_be = {"x"}}}, {{"x", x}});
}

}  // namespace detail

/// A dropout mask that is stored, at one bit per element. Use it to apply the same mask many times.
class DropoutMask {
 public:
  /// 0 x 0.
  DropoutMask() = default;

  /// The mask that dropout() applies with these options. Throws Error on a negative size or a bad Dropout.
  DropoutMask(Index rows, Index cols, const Dropout& options, const Context& context = {}) {
    draw({"DropoutMask"}, rows, cols, options, context);
  }

  /// A mask of the shape of `kept`, which keeps the elements that are true there.
  ///
  /// `rate` sets the scale, and at rate 1 nothing is kept. Throws Error if kept is absent or rate lies outside [0, 1].
  static DropoutMask from_kept(MatrixView<const bool> kept, double rate) {
    const detail::Check check{"DropoutMask::from_kept"};
    check.given("kept", kept);
    check.rate("rate", rate);
    DropoutMask mask;
    mask.clear(kept.rows(), kept.cols(), {.rate = rate});
    for (Index r = 0; r < kept.rows(); ++r) {
      for (Index c = 0; c < kept.cols(); ++c) {
        if (kept(r, c) && rate < 1) mask.words_[mask.word_of(r, c)] |= bit_of(c);
      }
    }
    return mask;
  }

  [[nodiscard]] Index rows() const { return words_.size() == 0 && cols_ > 0 ? 0 : rows_; }
  [[nodiscard]] Index cols() const { return cols_; }

  /// What kept elements are multiplied by: 1 / (1 - rate), but 0 at rate 1 and 1 when not training.
  [[nodiscard]] double scale() const { return scale_; }

  /// Whether element (r, c) is kept. Throws Error if it lies outside the mask.
  [[nodiscard]] bool kept(Index r, Index c) const {
    if (r < 0 || r >= rows() || c < 0 || c >= cols_)
      detail::fail("DropoutMask::kept", "(", r, ", ", c, ") lies outside a mask of ", rows(), " x ", cols_);
    return (words_[word_of(r, c)] & bit_of(c)) != 0;
  }

  /// out = x * scale() where kept, and exactly zero elsewhere. It is also its own backward.
  ///
  /// x and out have the mask's shape, but a mask of one row serves any number of rows. out may be x.
  /// Throws Error on a shape mismatch or any other overlap.
  template <class X, class Out>
  void apply(const X& x, Out&& out, const Context& context = {}) const {
    const detail::Check check{"DropoutMask::apply"};
    const auto from = detail::read_matrix(x);
    const auto to = detail::write_matrix(std::forward<Out>(out));
    detail::check_context(check.function, context);
    detail::check_mask_application(check, rows(), cols_, from, to);
    detail::apply_stored_mask(bits(), from, to, context);
  }

  /// Draws again with another key, without allocating. Throws Error if a key is needed and this is none.
  void redraw(RandomKey key, const Context& context = {}) {
    Dropout options = options_;
    options.key = key;
    draw({"DropoutMask::redraw"}, rows(), cols_, options, context);
  }

 private:
  friend struct detail::MaskAccess;

  [[nodiscard]] Index words_per_row() const { return detail::ceil_div(cols_, detail::mask_word_bits); }
  [[nodiscard]] Index word_of(Index r, Index c) const { return r * words_per_row() + c / detail::mask_word_bits; }
  static std::uint32_t bit_of(Index c) { return 1U << (c % detail::mask_word_bits); }

  [[nodiscard]] detail::MaskRows bits() const {
    return {.words = words_.data(), .stride = rows_ == 1 ? 0 : words_per_row(), .scale = scale_};
  }

  void clear(Index rows, Index cols, const Dropout& options) {
    words_.resize_for_overwrite(
        detail::checked_product("DropoutMask", rows, detail::ceil_div(cols, detail::mask_word_bits)));
    words_.zero();
    rows_ = rows;
    cols_ = cols;
    options_ = options;
    scale_ = options.training ? detail::kept_scale(options.rate) : 1;
  }

  TRAINKERN_DETAIL_NOINLINE void draw(const detail::Check& check, Index rows, Index cols, const Dropout& options,
                                      const Context& context) {
    detail::check_context(check.function, context);
    check.not_negative(rows, cols);
    const detail::MaskRule rule = detail::mask_rule(check, options, rows, cols);
    clear(rows, cols, options);
    detail::draw_stored_mask(rule, rows, cols, words_.data(), context);
  }

  detail::Buffer<std::uint32_t> words_;  // empty once moved from, which rows() allows for
  Index rows_ = 0, cols_ = 0;
  Dropout options_;
  double scale_ = 1;
};

namespace detail {

/// What the recurrent kernels need of a mask beyond its public interface.
struct MaskAccess {
  /// A null mask gives rows whose `words` is null.
  static MaskRows rows(const DropoutMask* mask) { return mask != nullptr ? mask->bits() : MaskRows{}; }

  static const Dropout& options(const DropoutMask& mask) { return mask.options_; }

  /// The share that the mask is meant to drop.
  static double rate(const DropoutMask& mask) { return mask.options_.training ? mask.options_.rate : 0; }

  /// Leaves the mask as it is, with the memory to be drawn or assigned in this shape.
  static void reserve(DropoutMask& mask, Index rows, Index cols) {
    mask.words_.reserve_exactly(checked_product("DropoutMask", rows, ceil_div(cols, mask_word_bits)));
  }

  /// Gives the mask the shape and the scale that it will have once it is drawn. Till then it keeps nothing.
  static void clear(DropoutMask& mask, Index rows, Index cols, double rate) { mask.clear(rows, cols, {.rate = rate}); }

  /// Draws a mask of another shape in the same memory.
  static void draw(DropoutMask& mask, const Check& check, Index rows, Index cols, const Dropout& options,
                   const Context& context = {}) {
    mask.draw(check, rows, cols, options, context);
  }
};

}  // namespace detail
}  // namespace trainkern
