// The operations and bytes that a token costs in any layer.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <optional>
#include <vector>

#include "../module/any_model.hpp"
#include "../runtime/session.hpp"
#include "cost_walk.hpp"

namespace gatefold {

/// What one token, or one row, costs.
///
/// Each weight that it uses costs two operations, and each key that it sees four for each channel of the queries. Of an
/// embedding it reads one row. A layer adds other work with `std::size_t extra_operations() const`, which is
/// `static constexpr` if its sizes are static.
struct Cost {
  std::size_t operations = 0;  ///< multiplications and additions
  std::size_t bytes = 0;       ///< of the weights, keys and values that it reads

  /// Both are equal.
  friend constexpr bool operator==(const Cost&, const Cost&) = default;
};

namespace detail {

constexpr Cost to_cost(const CostTally& tally) {
  if (!tally.known) return {dynamic, dynamic};
  const auto nearest = [](double value) { return (static_cast<std::size_t>(2 * value) + 1) / 2; };
  return {nearest(tally.all_operations()), nearest(tally.dense_bytes + tally.table_bytes + tally.chosen_bytes)};
}

/// Of the weights as they are stored now, and without attention.
template <class L>
[[gnu::cold]] CostTally tally_weights(const L& layer, std::optional<std::size_t> top_k) {
  if constexpr (std::derived_from<L, AnyModel>) {
    return tally_of(layer.ref().inventory(), top_k);
  } else {
    CostWalk walk;
    walk.top_k = top_k;
    walk.add(&layer);
    return walk.tally;
  }
}

/// An attention that each token runs.
struct PlannedAttention {
  const void* layer;
  CachedHeads heads;
  AttentionRole role;
  std::size_t window;

  /// How many of so many positions a token can see.
  [[nodiscard]] double within_window(std::size_t positions) const {
    if (window == 0 || window >= positions) return static_cast<double>(positions);
    return static_cast<double>(std::min(positions, role == AttentionRole::bidirectional ? 2 * window - 1 : window));
  }
};

/// Those of any layer that calls `plan_attention`. Throws `InputError` if a dynamic size is not set.
[[gnu::cold]] inline std::vector<PlannedAttention> attentions_of(const ModelRef& model) {
  std::vector<PlannedAttention> list;
  PlanState plan;
  const auto note = [&](const AttentionSpec& spec) {
    if (model.encode != nullptr && plan.first_layer == 0) return;  // the encoder's
    for (const PlannedAttention& known : list) {
      if (known.layer == spec.layer) return;
    }
    const CachedHeads heads{spec.heads.query, spec.heads.kv, spec.heads.width, spec.keys_are_values};
    list.push_back({spec.layer, heads, spec.mask.role, spec.mask.window});
  };
  const FunctionRef<void(const AttentionSpec&)> listener(note);
  plan.rows = 1;
  plan.on_attention = &listener;
  static_cast<void>(model.inventory(&plan));
  return list;
}

}  // namespace detail

/// The cost of a layer or a router, from its type. Both numbers are `dynamic` if a size is.
///
/// All matrices but those with `Precision::kept` count as stored in `weights`. The token sees `context` keys in each
/// attention, which are stored as `cache`. A type does not show optional parameters, such as biases, nor windows.
template <class L>
constexpr Cost cost_of(Format weights = Format::f32, std::size_t context = 0, Format cache = Format::f32) {
  detail::CostWalk walk;
  walk.format = weights;
  walk.context = context;
  walk.cache = cache;
  walk.add(static_cast<const L*>(nullptr));
  return detail::to_cost(walk.tally);
}

/// The cost of a layer or a model as it is now: with its real sizes, formats, biases and windows. Throws `InputError`
/// if a dynamic size is not set.
template <Runnable L>
Cost cost_of(const L& layer, std::size_t context = 0, Format cache = Format::f32) {
  const std::vector<detail::PlannedAttention> attentions = detail::attentions_of(detail::ref_to(layer));
  detail::CostTally tally = detail::tally_weights(layer, std::nullopt);
  for (const detail::PlannedAttention& attention : attentions) {
    const double keys = attention.within_window(context);
    tally.add_operations(detail::Arithmetic::f32, keys * attention.heads.operations());
    tally.dense_bytes += keys * attention.heads.bytes(cache);
  }
  return detail::to_cost(tally);
}

}  // namespace gatefold
