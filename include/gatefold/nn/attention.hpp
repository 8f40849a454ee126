// The attention layer: causal, bidirectional and cross; multi-head, grouped-query and multi-query.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "../module/layer.hpp"
#include "functional/activation.hpp"
#include "functional/attend.hpp"
#include "functional/rows.hpp"
#include "linear.hpp"
#include "masks.hpp"
#include "positions.hpp"
#include "rms_norm.hpp"
#include "rope.hpp"

namespace gatefold {

/// The RMSNorm that queries and keys go through before they are rotated.
enum class QueryKeyNorm : std::uint8_t {
  none,      ///< none
  per_head,  ///< over each head, with the same weights for all
  whole,     ///< over all heads at once
};

/// What multiplies the heads' results before they are mixed.
enum class OutputGate : std::uint8_t {
  none,     ///< nothing
  sigmoid,  ///< sigmoid(gate x), channel by channel
};

/// y = output(softmax(scale · q kᵀ) v), for each head, with q = query(x), k = key(s) and v = value(s). The mask says
/// what s is: x itself or, with `Cross`, the source. The session keeps the keys and values of earlier tokens, or of the
/// source.
///
/// The optional parameter `sinks` (heads) gives each head one more score, which has no value.
template <std::size_t Width, Heads H, Mask M = Causal, Positions P = Rope, QueryKeyNorm N = QueryKeyNorm::none,
          OutputGate G = OutputGate::none>
class Attention : public Counted<Attention<Width, H, M, P, N, G>> {
  static constexpr bool cross = M::role == AttentionRole::cross;
  static constexpr bool gated = G != OutputGate::none;
  static constexpr std::size_t query_width = size_product(H.query, H.width);
  static constexpr std::size_t kv_width = size_product(H.kv, H.width);
  static constexpr std::size_t source_width = [] {
    if constexpr (cross) return M::source_width;
    return Width;
  }();
  static constexpr std::size_t position_heads = [] {
    if constexpr (requires { P::heads; }) return std::size_t{P::heads};
    return H.query;
  }();

  static_assert(H.query > 0 && H.kv > 0 && H.width > 0, "gatefold: every number in Heads must be at least 1");
  static_assert(size_divides<H.kv, H.query>, "gatefold: the key heads must divide the query heads");
  static_assert(!RotaryPositions<P> || size_divides<2, H.width>, "gatefold: rotary positions need an even head width");
  static_assert(sizes_agree<position_heads, H.query>, "gatefold: the relative positions must have the query heads");
  static_assert(!cross || std::same_as<P, NoPositions>, "gatefold: cross-attention takes NoPositions");

  template <std::size_t Whole>
  using Norm =
      std::conditional_t<N == QueryKeyNorm::none, NoLayer, RMSNorm<N == QueryKeyNorm::whole ? Whole : H.width>>;

 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Heads heads = H;  ///< as given
  static constexpr Traits<Attention> traits{.kind = "Attention"};

  Linear<Width, query_width> query;                                     ///< all heads' queries, one after the other
  Linear<source_width, kv_width> key;                                   ///< likewise the keys
  Linear<source_width, kv_width> value;                                 ///< and the values
  std::conditional_t<gated, Linear<Width, query_width>, NoLayer> gate;  ///< see `OutputGate`
  Linear<query_width, Width> output;                                    ///< mixes the heads' results
  Norm<query_width> query_norm;                                         ///< an `RMSNorm`, unless `N` is `none`
  Norm<kv_width> key_norm;                                              ///< likewise
  M mask;                                                               ///< holds the window
  P positions;                                                 ///< holds the settings of RoPE, or the relative biases
  double scale = 1 / std::sqrt(static_cast<double>(H.width));  ///< multiplies the scores
  double clip = 0;  ///< if above 0, the largest size of a channel of q, k and v, after the norms

  Attention() = default;

  /// With the sizes that are dynamic. `source` is the width of a source, if that differs from `width`.
  Attention(std::size_t width, Heads sizes, std::optional<std::size_t> source = {})
      : query(width, sizes.query * sizes.width),
        key(source.value_or(width), sizes.kv * sizes.width),
        value(source.value_or(width), sizes.kv * sizes.width),
        output(sizes.query * sizes.width, width),
        scale(1 / std::sqrt(static_cast<double>(sizes.width))),
        query_heads_(sizes.query),
        kv_heads_(sizes.kv),
        head_width_(sizes.width) {
    if constexpr (gated) gate = {width, sizes.query * sizes.width};
    if constexpr (cross) mask.width = Size<source_width>(source.value_or(width));
    if constexpr (N != QueryKeyNorm::none) {
      query_norm = Norm<query_width>(N == QueryKeyNorm::whole ? sizes.query * sizes.width : sizes.width);
      key_norm = Norm<kv_width>(N == QueryKeyNorm::whole ? sizes.kv * sizes.width : sizes.width);
    }
  }

  static constexpr void visit(auto& visitor) {
    visitor("query_heads", &Attention::query_heads_);
    visitor("kv_heads", &Attention::kv_heads_);
    visitor("head_width", &Attention::head_width_);
    if constexpr (N != QueryKeyNorm::none) visitor.constant("norms_whole", N == QueryKeyNorm::whole ? 1 : 0);
    visitor("query", &Attention::query);
    visitor("key", &Attention::key);
    visitor("value", &Attention::value);
    visitor("gate", &Attention::gate);
    visitor("output", &Attention::output);
    visitor("query_norm", &Attention::query_norm);
    visitor("key_norm", &Attention::key_norm);
    visitor("sinks", &Attention::sinks_, &Attention::query_heads_);
    visitor("mask", &Attention::mask);
    visitor("positions", &Attention::positions);
    visitor("scale", &Attention::scale);
    visitor("clip", &Attention::clip);
  }

  [[nodiscard]] Sizes sizes() const { return {query.sizes().input_width, output.sizes().output_width}; }

  void plan(Plan& plan) const {
    plan.take_output(query);
    plan.take_output(key);
    plan.take_output(value);
    if constexpr (gated) plan.take_output(gate);
    plan_attention(plan, spec());
    if constexpr (cross) plan.read_source(*this, mask.width);
  }

  /// Throws `InputError` if cross-attention has no source.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    pass.begin_work("query, key, value");
    if constexpr (cross) {
      auto q = pass.apply(query, x);
      attend_and_project(x, q, {}, {}, y, pass);
    } else {
      auto [q, k, v] = apply_together(pass, x, query, key, value);
      norm_and_clip(key_norm, k, pass);
      clip_rows(v, clip);
      attend_and_project(x, q, k, v, y, pass);
    }
  }

  /// `Session::set_source` calls this in cross-attention.
  void read_source(Input<source_width> source, Pass pass) const {
    auto [k, v] = apply_together(pass, source, key, value);
    norm_and_clip(key_norm, k, pass);
    clip_rows(v, clip);
    append_kv(spec(), k, v, pass);
  }

 private:
  void attend_and_project([[maybe_unused]] const Input<Width>& x, Output<query_width> q, RowSpan<float> k,
                          RowSpan<float> v, Output<Width>& y, Pass pass) const {
    norm_and_clip(query_norm, q, pass);
    attend(spec(), q, k, v, pass);
    pass.begin_work("attention output");
    if constexpr (gated) activate(Activation::sigmoid, q, pass, pass.apply(gate, x));
    output.forward(q, y, pass);
  }

  void norm_and_clip([[maybe_unused]] const auto& norm, RowSpan<float> rows, [[maybe_unused]] const Pass& pass) const {
    if constexpr (N != QueryKeyNorm::none) norm.normalize_runs(rows.values(), pass);
    clip_rows(rows, clip);
  }

  [[nodiscard]] AttentionSpec spec() const {
    return {.layer = this,
            .heads = {query_heads_, kv_heads_, head_width_},
            .mask = mask,
            .positions = positions,
            .scale = scale,
            .sinks = sinks_};
  }

  Size<H.query> query_heads_;
  Size<H.kv> kv_heads_;
  Size<H.width> head_width_;
  std::optional<Tensor<float, H.query>> sinks_;
};

/// Attention whose keys and values come from the session's source, a sequence of rows of `SourceWidth`.
template <std::size_t Width, Heads H, std::size_t SourceWidth = Width>
using CrossAttention = Attention<Width, H, Cross<SourceWidth>, NoPositions>;

}  // namespace gatefold
