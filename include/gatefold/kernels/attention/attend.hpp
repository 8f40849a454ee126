// Attention on all threads, in each of its roles, for rows from several sequences.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "../../core/inline.hpp"
#include "../paths.hpp"
#include "../workspace.hpp"
#include "job.hpp"

namespace gatefold::detail {

/// Threads share the heads of a lone token if it sees no more segments than this, which is 131,072 positions.
inline constexpr std::size_t max_shared_segments = 256;

/// In bidirectional attention, one task does all of a head if its sequence is no longer than this. The keys and values
/// then never leave that core's cache.
inline constexpr std::size_t short_sequence = 256;

/// Bidirectional attention keeps its keys and values in scratch.
inline CacheShape scratch_cache(std::size_t heads, std::size_t width, std::size_t positions) {
  return {.heads = heads, .width = width, .positions = positions, .format = Format::f32};
}

inline std::size_t attend_scratch(const HeadShape& shape, std::size_t rows, std::size_t workers,
                                  AttentionRole role = AttentionRole::causal) {
  const std::size_t states = workers > 1 ? max_shared_segments : 0;
  const std::size_t caches =
      role != AttentionRole::bidirectional
          ? 0
          : Cache::scratch_bytes(scratch_cache(std::max(shape.kv_heads, workers), shape.width, rows));
  return arena_bytes<TilePlace>(rows) + arena_bytes<float>(rows * shape.width) +
         arena_bytes<float>(workers * shape.tile_floats()) + caches +
         arena_bytes<float>(states * AttentionTile::state_floats(shape.query_heads, shape.width));
}

void run_attention(Workspace work, const AttentionJob& job);

/// Only adds the keys and values of the job's one sequence to its cache.
void append_rows(Workspace work, const AttentionJob& job);

#ifndef GATEFOLD_COMPILED_CORE
/// Rotates the queries and keys of a tile, and adds any keys and values to the cache.
inline void append_tile(const Kernels& kernels, const TilePlace& tile, const HeadCache& cache, const float* tables) {
  const AttentionJob& job = *tile.job;
  const HeadShape& shape = job.shape;
  for (std::size_t token = 0; token < tile.tokens; ++token) {
    const std::size_t row = tile.first_row + token;
    const std::size_t at = (row * shape.kv_heads + tile.head) * shape.width;
    if (!job.rotation.frequencies.empty()) {
      const float* table = tables + row * shape.width;
      if (job.keys != nullptr) job.rotation.apply(kernels, table, job.keys + at);
      for (std::size_t query = 0; query < shape.group(); ++query) {
        job.rotation.apply(kernels, table, job.queries + at * shape.group() + query * shape.width);
      }
    }
    if (job.keys == nullptr) continue;
    const std::uint64_t position = tile.sequence->position + tile.first_token + token;
    if (tile.sequence->is_padding(position)) {  // a weight of zero would not hide a NaN
      std::fill_n(job.keys + at, shape.width, 0.0F);
      std::fill_n(job.values + at, shape.width, 0.0F);
    }
    kernels.append_kv(cache, position, job.keys + at, job.values + at);
  }
}

class AttentionStep {
 public:
  AttentionStep(const Workspace& work, const AttentionJob& job, std::size_t rows)
      : work_(work),
        job_(job),
        shape_(job.shape),
        rows_(rows),
        tiles_(work_.arena.take<TilePlace>(rows)),
        tables_(work_.arena.take<float>(rows * shape_.width)),
        scratch_(work_.arena.take<float>(work.workers * shape_.tile_floats())) {
    std::uint64_t pairs = 0;
    for (std::size_t row = 0; const CachedRows& sequence : job.sequences) {
      for (std::size_t token = 0; !job.rotation.frequencies.empty() && token < sequence.rows; ++token) {
        job.rotation.table_at(*work.kernels, sequence.position + token, tables_ + (row + token) * shape_.width);
      }
      pairs += sequence.rows * (sequence.end_key() - sequence.first_key(job.window));
      row += sequence.rows;
    }
    constexpr std::uint64_t worth_threads = 1U << 14U;  // multiply-adds; fewer cost less than handing them over
    if (pairs * shape_.query_heads * shape_.width < worth_threads) work_.workers = 1;
  }

  /// The sequences have caches of their own.
  void run_cached() {
    for (std::size_t row = 0; const CachedRows& sequence : job_.sequences) {
      add_tiles(sequence, std::exchange(row, row + sequence.rows));
    }
    run_tiles();
  }

  /// Long sequences run one after the other, and then all the short ones in one step.
  void run_whole() {
    std::size_t longest_short = 0;
    for (std::size_t row = 0; const CachedRows& sequence : job_.sequences) {
      if (sequence.rows > short_sequence) run_long(sequence, row);
      if (sequence.rows <= short_sequence) longest_short = std::max(longest_short, sequence.rows);
      row += sequence.rows;
    }
    count_ = 0;
    for (std::size_t row = 0; const CachedRows& sequence : job_.sequences) {
      if (sequence.rows <= short_sequence) tiles_[count_++] = {&job_, &sequence, row, 0, sequence.rows};
      row += sequence.rows;
    }
    const Cache caches = Cache::in_scratch(work_.arena, scratch_cache(work_.workers, shape_.width, longest_short));
    work_.run(count_ * shape_.kv_heads, [&](std::size_t task, std::size_t worker) {
      TilePlace tile = at_head(task / shape_.kv_heads, task % shape_.kv_heads);
      const HeadCache cache = caches.head(worker);
      append_tile(*work_.kernels, tile, cache, tables_);
      for (const std::size_t end = tile.tokens; tile.first_token < end; tile.first_token += tile.tokens) {
        tile.tokens = std::min(shape_.tile_tokens(), end - tile.first_token);
        work_.kernels->attend(kernel_tile(tile, cache, worker));
        tile.first_row += tile.tokens;
      }
    });
  }

 private:
  void run_long(CachedRows sequence, std::size_t first_row) {
    Arena arena = work_.arena;
    const Cache cache = Cache::in_scratch(arena, scratch_cache(shape_.kv_heads, shape_.width, sequence.rows));
    sequence.cache = &cache;
    count_ = 0;
    add_tiles(sequence, first_row);
    run_tiles();
  }

  void add_tiles(const CachedRows& sequence, std::size_t first_row) {
    for (std::size_t first = 0; first < sequence.rows; first += shape_.tile_tokens()) {
      tiles_[count_++] = {&job_, &sequence, first_row + first, first,
                          std::min(shape_.tile_tokens(), sequence.rows - first)};
    }
    tiles_meet_ |= sequence.rows > shape_.tile_tokens();
  }

  [[nodiscard]] TilePlace at_head(std::size_t tile, std::size_t head, std::size_t heads = 1) const {
    TilePlace place = tiles_[tile];
    place.head = head;
    place.heads = heads;
    return place;
  }

  static HeadCache cache_of(const TilePlace& tile) { return tile.sequence->cache->head(tile.head); }

  void append_kv(TilePlace tile) const {
    for (const std::size_t end = tile.head + tile.heads; tile.head < end; ++tile.head)
      append_tile(*work_.kernels, tile, cache_of(tile), tables_);
  }

  /// For lone tokens whose work comes in so many parts: the most key heads for a task that leave each thread four.
  [[nodiscard]] std::size_t heads_per_task(std::size_t parts) const {
    const std::size_t least_tasks = work_.workers > 1 ? 4 * work_.workers : 1;
    std::size_t heads = std::clamp<std::size_t>(parts * shape_.kv_heads / least_tasks, 1,
                                                std::min(shape_.kv_heads, shape_.tile_tokens()));
    while (shape_.kv_heads % heads != 0) --heads;
    return heads;
  }

  /// It refers to `tile`.
  [[nodiscard]] AttentionTile kernel_tile(const TilePlace& tile, const HeadCache& cache, std::size_t worker) const {
    const std::size_t at = (tile.first_row * shape_.query_heads + tile.head * shape_.group()) * shape_.width;
    return {.cache = cache,
            .queries = job_.queries + at,
            .out = job_.out + at,
            .token_stride = shape_.query_heads * shape_.width,
            .tokens = tile.tokens,
            .heads = tile.heads * shape_.group(),
            .kv_heads = tile.heads,
            .position = tile.sequence->position + tile.first_token,
            .window = job_.window,
            .keys = tile.sequence->keys,
            .scale = job_.scale,
            .sinks = job_.sinks != nullptr ? job_.sinks + tile.head * shape_.group() : nullptr,
            .scratch = scratch_ + worker * shape_.tile_floats(),
            .edit = tile.edits_scores() ? TilePlace::edit : nullptr,
            .editor = &tile};
  }

  void run_tiles() const {
    constexpr std::size_t length = AttentionTile::segment_positions;
    const CachedRows& first = *tiles_[0].sequence;
    const std::uint64_t segments = (first.end_key() - 1) / length - first.first_key(job_.window) / length + 1;
    if (count_ == 1 && first.rows == 1 && segments > 1 && segments <= max_shared_segments && work_.workers > 1) {
      return run_by_segments(static_cast<std::size_t>(segments));
    }

    // A tile reads what other tiles of its sequence write. With one tile a sequence, as in decoding, one step does
    // both.
    const std::size_t heads = rows_ == count_ && !tiles_meet_ ? heads_per_task(count_) : 1;
    const std::size_t tasks = count_ * shape_.kv_heads / heads;
    if (tiles_meet_ && job_.role != AttentionRole::cross) {
      // Neighbouring tiles of a head write to the same cache lines, so neighbouring tasks take different heads.
      work_.run(tasks, [&](std::size_t task, std::size_t) {
        append_kv(at_head(task / shape_.kv_heads, task % shape_.kv_heads));
      });
    }
    work_.run(tasks, [&](std::size_t task, std::size_t worker) {
      const TilePlace tile = at_head(count_ - 1 - task % count_, task / count_ * heads, heads);  // the longest first
      if (!tiles_meet_) append_kv(tile);
      work_.kernels->attend(kernel_tile(tile, cache_of(tile), worker));
    });
  }

  /// One token, with a task for each segment of some key heads.
  void run_by_segments(std::size_t segments) const {
    append_kv(at_head(0, 0, shape_.kv_heads));
    const std::size_t heads = heads_per_task(segments - 1);  // the last segment may be next to empty
    const std::size_t parts = shape_.kv_heads / heads;
    const std::size_t part_floats = segments * AttentionTile::state_floats(heads * shape_.group(), shape_.width);
    auto* states = Arena(work_.arena).take<float>(parts * part_floats);
    const auto run = [&](AttentionTile::Work kind, std::size_t part, std::size_t segment, std::size_t worker) {
      const TilePlace place = at_head(0, part * heads, heads);
      AttentionTile tile = kernel_tile(place, cache_of(place), worker);
      tile.work = kind;
      tile.states = states + part * part_floats;
      tile.segment = segment;
      work_.kernels->attend(tile);
    };
    work_.run(parts * segments, [&](std::size_t task, std::size_t worker) {
      run(AttentionTile::Work::one_segment, task % parts, task / parts, worker);
    });
    // Merging uses no scratch.
    work_.for_rows(parts, part_floats, [&](std::size_t part) { run(AttentionTile::Work::merge, part, 0, 0); });
  }

  Workspace work_;
  const AttentionJob& job_;
  HeadShape shape_;
  std::size_t rows_;
  TilePlace* tiles_;
  float* tables_;
  float* scratch_;
  std::size_t count_ = 0;
  bool tiles_meet_ = false;
};

GATEFOLD_INLINE void run_attention(Workspace work, const AttentionJob& job) {
  std::size_t rows = 0;
  for (const CachedRows& sequence : job.sequences) rows += sequence.rows;
  if (rows == 0) return;
  const Kernels kernels = with_attention(*work.kernels);
  work.kernels = &kernels;
  AttentionStep step(work, job, rows);
  job.role == AttentionRole::bidirectional ? step.run_whole() : step.run_cached();
}

GATEFOLD_INLINE void append_rows(Workspace work, const AttentionJob& job) {
  const Kernels kernels = with_attention(*work.kernels);
  const CachedRows& sequence = job.sequences.front();
  work.for_rows(job.shape.kv_heads, sequence.rows * job.shape.width, [&](std::size_t head) {
    append_tile(kernels, {&job, &sequence, 0, 0, sequence.rows, head}, sequence.cache->head(head), nullptr);
  });
}
#endif

}  // namespace gatefold::detail
