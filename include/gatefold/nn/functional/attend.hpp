// The one attention, as an operation for a layer's `forward`: in any role, for all sequences of a pass, on all threads.
#pragma once

#include <cstddef>
#include <optional>

#include "../../module/pass.hpp"
#include "../../module/plan.hpp"
#include "mask_ref.hpp"
#include "positions_ref.hpp"

namespace gatefold {

/// The heads of an attention layer. `kv == query` is multi-head attention, `kv == 1` multi-query, and between is
/// grouped.
struct Heads {
  std::size_t query;  ///< query heads
  std::size_t kv;     ///< key and value heads
  std::size_t width;  ///< channels in each
};

/// Describes softmax(scale · q kᵀ) v, for each head.
struct AttentionSpec {
  const void* layer;              ///< `this` of the layer, by which a session finds its KV cache
  Heads heads;                    ///< with no dynamic size
  MaskRef mask;                   ///< which keys a query sees
  PositionsRef positions{};       ///< rotates q and k, or adds to the scores
  double scale;                   ///< multiplies the scores
  RowSpan<const float> sinks{};   ///< none, or for each query head one more score, which has no value
  std::size_t first_rotated = 0;  ///< the channels of a head before this one are not rotated
  bool keys_are_values = false;   ///< then the cache holds them once
  /// If set, the layer has no keys and values of its own, and reads the cache of the earlier layer of this index.
  std::optional<std::size_t> shared_cache{};
};

/// Declares the KV cache and the scratch of `attend`.
void plan_attention(Plan& plan, const AttentionSpec& spec);

/// Appends the keys and values to each sequence's cache, and replaces the queries by their results. A row holds its
/// heads one after the other. It may change `k` and `v`; cross-attention and a layer with a `shared_cache` take none.
///
/// Throws `MismatchError` if shapes disagree, and `InputError` if cross-attention has no source.
void attend(const AttentionSpec& spec, RowSpan<float> q, RowSpan<float> k, RowSpan<float> v, Pass pass);

/// For a cross-attention's `read_source`: keeps the keys and values of those rows of the source.
void append_kv(const AttentionSpec& spec, RowSpan<float> k, RowSpan<float> v, Pass pass);

}  // namespace gatefold

#ifndef GATEFOLD_COMPILED_CORE
#include "attend-inl.hpp"
#endif
