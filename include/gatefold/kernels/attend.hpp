// Self-attention on all threads, for rows from several sequences.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cache.hpp"
#include "table.hpp"
#include "workspace.hpp"

namespace gatefold::detail {

/// How queries and keys are turned by their position.
struct Rotation {
  std::span<const double> frequencies;  ///< turns a position, for each pair of channels; empty for no rotation
  bool adjacent = false;

  /// The cosines, and after them the sines. The whole turns are dropped in f64, so late positions lose nothing.
  void table_at(const Kernels& kernels, std::uint64_t position, float* table) const {
    for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
      const double turns = static_cast<double>(position) * frequencies[pair];
      const double part = turns - static_cast<double>(static_cast<std::int64_t>(turns));
      table[pair] = static_cast<float>(part - static_cast<double>(static_cast<int>(2 * part)));
    }
    kernels.cos_sin(table, table + frequencies.size(), frequencies.size());
  }

  void apply(const Kernels& kernels, const float* table, float* head) const {
    kernels.rotate(head, table, table + frequencies.size(), frequencies.size(), adjacent);
  }
};

/// Consecutive rows that continue one sequence.
struct CachedRows {
  const Cache* cache;
  std::uint64_t position;  ///< of the first
  std::size_t rows;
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

struct SelfAttention {
  HeadShape shape;
  float* queries;  ///< [row][head][width], as are the others. Queries and keys are rotated in place.
  float* keys;
  const float* values;
  float* out;
  std::span<const CachedRows> sequences;
  Rotation rotation;
  std::size_t window;
  float scale;
};

/// Tokens of one sequence that are worked on together.
struct TokenTile {
  CachedRows rows;
  std::size_t first_row;
};

/// Threads share the heads of a lone token if it sees no more segments than this, which is 131,072 positions.
inline constexpr std::size_t max_shared_segments = 256;

/// Whether there are too few heads to keep the threads evenly busy.
inline bool shares_heads(const HeadShape& shape, std::size_t workers) {
  return workers > 1 && shape.kv_heads < 4 * workers;
}

inline std::size_t attend_scratch(const HeadShape& shape, std::size_t rows, std::size_t workers) {
  const std::size_t states = shares_heads(shape, workers) ? max_shared_segments : 0;
  return arena_bytes<TokenTile>(rows) + arena_bytes<float>(rows * shape.width) +
         arena_bytes<float>(workers * shape.tile_floats()) +
         arena_bytes<float>(states * AttentionTile::state_floats(shape.query_heads, shape.width));
}

template <class = void>
void attend(Workspace work, const SelfAttention& job);

#ifndef GATEFOLD_COMPILED_CORE
/// Rotates the queries and keys of one key head, and adds its keys and values to the cache.
inline void remember_tile(const Kernels& kernels, const SelfAttention& job, const float* tables, const TokenTile& tile,
                          std::size_t head) {
  const HeadShape& shape = job.shape;
  const HeadCache cache = tile.rows.cache->head(head);
  for (std::size_t token = 0; token < tile.rows.rows; ++token) {
    const std::size_t row = tile.first_row + token;
    const std::size_t at = (row * shape.kv_heads + head) * shape.width;
    if (!job.rotation.frequencies.empty()) {
      const float* table = tables + row * shape.width;
      job.rotation.apply(kernels, table, job.keys + at);
      for (std::size_t query = 0; query < shape.group(); ++query) {
        job.rotation.apply(kernels, table, job.queries + at * shape.group() + query * shape.width);
      }
    }
    kernels.remember(cache, tile.rows.position + token, job.keys + at, job.values + at);
  }
}

/// One token, with a task for each segment of each key head.
inline void attend_by_segments(Workspace work, const HeadShape& shape, std::size_t segments,
                               FunctionRef<AttentionTile(std::size_t head, std::size_t worker)> tile_of) {
  const std::size_t head_floats = segments * AttentionTile::state_floats(shape.group(), shape.width);
  auto* states = work.arena.take<float>(shape.kv_heads * head_floats);
  const auto run = [&](AttentionTile::Work part, std::size_t head, std::size_t segment, std::size_t worker) {
    AttentionTile tile = tile_of(head, worker);
    tile.work = part;
    tile.states = states + head * head_floats;
    tile.segment = segment;
    work.kernels->attend(tile);
  };
  work.run(shape.kv_heads * segments, [&](std::size_t task, std::size_t worker) {
    run(AttentionTile::Work::one_segment, task % shape.kv_heads, task / shape.kv_heads, worker);
  });
  // Merging uses no scratch.
  work.for_rows(shape.kv_heads, head_floats, [&](std::size_t head) { run(AttentionTile::Work::merge, head, 0, 0); });
}

template <class>
void attend(Workspace work, const SelfAttention& job) {
  const HeadShape& shape = job.shape;
  std::size_t rows = 0;
  for (const CachedRows& sequence : job.sequences) rows += sequence.rows;
  if (rows == 0) return;
  auto* tiles = work.arena.take<TokenTile>(rows);
  auto* tables = work.arena.take<float>(rows * shape.width);
  auto* scratch = work.arena.take<float>(work.workers * shape.tile_floats());

  std::size_t count = 0;
  std::uint64_t pairs = 0;
  bool tiles_meet = false;
  for (std::size_t row = 0; const auto& [cache, position, length] : job.sequences) {
    for (std::size_t first = 0; first < length; first += shape.tile_tokens()) {
      tiles[count++] = {{cache, position + first, std::min(shape.tile_tokens(), length - first)}, row + first};
    }
    for (std::size_t token = 0; !job.rotation.frequencies.empty() && token < length; ++token) {
      job.rotation.table_at(*work.kernels, position + token, tables + (row + token) * shape.width);
    }
    pairs += length * (job.window == 0 ? position + length : std::min<std::uint64_t>(job.window, position + length));
    tiles_meet |= length > shape.tile_tokens();
    row += length;
  }

  constexpr std::uint64_t worth_threads = 1U << 14U;  // multiply-adds; fewer cost less than handing them over
  if (pairs * shape.query_heads * shape.width < worth_threads) work.workers = 1;

  const auto tile_of = [&](const TokenTile& tile, std::size_t head, std::size_t worker) -> AttentionTile {
    const std::size_t at = (tile.first_row * shape.query_heads + head * shape.group()) * shape.width;
    return {.cache = tile.rows.cache->head(head),
            .queries = job.queries + at,
            .out = job.out + at,
            .token_stride = shape.query_heads * shape.width,
            .tokens = tile.rows.rows,
            .heads = shape.group(),
            .position = tile.rows.position,
            .window = job.window,
            .scale = job.scale,
            .scratch = scratch + worker * shape.tile_floats()};
  };

  const std::uint64_t last = tiles[0].rows.position;
  const std::uint64_t first = job.window != 0 && last >= job.window ? last + 1 - job.window : 0;
  const std::uint64_t segments = last / AttentionTile::segment_positions - first / AttentionTile::segment_positions + 1;
  if (rows == 1 && segments > 1 && segments <= max_shared_segments && shares_heads(shape, work.workers)) {
    for (std::size_t head = 0; head < shape.kv_heads; ++head) remember_tile(*work.kernels, job, tables, tiles[0], head);
    attend_by_segments(work, shape, static_cast<std::size_t>(segments),
                       [&](std::size_t head, std::size_t worker) { return tile_of(tiles[0], head, worker); });
    return;
  }

  // A tile reads what earlier tiles of its sequence write. With one tile a sequence, as in decoding, one step does
  // both.
  const std::size_t tasks = count * shape.kv_heads;
  if (tiles_meet) {
    work.run(tasks, [&](std::size_t task, std::size_t) {
      const std::size_t head = task % shape.kv_heads;  // neighbouring tiles of a head write to the same cache lines
      remember_tile(*work.kernels, job, tables, tiles[task / shape.kv_heads], head);
    });
  }
  work.run(tasks, [&](std::size_t task, std::size_t worker) {
    const std::size_t head = task / count;
    const TokenTile& tile = tiles[count - 1 - task % count];  // the longest first
    if (!tiles_meet) remember_tile(*work.kernels, job, tables, tile, head);
    work.kernels->attend(tile_of(tile, head, worker));
  });
}
#endif

}  // namespace gatefold::detail
