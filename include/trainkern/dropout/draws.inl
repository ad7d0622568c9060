// From a mask's rule to the 16-bit draw of each element.

/// Holds one Philox batch at a time, so that short rows share a batch and long ones stream through it.
class Draws {
 public:
  explicit Draws(const MaskRule& rule) : rule_(rule), philox_(rule.key.seed, rule.key.stream) {}

  /// Calls body(c, size, draws) for consecutive runs of the columns of a row. A whole vector may be read from
  /// draws + i.
  template <class Body>
  TRAINKERN_DETAIL_INLINE void for_each_run(Index row, Range cols, Body body) {
    const Index origin = rule_.offset + row * rule_.row_pitch;
    for (Index c = cols.begin; c < cols.end;) {
      const Index skip = (origin + c) & (PhiloxBatch::size - 1);
      const Index size = std::min(cols.end - c, PhiloxBatch::size - skip);
      if (rule_.threshold > 0 && origin + c - skip != first_) refill(origin + c - skip);
      body(c, size, values_ + skip);
      c += size;
    }
  }

 private:
  TRAINKERN_DETAIL_NOINLINE void refill(Index first) {
    first_ = first;
    philox_.draw(static_cast<std::uint64_t>(first), values_);
  }

  alignas(cache_line) std::uint16_t values_[PhiloxBatch::size + lanes<float>]{};
  MaskRule rule_;
  PhiloxBatch philox_;
  Index first_ = -1;
};

/// Zeroes the lanes whose draws are below the threshold.
TRAINKERN_DETAIL_INLINE F32 drop(F32 v, const std::uint16_t* draws, U32 threshold) {
  return where_less(load(draws), threshold, splat(0.0F), v);
}

TRAINKERN_DETAIL_INLINE F64 drop(F64 v, const std::uint16_t* draws, U32 threshold) {
  return keep(v, ~less_bits(load(draws), threshold));
}
