// The granitemoe family.
#pragma once

#include "../family.hpp"

namespace gatefold {

/// The structure of `Mixtral`. Its four multipliers are settings, which `load` takes from the checkpoint.
template <DecoderShape S>
using GraniteMoe = detail::BaselineDecoder<S, detail::SparseFfn<S>>;

/// ibm-granite/granite-3.1-1b-a400m-instruct.
using Granite1B_A400M = GraniteMoe<DecoderShape{.vocabulary = 49155,
                                                .width = 1024,
                                                .layers = 24,
                                                .heads = {.query = 16, .kv = 8, .width = 64},
                                                .hidden = 512,
                                                .experts = 32,
                                                .top_k = 8,
                                                .tied = true}>;

namespace detail {

inline Family granitemoe_family() {
  return {
      .name = "granitemoe",
      .alias = "GraniteMoe",
      .architecture = "GraniteMoeForCausalLM",
      .gguf_architecture = "granitemoe",
      .experts = 8,
      .settings = {{"embedding_multiplier", "embedding_scale", "embedding.scale", 1},
                   {"attention_multiplier", "attention.scale", "layers.*.attention.scale", 1},
                   {"residual_multiplier", "residual_scale", "layers.*.residual_scale", 1},
                   {"logits_scaling", "logit_scale", "logit_divisor", 1}},
      .biases = {{"attention_bias", "layers.*.attention"}},
      .ffn_names =
          [](std::size_t hidden) {
            const std::string moe = "model.layers.*.block_sparse_moe.";
            return with_fused_experts(
                {
                    {"layers.*.ffn.router", moe + "router.layer"},
                    {"layers.*.ffn.router", moe + "router"},
                    {"layers.*.ffn.experts.*.gate", moe + "input_linear"},
                    {"layers.*.ffn.experts.*.up", moe + "input_linear", hidden},
                    {"layers.*.ffn.experts.*.down", moe + "output_linear"},
                },
                "block_sparse_moe", hidden);
          },
  };
}

}  // namespace detail
}  // namespace gatefold
