// The glm4_moe family: GLM-4.5 and GLM-4.5-Air.
#pragma once

#include <utility>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/sigmoid_experts.hpp"
#endif

namespace gatefold {

/// The experts of `DeepseekV3`, with grouped-query attention that rotates a part of each head.
template <DecoderShape S>
using Glm4Moe = detail::DecoderOf<S, detail::SigmoidSparseFfn<S>, detail::RotaryAttention<S, S.qk_norm>>;

namespace families {

/// Tool calls of GLM-4.5 and 4.6.
inline constexpr ToolSyntax glm4_moe_calls{.found_by = "<arg_key>",
                                           .open = "<tool_call>",
                                           .call = "$name\n$arguments</tool_call>",
                                           .between = "\n<tool_call>",
                                           .argument = "<arg_key>$key</arg_key>\n<arg_value>$text</arg_value>\n",
                                           .end_token = "<|observation|>"};

/// How its checkpoints are read and written.
Family glm4_moe();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_glm4_moe(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  DecoderParts parts = read_sigmoid_experts(config);
  parts.alias = "Glm4Moe";
  if (keys.flag("use_qk_norm")) {
    config.qk_norm = QueryKeyNorm::per_head;
    parts.attention = make_attention<QueryKeyNorm::per_head>;
  }
  return describe_decoder(config, parts);
}

[[gnu::cold]] GATEFOLD_INLINE Family glm4_moe() {
  return {
      .name = "glm4_moe",
      .architecture = "Glm4MoeForCausalLM",
      .defaults = {decoder_defaults, R"({"vocab_size": 151552, "num_hidden_layers": 46, "intermediate_size": 10944,
        "num_attention_heads": 96, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "max_position_embeddings": 131072,
        "eos_token_id": null, "partial_rotary_factor": 0.5, "use_qk_norm": false, "attention_bias": false,
        "n_routed_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1408, "n_shared_experts": 1,
        "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1, "norm_topk_prob": true,
        "routed_scaling_factor": 1.0, "num_nextn_predict_layers": 1})"},
      .settings = sigmoid_router_keys(),
      .biases = {qkv_bias("attention_bias")},
      .describe = describe_glm4_moe,
      .write_config =
          [](ConfigWriter& out) {
            write_decoder(out);
            write_sigmoid_experts(out);
            out.config["use_qk_norm"] = !out.kind("layers.0.attention.key_norm").empty();
          },
      .saves_any_decoder = true,
      .gguf = {.architecture = "glm4moe",
               .experts = true,
               .defaults = R"({"norm_topk_prob": false})",
               .read =
                   [](GgufConfig& file) {
                     read_gguf_heads(file);
                     read_gguf_sigmoid_experts(file, [] { return true; });
                     file.config["use_qk_norm"] = file.has_tensor("blk.0.attn_q_norm.weight");
                   }},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
