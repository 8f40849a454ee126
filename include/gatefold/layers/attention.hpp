// Self-attention with a KV cache: multi-head, grouped-query and multi-query.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <span>

#include "../kernels/attend.hpp"
#include "../kernels/multiply.hpp"
#include "layer.hpp"
#include "linear.hpp"
#include "positions.hpp"

namespace gatefold {

/// The heads of an attention layer. `kv == query` is multi-head attention, `kv == 1` multi-query, and between is
/// grouped.
struct Heads {
  std::size_t query;  ///< query heads
  std::size_t kv;     ///< key and value heads
  std::size_t width;  ///< channels in each
};

/// A token sees itself and those before it.
struct Causal {
  std::size_t window = 0;  ///< how many it sees at most, itself included; 0 for all

  static constexpr void visit(auto& visitor) {
    visitor.kind("Causal");
    visitor("window", &Causal::window);
  }
};

/// Which earlier tokens a token sees.
template <class M>
concept Mask = std::same_as<M, Causal>;

namespace detail {

/// The caches that the pass's sequences keep for the attention layer at that address.
template <class = void>
std::span<const CachedRows> cached_rows(Pass& pass, const void* layer, std::size_t window, std::size_t rows);

#ifndef GATEFOLD_COMPILED_CORE
template <class>
std::span<const CachedRows> cached_rows(Pass& pass, const void* layer, std::size_t window, std::size_t rows) {
  const PassState& state = pass.state();
  std::size_t index = 0;
  while (index < state.caches.size() && state.caches[index].layer != layer) ++index;
  if (index == state.caches.size()) {
    fail<InputError>("an attention layer has no cache in this session: the model was moved or assigned to since, ",
                     "or the layer's owner does not show it in visit()");
  }
  if (state.caches[index].window != window) {
    fail<InputError>("a window was changed from ", state.caches[index].window, " to ", window, " under a session");
  }
  if (std::exchange(state.used_caches[index], true)) {
    fail<InputError>("an attention layer has one cache, but runs twice in a pass");
  }
  const std::span<CachedRows> result = pass.take<CachedRows>(state.segments.size());
  std::size_t total = 0;
  for (std::size_t at = 0; const auto& [sequence, count] : state.segments) {
    result[at++] = {&sequence->caches[index], sequence->position, count};
    total += count;
  }
  if (total != rows) fail<MismatchError>("an attention layer is given ", rows, " rows of a pass that has ", total);
  return result;
}
#endif

template <Heads H>
consteval HeadShape head_shape() {
  static_assert(H.query > 0 && H.kv > 0 && H.width > 0, "gatefold: every number in Heads must be at least 1");
  check_divides<H.kv, H.query>();
  return {H.query, H.kv, H.width};
}

}  // namespace detail

/// y = output(softmax(scale · q kᵀ) v), for each head, with q = query(x), k = key(x) and v = value(x).
/// Keys and values stay in the session's cache.
template <std::size_t Width, Heads H, Mask M = Causal, Positions P = Rope>
class Attention : public Counted<Attention<Width, H, M, P>> {
  static constexpr std::size_t query_width = H.query * H.width;
  static constexpr std::size_t kv_width = H.kv * H.width;
  static constexpr detail::HeadShape shape = detail::head_shape<H>();
  static_assert(shape.kv_heads == H.kv);
  static_assert(!RotaryPositions<P> || H.width % 2 == 0, "gatefold: rotary positions need an even head width");

 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Heads heads = H;  ///< as given

  Linear<Width, query_width> query;                            ///< all heads' queries, one after the other
  Linear<Width, kv_width> key;                                 ///< likewise the keys
  Linear<Width, kv_width> value;                               ///< and the values
  Linear<query_width, Width> output;                           ///< mixes the heads' results
  M mask;                                                      ///< holds the window
  P positions;                                                 ///< holds the settings of RoPE
  double scale = 1 / std::sqrt(static_cast<double>(H.width));  ///< multiplies the scores

  static constexpr void visit(auto& visitor) {
    visitor.kind("Attention");
    visitor.constant("query_heads", H.query);
    visitor.constant("kv_heads", H.kv);
    visitor.constant("head_width", H.width);
    visitor("query", &Attention::query);
    visitor("key", &Attention::key);
    visitor("value", &Attention::value);
    visitor("output", &Attention::output);
    visitor("mask", &Attention::mask);
    visitor("positions", &Attention::positions);
    visitor("scale", &Attention::scale);
  }

  void plan(Plan& plan) const {
    plan.state().caches.push_back({.layer = this, .heads = H.kv, .width = H.width, .window = mask.window});
    plan.take_rows<query_width>();
    plan.take_rows<kv_width>();
    plan.take_rows<kv_width>();
    plan.take_rows<query_width>();
    plan.take<detail::CachedRows>(plan.rows());
    plan.take<std::byte>(std::max(detail::multiply_scratch(plan.rows(), Width, 3),
                                  detail::attend_scratch(shape, plan.rows(), plan.state().workers)));
  }

  /// Adds the rows to the cache, and attends over it.
  void forward(Input<Width> in, Output<Width> out, Pass pass) const {
    const std::size_t rows = detail::row_count(in, out);
    float* q = pass.take<float>(rows * query_width).data();
    float* k = pass.take<float>(rows * kv_width).data();
    float* v = pass.take<float>(rows * kv_width).data();
    Output<query_width> mixed = pass.take_rows<query_width>(rows);
    pass.begin("query, key, value");
    const auto sequences = detail::cached_rows(pass, this, mask.window, rows);

    std::array<double, H.width / 2> frequencies{};
    detail::Rotation rotation;
    if constexpr (RotaryPositions<P>) {
      positions.frequencies(frequencies);
      rotation = {frequencies, positions.adjacent_pairs};
    }

    const std::array<detail::Projection, 3> projections{{{query.packed(), q}, {key.packed(), k}, {value.packed(), v}}};
    detail::multiply_all(pass.state().work, in.data(), rows, projections);
    pass.begin("attention");
    detail::attend(pass.state().work, {.shape = shape,
                                       .queries = q,
                                       .keys = k,
                                       .values = v,
                                       .out = mixed.data(),
                                       .sequences = sequences,
                                       .rotation = rotation,
                                       .window = mask.window,
                                       .scale = static_cast<float>(scale)});
    pass.begin("attention output");
    output.forward(mixed, out, pass);
  }
};

}  // namespace gatefold
