// All that a session keeps of one sequence, and the one interface behind every kind of state in it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "../core/function_ref.hpp"
#include "../core/token.hpp"
#include "lora.hpp"

namespace gatefold::detail {

/// See `Session::snapshot_at`.
inline constexpr std::size_t snapshot_slots = 4;

/// One layer's state for one sequence: a KV cache, or the layer's own `State`.
class SequenceState {
 public:
  using Writer = FunctionRef<void(std::span<const std::byte>)>;

  SequenceState() = default;
  SequenceState(const SequenceState&) = delete;
  SequenceState& operator=(const SequenceState&) = delete;
  virtual ~SequenceState() = default;

  /// What the layer works on: its `State`, or a `Cache`.
  [[nodiscard]] virtual void* object() = 0;

  /// A pass is about to add these positions.
  virtual void prepare(std::uint64_t position, std::size_t rows) = 0;

  /// The latest position, up to this one, that it can go back to. That may be 0.
  [[nodiscard]] virtual std::uint64_t resumable(std::uint64_t position) const = 0;

  /// Goes back to a position that is `resumable`.
  virtual void roll_back(std::uint64_t position) = 0;

  /// It stands at this position, which is to stay `resumable` until it goes back further, or the slot is used again.
  virtual void keep_snapshot(std::size_t slot, std::uint64_t position) = 0;

  /// A source has been read, and going back to 0 must keep what that left.
  virtual void keep_as_start() {}

  /// Takes all its memory now, so that no later pass waits for the system.
  virtual void commit() = 0;

  /// Becomes a copy of another state of the same layer.
  virtual void copy_from(const SequenceState& other) = 0;

  /// Writes it, as it stands at that position, in whole words of four bytes.
  virtual void save(std::uint64_t position, Writer write) const = 0;

  /// Reads that. Returns false if the bytes do not fit.
  [[nodiscard]] virtual bool load(std::uint64_t position, std::span<const std::byte> bytes) = 0;
};

/// What was fed, as far as a replay or the caller needs it.
struct History {
  std::uint64_t position = 0;
  std::vector<Token> tokens;                 ///< the latest
  std::vector<float> rows;                   ///< the latest, in a model of rows that may have to replay them
  std::vector<std::uint8_t> attention_mask;  ///< by position, as far as one was given
  std::vector<Token> token_types;            ///< likewise
  std::vector<std::int32_t> call_ends;       ///< in a model that replays, and whose results depend on whole calls
  std::uint64_t observed_end = 0;            ///< up to here, an observer that the session lacks may have edited rows
  std::size_t source_rows = 0;
  std::vector<std::uint8_t> source_mask;
};

struct Sequence : History {
  std::vector<std::unique_ptr<SequenceState>> states;  ///< in the order of `PlanState::states`
  std::uint64_t computed = 0;                          ///< the states are right up to here; past `position` for drafts
  std::array<std::uint64_t, snapshot_slots> planned_snapshots{};  ///< positions that are still to come, or 0
  std::shared_ptr<const LoraWeights> lora;                        ///< that it is computed with, or null
};

/// Consecutive rows of a pass, which continue one sequence.
struct Segment {
  const Sequence* sequence;
  std::uint64_t position;  ///< of the first
  std::size_t rows;
  std::span<const std::uint8_t> attention_mask{};  ///< by position, from the sequence's start
};

}  // namespace gatefold::detail
