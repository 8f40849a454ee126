// Gives an attention job the sequences of a pass, and shows its weights to an observer that asks for them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>
#include <utility>
#include <vector>

#include "../kernels/attend.hpp"
#include "pass.hpp"

namespace gatefold::detail {

inline std::size_t attend_in_pass_scratch(const Plan& plan, const HeadShape& shape, AttentionRole role) {
  return arena_bytes<CachedRows>(plan.rows()) + attend_scratch(shape, plan.rows(), plan.state().workers, role);
}

/// `layer` is the address under which the attention layer has planned its cache.
template <class = void>
void attend_in_pass(Pass pass, const void* layer, std::size_t rows, AttentionJob job);

#ifndef GATEFOLD_COMPILED_CORE
inline std::size_t claim_cache(const PassState& state, const void* layer, std::size_t window) {
  std::size_t index = 0;
  while (index < state.caches.size() && state.caches[index].layer != layer) ++index;
  if (index == state.caches.size()) {
    fail<InputError>("an attention layer has no cache in this session: the model was moved or assigned to since, ",
                     "or the layer's owner does not show it in visit()");
  }
  if (state.caches[index].window != window) {
    fail<InputError>("a window was changed from ", state.caches[index].window, " to ", window, " under a session");
  }
  if (state.caches[index].remember_source == nullptr && std::exchange(state.used_caches[index], true)) {
    fail<InputError>("an attention layer has one cache, but runs twice in a pass");
  }
  return index;
}

/// Turns scores to the base 2 into weights.
inline void normalize_scores(std::span<float> row, float sink) {
  const float largest = std::max(sink, *std::max_element(row.begin(), row.end()));
  const float shift = is_minus_infinity(largest) ? 0 : largest;
  double total = std::exp2(sink - shift);
  for (float& score : row) total += score = std::exp2(score - shift);
  for (float& weight : row) weight = total == 0 ? 0 : static_cast<float>(weight / total);
}

[[gnu::cold]] inline void attend_and_show(const PassState& state, const AttentionJob& job,
                                          std::span<CachedRows> sequences) {
  const auto shape_of = [&](const CachedRows& rows) {
    return std::array{job.shape.query_heads, rows.rows,
                      static_cast<std::size_t>(rows.end_key() - rows.first_key(job.window))};
  };
  std::vector<std::vector<float>> scores;
  for (CachedRows& rows : sequences) {
    const auto [heads, queries, keys] = shape_of(rows);
    rows.scores = scores.emplace_back(heads * queries * keys, hidden_score).data();
  }
  attend(state.work, job);
  for (const CachedRows& rows : sequences) {
    const auto [heads, queries, keys] = shape_of(rows);
    for (std::size_t row = 0; row < heads * queries; ++row) {
      normalize_scores({rows.scores + row * keys, keys},
                       job.sinks != nullptr ? job.sinks[row / queries] * std::numbers::log2e_v<float> : hidden_score);
    }
    state.observer->on_attention(state.layer, {.role = job.role,
                                               .first_query = rows.position,
                                               .first_key = rows.first_key(job.window),
                                               .weights = {rows.scores, shape_of(rows)}});
  }
}

template <class>
void attend_in_pass(Pass pass, const void* layer, std::size_t rows, AttentionJob job) {
  const PassState& state = pass.state();
  const bool cached = job.role != AttentionRole::bidirectional;
  const std::size_t index = cached ? claim_cache(state, layer, job.window) : 0;
  const std::span<CachedRows> sequences = pass.take<CachedRows>(state.segments.size());
  std::size_t total = 0;
  for (std::size_t at = 0; const Segment& segment : state.segments) {
    const Sequence& sequence = *segment.sequence;
    CachedRows& own = sequences[at++];
    own = {.cache = cached ? &sequence.caches[index] : nullptr,
           .position = sequence.position,
           .rows = segment.rows,
           .keys = cached ? 0 : segment.rows,
           .attention_mask = segment.attention_mask};
    if (job.role == AttentionRole::cross) {
      if (sequence.source_rows == 0) fail<InputError>("cross-attention has no source: call set_source first");
      own.keys = sequence.source_rows;
      own.attention_mask = sequence.source_mask;
    }
    total += segment.rows;
  }
  if (total != rows) fail<MismatchError>("an attention layer is given ", rows, " rows of a pass that has ", total);
  if (!state.positions.empty()) fail<MismatchError>("attention needs every row, so it cannot be part of an expert");
  job.sequences = sequences;
  pass.begin_work("attention");
  if (state.observer != nullptr && state.observer->wants_attention(state.layer)) {
    return attend_and_show(state, job, sequences);
  }
  attend(state.work, job);
}
#endif

}  // namespace gatefold::detail
