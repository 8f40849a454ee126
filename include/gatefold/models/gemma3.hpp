// The gemma3 family: the text models of Gemma 3.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// Blocks that also norm what each branch gives, with GELU and a window in most layers.
template <DecoderShape S>
using Gemma3 = detail::DecoderAround<
    S, Repeat<S.layers, SandwichNormBlock<RMSNorm<S.width>, detail::RotaryAttention<S, QueryKeyNorm::per_head>,
                                          GLU<S.width, S.hidden, Activation::gelu_tanh>>>>;

namespace families {

/// How its checkpoints are read and written.
Family gemma3();

#ifndef GATEFOLD_COMPILED_IO

/// The keys that Gemma 3 and 4 share.
inline constexpr std::string_view gemma_defaults = R"({"hidden_size": 2304, "intermediate_size": 9216,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
  "max_position_embeddings": 131072, "eos_token_id": 1, "tie_word_embeddings": true, "attention_bias": false,
  "layer_types": null, "final_logit_softcapping": null, "rope_theta": 1000000, "rope_local_base_freq": 10000})";

/// Their cap of the logits.
inline constexpr SettingKey logit_cap_key{"final_logit_softcapping", "logit_cap", "final_logit_softcapping"};

/// Reads the keys that they share, but for RoPE. Returns the layers without a window.
[[gnu::cold]] inline LayerSet read_gemma(DecoderConfig& config, std::size_t usual_period) {
  const FamilyConfig& keys = *config.keys;
  config.read_heads();
  if (read_activation(keys, "hidden_activation") != Activation::gelu_tanh)
    keys.unsupported("hidden_activation", "gelu_pytorch_tanh");
  const Json* both_ways = keys.whole.find("use_bidirectional_attention");
  if (both_ways != nullptr && *both_ways != false && *both_ways != "vision")
    keys.whole.unsupported("use_bidirectional_attention");
  return read_layer_set(keys, "layer_types", config.layers, R"(["full_attention"])", R"(["sliding_attention"])",
                        [&](std::size_t layer) { return (layer + 1) % usual_period == 0; });
}

/// RoPE over whole heads, from what `rope_keys_for` gives.
[[gnu::cold]] inline Rope read_gemma_rope(const Config& keys) {
  rope_keys(keys).require("partial_rotary_factor", 1);
  return read_rope(keys);
}

/// The names of the norms around the branches.
[[gnu::cold]] inline DecoderParts name_gemma(const std::string& ffn_norm) {
  DecoderParts parts;
  parts.name("layers.*.attention_output_norm", "model.layers.*.post_attention_layernorm", "blk.*.post_attention_norm");
  parts.name("layers.*." + ffn_norm, "model.layers.*.pre_feedforward_layernorm", "blk.*.ffn_norm");
  parts.name("layers.*.ffn_output_norm", "model.layers.*.post_feedforward_layernorm", "blk.*.post_ffw_norm");
  parts.skip_other_modalities();
  return parts;
}

[[gnu::cold]] inline ModelDescription describe_gemma3(const FamilyConfig& keys) {
  DecoderConfig config(keys, "rms_norm_eps", Rope());
  const LayerSet global = read_gemma(config, keys.size("sliding_window_pattern"));
  const Rope local_rope = read_gemma_rope(rope_keys_for(keys, "sliding_attention", "rope_local_base_freq", false));
  const Rope global_rope = read_gemma_rope(rope_keys_for(keys, "full_attention", "rope_theta", true));
  const auto make_block = [&](std::size_t layer) -> AnyLayer {
    auto attention =
        make_rotary_attention<QueryKeyNorm::per_head>(config, global.contains(layer) ? 0 : keys.size("sliding_window"));
    attention.positions = global.contains(layer) ? global_rope : local_rope;
    SandwichNormBlock<RMSNorm<dynamic>, AnyLayer, AnyLayer> block;
    block.attention_norm = block.attention_output_norm = block.ffn_norm = block.ffn_output_norm =
        make_rms_norm(config.width, config.epsilon);
    block.attention = with_scale(attention, 1 / std::sqrt(keys.positive("query_pre_attn_scalar")));
    block.ffn = make_glu(config.width, config.hidden, Activation::gelu_tanh);
    return block;
  };
  DecoderParts parts = name_gemma("ffn_norm");
  parts.alias = "Gemma3";
  ModelDescription model = describe_layers(config, make_layers(config.layers, make_block), parts,
                                           std::sqrt(static_cast<double>(config.width)));
  add_one_to_norms(model.names);
  return model;
}

[[gnu::cold]] inline void read_gguf_gemma3(GgufConfig& file) {
  const std::size_t head_width = read_gguf_heads(file);
  Json& config = file.config;
  // The file lacks the scale. Only the 27B model, which has 62 layers, does not take it from the width of a head.
  config["query_pre_attn_scalar"] = config["num_hidden_layers"] == 62
                                        ? file.size("embedding_length") / file.size("attention.head_count")
                                        : head_width;
  config["rope_local_base_freq"] = file.keys().positive(file.key("rope.freq_base_swa"), 10000);
  const std::size_t window = file.size_or("attention.sliding_window", 0);
  if (window != 0) config["sliding_window"] = window;
  read_gguf_windows(file, window != 0 ? 6 : 1);
}

[[gnu::cold]] GATEFOLD_INLINE Family gemma3() {
  return {
      .name = "gemma3",
      .architecture = "Gemma3ForCausalLM",
      .defaults = {decoder_defaults, gemma_defaults, R"({"vocab_size": 262208, "num_hidden_layers": 26,
        "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6})"},
      .settings = {logit_cap_key},
      .biases = {attention_bias()},
      .describe = describe_gemma3,
      .gguf = {.architecture = "gemma3", .read = read_gguf_gemma3},
      .text_model = {.type = "gemma3_text", .overrides = R"({"final_logit_softcapping": null})"},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
