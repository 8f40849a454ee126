// What the gated delta rule and Mamba-2 share.
#pragma once

#include <array>
#include <cstddef>

#include "../module/layer.hpp"
#include "depthwise_conv.hpp"
#include "functional/activation.hpp"
#include "functional/linear_attention.hpp"
#include "linear.hpp"

namespace gatefold {

/// The parameters that give a mixer its queries, keys, values, gates and decays, and its memory of each sequence. A
/// mixer derives from it, and calls its `visit`. A token costs so many `Operations` on each value of S: 5 to decay,
/// update and read it, and 2 more with the delta rule.
template <std::size_t Width, MixerHeads H, std::size_t Taps, std::size_t Operations = 5>
class MixerParts {
  static_assert(H.key > 0 && H.value > 0 && H.key_width > 0 && H.value_width > 0,
                "gatefold: every number in MixerHeads must be at least 1");
  static_assert(size_divides<H.key, H.value>, "gatefold: a mixer's key heads must divide its value heads");

 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr std::size_t key_channels = size_product(H.key, H.key_width);        ///< of all heads
  static constexpr std::size_t value_channels = size_product(H.value, H.value_width);  ///< likewise

  /// Of one sequence. The convolutions have their own.
  struct State {
    MixerMemory memory;  ///< S
  };

  Linear<Width, key_channels> queries;               ///< all heads, one after the other
  Linear<Width, key_channels> keys;                  ///< likewise
  Linear<Width, value_channels> values;              ///< likewise
  Linear<Width, value_channels> gates;               ///< they multiply the results
  Linear<Width, H.value, Precision::kept> steps;     ///< how much time passes for each head
  DepthwiseConv1d<key_channels, Taps> query_conv;    ///< comes before SiLU
  DepthwiseConv1d<key_channels, Taps> key_conv;      ///< likewise
  DepthwiseConv1d<value_channels, Taps> value_conv;  ///< likewise
  Tensor<float, H.value> step_bias;                  ///< transformers' `dt_bias`
  Tensor<float, H.value> log_rates;                  ///< transformers' `A_log`
  Linear<value_channels, Width> out;                 ///< mixes the heads' results

  MixerParts() = default;

  /// With the sizes that are dynamic.
  MixerParts(std::size_t width, MixerHeads h, std::size_t taps)
      : queries(width, h.key * h.key_width),
        keys(width, h.key * h.key_width),
        values(width, h.value * h.value_width),
        gates(width, h.value * h.value_width),
        steps(width, h.value),
        query_conv(h.key * h.key_width, taps),
        key_conv(h.key * h.key_width, taps),
        value_conv(h.value * h.value_width, taps),
        step_bias(std::array{h.value}),
        log_rates(std::array{h.value}),
        out(h.value * h.value_width, width),
        key_heads_(h.key),
        value_heads_(h.value),
        key_width_(h.key_width),
        value_width_(h.value_width) {}

  static constexpr void visit(auto& visitor) {
    visitor("key_heads", &MixerParts::key_heads_);
    visitor("value_heads", &MixerParts::value_heads_);
    visitor("key_width", &MixerParts::key_width_);
    visitor("value_width", &MixerParts::value_width_);
    visitor("queries", &MixerParts::queries);
    visitor("keys", &MixerParts::keys);
    visitor("values", &MixerParts::values);
    visitor("gates", &MixerParts::gates);
    visitor("steps", &MixerParts::steps);
    visitor("query_conv", &MixerParts::query_conv);
    visitor("key_conv", &MixerParts::key_conv);
    visitor("value_conv", &MixerParts::value_conv);
    visitor("step_bias", &MixerParts::step_bias);
    visitor("log_rates", &MixerParts::log_rates);
    visitor("out", &MixerParts::out);
  }

  [[nodiscard]] Sizes sizes() const { return {queries.sizes().input_width, out.sizes().output_width}; }

  /// With no dynamic size.
  [[nodiscard]] MixerHeads heads() const { return {key_heads_, value_heads_, key_width_, value_width_}; }

  /// Those on S, for `cost_of`.
  static constexpr std::size_t extra_operations()
    requires(size_product(H.key_width, value_channels) != dynamic)
  {
    return Operations * H.key_width * value_channels;
  }

  /// Likewise.
  [[nodiscard]] std::size_t extra_operations() const
    requires(size_product(H.key_width, value_channels) == dynamic)
  {
    return Operations * heads().key_width * heads().value * heads().value_width;
  }

  /// Zeros.
  [[nodiscard]] State initial_state() const { return {MixerMemory::zeros(heads())}; }

  /// Room for the output of each of these parts, for the input without its padding, and for two more numbers a head.
  void plan(Plan& plan) const {
    for (const std::size_t width : {sizes().input_width, heads().value, heads().value, heads().value})
      plan.take_rows(width);
    for (int rows = 0; rows < 4; ++rows) plan.take_output(keys);
    for (int rows = 0; rows < 3; ++rows) plan.take_output(values);
  }

 protected:
  /// silu(conv(rows)), in scratch.
  static RowSpan<float> convolved(const auto& conv, const auto& rows, Pass& pass) {
    const RowSpan<float> result = pass.apply(conv, rows);
    activate(Activation::silu, result, pass);
    return result;
  }

  /// Runs `linear_attention` on each of the sequences.
  static void recur(const LinearAttentionSpec& all, auto sequences, RowSpan<float> y, const Pass& pass) {
    for (auto [rows, state] : sequences) {
      LinearAttentionSpec own = all;
      for (RowSpan<const float>* part : {&own.queries, &own.keys, &own.values, &own.decays, &own.strengths})
        *part = part->slice(rows);
      linear_attention(own, state.memory, y.slice(rows), pass);
    }
  }

 private:
  Size<H.key> key_heads_;
  Size<H.value> value_heads_;
  Size<H.key_width> key_width_;
  Size<H.value_width> value_width_;
};

}  // namespace gatefold
