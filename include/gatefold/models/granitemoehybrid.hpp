// The granitemoehybrid family: Granite 4, with and without experts.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "../nn/mamba2.hpp"
#include "common/decoder_types.hpp"
#include "granitemoe.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#include "common/mixers.hpp"
#endif

namespace gatefold {

namespace detail {

/// It is no alias, because g++ 12 crashes on that.
template <DecoderShape S>
struct GraniteHybridFfn {
  static constexpr DecoderShape sparse = with_experts(S);
  using type = std::conditional_t<S.experts == 0, SwiGLU<S.width, S.hidden>, SparseFfn<sparse, SharedExpert<S>>>;
};

}  // namespace detail

/// `Mamba2` in most layers, and attention with the positions `P` in the others. With `experts` it has those and a
/// shared one.
template <DecoderShape S, MixerShape M, Positions P = NoPositions>
using GraniteMoeHybrid =
    detail::DecoderOf<S, typename detail::GraniteHybridFfn<S>::type, Mamba2<S.width, M.heads, M.taps>,
                      Attention<S.width, S.heads, Causal, P>, M.attention_layers>;

namespace families {

/// How its checkpoints are read and written.
Family granitemoehybrid();

#ifndef GATEFOLD_COMPILED_IO

/// The keys of its mixers' sizes.
inline constexpr MixerKeys granite_mixer_keys{"mamba_n_groups", "mamba_n_heads", "mamba_d_state", "mamba_d_head",
                                              "mamba_d_conv"};

[[gnu::cold]] inline AnyLayer make_granite_hybrid_ffn(const DecoderConfig& config) {
  if (config.experts == 0) return make_dense(config);
  return MoE(make_router(config), make_swiglu(config, config.hidden), make_swiglu(config, config.shared_hidden));
}

/// Without experts, the shared one is the whole FFN.
[[gnu::cold]] inline DecoderParts read_granite_hybrid_ffn(DecoderConfig& config) {
  const bool sparse = config.keys->size("num_local_experts", 0, 0) != 0;
  DecoderParts parts = sparse ? read_granite_experts(config) : DecoderParts();
  (sparse ? config.shared_hidden : config.hidden) = config.keys->size("shared_intermediate_size");
  const std::string ours = sparse ? "layers.*.ffn.shared." : "layers.*.ffn.";
  parts.name(ours + "{gate,up}", "model.layers.*.shared_mlp.input_linear");
  parts.name(ours + "down", "model.layers.*.shared_mlp.output_linear");
  for (const char* part : {"gate", "up", "down"})
    parts.name(detail::concat("layers.*.ffn.shared.", part), "", detail::concat("blk.*.ffn_", part, "_shexp"));
  parts.ffn = make_granite_hybrid_ffn;
  return parts;
}

[[gnu::cold]] inline ModelDescription describe_granitemoehybrid(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  DecoderParts parts = read_granite_hybrid_ffn(config);
  const LayerSet attention_layers =
      read_layer_set(keys, "layer_types", config.layers, R"(["full_attention", "attention"])",
                     R"(["linear_attention", "mamba"])", [](std::size_t) { return false; });
  const Json* width = keys.find("mamba_d_head");
  const std::size_t derived = keys.size("mamba_expand") * config.width / keys.size("mamba_n_heads");
  const MixerShape mixer =
      read_mixer(config, granite_mixer_keys, attention_layers, width == nullptr || *width == "auto" ? derived : 0);
  const std::string positions = keys.text("position_embedding_type", "nope");
  if (positions != "rope" && positions != "nope") keys.unsupported("position_embedding_type", "rope and nope");
  const bool rotates = positions == "rope";
  const double scale = keys.positive("attention_multiplier");
  parts.mixer = [&](std::size_t layer) -> AnyLayer {
    if (!attention_layers.contains(layer)) return make_mamba(config, mixer, "time_step_limit");
    if (rotates) return with_scale(make_rotary_attention(config, 0), scale);
    return with_scale(make_attention_without_rope(config.width, config.heads), scale);
  };
  name_mamba(parts, "model.layers.*.mamba", mixer.heads);
  parts.type = detail::decoder_type_text("GraniteMoeHybrid", config).mixer(mixer).text(rotates ? "gatefold::Rope" : "");
  return describe_decoder(config, parts);
}

[[gnu::cold]] inline void read_gguf_granitemoehybrid(GgufConfig& file) {
  read_gguf_granite_heads(file);
  read_gguf_attention_layers(file, "linear_attention");
  read_gguf_mixer(file, granite_mixer_keys);
  Json& config = file.config;
  config["mamba_expand"] = std::max<std::size_t>(file.size("ssm.inner_size") / file.size("embedding_length"), 1);
  config["position_embedding_type"] = file.keys().flag(file.key("rope.scaling.finetuned"), true) ? "rope" : "nope";
  const bool sparse = file.size_or("expert_count", 0) != 0;
  config["num_local_experts"] = 0;
  if (sparse) read_gguf_experts(file, "num_local_experts");
  require_gguf_softmax(file);
  config["shared_intermediate_size"] = read_gguf_inner_width(
      file, "expert_shared_feed_forward_length", sparse ? "blk.*.ffn_up_shexp.weight" : "blk.*.ffn_up.weight");
}

[[gnu::cold]] GATEFOLD_INLINE Family granitemoehybrid() {
  std::vector<SettingKey> multipliers = granite_multipliers();
  multipliers.pop_back();  // a model may have no attention
  return {
      .name = "granitemoehybrid",
      .architecture = "GraniteMoeHybridForCausalLM",
      .defaults = {decoder_defaults, granite_defaults, R"({"num_local_experts": 8, "num_experts_per_tok": 2,
        "shared_intermediate_size": 1024, "position_embedding_type": null, "layer_types": null, "mamba_n_heads": 128,
        "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_head": "auto", "mamba_d_conv": 4, "mamba_expand": 2,
        "mamba_conv_bias": true, "mamba_proj_bias": false, "time_step_limit": null})"},
      .settings = multipliers,
      .biases = {attention_bias(), mamba_conv_bias("mamba_conv_bias"), mamba_projection_bias("mamba_proj_bias")},
      .describe = describe_granitemoehybrid,
      .write_config = [](ConfigWriter& out) { write_experts(out, "num_local_experts"); },
      .gguf = {.architecture = "granitehybrid", .experts = std::nullopt, .read = read_gguf_granitemoehybrid},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
