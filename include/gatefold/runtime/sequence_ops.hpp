// Makes, copies, extends and cuts back a sequence, as a session's plan says.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "paged_cache.hpp"
#include "session_plan.hpp"
#include "snapshot_state.hpp"

namespace gatefold::detail {

/// Makes room in the history, so that no call allocates where the plan promises that.
inline void reserve_history(const SessionPlan& plan, InputKind input, History& history) {
  const std::size_t positions = plan.reserved != endless ? plan.reserved : SessionPlan::default_context;
  const std::size_t kept = plan.kept_input != endless ? 2 * plan.kept_input : positions;
  if (plan.needs.whole_sequences) return;
  if (input.vocabulary != 0) history.tokens.reserve(kept);
  history.rows.reserve(kept * input.width);
  if (plan.has_own_state && plan.needs.whole_calls) history.call_ends.reserve(positions);
}

[[gnu::cold]] inline std::unique_ptr<SequenceState> new_state(const SessionPlan& plan, std::size_t index) {
  const StateSpec& spec = plan.needs.states[index];
  if (spec.type != nullptr) return std::make_unique<SnapshotState>(spec, plan.margin);
  return std::make_unique<PagedCache>(plan.caches[index], spec.window, plan.reserved);
}

[[gnu::cold]] inline Sequence empty_sequence(const SessionPlan& plan, InputKind input) {
  Sequence sequence;
  for (std::size_t index = 0; index < plan.needs.states.size(); ++index)
    sequence.states.push_back(new_state(plan, index));
  reserve_history(plan, input, sequence);
  return sequence;
}

/// Into a new sequence of the same plan, whose history keeps the room that it has.
[[gnu::cold]] inline void copy_sequence(const Sequence& from, Sequence& to) {
  static_cast<History&>(to) = from;
  to.computed = from.computed;
  to.lora = from.lora;
  to.planned_snapshots = from.planned_snapshots;
  for (std::size_t index = 0; index < from.states.size(); ++index) to.states[index]->copy_from(*from.states[index]);
}

/// The first position whose token or row the history still has.
inline std::uint64_t first_kept(const History& history, InputKind input) {
  return history.position - (input.vocabulary != 0 ? history.tokens.size() : history.rows.size() / input.width);
}

/// The latest position, up to this one, from which all states can go on.
inline std::uint64_t resume_point(const SessionPlan& plan, const Sequence& sequence, std::uint64_t position) {
  position = std::min(position, sequence.computed);
  for (std::size_t index = 0; index < sequence.states.size();) {
    const StateSpec& spec = plan.needs.states[index];
    const std::uint64_t own =
        spec.of_predictor || spec.of_source ? position : sequence.states[index]->resumable(position);
    index = std::exchange(position, own) == own ? index + 1 : 0;
  }
  return position;
}

/// Refuses a replay from `start` to `target` that would not give the same results again.
inline void check_replay(const SessionPlan& plan, InputKind input, const History& history, std::uint64_t start,
                         std::uint64_t target) {
  if (start == target) return;
  if (start < first_kept(history, input)) {
    fail<InputError>("cannot rewind to position ", target,
                     ": this endless session no longer has the input to replay; it can go back to its start, or by ",
                     plan.margin, " positions from the furthest that it has reached");
  }
  if (start < history.observed_end) {
    fail<InputError>("cannot rewind to position ", target,
                     ": that takes a replay of rows that a batch's observer saw, and this session lacks that ",
                     "observer; reset it, and use the batch's own sessions");
  }
}

inline void roll_back(const SessionPlan& plan, Sequence& sequence, std::uint64_t position) {
  sequence.computed = position;
  for (std::size_t index = 0; index < sequence.states.size(); ++index) {
    if (!plan.needs.states[index].of_source) sequence.states[index]->roll_back(position);
  }
}

/// Readies the states for a pass over so many rows from `computed` on.
inline Segment prepare(const SessionPlan& plan, Sequence& sequence, std::size_t rows, bool only_predictor = false) {
  for (std::size_t index = 0; index < sequence.states.size(); ++index) {
    const StateSpec& spec = plan.needs.states[index];
    if (!spec.of_source && (spec.of_predictor || !only_predictor))
      sequence.states[index]->prepare(sequence.computed, rows);
  }
  return {&sequence, sequence.computed, rows, sequence.attention_mask};
}

/// Takes the snapshots that are planned for the sequence's end, where its states stand. Returns how many of the next
/// `rows` come before another one.
inline std::size_t take_snapshots(const SessionPlan& plan, Sequence& sequence, std::size_t rows) {
  for (std::size_t slot = 0; slot < snapshot_slots; ++slot) {
    std::uint64_t& planned = sequence.planned_snapshots.at(slot);
    if (planned > sequence.position && !plan.needs.whole_calls)
      rows = static_cast<std::size_t>(std::min<std::uint64_t>(rows, planned - sequence.position));
    if (planned == 0 || planned > sequence.position) continue;
    planned = 0;
    for (std::size_t index = 0; index < sequence.states.size(); ++index) {
      const StateSpec& spec = plan.needs.states[index];
      if (!spec.of_source && !spec.of_predictor) sequence.states[index]->keep_snapshot(slot, sequence.position);
    }
  }
  return rows;
}

/// Keeps the values that a call gives its rows. The positions that were given none have the `usual` one.
template <class T>
void keep_by_position(std::vector<T>& kept, std::uint64_t position, std::span<const T> given, T usual) {
  if (kept.size() > position || !given.empty()) kept.resize(static_cast<std::size_t>(position), usual);
  kept.insert(kept.end(), given.begin(), given.end());
}

/// Appends, and drops the oldest if there is no room and more than `least` would be left.
template <class T>
void keep_latest(std::vector<T>& kept, std::span<const T> more, std::size_t least) {
  if (kept.size() + more.size() > kept.capacity() && kept.size() > least)
    kept.erase(kept.begin(), kept.end() - static_cast<std::ptrdiff_t>(least));
  kept.insert(kept.end(), more.begin(), more.end());
}

/// A pass over these new rows has ended.
inline void advance(const SessionPlan& plan, InputKind input, Sequence& sequence, const std::byte* in,
                    std::size_t rows) {
  if (input.vocabulary != 0) {
    keep_latest(sequence.tokens, {reinterpret_cast<const Token*>(in), rows}, plan.kept_input);
  } else if (plan.kept_input != 0) {
    keep_latest(sequence.rows, {reinterpret_cast<const float*>(in), rows * input.width},
                size_product(plan.kept_input, input.width));
  }
  sequence.computed = sequence.position += rows;
  if (plan.has_own_state && plan.needs.whole_calls)
    sequence.call_ends.push_back(static_cast<std::int32_t>(sequence.position));
}

/// Forgets the positions from `target` on. The states follow at the next call.
inline void truncate_sequence(InputKind input, Sequence& sequence, std::uint64_t target) {
  const auto kept = static_cast<std::size_t>(target - std::min(target, first_kept(sequence, input)));
  sequence.tokens.resize(input.vocabulary != 0 ? kept : 0);
  sequence.rows.resize(kept * input.width);
  std::vector<std::int32_t>& ends = sequence.call_ends;
  if (!ends.empty()) {
    ends.erase(std::lower_bound(ends.begin(), ends.end(), static_cast<std::int32_t>(target)), ends.end());
    if (target != 0) ends.push_back(static_cast<std::int32_t>(target));
  }
  sequence.position = target;
  if (target == 0) sequence.planned_snapshots = {};
  sequence.observed_end = std::min(sequence.observed_end, target);
  sequence.computed = std::min(sequence.computed, target);
}

}  // namespace gatefold::detail
