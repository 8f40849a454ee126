// A MoE decoder layer, written with tensor operations alone. It borrows the weights of one of our layers, and runs none
// of that layer's code.
#pragma once

#include <gatefold/gatefold.hpp>
#include <gatefold/tensor.hpp>

namespace from_tensors {

namespace gf = gatefold;

inline constexpr std::size_t width = 512;
inline constexpr gf::Heads heads{.query = 8, .kv = 2, .width = 64};
inline constexpr std::size_t experts = 8;
inline constexpr std::size_t chosen = 2;

using Block = gf::PreNormBlock<gf::RMSNorm<width>, gf::Attention<width, heads>,
                               gf::MoE<gf::TopKRouter<width, experts, chosen>, gf::SwiGLU<width, 1024>>>;

/// Enough for 128 rows, even if all choose the same expert.
inline constexpr std::size_t scratch_bytes = std::size_t{5} << 20U;

struct Layer {
  const Block& weights;
  gf::Tensor<float, width> attention_gain = gf::get_parameter(weights, "attention_norm.weight");
  gf::Tensor<float, width> ffn_gain = gf::get_parameter(weights, "ffn_norm.weight");

  /// Every result in between lies in the scratch `s`, so a call allocates nothing.
  void forward(gf::Input<width> x, gf::Output<width> y, gf::Scratch s) const {
    const auto& attention = weights.attention;
    auto normed = gf::rms_norm(x, attention_gain, 1e-6, s);
    const auto heads_of = [](auto rows) {
      return gf::transpose<0, 1>(gf::unflatten<1, gf::dynamic, heads.width>(rows));
    };
    const auto q = gf::rotate(heads_of(gf::linear(normed, attention.query, s)), attention.positions, 0, s);
    const auto k = gf::rotate(heads_of(gf::linear(normed, attention.key, s)), attention.positions, 0, s);
    const auto v = heads_of(gf::linear(normed, attention.value, s));
    const auto mixed = gf::scaled_dot_product_attention(q, k, v, {.causal = true}, s);  // (8, rows, 64)
    gf::evaluate(x + gf::linear(gf::merge_heads(mixed, s), attention.output, s), gf::into(y, s));

    // Each row takes two routes. Sorting them by expert lets each expert run once, on all its rows.
    gf::rms_norm(y, ffn_gain, 1e-6, gf::into(normed, s));
    const auto best = gf::top_k<chosen>(gf::linear(normed, weights.ffn.router.gate, s), s);
    const auto shares = gf::reshape<gf::dynamic, 1>(gf::softmax(best.values, s));
    const auto routes = gf::flatten<0>(best.indices);
    const auto order = gf::argsort<0>(routes, false, s);
    const auto counts = gf::sum<0>(gf::one_hot<experts, bool>(routes, s), s);
    for (std::size_t expert = 0, first = 0; expert < experts; ++expert) {
      gf::Scratch own = s;  // what it takes is free again for the next expert
      const auto& ffn = weights.ffn.experts[expert];
      const auto mine = order.slice(first, static_cast<std::size_t>(counts(expert)));
      first += mine.size();
      const auto rows = gf::evaluate(mine / chosen, own);
      const auto in = gf::index_select<0>(normed, rows, own);
      const auto gate = gf::silu(gf::linear(in, ffn.gate, own), own);
      const auto out = gf::linear(gate * gf::linear(in, ffn.up, own), ffn.down, own);
      gf::index_add<0>(y, rows, out * gf::index_select<0>(shares, mine, own), gf::into(y, own));
    }
  }
};

/// Rows that differ from one another, as tokens do.
inline gf::Tensor<float, gf::dynamic, width> example_rows(std::size_t count) {
  gf::Tensor<float, gf::dynamic, width> rows(count);
  for (std::size_t at = 0; at < rows.size(); ++at) rows.data()[at] = static_cast<float>(at * at % 8191) / 4096 - 1;
  return rows;
}

}  // namespace from_tensors
