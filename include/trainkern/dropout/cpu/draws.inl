// From a mask's rule to the 16-bit draw of each element.

/// The dropout_of of equations.inl in double, where a vector of draws has more lanes than one of values.
TRAINKERN_DETAIL_INLINE F64 dropout_of(F64 x, F64 scale, U32 draws, U32 threshold) {
  return keep(x * scale, ~less_bits(draws, threshold));
}

/// Holds one Philox batch at a time, so that short rows share a batch and long ones stream through it.
class Draws {
 public:
  explicit Draws(const MaskRule& rule) : philox_(rule.key.seed, rule.key.stream), rule_(rule) {}

  /// Calls body(c, size, draws) for consecutive runs of some columns of a row. Whole vectors may be read from draws.
  ///
  /// prefetch_for(c) returns the `prefetch` callback of Philox::draw, for the run that starts at column c.
  template <class PrefetchFor, class Body>
  TRAINKERN_DETAIL_INLINE void for_each_run(Index row, Range cols, PrefetchFor prefetch_for, Body body) {
    const Index origin = rule_.offset + row * rule_.row_pitch;
    for (Index c = cols.begin; c < cols.end;) {
      const Index skip = (origin + c) & (PhiloxBatch::size - 1);
      const Index size = std::min(cols.end - c, PhiloxBatch::size - skip);
      const Index batch_start = origin + c - skip;
      if (rule_.threshold > 0 && batch_start != first_) {
        first_ = batch_start;
        philox_.draw(static_cast<std::uint64_t>(first_), values_, prefetch_for(c));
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
