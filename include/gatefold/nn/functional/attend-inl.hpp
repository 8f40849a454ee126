// Gives the attention kernel the sequences of a pass, and shows its weights to an observer that asks for them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

#include "../../core/inline.hpp"
#include "../../kernels/attention/attend.hpp"
#include "attend.hpp"  // NOLINT(misc-header-include-cycle): so that this file compiles alone

namespace gatefold {
namespace detail {

inline HeadShape head_shape(const AttentionSpec& spec) {
  const auto [query, kv, width] = spec.heads;
  if (kv == 0 || query == 0 || width == 0 || query % kv != 0)
    fail<MismatchError>("attention cannot have ", query, " query heads and ", kv, " key heads of the width ", width);
  if (spec.positions.rotation != nullptr && (spec.first_rotated >= width || (width - spec.first_rotated) % 2 != 0))
    fail<MismatchError>("rotary positions need an even head width, not ", width - spec.first_rotated);
  return {query, kv, width};
}

inline const Cache& cache_of(const Segment& segment, std::size_t state) {
  return *static_cast<const Cache*>(segment.sequence->states[state]->object());
}

/// Takes its table from the pass, and fills no more of it than the pass's positions need.
inline DistanceBias distance_bias(const AttentionSpec& spec, Pass& pass) {
  if (spec.positions.biases == nullptr) return {};
  std::uint64_t end = 0;
  for (const Segment& segment : state_of(pass).segments) end = std::max(end, segment.position + segment.rows);
  const auto reach = static_cast<std::size_t>(std::min<std::uint64_t>(end, spec.positions.reach));
  const std::span<float> table = pass.take<float>(spec.heads.query * (2 * reach + 1));
  spec.positions.biases(spec.positions.self, {table.data(), spec.heads.query, 2 * reach + 1}, spec.mask.role);
  state_of(pass).work.kernels->add_scaled(nullptr, table.data(), std::numbers::log2e_v<float>, table.data(),
                                          table.size());
  return {table.data(), reach};
}

/// The index of the state that a layer with a `shared_cache` reads.
inline std::size_t find_shared_cache(const AttentionSpec& spec, std::span<const StateSpec> states, std::size_t layer) {
  for (std::size_t index = 0; index < states.size() && spec.shared_cache < layer; ++index) {
    const StateSpec& state = states[index];
    if (state.type != nullptr || state.of_source || state.of_predictor || state.layer_index != spec.shared_cache)
      continue;
    if (spec.mask.role == AttentionRole::causal && state.window == spec.mask.window && state.heads == spec.heads.kv &&
        state.width == spec.heads.width)
      return index;
  }
  fail<MismatchError>("layer ", layer, " shares the cache of layer ", spec.shared_cache.value_or(0),
                      ", which must be earlier, and causal attention with the same key heads and window");
}

inline std::span<CachedRows> sequences_of(const AttentionSpec& spec, std::size_t rows, Pass& pass) {
  const PassState& state = state_of(pass);
  if (!state.positions.empty()) fail<MismatchError>("attention needs every row, so it cannot be part of an expert");
  const bool cached = spec.mask.role != AttentionRole::bidirectional;
  std::size_t index = 0;
  if (spec.shared_cache) {
    index = find_shared_cache(spec, state.states, state.layer);
    if (!state.used_states[index])
      fail<InputError>("layer ", state.layer, " shares the cache of a layer that has not run");
  } else if (cached) {
    index = state.claim_state(spec.layer, nullptr);
  }
  if (cached && state.states[index].window != spec.mask.window) {
    fail<InputError>("a window was changed from ", state.states[index].window, " to ", spec.mask.window,
                     " under a session");
  }
  if (cached && (state.states[index].heads != spec.heads.kv || state.states[index].width != spec.heads.width))
    fail<MismatchError>("an attention layer has other heads than it planned");
  const std::span<CachedRows> sequences = pass.take<CachedRows>(state.segments.size());
  std::size_t total = 0;
  for (std::size_t at = 0; const Segment& segment : state.segments) {
    CachedRows& own = sequences[at++];
    own = {.cache = cached ? &cache_of(segment, index) : nullptr,
           .position = segment.position,
           .rows = segment.rows,
           .keys = cached ? 0 : segment.rows,
           .attention_mask = segment.attention_mask};
    if (spec.mask.role == AttentionRole::cross) {
      if (segment.sequence->source_rows == 0) fail<InputError>("cross-attention has no source: call set_source first");
      own.keys = segment.sequence->source_rows;
      own.attention_mask = segment.sequence->source_mask;
    }
    total += segment.rows;
  }
  if (total != rows) fail<MismatchError>("an attention layer is given ", rows, " rows of a pass that has ", total);
  return sequences;
}

/// Turns scores to the base 2 into weights.
inline void normalize_scores(std::span<float> row, float sink) {
  const float largest = std::max(sink, *std::max_element(row.begin(), row.end()));
  const float shift = is_minus_infinity(largest) ? 0 : largest;
  double total = std::exp2(sink - shift);
  for (float& score : row) total += score = std::exp2(score - shift);
  for (float& weight : row) weight = total == 0 ? 0 : static_cast<float>(weight / total);
}

[[gnu::cold]] inline void attend_with_observer(const PassState& state, const AttentionJob& job,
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
  run_attention(state.work, job);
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

}  // namespace detail

GATEFOLD_INLINE void plan_attention(Plan& plan, const AttentionSpec& spec) {
  const detail::HeadShape shape = detail::head_shape(spec);
  if (const auto* listener = detail::state_of(plan).on_attention) (*listener)(spec);
  if (spec.shared_cache) {
    detail::find_shared_cache(spec, detail::state_of(plan).states, detail::state_of(plan).layer);
    detail::state_of(plan).shares_caches = true;
  } else if (spec.mask.role == AttentionRole::bidirectional) {
    detail::state_of(plan).whole_sequences = true;
  } else {
    detail::state_of(plan).add_state({.layer = spec.layer,
                                      .heads = shape.kv_heads,
                                      .width = shape.width,
                                      .window = spec.mask.window,
                                      .keys_only = spec.keys_are_values,
                                      .of_source = spec.mask.role == AttentionRole::cross,
                                      .layer_index = detail::state_of(plan).layer});
  }
  const std::size_t reach = spec.positions.reach;
  if (reach > detail::max_reach)
    fail<InputError>("relative positions reach at most ", detail::max_reach, " far, not ", reach);
  plan.take<float>(shape.query_heads * (2 * reach + 1));
  plan.take<double>(shape.width / 2);
  plan.take<detail::CachedRows>(plan.rows());
  plan.take<std::byte>(detail::attend_scratch(shape, plan.rows(), plan.threads(), spec.mask.role));
}

GATEFOLD_INLINE void attend(const AttentionSpec& spec, RowSpan<float> q, RowSpan<float> k, RowSpan<float> v,
                            Pass pass) {
  const detail::HeadShape shape = detail::head_shape(spec);
  const bool cross = spec.mask.role == AttentionRole::cross;
  detail::check_rows_are("the queries", q, q.rows, shape.query_heads * shape.width);
  const bool appends = !cross && !spec.shared_cache;
  if (appends) detail::check_rows_are("the keys", k, q.rows, shape.kv_heads * shape.width);
  if (appends) detail::check_rows_are("the values", v, q.rows, k.width);
  if (spec.sinks.rows != 0) detail::check_rows_are("the sinks", spec.sinks, 1, shape.query_heads);

  detail::Rotation rotation;
  if (spec.positions.rotation != nullptr) {
    if (cross) fail<UnsupportedError>("cross-attention takes no rotary positions");
    rotation = spec.positions.rotation(spec.positions.self, pass.take<double>((shape.width - spec.first_rotated) / 2));
    rotation.first_channel = spec.first_rotated;
  }
  const detail::DistanceBias bias = detail::distance_bias(spec, pass);
  const std::span<detail::CachedRows> sequences = detail::sequences_of(spec, q.rows, pass);
  const detail::AttentionJob job{.shape = shape,
                                 .queries = q.data,
                                 .keys = appends ? k.data : nullptr,
                                 .values = v.data,
                                 .out = q.data,
                                 .sequences = sequences,
                                 .rotation = rotation,
                                 .window = spec.mask.window,
                                 .scale = static_cast<float>(spec.scale),
                                 .role = spec.mask.role,
                                 .sinks = spec.sinks.data,
                                 .bias = bias,
                                 .own_mask = spec.mask.own};
  pass.begin_work("attention");
  if (pass.observer() != nullptr && pass.observer()->wants_attention(pass.layer()))
    return detail::attend_with_observer(detail::state_of(pass), job, sequences);
  detail::run_attention(detail::state_of(pass).work, job);
}

GATEFOLD_INLINE void append_kv(const AttentionSpec& spec, RowSpan<float> k, RowSpan<float> v, Pass pass) {
  const detail::PassState& state = detail::state_of(pass);
  const detail::HeadShape shape = detail::head_shape(spec);
  const detail::Segment& source = state.segments.front();
  if (spec.mask.role != AttentionRole::cross || source.sequence->source_rows != 0)
    fail<InputError>("append_kv is for the read_source of a cross-attention");
  detail::check_rows_are("the keys", k, source.rows, shape.kv_heads * shape.width);
  detail::check_rows_are("the values", v, k.rows, k.width);
  const detail::CachedRows rows{&detail::cache_of(source, state.claim_state(spec.layer, nullptr)), source.position,
                                k.rows, 0, source.attention_mask};
  detail::append_rows(
      state.work,
      {.shape = shape, .queries = nullptr, .keys = k.data, .values = v.data, .out = nullptr, .sequences = {&rows, 1}});
}

}  // namespace gatefold
