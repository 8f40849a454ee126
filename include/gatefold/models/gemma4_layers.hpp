// The layers that only Gemma 4 has.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>

#include "../moe/top_k_router.hpp"
#include "../nn/attention.hpp"
#include "../nn/embedding.hpp"
#include "../nn/stack.hpp"

namespace gatefold::families {

/// `Rope` whose pairs and frequencies are those of the whole head, but in which only the first pairs turn.
struct ProportionalRope : Rope {
  static constexpr Traits<ProportionalRope> traits{.kind = "ProportionalRope"};

  double turning = 1;  ///< their share

  static constexpr void visit(auto& visitor) {
    Rope::visit(visitor);
    visitor("turning", &ProportionalRope::turning);
  }

  /// See `RotaryPositions`.
  void frequencies(std::span<double> turns) const {
    Rope::frequencies(turns);
    for (double pair = 0; double& turn : turns) turn = ++pair <= turning * static_cast<double>(turns.size()) ? turn : 0;
  }
};

/// Where a `Gemma4Attention` has its keys and values from.
enum class KeysAndValues : std::uint8_t {
  apart,      ///< each from a matrix of its own
  from_keys,  ///< both from that of the keys
  shared,     ///< from the cache of an earlier layer
};

/// Causal attention with a norm on each head of the queries, the keys and, without weights, the values. Its scale is 1.
template <std::size_t Width, Heads H, KeysAndValues Source>
class Gemma4Attention : public Counted<Gemma4Attention<Width, H, Source>> {
  static constexpr bool caches = Source != KeysAndValues::shared;
  using KeyLinear = Linear<Width, size_product(H.kv, H.width)>;

 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<Gemma4Attention> traits{.kind = "Gemma4Attention"};

  Linear<Width, size_product(H.query, H.width)> query;                           ///< all heads, one after the other
  std::conditional_t<caches, KeyLinear, NoLayer> key;                            ///< likewise
  std::conditional_t<Source == KeysAndValues::apart, KeyLinear, NoLayer> value;  ///< likewise
  Linear<size_product(H.query, H.width), Width> output;                          ///< mixes the heads' results
  RMSNorm<H.width> query_norm;                                                   ///< of each head
  std::conditional_t<caches, RMSNorm<H.width>, NoLayer> key_norm;  ///< likewise; the values take its epsilon
  Causal mask;                                                     ///< holds the window
  ProportionalRope positions;                                      ///< holds the settings of RoPE
  std::size_t cache_layer = 0;  ///< the index of the layer whose cache it shares, if it does

  Gemma4Attention() = default;

  /// With the sizes that are dynamic.
  Gemma4Attention(std::size_t width, Heads h)
      : query(width, h.query * h.width), output(h.query * h.width, width), query_norm(h.width), kv_heads_(h.kv) {
    if constexpr (caches) {
      key = {width, h.kv * h.width};
      key_norm = query_norm;
    }
    if constexpr (Source == KeysAndValues::apart) value = key;
  }

  static constexpr void visit(auto& visitor) {
    visitor("kv_heads", &Gemma4Attention::kv_heads_);
    visitor("query", &Gemma4Attention::query);
    visitor("key", &Gemma4Attention::key);
    visitor("value", &Gemma4Attention::value);
    visitor("output", &Gemma4Attention::output);
    visitor("query_norm", &Gemma4Attention::query_norm);
    visitor("key_norm", &Gemma4Attention::key_norm);
    visitor("mask", &Gemma4Attention::mask);
    visitor("positions", &Gemma4Attention::positions);
    visitor("cache_layer", &Gemma4Attention::cache_layer);
  }

  [[nodiscard]] Sizes sizes() const { return {query.sizes().input_width, output.sizes().output_width}; }

  void plan(Plan& plan) const {
    plan.take_output(query);
    for (int rows = 0; caches && rows < 2; ++rows) plan.take_rows(kv_heads_ * query_norm.sizes().input_width);
    plan_attention(plan, spec());
  }

  /// Adds the rows to its cache, if it has one, and attends.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    pass.begin_work("query, key, value");
    auto q = pass.apply(query, x);
    query_norm.normalize_runs(RowSpan<float>(q).values(), pass);
    RowSpan<float> k;
    RowSpan<float> v;
    if constexpr (caches) {
      k = pass.apply(key, x);
      if constexpr (Source == KeysAndValues::apart) {
        v = pass.apply(value, x);
      } else {
        v = pass.take_rows<dynamic>(k.rows, k.width);
        std::ranges::copy(k.values(), v.data);
      }
      const std::size_t head = key_norm.sizes().input_width;
      key_norm.normalize_runs(k.values(), pass);
      l2_normalize_rows(v.with_width(head), key_norm.epsilon * static_cast<double>(head),
                        std::sqrt(static_cast<double>(head)), pass);
    }
    attend(spec(), q, k, v, pass);
    pass.begin_work("attention output");
    output.forward(q, y, pass);
  }

 private:
  [[nodiscard]] AttentionSpec spec() const {
    const std::size_t head = std::max<std::size_t>(query_norm.sizes().input_width, 1);
    return {.layer = this,
            .heads = {query.sizes().output_width / head, kv_heads_, head},
            .mask = mask,
            .positions = positions,
            .scale = 1,
            .shared_cache = caches ? std::nullopt : std::optional(cache_layer)};
  }

  Size<H.kv> kv_heads_;
};

/// `TopKRouter` on norm(x) / √Width, whose weights are then multiplied by a number for each expert.
template <std::size_t Width, std::size_t Experts, std::size_t K>
struct Gemma4Router : Counted<Gemma4Router<Width, Experts, K>> {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t experts = Experts;  ///< to choose from
  static constexpr std::size_t top_k = K;          ///< chosen
  static constexpr Traits<Gemma4Router> traits{.kind = "Gemma4Router", .row_wise = true};

  RMSNorm<Width> norm;                 ///< of its input
  TopKRouter<Width, Experts, K> base;  ///< chooses
  Tensor<float, Experts> scales;       ///< of the experts' weights

  static constexpr void visit(auto& visitor) {
    visitor("norm", &Gemma4Router::norm);
    visitor("", &Gemma4Router::base);
    visitor("scales", &Gemma4Router::scales);
  }

  [[nodiscard]] Sizes sizes() const { return base.sizes(); }

  /// Fills each row of `routing`, best expert first.
  void route(Input<Width> x, Routing& routing, Pass pass) const {
    if (scales.size() != sizes().experts)
      fail<MismatchError>("a router has ", scales.size(), " scales for ", sizes().experts, " experts");
    auto normed = pass.apply(norm, x);
    scale_rows(normed, 1 / std::sqrt(static_cast<double>(x.shape()[1])), pass);
    base.route(normed, routing, pass);
    for (std::size_t use = 0; use < routing.weights.size(); ++use)
      routing.weights.data()[use] *= scales.data()[routing.experts.data()[use]];
  }
};

/// y = norm(out(gelu(gate x) · e)), where e is this layer's part of what `WithLayerInputs` has made of each token.
template <std::size_t Width, std::size_t Inner>
struct LayerInput : Counted<LayerInput<Width, Inner>> {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<LayerInput> traits{.kind = "LayerInput"};

  Linear<Width, Inner> gate;  ///< goes through GELU
  Linear<Inner, Width> out;   ///< back to the input's width
  RMSNorm<Width> norm;        ///< after that

  static constexpr void visit(auto& visitor) {
    visitor("gate", &LayerInput::gate);
    visitor("out", &LayerInput::out);
    visitor("norm", &LayerInput::norm);
  }

  [[nodiscard]] Sizes sizes() const { return norm.sizes(); }

  /// It needs every row.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    auto gated = pass.apply(gate, x);
    const RowSpan<float> rows = gated;
    const RowSpan<const float> all = pass.side_input();
    if (all.rows != rows.rows || all.width < (pass.layer() + 1) * rows.width)
      fail<MismatchError>("layer ", pass.layer(), " has no input of its own; it belongs in a WithLayerInputs");
    activate(Activation::gelu_tanh, rows, pass);
    pass.for_each_row(rows.rows, rows.width, [&](std::size_t row) {
      multiply_rows(rows.row(row), {all[row].data() + pass.layer() * rows.width, 1, rows.width}, pass);
    });
    const auto wide = pass.apply(out, gated);
    norm.forward(wide, y, pass);
  }
};

/// A stack whose layers each get an input of their own: (table[token] + norm(projection x / √Width)) / √2.
template <std::size_t Vocabulary, std::size_t Inner, Layer Layers>
struct WithLayerInputs : Counted<WithLayerInputs<Vocabulary, Inner, Layers>> {
  static constexpr std::size_t input_width = Layers::input_width;
  static constexpr std::size_t output_width = Layers::output_width;
  static constexpr std::size_t depth = depth_of<Layers>();  ///< layers
  static constexpr Traits<WithLayerInputs> traits{.wanted_rows = true, .stack = true};

  Embedding<Vocabulary, size_product(depth, Inner)> table;     ///< for all layers, one after the other
  Linear<input_width, size_product(depth, Inner)> projection;  ///< likewise
  RMSNorm<Inner> norm;                                         ///< of each layer's part of that
  std::tuple<Layers> layers;                                   ///< the stack

  static constexpr void visit(auto& visitor) {
    visitor.outside_layers("table", &WithLayerInputs::table);
    visitor.outside_layers("projection", &WithLayerInputs::projection);
    visitor.outside_layers("norm", &WithLayerInputs::norm);
    visitor.layers(&WithLayerInputs::layers);
  }

  [[nodiscard]] Sizes sizes() const { return sizes_of(std::get<0>(layers)); }

  void plan(Plan& plan) const {
    plan.take_output(table);
    plan.take_output(projection);
    plan.take_wanted(std::get<0>(layers));
  }

  /// `x` is the embedding of the pass's tokens.
  void forward(Input<input_width> x, Output<output_width> y, Pass pass) const {
    pass.begin_work("embedding");
    const RowSpan<float> inputs = pass.apply(projection, x);
    scale_rows(inputs, 1 / std::sqrt(static_cast<double>(x.shape()[1])), pass);
    norm.normalize_runs(inputs.values(), pass);
    add_scaled(inputs, pass.apply(table, pass.tokens()), 1, inputs, pass);
    scale_rows(inputs, 1 / std::numbers::sqrt2, pass);
    forward_in_stack(std::get<0>(layers), 0, x, y, pass.with_side_input(inputs));
  }
};

/// Adds attention, an FFN and any `LayerInput` to its input, one after the other, and multiplies the sum by `scale`.
/// The FFN has its own norm before it.
template <std::size_t Width, Layer Attn, Layer Ffn, OptionalLayer Extra>
struct Gemma4Block : Counted<Gemma4Block<Width, Attn, Ffn, Extra>> {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<Gemma4Block> traits{.kind = "Gemma4Block"};

  RMSNorm<Width> attention_norm;         ///< before attention
  Attn attention;                        ///< the first branch
  RMSNorm<Width> attention_output_norm;  ///< after it
  Ffn ffn;                               ///< the second branch
  RMSNorm<Width> ffn_output_norm;        ///< after it
  Extra layer_input;                     ///< the third branch, if there is one
  Tensor<float, 1> scale;                ///< transformers' `layer_scalar`

  static constexpr void visit(auto& visitor) {
    visitor("attention_norm", &Gemma4Block::attention_norm);
    visitor("attention", &Gemma4Block::attention);
    visitor("attention_output_norm", &Gemma4Block::attention_output_norm);
    visitor("ffn", &Gemma4Block::ffn);
    visitor("ffn_output_norm", &Gemma4Block::ffn_output_norm);
    visitor("layer_input", &Gemma4Block::layer_input);
    visitor("scale", &Gemma4Block::scale);
  }

  [[nodiscard]] Sizes sizes() const { return attention_norm.sizes(); }

  /// All branches.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    auto rows = pass.apply(attention_norm, x);
    const auto attended = pass.apply(attention, rows);
    attention_output_norm.forward(attended, rows, pass);
    add_scaled(x, rows, 1, y, pass);
    const auto fed = pass.apply(ffn, y);
    ffn_output_norm.forward(fed, rows, pass);
    add_scaled(y, rows, 1, y, pass);
    if constexpr (Layer<Extra>) add_scaled(y, pass.apply(layer_input, y), 1, y, pass);
    scale_rows(y, scale.data()[0], pass);
  }
};

}  // namespace gatefold::families
