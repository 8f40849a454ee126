// The mixtral family.
#pragma once

#include "../family.hpp"

namespace gatefold {

/// `Llama` with a top-k MoE layer for its FFN, and an optional window.
template <DecoderShape S>
using Mixtral = detail::BaselineDecoder<S, detail::SparseFfn<S>>;

/// Mixtral 8x7B.
using Mixtral8x7B = Mixtral<DecoderShape{.vocabulary = 32000,
                                         .width = 4096,
                                         .layers = 32,
                                         .heads = {.query = 32, .kv = 8, .width = 128},
                                         .hidden = 14336,
                                         .experts = 8,
                                         .top_k = 2}>;

namespace detail {

inline Family mixtral_family() {
  return {
      .name = "mixtral",
      .alias = "Mixtral",
      .architecture = "MixtralForCausalLM",
      .gguf_architecture = "llama",
      .hidden = 14336,
      .kv_heads = 8,
      .experts = 8,
      .epsilon = 1e-5,
      .rope_base = 1e6,
      .has_window = true,
      .ffn_names =
          [](std::size_t hidden) {
            return with_fused_experts(
                {
                    {"layers.*.ffn.router", "model.layers.*.block_sparse_moe.gate"},
                    {"layers.*.ffn.router", "model.layers.*.mlp.gate"},
                    {"layers.*.ffn.experts.*.gate", "model.layers.*.block_sparse_moe.experts.*.w1"},
                    {"layers.*.ffn.experts.*.up", "model.layers.*.block_sparse_moe.experts.*.w3"},
                    {"layers.*.ffn.experts.*.down", "model.layers.*.block_sparse_moe.experts.*.w2"},
                },
                "mlp", hidden);
          },
  };
}

}  // namespace detail
}  // namespace gatefold
