#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "trainkern/sparse/cpu/batch_update.hpp"
#include "trainkern/sparse/cpu/hash_records.hpp"

namespace trainkern::detail {

/// Records that hold, after the head, `cols` weights in T and then `slot_count` slots of a rule in Compute<T>.
template <class T>
class TypedRecords : public HashRecords {
  using C = Compute<T>;

 public:
  TypedRecords(Index cols, const RuleKind& rule, std::size_t slot_count)
      : HashRecords(record_bytes_for(cols, rule, slot_count)),
        cols_(cols),
        slot_cols_(rule.slot_cols(cols)),
        slot_count_(slot_count) {}

  [[nodiscard]] Index cols() const { return cols_; }
  [[nodiscard]] Index slot_cols() const { return slot_cols_; }
  [[nodiscard]] std::size_t slot_count() const { return slot_count_; }
  [[nodiscard]] Index weight_bytes() const { return weight_bytes_for(cols_); }
  /// In bytes, from the start of a record.
  [[nodiscard]] Index slot_offset(std::size_t slot) const {
    return size_of<RecordHead> + weight_bytes() + static_cast<Index>(slot) * slot_cols_ * size_of<C>;
  }

  /// The pointer for a slot that is not kept must not be dereferenced.
  [[nodiscard]] TableRow<T> parts(RecordHead* head) const {
    auto* const weights = reinterpret_cast<std::byte*>(head + 1);
    auto* const first_slot = reinterpret_cast<C*>(weights + weight_bytes());
    return {.weights = reinterpret_cast<T*>(weights),
            .slots = {first_slot, slot_count_ > 1 ? first_slot + slot_cols_ : nullptr},
            .count = &head->count};
  }

  void zero_slots(RecordHead* head) const {
    std::fill_n(parts(head).slots[0], static_cast<Index>(slot_count_) * slot_cols_, C{0});
  }

  /// Gives each record that many slots, if it has none. The records move. Throws Error with nothing changed.
  void reserve_slots(const RuleKind& rule, std::size_t slot_count) {
    if (slot_count <= slot_count_) return;
    widen(record_bytes_for(cols_, rule, slot_count));
    slot_count_ = slot_count;
    for_each_head({0, row_limit()}, [this](RecordHead* head) { zero_slots(head); });
  }

 private:
  /// 16-bit weights are padded to an even number, which aligns the slots.
  static Index weight_bytes_for(Index cols) { return (SixteenBit<T> ? cols + (cols & 1) : cols) * size_of<T>; }

  static Index record_bytes_for(Index cols, const RuleKind& rule, std::size_t slot_count) {
    Check{"HashEmbedding"}.that(cols >= 0, "cols is ", cols, ", but must not be negative");
    checked_product("HashEmbedding", cols, 4 * size_of<C>);
    const Index slot_bytes = static_cast<Index>(slot_count) * rule.slot_cols(cols) * size_of<C>;
    return round_up(size_of<RecordHead> + weight_bytes_for(cols) + slot_bytes, alignof(RecordHead));
  }

  Index cols_, slot_cols_;
  std::size_t slot_count_;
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

/// The rows of a step's keys, for update_batch. A guess is confirmed only once its record has been fetched.
///
/// After the step, `guesses` holds the number of each row that was updated.
template <class T>
struct KeyedSlots {
  const TypedRecords<T>* records;
  Index* guesses;
  std::int64_t step;
  const std::int64_t* keys = nullptr;

  [[nodiscard]] KeyedSlots rows_of(Index /*table*/, const IdPart& part) const {
    records->guess_all(part.ids, part.size, guesses + part.offset);
    return {.records = records, .guesses = guesses + part.offset, .step = step, .keys = part.ids};
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE TableRow<T> peek(Index entry) const {
    return guesses[entry] == no_row ? TableRow<T>{} : records->parts(records->at(guesses[entry]));
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE TableRow<T> touch(Index entry) const {
    const Index row = records->confirm(keys[entry], guesses[entry]);
    guesses[entry] = row;
    if (row == no_row) return {};
    RecordHead* const head = records->at(row);
    head->last_touched = step;
    return records->parts(head);
  }
};

}  // namespace trainkern::detail
