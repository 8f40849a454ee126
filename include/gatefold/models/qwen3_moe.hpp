// The qwen3_moe family.
#pragma once

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#include "qwen2_moe.hpp"
#endif

namespace gatefold {

/// `Qwen3` with top-k experts.
template <DecoderShape S>
using Qwen3Moe = detail::DecoderOf<S, detail::SparseFfn<S>, detail::RotaryAttention<S, QueryKeyNorm::per_head>>;

/// Qwen/Qwen3-30B-A3B.
using Qwen3_30B_A3B = Qwen3Moe<DecoderShape{.vocabulary = 151936,
                                            .width = 2048,
                                            .layers = 48,
                                            .heads = {.query = 32, .kv = 4, .width = 128},
                                            .hidden = 768,
                                            .experts = 128,
                                            .top_k = 8}>;

namespace families {

/// How its checkpoints are read and written.
Family qwen3_moe();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_qwen3_moe(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  read_qwen_experts(config);
  return describe_decoder(
      config, {.alias = "Qwen3Moe", .attention = make_attention<QueryKeyNorm::per_head>, .ffn = make_experts});
}

[[gnu::cold]] GATEFOLD_INLINE Family qwen3_moe() {
  return {
      .name = "qwen3_moe",
      .architecture = "Qwen3MoeForCausalLM",
      .defaults = {decoder_defaults,
                   R"({"vocab_size": 151936, "hidden_size": 2048, "num_hidden_layers": 24, "intermediate_size": 6144,
        "num_key_value_heads": 4, "max_position_embeddings": 32768, "eos_token_id": null, "attention_bias": false,
        "use_sliding_window": false, "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
        "moe_intermediate_size": 768, "norm_topk_prob": false, "decoder_sparse_step": 1, "mlp_only_layers": []})"},
      .settings = {renormalize_key},
      .biases = {attention_bias()},
      .describe = describe_qwen3_moe,
      .write_config =
          [](ConfigWriter& out) {
            write_decoder(out, true);
            write_qwen_experts(out);
          },
      .saves_any_decoder = true,
      .gguf = {.architecture = "qwen3moe",
               .experts = true,
               .defaults = R"({"norm_topk_prob": true})",
               .read =
                   [](GgufConfig& file) {
                     read_gguf_heads(file);
                     read_gguf_softmax_experts(file, "num_experts", "moe_intermediate_size");
                   }},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
