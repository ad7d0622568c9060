#pragma once

#include <cstdint>

#include "trainkern/dropout/cuda/draws.hpp"
#include "trainkern/dropout/mask.hpp"

namespace trainkern {
namespace detail::gpu {

class MaskAccess;

/// x as a stored mask leaves it. A mask without words keeps all.
__device__ inline float masked(const MaskRows& mask, Index r, Index c, float x) {
  if (mask.words == nullptr) return x;
  const U32 word = mask.words[r * mask.stride + c / mask_word_bits];
  return ((word >> (c % mask_word_bits)) & 1U) != 0 ? rounded_product(x, static_cast<float>(mask.scale)) : 0;
}

__device__ inline Fragment masked(const MaskRows& mask, Place at, const Fragment& x) {
  return fragment_of([&](int i) { return masked(mask, at.row, at.col + i, x[i]); });
}

struct DrawWord {
  DrawnMask mask;
  MatrixView<std::uint32_t> words;

  __device__ void operator()(Place at) const {
    U32 word = 0;
    for (int first = 0; first < at.count; first += fragment_size) {
      const Draws draws = mask.draws({.row = at.row, .col = at.col + first, .count = fragment_size});
      for_each_element([&](int i) { word |= (draws[i] >= mask.rule.threshold ? 1U : 0U) << (first + i); });
    }
    words(at.row, at.col / mask_word_bits) = word;
  }
};

template <class X, class Out>
struct ApplyMask {
  MaskRows mask;
  MatrixView<const X> x;
  MatrixView<Out> out;

  __device__ void operator()(Place at) const { store(out, at, masked(mask, at, load(x, at))); }
};

}  // namespace detail::gpu

namespace cuda {

/// The host's DropoutMask, with its bits in device memory. It moves but does not copy.
class DropoutMask {
 public:
  /// 0 x 0.
  DropoutMask() = default;

  /// The mask that dropout() applies with these options. Throws Error on a negative size or a bad Dropout.
  DropoutMask(Index rows, Index cols, const Dropout& options, const Context& context = {}) {
    detail::gpu::Call call("cuda::DropoutMask", context);
    draw(call, rows, cols, options);
  }

  /// Uploads a mask of the host, such as one that from_kept has made, and waits.
  explicit DropoutMask(const trainkern::DropoutMask& mask, const Context& context = {})
      : rows_(mask.rows()), cols_(mask.cols()), options_(detail::MaskAccess::options(mask)), scale_(mask.scale()) {
    const detail::gpu::Call call("cuda::DropoutMask", context);
    call.transfer_bytes(reserve(call, rows_, cols_), detail::MaskAccess::rows(&mask).words, bytes_for(rows_, cols_),
                        cudaMemcpyHostToDevice);
  }

  [[nodiscard]] Index rows() const { return words_.bytes() == 0 && cols_ > 0 ? 0 : rows_; }
  [[nodiscard]] Index cols() const { return cols_; }
  [[nodiscard]] double scale() const { return scale_; }

  /// out = x * scale() where kept, and exactly zero elsewhere, as on the host.
  ///
  /// x and out have the mask's shape, but a mask of one row serves any number of rows. out may be x.
  /// Throws Error on a shape mismatch or any other overlap.
  template <class X, class Out>
  void apply(MatrixView<X> x, MatrixView<Out> out, const Context& context = {}) const {
    using namespace detail::gpu;
    Call call("cuda::DropoutMask::apply", context);
    detail::check_mask_application(call.check, rows(), cols_, input(x), output(out));
    for_fragments(call, x.rows(), cols_, ApplyMask<Scalar<X>, Scalar<Out>>{bits(), input(x), output(out)});
  }

  /// Draws again with another key, without allocating. Throws Error if a key is needed and this is none.
  void redraw(RandomKey key, const Context& context = {}) {
    detail::gpu::Call call("cuda::DropoutMask::redraw", context);
    Dropout options = options_;
    options.key = key;
    draw(call, rows(), cols_, options);
  }

 private:
  friend class detail::gpu::MaskAccess;

  static Index words_per_row(Index cols) { return detail::ceil_div(cols, detail::mask_word_bits); }
  static Index bytes_for(Index rows, Index cols) {
    return detail::checked_product("cuda::DropoutMask", rows, words_per_row(cols) * detail::size_of<std::uint32_t>);
  }

  [[nodiscard]] detail::MaskRows bits() const {
    return {.words = reinterpret_cast<const std::uint32_t*>(words_.data()),
            .stride = rows_ == 1 ? 0 : words_per_row(cols_),
            .scale = scale_};
  }

  std::uint32_t* reserve(const detail::gpu::Call& call, Index rows, Index cols) {
    return reinterpret_cast<std::uint32_t*>(words_.reserve(call.check, call.context.stream, bytes_for(rows, cols)));
  }

  void draw(detail::gpu::Call& call, Index rows, Index cols, const Dropout& options) {
    using namespace detail::gpu;
    call.check.not_negative(rows, cols);
    const detail::MaskRule rule = detail::mask_rule(call.check, options, rows, cols);
    const DrawWord kernel{.mask = drawn_mask(call, rule),
                          .words = {reserve(call, rows, cols), rows, words_per_row(cols)}};
    call.for_places<detail::mask_word_bits>(rows, cols, kernel);
    rows_ = rows;
    cols_ = cols;
    options_ = options;
    scale_ = rule.scale;
  }

  detail::gpu::GrowingMemory words_;  // empty once moved from, which rows() allows for
  Index rows_ = 0, cols_ = 0;
  Dropout options_;
  double scale_ = 1;
};

}  // namespace cuda

namespace detail::gpu {

/// What the cells and the cache need of a mask beyond its public interface.
class MaskAccess {
 public:
  explicit MaskAccess(Call& call) : call_(call) {}

  static MaskRows rows(const cuda::DropoutMask& mask) { return mask.bits(); }
  static Index bytes(const cuda::DropoutMask& mask) { return cuda::DropoutMask::bytes_for(mask.rows(), mask.cols()); }

  void reserve(cuda::DropoutMask& mask, Index rows, Index cols) const { mask.reserve(call_, rows, cols); }
  void draw(cuda::DropoutMask& mask, const Check& /*check*/, Index rows, Index cols, const Dropout& options) const {
    mask.draw(call_, rows, cols, options);
  }

 private:
  Call& call_;
};

}  // namespace detail::gpu
}  // namespace trainkern
