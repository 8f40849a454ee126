// The gated delta rule, which is the mixer of Qwen3-Next and Qwen3.5.
#pragma once

#include <cmath>
#include <cstddef>

#include "../module/layer.hpp"
#include "functional/rows.hpp"
#include "mixer_parts.hpp"
#include "rms_norm.hpp"

namespace gatefold {

/// Each head remembers a matrix S, which maps keys to values. For each token, with q and k of unit length:
///
///     S = decay · S
///     S = S + sigmoid(strength) · k (v - Sᵀ k)ᵀ
///     y = out(norm(Sᵀ q / √key_width) · silu(gate))
///
/// It takes the place of attention in a block. Its time and memory for a token do not depend on the context.
template <std::size_t Width, MixerHeads H, std::size_t Taps = 4>
struct GatedDeltaNet : MixerParts<Width, H, Taps, 7>, Counted<GatedDeltaNet<Width, H, Taps>> {
  static constexpr Traits<GatedDeltaNet> traits{.kind = "GatedDeltaNet"};

  Linear<Width, H.value, Precision::kept> strengths;  ///< how far each head overwrites what it remembers
  RMSNorm<H.value_width> norm;                        ///< of each head's result
  bool tiled_heads = false;                           ///< as in `LinearAttentionSpec`; GGUF files of Qwen3.5 have it

  GatedDeltaNet() = default;

  /// With the sizes that are dynamic.
  GatedDeltaNet(std::size_t width, MixerHeads h, std::size_t taps)
      : MixerParts<Width, H, Taps, 7>(width, h, taps), strengths(width, h.value), norm(h.value_width) {}

  static constexpr void visit(auto& visitor) {
    MixerParts<Width, H, Taps, 7>::visit(visitor);
    visitor("strengths", &GatedDeltaNet::strengths);
    visitor("norm", &GatedDeltaNet::norm);
    visitor("tiled_heads", &GatedDeltaNet::tiled_heads);
  }

  /// Rows of padding count as zeros.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    const MixerHeads h = this->heads();
    pass.begin_work("mixer inputs");
    auto [q_in, k_in, v_in, gate, step, strength] = apply_together(
        pass, pass.without_padding(x), this->queries, this->keys, this->values, this->gates, this->steps, strengths);
    pass.begin_work("mixer");
    const RowSpan<float> q = this->convolved(this->query_conv, q_in, pass);
    const RowSpan<float> k = this->convolved(this->key_conv, k_in, pass);
    const RowSpan<float> v = this->convolved(this->value_conv, v_in, pass);
    l2_normalize_rows(q.with_width(h.key_width), 1e-6, 1 / std::sqrt(static_cast<double>(h.key_width)), pass);
    l2_normalize_rows(k.with_width(h.key_width), 1e-6, 1, pass);
    const RowSpan<float> decay = pass.take_rows<dynamic>(q.rows, h.value);
    decays_of_steps(step, this->step_bias, this->log_rates, decay, pass);
    activate(Activation::sigmoid, strength, pass);

    auto& result = v_in;
    this->recur({.heads = h,
                 .queries = q,
                 .keys = k,
                 .values = v,
                 .decays = decay,
                 .strengths = strength,
                 .delta_rule = true,
                 .tiled_heads = tiled_heads},
                pass.sequences(*this), result, pass);
    norm.normalize_runs(RowSpan<float>(result).values(), pass);
    activate(Activation::silu, result, pass, gate);
    pass.begin_work("mixer output");
    this->out.forward(result, y, pass);
  }
};

}  // namespace gatefold
