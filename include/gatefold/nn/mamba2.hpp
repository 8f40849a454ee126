// Mamba-2, which is the mixer of Granite 4 and Nemotron-H.
#pragma once

#include <array>
#include <cstddef>

#include "../module/layer.hpp"
#include "functional/rows.hpp"
#include "mixer_parts.hpp"
#include "rms_norm.hpp"

namespace gatefold {

/// Each head remembers a matrix S. Mamba's C, B and x are the queries, keys and values here. For each token:
///
///     S = decay · S + step · k vᵀ
///     y = out(norm((Sᵀ q + skip · v) · silu(gate)))
///
/// The norm works on the channels of each key head's group apart. The layer takes the place of attention in a block.
/// Its time and memory for a token do not depend on the context.
template <std::size_t Width, MixerHeads H, std::size_t Taps = 4>
struct Mamba2 : MixerParts<Width, H, Taps>, Counted<Mamba2<Width, H, Taps>> {
  static constexpr Traits<Mamba2> traits{.kind = "Mamba2"};

  Tensor<float, H.value> skips;                        ///< transformers' `D`
  RMSNorm<size_product(H.value, H.value_width)> norm;  ///< of each group
  double min_step = 0;                                 ///< transformers' `time_step_limit`
  double max_step = 1e38;                              ///< likewise

  Mamba2() = default;

  /// With the sizes that are dynamic.
  Mamba2(std::size_t width, MixerHeads h, std::size_t taps)
      : MixerParts<Width, H, Taps>(width, h, taps), skips(std::array{h.value}), norm(h.value * h.value_width) {}

  static constexpr void visit(auto& visitor) {
    MixerParts<Width, H, Taps>::visit(visitor);
    visitor("skips", &Mamba2::skips);
    visitor("norm", &Mamba2::norm);
    visitor("min_step", &Mamba2::min_step);
    visitor("max_step", &Mamba2::max_step);
  }

  /// Rows of padding count as zeros, and write nothing to the memory.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    const MixerHeads h = this->heads();
    if (skips.size() != h.value) fail<MismatchError>("Mamba2 has ", skips.size(), " skips for ", h.value, " heads");
    pass.begin_work("mixer inputs");
    auto [q_in, k_in, v_in, gate, step] = apply_together(pass, pass.without_padding(x), this->queries, this->keys,
                                                         this->values, this->gates, this->steps);
    pass.begin_work("mixer");
    const RowSpan<float> q = this->convolved(this->query_conv, q_in, pass);
    const RowSpan<float> k = this->convolved(this->key_conv, k_in, pass);
    const RowSpan<float> v = this->convolved(this->value_conv, v_in, pass);
    for (const RowSpan<float> rows : {q, v}) pass.zero_padding(rows);
    const RowSpan<float> decay = pass.take_rows<dynamic>(q.rows, h.value);
    decays_of_steps(step, this->step_bias, this->log_rates, decay, pass, min_step, max_step);

    auto& result = v_in;
    this->recur({.heads = h, .queries = q, .keys = k, .values = v, .decays = decay, .strengths = step},
                pass.sequences(*this), result, pass);
    const RowSpan<float> heads = RowSpan<float>(result).with_width(h.value_width);
    pass.for_each_row(heads.rows, heads.width, [&](std::size_t head) {
      add_scaled(heads.row(head), v.with_width(heads.width).row(head), skips.data()[head % h.value], heads.row(head),
                 pass);
    });
    activate(Activation::silu, result, pass, gate);
    norm.normalize_groups(result, h.key, pass);
    pass.begin_work("mixer output");
    this->out.forward(result, y, pass);
  }
};

}  // namespace gatefold
