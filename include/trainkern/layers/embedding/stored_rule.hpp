#pragma once

// What a checkpoint holds of a table that keeps its own rule and slots.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "trainkern/module/state/access.hpp"
#include "trainkern/module/state/settings.hpp"
#include "trainkern/sparse/table_slots.hpp"

namespace trainkern::detail {

template <class Rule>
void write_rule(const StateWriter& writer, const typename Rule::Options& options, std::int64_t step_count) {
  write_rule_name(writer.under("options"), Rule::kind.name);
  write_options<Rule>(writer.under("options"), options);
  write_setting(writer, "step_count", step_count);
}

/// False, with the fault noted, if the file has another rule or a value out of range.
template <class Rule>
bool read_rule(const StateReader& reader, typename Rule::Options& options, std::int64_t& step_count) {
  const std::string name = read_rule_name(reader.under("options"));
  if (name != Rule::kind.name) {
    reader.refuse("options", "are those of " + name + ", but the table has the slots of " +
                                 std::string(Rule::kind.name) + ": load it with weights_only");
    return false;
  }
  options = read_options<Rule>(reader.under("options"), options);
  read_setting(reader, "step_count", step_count);
  return passes(reader, "", [&](const Check& check) {
    Rule::check_options(check, options);
    checked_step_count(check, step_count);
  });
}

/// Those that it holds.
template <class C>
void write_slots(const StateWriter& writer, const RuleKind& rule, const TableSlots<C>& slots) {
  for (std::size_t slot = 0; slot < slots.count(); ++slot) writer.write(rule.slot_names[slot], slots.view(slot));
  if (slots.row_counts().size() > 0) writer.write("row_counts", slots.row_counts());
}

/// Those that the file has. New ones are zeros until the commit, which is as good as none.
template <class C>
void read_slots(const StateReader& reader, const RuleKind& rule, TableSlots<C>& slots) {
  if (reader.contains(rule.slot_names[0])) {
    slots.reserve(rule.most_slots);
    for (std::size_t slot = 0; slot < rule.most_slots; ++slot) reader.read(rule.slot_names[slot], slots.view(slot));
  }
  if (rule.has_row_counts && reader.contains("row_counts")) {
    slots.reserve_row_counts();
    reader.read("row_counts", slots.row_counts());
  }
}

}  // namespace trainkern::detail
