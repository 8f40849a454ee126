// The qwen3_next family.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "../nn/gated_delta_net.hpp"
#include "common/decoder_types.hpp"
#include "qwen2_moe.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#include "common/mixers.hpp"
#endif

namespace gatefold {

namespace detail {

template <DecoderShape S, MixerShape M, class Ffn>
using QwenHybrid = DecoderOf<S, Ffn, GatedDeltaNet<S.width, M.heads, M.taps>,
                             Attention<S.width, S.heads, Causal, Rope, QueryKeyNorm::per_head, OutputGate::sigmoid>,
                             M.attention_layers>;

}  // namespace detail

/// `GatedDeltaNet` in most layers and gated attention in the others, with the experts of `Qwen2Moe`.
template <DecoderShape S, MixerShape M>
using Qwen3Next = detail::QwenHybrid<S, M, detail::SparseFfn<S, SigmoidGated<detail::SharedExpert<S>>>>;

namespace families {

/// How its checkpoints are read and written.
Family qwen3_next();

#ifndef GATEFOLD_COMPILED_IO

/// The keys that Qwen's hybrids share, with the defaults of Qwen3-Next.
inline constexpr std::string_view qwen_hybrid_defaults = R"({"vocab_size": 151936, "hidden_size": 2048,
  "intermediate_size": 5632, "num_hidden_layers": 48, "num_attention_heads": 16, "num_key_value_heads": 2,
  "head_dim": 256, "max_position_embeddings": 32768, "eos_token_id": null, "attention_bias": false,
  "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32, "layer_types": null, "full_attention_interval": 4,
  "num_nextn_predict_layers": 0})";

/// The keys of their mixers' sizes.
inline constexpr MixerKeys qwen_mixer_keys{"linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim",
                                           "linear_value_head_dim", "linear_conv_kernel_dim"};

/// A key of ours in the config that a GGUF file of Qwen3.5 gives. It sets `GatedDeltaNet::tiled_heads`.
inline constexpr std::string_view tiled_heads_key = "gatefold_tiled_value_heads";

/// Reads the pattern and the sizes of the mixers.
[[gnu::cold]] inline MixerShape read_qwen_mixer(const DecoderConfig& config) {
  const FamilyConfig& keys = *config.keys;
  return read_mixer(config, qwen_mixer_keys,
                    read_layer_set(keys, "layer_types", config.layers, R"(["full_attention", "attention"])",
                                   R"(["linear_attention"])", [&](std::size_t layer) {
                                     return (layer + 1) % keys.size("full_attention_interval") == 0;
                                   }));
}

/// Adds the mixers and the gated attention to a family's parts, which have named the mixers' projections.
[[gnu::cold]] inline ModelDescription describe_qwen_hybrid(const DecoderConfig& config, const MixerShape& mixer,
                                                           std::string_view alias, DecoderParts parts) {
  parts.mixer = [&](std::size_t layer) -> AnyLayer {
    if (mixer.attention_layers.contains(layer))
      return make_attention<QueryKeyNorm::per_head, OutputGate::sigmoid>(config, 0);
    GatedDeltaNet<dynamic, dynamic_mixer_heads, dynamic> delta(config.width, mixer.heads, mixer.taps);
    delta.norm.epsilon = config.epsilon;
    delta.tiled_heads = config.keys->flag(tiled_heads_key);
    return delta;
  };
  const MixerHeads& h = mixer.heads;
  name_mixer(parts, "model.layers.*.linear_attn",
             {{"query_conv", h.key * h.key_width},
              {"key_conv", h.key * h.key_width},
              {"value_conv", h.value * h.value_width}});
  parts.name("layers.*.attention.{queries,keys,values}", "", "blk.*.attn_qkv");
  parts.name("layers.*.attention.gates", "", "blk.*.attn_gate");
  const std::size_t head = config.heads.width;
  name_in_turns(parts.names, "model.layers.*.self_attn.q_proj", {{"query", head}, {"gate", head}});
  name_in_turns(parts.gguf_names, "blk.*.attn_q", {{"query", head}, {"gate", head}});
  parts.skip_prediction_layers(config);
  parts.type = detail::decoder_type_text(alias, config).mixer(mixer).text();
  ModelDescription model = describe_decoder(config, parts);
  add_one_to_norms(model.names);
  return model;
}

/// Its projections are stored key head by key head, each with its value heads.
[[gnu::cold]] inline ModelDescription describe_qwen3_next(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  DecoderParts parts = read_qwen2_experts(config);
  const MixerShape mixer = read_qwen_mixer(config);
  const MixerHeads& h = mixer.heads;
  const std::size_t group = h.value / h.key;
  const auto name_grouped = [&](std::vector<TensorName>& names, const char* qkvz, const char* ba) {
    name_in_turns(names, qkvz,
                  {{"queries", h.key_width},
                   {"keys", h.key_width},
                   {"values", group * h.value_width},
                   {"gates", group * h.value_width}});
    name_in_turns(names, ba, {{"strengths", group}, {"steps", group}});
  };
  name_grouped(parts.names, "model.layers.*.linear_attn.in_proj_qkvz", "model.layers.*.linear_attn.in_proj_ba");
  name_grouped(parts.gguf_names, "blk.*.ssm_in", "blk.*.ssm_ba");  // only early files have the first
  return describe_qwen_hybrid(config, mixer, "Qwen3Next", parts);
}

/// The keys that the GGUF files of Qwen's hybrids share, with any experts.
[[gnu::cold]] inline void read_gguf_qwen_hybrid(GgufConfig& file) {
  file.size_or("expert_count", 0) != 0 ? read_gguf_qwen2_moe(file) : static_cast<void>(read_gguf_heads(file));
  read_gguf_mixer(file, qwen_mixer_keys);
  for (const char* told_by_tensors : {"attention.recurrent_layers", "full_attention_interval"})
    file.key(told_by_tensors);
  write_layer_types(file, "layer_types", "linear_attention", "full_attention",
                    [&](std::size_t layer) { return file.has_tensor(detail::concat("blk.", layer, ".ssm_a")); });
}

[[gnu::cold]] GATEFOLD_INLINE Family qwen3_next() {
  return {
      .name = "qwen3_next",
      .architecture = "Qwen3NextForCausalLM",
      .defaults = {decoder_defaults, qwen_hybrid_defaults, R"({"num_experts": 512, "num_experts_per_tok": 10,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "norm_topk_prob": true,
        "decoder_sparse_step": 1, "mlp_only_layers": []})"},
      .settings = {renormalize_key},
      .biases = {attention_bias()},
      .describe = describe_qwen3_next,
      .write_config = write_qwen_experts,
      .gguf = {.architecture = "qwen3next", .experts = true, .read = read_gguf_qwen_hybrid},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
