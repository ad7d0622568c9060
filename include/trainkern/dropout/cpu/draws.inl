// From a mask's rule to the 16-bit draw of each element.

/// Holds one Philox batch at a time, so that short rows share a batch and long ones stream through it.
class Draws {
 public:
  explicit Draws(const MaskRule& rule) : philox_(rule.key.seed, rule.key.stream), rule_(rule) {}

  /// Calls body(c, size, draws) for consecutive runs of some columns of a row. Whole vectors may be read from draws.
  ///
  /// meanwhile(c) gives what Philox::draw does between the rounds of the batch for the run at c.
  template <class Meanwhile, class Body>
  TRAINKERN_DETAIL_INLINE void for_each_run(Index row, Range cols, Meanwhile meanwhile, Body body) {
    const Index origin = rule_.offset + row * rule_.row_pitch;
    for (Index c = cols.begin; c < cols.end;) {
      const Index skip = (origin + c) & (PhiloxBatch::size - 1);
      const Index size = std::min(cols.end - c, PhiloxBatch::size - skip);
      if (rule_.threshold > 0 && origin + c - skip != first_) {
        first_ = origin + c - skip;
        philox_.draw(static_cast<std::uint64_t>(first_), values_, meanwhile(c));
      }
      body(c, size, values_ + skip);
      c += size;
    }
  }

 private:
  alignas(cache_line) std::uint16_t values_[PhiloxBatch::size + lanes<float>]{};
  PhiloxBatch philox_;
  MaskRule rule_;
  Index first_ = -1;
};

/// Zeroes the lanes whose draws are below the threshold.
TRAINKERN_DETAIL_INLINE F32 drop(F32 v, const std::uint16_t* draws, U32 threshold) {
  return where_less(load(draws), threshold, splat(0.0F), v);
}

TRAINKERN_DETAIL_INLINE F64 drop(F64 v, const std::uint16_t* draws, U32 threshold) {
  return keep(v, ~less_bits(load(draws), threshold));
}
