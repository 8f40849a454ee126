// What one step of attention is given, and how biases and masks change its scores.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../../core/finite.hpp"
#include "../table.hpp"
#include "cache.hpp"
#include "rotation.hpp"

namespace gatefold {

/// Where an attention layer's keys and values come from.
enum class AttentionRole : std::uint8_t {
  causal,         ///< from its own rows, up to the one that asks
  bidirectional,  ///< from its own rows, on both sides
  cross,          ///< from the source
};

namespace detail {

inline constexpr float hidden_score = minus_infinity;

/// Consecutive rows that continue one sequence or, in bidirectional attention, are all of it.
struct CachedRows {
  const Cache* cache;      ///< null in bidirectional attention
  std::uint64_t position;  ///< of the first
  std::size_t rows;
  std::size_t keys = 0;                            ///< in the source, or the whole sequence; 0 in causal attention
  std::span<const std::uint8_t> attention_mask{};  ///< by a key's position: 0 for padding. It may end early.

  /// Unless null, it gets the scores to the base 2, as [head][row][key] from `first_key` to `end_key`.
  float* scores = nullptr;

  [[nodiscard]] std::uint64_t first_key(std::size_t window) const {
    return window != 0 && position >= window ? position + 1 - window : 0;
  }
  [[nodiscard]] std::uint64_t end_key() const { return keys != 0 ? keys : position + rows; }
  [[nodiscard]] bool is_padding(std::uint64_t key) const {
    return key < attention_mask.size() && attention_mask[static_cast<std::size_t>(key)] == 0;
  }
};

struct HeadShape {
  std::size_t query_heads;
  std::size_t kv_heads;
  std::size_t width;

  [[nodiscard]] std::size_t group() const { return query_heads / kv_heads; }
  [[nodiscard]] std::size_t tile_tokens() const { return divide_up(AttentionTile::target_rows, group()); }
  [[nodiscard]] std::size_t tile_floats() const {
    return AttentionTile::scratch_floats(tile_tokens() * group(), width);
  }
};

/// What is added to a score for the distance from the query to the key.
struct DistanceBias {
  const float* table = nullptr;  ///< [head][reach + key - query], to the base 2. Further keys take the ends.
  std::size_t reach = 0;

  void add(std::size_t head, std::int64_t first_distance, float* scores, std::size_t count) const {
    const auto far = static_cast<std::int64_t>(reach);
    const float* middle = table + head * (2 * reach + 1) + reach;
    const auto size = static_cast<std::int64_t>(count);
    const std::int64_t begin = std::clamp<std::int64_t>(-far - first_distance, 0, size);
    const std::int64_t end = std::clamp<std::int64_t>(far - first_distance, 0, size);
    for (std::int64_t at = 0; at < begin; ++at) scores[at] += middle[-far];
    for (std::int64_t at = begin; at < end; ++at) scores[at] += middle[first_distance + at];
    for (std::int64_t at = end; at < size; ++at) scores[at] += middle[far];
  }
};

/// A mask of the user's. `hide` writes `hidden_score` for the keys that a query does not see.
struct OwnMask {
  const void* mask = nullptr;
  void (*hide)(const void* mask, std::uint64_t query, std::uint64_t first_key, std::span<float> scores) = nullptr;
};

struct AttentionJob {
  HeadShape shape;
  float* queries;  ///< [row][head][width], as are the others. Queries and keys are rotated in place.
  float* keys;     ///< null if the cache has them already
  float* values;   ///< the keys and values of padding are overwritten with zeros
  float* out;      ///< it may be `queries`
  std::span<const CachedRows> sequences{};
  Rotation rotation{};
  std::size_t window = 0;
  float scale = 1;
  AttentionRole role = AttentionRole::causal;
  const float* sinks = nullptr;
  DistanceBias bias{};
  OwnMask own_mask{};
};

/// Consecutive tokens of one sequence, with the query heads of some key heads.
struct TilePlace {
  const AttentionJob* job;
  const CachedRows* sequence;
  std::size_t first_row;    ///< in the job
  std::size_t first_token;  ///< in the sequence's rows
  std::size_t tokens;
  std::size_t head = 0;
  std::size_t heads = 1;  ///< as `AttentionTile::kv_heads`

  [[nodiscard]] bool edits_scores() const {
    return job->bias.table != nullptr || job->own_mask.hide != nullptr || !sequence->attention_mask.empty() ||
           sequence->scores != nullptr;
  }

  /// An `AttentionTile::edit`.
  static void edit(const void* place, std::size_t token, std::size_t head, std::uint64_t first_key, float* scores,
                   std::size_t count) {
    const auto& self = *static_cast<const TilePlace*>(place);
    const AttentionJob& job = *self.job;
    const CachedRows& rows = *self.sequence;
    token += self.first_token;
    head += self.head * job.shape.group();
    const std::uint64_t query = rows.position + token;
    if (job.bias.table != nullptr) job.bias.add(head, static_cast<std::int64_t>(first_key - query), scores, count);
    if (job.own_mask.hide != nullptr) job.own_mask.hide(job.own_mask.mask, query, first_key, {scores, count});
    for (std::size_t at = 0; first_key + at < rows.attention_mask.size() && at < count; ++at) {
      if (rows.is_padding(first_key + at)) scores[at] = hidden_score;
    }
    if (rows.scores == nullptr) return;
    const std::uint64_t first = rows.first_key(job.window);
    std::copy_n(scores, count,
                rows.scores + (head * rows.rows + token) * (rows.end_key() - first) + (first_key - first));
  }
};

}  // namespace detail
}  // namespace gatefold
