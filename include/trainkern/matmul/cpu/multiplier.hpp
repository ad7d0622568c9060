#pragma once

// The one interface to matrix products. A Multiplier is the method that a context asks for: float vectors, bf16 pairs
// or AMX tiles, each of which is a file in methods/. Its callers need not know which.
//
// Operands are made of words, which have the size and the type of T. A word is one term of a sum, or two neighbouring
// terms in bfloat16, as simd/bf16.hpp has them; an odd number of terms ends in a zero. Depths of Panels, PackedLayouts
// and BlockProducts count words. The panels have the widths of the instruction set's Tiling under every method, so
// code that only moves words works with all of them. Sums are T.
//
//   const Multiplier<float> multiplier(context);
//   const PackedLayout<float> layout = multiplier.layout(terms, cols);
//   multiplier.pack_right({.elements = b, .count = cols, .terms = terms}, layout, {0, cols}, packed);
//   ...
//   const ProductScope scope(multiplier);  // in each task
//   BlockProduct<float> product = multiplier.left({.elements = a, .count = rows, .terms = terms}, room);
//   product.out = out;
//   layout.multiply(product, packed, {0, cols}, multiplier.kernel());
//
// Every method's kernel takes any BlockProduct without listed terms: any rows and depth, each LeftLayout, and out_rows.
// An element's bits do not depend on which rows and columns a call covers, or on the layout of a. Tiles read a plain
// left operand where it lies, and must transpose the others at each call.

#include <algorithm>
#include <type_traits>

#include "trainkern/matmul/cpu/methods/bf16_pairs.hpp"
#include "trainkern/matmul/cpu/methods/bf16_tiles.hpp"
#include "trainkern/matmul/cpu/methods/float_vectors.hpp"
#include "trainkern/matmul/cpu/packed_layout.hpp"

namespace trainkern {

/// The method of the context's products of `float`. It is float_vectors unless the context permits bf16 and that is
/// faster on this CPU, with the context's instruction set.
///
/// On a CPU with AMX, the first call that permits bf16 asks Linux to let the process use it.
inline ProductMethod product_method(const Context& context) {
  if (context.precision != Precision::bf16) return ProductMethod::float_vectors;
  if (context.emulation != nullptr) return context.emulation->method;
#if defined(TRAINKERN_DETAIL_X86)
  if (context.isa != Isa::avx512 || !supported(Isa::avx512)) return ProductMethod::float_vectors;
#if defined(TRAINKERN_DETAIL_AMX)
  if (detail::has_tiles()) return ProductMethod::bf16_tiles;
#endif
  if (detail::has_fast_bf16()) return ProductMethod::bf16_pairs;
#endif
  return ProductMethod::float_vectors;
}

namespace detail {

template <class T>
const ProductKernels<T>& kernels_for([[maybe_unused]] const Context& context) {
  if constexpr (std::is_same_v<T, float>) {
    const ProductMethod method = product_method(context);
    if (method == ProductMethod::float_vectors) return float_vectors<T>;
    if (context.emulation != nullptr) return *context.emulation;
#if defined(TRAINKERN_DETAIL_X86)
    // It depends on T, so that a program without products compiles none of them.
    using Native = std::conditional_t<std::is_same_v<T, float>, NativeBf16, void>;
#if defined(TRAINKERN_DETAIL_AMX)
    if (method == ProductMethod::bf16_tiles) return bf16_tiles<Native, NativeTiles>;
#endif
    return bf16_pairs<Native>;
#endif
  }
  return float_vectors<T>;
}

TRAINKERN_DETAIL_PRECOMPILED(const ProductKernels<float>& kernels_for<float>(const Context&));

/// Small, and cheap to copy. What one has packed can be used by any that compares equal.
template <class T>
class Multiplier {
 public:
  /// Only to be assigned to, and compared.
  Multiplier() = default;
  explicit Multiplier(const Context& context) : Multiplier(kernels_for<T>(context), context.isa) {}
  Multiplier(const ProductKernels<T>& kernels, Isa isa) : kernels_(&kernels), isa_(isa) {}

  bool operator==(const Multiplier&) const = default;

  [[nodiscard]] const ProductKernels<T>& kernels() const { return *kernels_; }
  [[nodiscard]] Isa isa() const { return isa_; }

  [[nodiscard]] Index terms_per_word() const { return kernels_->terms_per_word; }
  [[nodiscard]] Index words(Index terms) const { return terms_per_word() == 1 ? terms : (terms + 1) / 2; }

  /// The widths of panels.
  [[nodiscard]] Tiling tiling() const { return Tiling::of<T>(isa_); }
  /// The rows that are multiplied together. Work is best cut at multiples of this.
  [[nodiscard]] Index strip_rows() const { return kernels_->strip_rows > 0 ? kernels_->strip_rows : tiling().rows; }
  /// The number of multiply-adds that repays waking a thread.
  [[nodiscard]] Index task_size() const { return kernels_->speed * product_task_size; }

  [[nodiscard]] PackedLayout<T> layout(Index terms, Index cols) const { return {words(terms), cols, isa_}; }

  /// Packs a right operand into panels of its shape.
  void pack_right(const Operand<T>& b, const Panels<T>& panels) const { kernels_->pack_right(isa_, b, panels); }

  /// Packs a range of its columns, which starts a panel, into a layout of its shape.
  TRAINKERN_DETAIL_NOINLINE void pack_right(const Operand<T>& b, const PackedLayout<T>& layout, Range cols,
                                            T* packed) const {
    for (Index i = 0, k = 0; k < b.terms && cols.size() > 0; ++i) {
      const Panels<T> panels = layout.block(packed, i).part(cols);
      const Index terms = std::min(panels.depth * terms_per_word(), b.terms - k);
      const Rows<const T> corner = b.transposed ? b.elements.from(cols.begin, k) : b.elements.from(k, cols.begin);
      pack_right({.elements = corner, .count = cols.size(), .terms = terms, .transposed = b.transposed}, panels);
      k += terms;
    }
  }

  /// The elements of room that `left` needs. It is 0 where the operand is read as it lies.
  [[nodiscard]] Index left_room(Index rows, Index terms) const {
    return kernels_->pack_left == nullptr ? 0 : round_up(rows, tile_side) * spread_stride<T>(words(terms));
  }

  /// A product with that left operand. Its b and its out are left to the caller.
  [[nodiscard]] BlockProduct<T> left(const Operand<T>& a, T* room) const {
    pack_left(a, {0, a.count}, room);
    return packed_left(a, room);
  }

  /// The two halves of `left`, for an operand that tasks share. Each packs some rows, from a multiple of tile_side on.
  TRAINKERN_DETAIL_NOINLINE void pack_left(const Operand<T>& a, Range rows, T* room) const {
    if (kernels_->pack_left == nullptr || rows.size() == 0) return;
    const Rows<const T> corner = a.transposed ? a.elements.from(0, rows.begin) : a.elements.from(rows.begin);
    kernels_->pack_left(isa_, {.elements = corner, .count = rows.size(), .terms = a.terms, .transposed = a.transposed},
                        left_words(a, room).from(rows.begin));
  }
  [[nodiscard]] BlockProduct<T> packed_left(const Operand<T>& a, T* room) const {
    if (kernels_->pack_left != nullptr) return {.a = left_words(a, room), .rows = a.count};
    return {.a = a.elements, .a_layout = a.transposed ? LeftLayout::transposed : LeftLayout::plain, .rows = a.count};
  }

  [[nodiscard]] BlockKernel<T> kernel() const { return kernels_->multiply; }
  void multiply(const BlockProduct<T>& product) const { kernels_->multiply(isa_, product); }

 private:
  [[nodiscard]] Rows<T> left_words(const Operand<T>& a, T* room) const {
    return {.data = room, .stride = spread_stride<T>(words(a.terms))};
  }

  const ProductKernels<T>* kernels_ = nullptr;
  Isa isa_ = Isa::portable;
};

/// Sets the calling thread up for a multiplier while it lives, and then leaves it as it was. Scopes may nest.
///
/// Put one around a task's products. Without it they are still right, but each sets up and releases the tiles.
class ProductScope {
 public:
  template <class T>
  explicit ProductScope(const Multiplier<T>& multiplier) : restore_(multiplier.kernels().restore_thread) {
    if (restore_ != nullptr) multiplier.kernels().set_up_thread(found_);
  }
  ~ProductScope() {
    if (restore_ != nullptr) restore_(found_);
  }
  ProductScope(const ProductScope&) = delete;
  ProductScope& operator=(const ProductScope&) = delete;

 private:
  void (*restore_)(const TileConfig&);
  TileConfig found_{};
};

}  // namespace detail
}  // namespace trainkern
