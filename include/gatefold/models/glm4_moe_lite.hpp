// The glm4_moe_lite family: GLM-4.7-Flash. Its type is `DeepseekV3`, and its GGUF files are that family's.
#pragma once

#include <cstddef>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "deepseek_v3.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#include "common/sigmoid_experts.hpp"
#endif

namespace gatefold::families {

/// Tool calls of GLM-4.7, which has no line breaks in them.
inline constexpr ToolSyntax glm4_moe_lite_calls{.found_by = "</arg_key><arg_value>",
                                                .open = "<tool_call>",
                                                .call = "$name$arguments</tool_call>",
                                                .between = "<tool_call>",
                                                .argument = "<arg_key>$key</arg_key><arg_value>$text</arg_value>",
                                                .end_token = "<|observation|>"};

/// How its checkpoints are read and written.
Family glm4_moe_lite();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_glm4_moe_lite(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  const LayerSet dense = read_layer_set(keys, "mlp_layer_types", config.layers, R"(["dense"])", R"(["sparse"])",
                                        [](std::size_t layer) { return layer == 0; });
  config.read_dense_layers([&](std::size_t layer) { return dense.contains(layer); });
  return describe_latent_decoder(config);
}

[[gnu::cold]] GATEFOLD_INLINE Family glm4_moe_lite() {
  return {
      .name = "glm4_moe_lite",
      .architecture = "Glm4MoeLiteForCausalLM",
      .defaults = {decoder_defaults, R"({"vocab_size": 154880, "hidden_size": 2048, "num_hidden_layers": 47,
        "intermediate_size": 10240, "num_attention_heads": 20, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64,
        "v_head_dim": 256, "kv_lora_rank": 512, "q_lora_rank": 768, "rope_interleave": true, "attention_bias": false,
        "rms_norm_eps": 1e-5, "max_position_embeddings": 202752, "eos_token_id": 1, "n_routed_experts": 64,
        "num_experts_per_tok": 4, "moe_intermediate_size": 1536, "n_shared_experts": 1, "mlp_layer_types": null,
        "n_group": 1, "topk_group": 1, "norm_topk_prob": true, "routed_scaling_factor": 1.8,
        "num_nextn_predict_layers": 1})"},
      .settings = sigmoid_router_keys(),
      .biases = deepseek_v3().biases,
      .describe = describe_glm4_moe_lite,
      .write_config = [](ConfigWriter& out) { write_experts(out, "n_routed_experts", "moe_intermediate_size"); },
  };
}

#endif

}  // namespace gatefold::families
