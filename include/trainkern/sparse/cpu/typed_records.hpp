#pragma once

#include <cstddef>
#include <cstdint>

#include "trainkern/sparse/cpu/batch_update.hpp"
#include "trainkern/sparse/cpu/hash_records.hpp"

namespace trainkern::detail {

/// Records that hold, after the head, `cols` weights in T and then two moments in Compute<T>.
template <class T>
class TypedRecords : public HashRecords {
  using C = Compute<T>;

 public:
  explicit TypedRecords(Index cols) : HashRecords(record_bytes_for(cols)), cols_(cols) {}

  [[nodiscard]] Index cols() const { return cols_; }
  [[nodiscard]] Index weight_bytes() const { return weight_bytes_for(cols_); }

  [[nodiscard]] TableRow<T> parts(RecordHead* head) const {
    auto* const weights = reinterpret_cast<std::byte*>(head + 1);
    auto* const momentum = reinterpret_cast<C*>(weights + weight_bytes());
    return {.weights = reinterpret_cast<T*>(weights), .slots = {momentum, momentum + cols_}, .count = &head->count};
  }

 private:
  /// 16-bit weights are padded to an even number, which aligns the moments.
  static Index weight_bytes_for(Index cols) { return (SixteenBit<T> ? cols + (cols & 1) : cols) * size_of<T>; }

  static Index record_bytes_for(Index cols) {
    Check{"HashEmbedding"}.that(cols >= 0, "cols is ", cols, ", but must not be negative");
    checked_product("HashEmbedding", cols, 4 * size_of<C>);
    return round_up(size_of<RecordHead> + weight_bytes_for(cols) + 2 * cols * size_of<C>, alignof(RecordHead));
  }

  Index cols_;
};

/// The weights of some rows, for gather_all.
template <class T>
struct KeyedWeights {
  const TypedRecords<T>* records;
  const Index* rows;

  TRAINKERN_DETAIL_INLINE const T* operator()(Index i) const {
    return rows[i] == no_row ? nullptr : records->parts(records->at(rows[i])).weights;
  }
};

/// The rows of a step's keys, for update_groups. A guess is confirmed only once its record has been fetched.
template <class T>
struct KeyedSlots {
  const TypedRecords<T>* records;
  const std::int64_t* keys;
  Index* guesses;
  std::int64_t step;

  void prepare(Range groups) const { records->guess_all(keys + groups.begin, groups.size(), guesses + groups.begin); }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE TableRow<T> peek(Index group) const {
    return guesses[group] == no_row ? TableRow<T>{} : records->parts(records->at(guesses[group]));
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE TableRow<T> touch(Index group) const {
    const Index row = records->confirm(keys[group], guesses[group]);
    if (row == no_row) return {};
    RecordHead* const head = records->at(row);
    head->last_touched = step;
    return records->parts(head);
  }
};

}  // namespace trainkern::detail
