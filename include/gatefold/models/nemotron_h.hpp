// The nemotron_h family: Nemotron-H, Nemotron Nano 2 and Nemotron 3.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "../nn/mamba2.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#include "common/mixers.hpp"
#include "common/sigmoid_experts.hpp"
#endif

namespace gatefold {

/// What Nemotron-H has beyond its other two shapes.
struct NemotronShape {
  LayerSet expert_layers{};      ///< those that are a MoE layer
  std::size_t latent_width = 0;  ///< of the rows that the routed experts work on; 0 for the model's
};

namespace detail {

template <DecoderShape S, MixerShape M, NemotronShape N>
struct NemotronBlocks {
  template <std::size_t Width, std::size_t Hidden>
  using Ffn = FFN<Width, std::max<std::size_t>(Hidden, 1), Activation::squared_relu>;
  template <std::size_t In, std::size_t Out>
  using Latent = std::conditional_t<N.latent_width != 0, Linear<In, Out>, NoLayer>;
  static constexpr std::size_t inner = N.latent_width != 0 ? N.latent_width : S.width;
  using Sparse = MoE<SigmoidRouter<S.width, with_experts(S).experts, with_experts(S).top_k>, Ffn<inner, S.hidden>,
                     Ffn<S.width, S.shared_hidden>, Latent<S.width, inner>, Latent<inner, S.width>>;
  using Attn = Attention<S.width, S.heads, Causal, NoPositions>;

  template <unsigned Kind>
  using type = PreNormBlock<
      RMSNorm<S.width>,
      std::tuple_element_t<std::min(Kind, 2U), std::tuple<Mamba2<S.width, M.heads, M.taps>, Attn, NoLayer>>,
      std::tuple_element_t<Kind / 2, std::tuple<NoLayer, Ffn<S.width, S.dense_hidden>, Sparse>>>;
};

}  // namespace detail

/// Each layer has one branch: attention without positions, an FFN with squared ReLU in the shape's `dense_layers`,
/// experts of that kind, or else `Mamba2`.
template <DecoderShape S, MixerShape M, NemotronShape N = NemotronShape{}>
using NemotronH =
    detail::DecoderAround<S, typename detail::LayerRuns<S.layers, detail::NemotronBlocks<S, M, N>, M.attention_layers,
                                                        S.dense_layers, N.expert_layers>::type>;

namespace families {

/// Tool calls of Nemotron Nano 2.
inline constexpr ToolSyntax nemotron_h_calls{.found_by = "<TOOLCALL>",
                                             .open = "<TOOLCALL>",
                                             .before = "[",
                                             .call = "$call",
                                             .between = ", ",
                                             .close = "]</TOOLCALL>"};

/// How its checkpoints are read and written.
Family nemotron_h();

#ifndef GATEFOLD_COMPILED_IO

/// The keys of its mixers' sizes.
inline constexpr MixerKeys nemotron_mixer_keys{"n_groups", "mamba_num_heads", "ssm_state_size", "mamba_head_dim",
                                               "conv_kernel"};

/// The keys in the spelling of transformers 5. Published configs give the layers as a text such as "M-M*E".
[[gnu::cold]] inline FamilyConfig respell_nemotron(const FamilyConfig& keys) {
  Json values = Json::object();
  for (const auto& [key, old] : {std::pair{"n_groups", "mamba_n_groups"},
                                 {"conv_kernel", "mamba_d_conv"},
                                 {"time_step_limit", "mamba_dt_limit"},
                                 {"layers_block_type", "layer_types"}}) {
    if (const Json* value = keys.whole.find(old)) values[key] = *value;
  }
  Json types = values.value("layers_block_type", keys.json().at("layers_block_type"));
  if (types.is_null()) {
    constexpr const char* names[] = {"linear_attention", "full_attention", "mlp", "moe"};
    for (const char letter : keys.text("hybrid_override_pattern", "ME*-")) {
      const std::size_t kind = std::string_view("M*-E").find(letter);
      if (kind == std::string_view::npos) keys.unsupported("hybrid_override_pattern", "M, *, - and E");
      types.push_back(names[kind]);
    }
  }
  if (types.is_null()) keys.refuse("hybrid_override_pattern", "a letter for each layer");
  if (!types.is_array()) keys.refuse("layers_block_type", "a list with a name for each layer");
  values["num_hidden_layers"] = types.size();
  values["layers_block_type"] = std::move(types);
  return with_values(keys, values);
}

[[gnu::cold]] inline DecoderParts name_nemotron(const MixerHeads& heads) {
  constexpr detail::LayerTensor names[] = {
      {"attention_norm", "norm", "attn_norm"},
      {"ffn_norm", "norm", "attn_norm"},
      {"attention.query", "mixer.q_proj", "attn_q"},
      {"attention.key", "mixer.k_proj", "attn_k"},
      {"attention.value", "mixer.v_proj", "attn_v"},
      {"attention.output", "mixer.o_proj", "attn_output"},
      {"ffn.up", "mixer.up_proj", "ffn_up"},
      {"ffn.down", "mixer.down_proj", "ffn_down"},
      {"ffn.router.selection_bias", "mixer.gate.e_score_correction_bias", "exp_probs_b.bias"},
      {"ffn.router", "mixer.gate", "ffn_gate_inp"},
      {"ffn.experts.*.up", "mixer.experts.*.up_proj", "ffn_up_exps"},
      {"ffn.experts.*.down", "mixer.experts.*.down_proj", "ffn_down_exps"},
      {"ffn.shared.up", "mixer.shared_experts.up_proj", "ffn_up_shexp"},
      {"ffn.shared.down", "mixer.shared_experts.down_proj", "ffn_down_shexp"},
      {"ffn.before", "mixer.fc1_latent_proj", "ffn_latent_down"},
      {"ffn.after", "mixer.fc2_latent_proj", "ffn_latent_up"},
  };
  DecoderParts parts{.prefixes = {"backbone.", "model.", ""}, .embedding = "embeddings"};
  for (const auto& [part, tensor, in_gguf] : names)
    parts.name(detail::concat("layers.*.", part), detail::concat("model.layers.*.", tensor),
               detail::concat("blk.*.", in_gguf));
  for (const std::string part : {"up", "down"})
    parts.name("layers.*.ffn.experts.*." + part + ".weight", "model.layers.*.mixer.experts." + part + "_proj");
  parts.name("norm", "model.norm_f");
  name_mamba(parts, "model.layers.*.mixer", heads);
  return parts;
}

[[gnu::cold]] inline AnyLayer make_nemotron_experts(const DecoderConfig& config, std::size_t latent) {
  using Ffn = FFN<dynamic, dynamic>;
  const SigmoidRouter<dynamic, dynamic, dynamic> router(config.width, config.experts, config.top_k);
  const Ffn expert(latent != 0 ? latent : config.width, config.hidden, Activation::squared_relu);
  const Ffn shared(config.width, config.shared_hidden, Activation::squared_relu);
  if (latent == 0) return MoE(router, expert, shared);
  return MoE(router, expert, shared, Linear<dynamic, dynamic>(config.width, latent),
             Linear<dynamic, dynamic>(latent, config.width));
}

[[gnu::cold]] inline ModelDescription describe_nemotron_h(const FamilyConfig& given) {
  const FamilyConfig keys = respell_nemotron(given);
  for (const char* key : {"attention_bias", "mlp_bias", "use_bias"}) keys.whole.require(key, false);
  keys.whole.require("mamba_conv_bias", keys.flag("use_conv_bias"));
  keys.whole.require("mlp_hidden_act", "relu2");
  keys.whole.require("mamba_hidden_act", "silu");
  DecoderConfig config(keys, "layer_norm_epsilon", Rope());
  config.read_heads();
  const auto layers_of = [&](std::string_view types) {
    return read_layer_set(keys, "layers_block_type", config.layers, types,
                          R"(["linear_attention", "mamba", "full_attention", "attention", "mlp", "moe"])",
                          [](std::size_t) { return false; });
  };
  const MixerShape mixer = read_mixer(config, nemotron_mixer_keys, layers_of(R"(["full_attention", "attention"])"));
  const LayerSet dense = layers_of(R"(["mlp"])");
  config.read_dense_layers([&](std::size_t layer) { return dense.contains(layer); });
  NemotronShape own{.expert_layers = layers_of(R"(["moe"])")};
  if (own.expert_layers != LayerSet()) {
    config.read_experts("n_routed_experts", "moe_intermediate_size");
    check_sigmoid_router(config);
    config.shared_hidden = keys.size("moe_shared_expert_intermediate_size");
    own.latent_width = keys.size("moe_latent_size", 0);
  }
  const RMSNorm<dynamic> norm = make_rms_norm(config.width, config.epsilon);
  const auto make_block = [&](std::size_t layer) -> AnyLayer {
    if (dense.contains(layer) || own.expert_layers.contains(layer)) {
      PreNormBlock<RMSNorm<dynamic>, NoLayer, AnyLayer> block;
      block.ffn_norm = norm;
      block.ffn = dense.contains(layer)
                      ? FFN<dynamic, dynamic>(config.width, config.dense_hidden, Activation::squared_relu)
                      : make_nemotron_experts(config, own.latent_width);
      return block;
    }
    PreNormBlock<RMSNorm<dynamic>, AnyLayer, NoLayer> block;
    block.attention_norm = norm;
    block.attention = mixer.attention_layers.contains(layer) ? make_attention_without_rope(config.width, config.heads)
                                                             : make_mamba(config, mixer, "time_step_limit");
    return block;
  };
  DecoderParts parts = name_nemotron(mixer.heads);
  parts.skip_prediction_layers(config);
  parts.type = detail::decoder_type_text("NemotronH", config)
                   .mixer(mixer)
                   .then("NemotronShape")
                   .layers("expert_layers", own.expert_layers)
                   .size("latent_width", own.latent_width)
                   .text();
  return describe_layers(config, make_layers(config.layers, make_block), parts);
}

/// The tensors say which kind each layer is, since the converter's lists can be wrong.
[[gnu::cold]] inline void read_gguf_nemotron_h(GgufConfig& file) {
  read_gguf_decoder(file);
  read_gguf_mixer(file, nemotron_mixer_keys);
  Json& config = file.config;
  config.erase("intermediate_size");
  file.sizes("feed_forward_length");
  file.sizes_or_zeros("attention.head_count_kv");
  file.key("rope.dimension_count");  // it has no RoPE
  config["num_key_value_heads"] = file.size_or("attention.head_count_kv", file.size("attention.head_count"));
  config["head_dim"] = file.size("attention.key_length");
  file.require("attention.value_length", file.size("attention.key_length"));
  config["layer_norm_epsilon"] = read_gguf_epsilon(file);
  if (file.has_tensor("blk.*.ffn_up")) config["intermediate_size"] = file.shape_of("blk.*.ffn_up.weight").front();
  std::string pattern;
  for (std::size_t layer = 0; layer < config["num_hidden_layers"].get<std::size_t>(); ++layer) {
    pattern += 'M';
    for (const auto& [tensor, letter] : {std::pair{".attn_q", '*'}, {".ffn_up", '-'}, {".ffn_gate_inp", 'E'}}) {
      if (file.has_tensor(detail::concat("blk.", layer, tensor))) pattern.back() = letter;
    }
  }
  config["hybrid_override_pattern"] = pattern;
  if (file.size_or("expert_count", 0) == 0) return;
  read_gguf_experts(file, "n_routed_experts", "moe_intermediate_size");
  file.require("expert_gating_func", static_cast<std::size_t>(GgufGating::sigmoid));
  config["moe_shared_expert_intermediate_size"] =
      read_gguf_inner_width(file, "expert_shared_feed_forward_length", "blk.*.ffn_up_shexp.weight");
  if (const std::size_t latent = file.size_or("moe_latent_size", 0); latent != 0) config["moe_latent_size"] = latent;
}

[[gnu::cold]] GATEFOLD_INLINE Family nemotron_h() {
  return {
      .name = "nemotron_h",
      .architecture = "NemotronHForCausalLM",
      .defaults = {decoder_defaults, R"({"vocab_size": 131072, "num_key_value_heads": 8, "head_dim": 128,
        "max_position_embeddings": 4096, "intermediate_size": 21504, "layer_norm_epsilon": 1e-5,
        "layers_block_type": null, "hybrid_override_pattern": null, "ssm_state_size": 128, "mamba_num_heads": 128,
        "mamba_head_dim": 64, "n_groups": 8, "conv_kernel": 4, "time_step_limit": null, "use_conv_bias": true,
        "n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 7688,
        "moe_shared_expert_intermediate_size": 7688, "moe_latent_size": null, "routed_scaling_factor": 1.0,
        "n_group": 1, "topk_group": 1, "norm_topk_prob": true, "num_nextn_predict_layers": 0})"},
      .settings = sigmoid_router_keys(),
      .biases = {mamba_conv_bias("use_conv_bias")},
      .describe = describe_nemotron_h,
      .write_config = [](ConfigWriter& out) { write_experts(out, "n_routed_experts", "moe_intermediate_size"); },
      .gguf = {.architecture = "nemotron_h",
               .experts = std::nullopt,
               .defaults = R"({"norm_topk_prob": false})",
               .read = read_gguf_nemotron_h,
               .other_architecture = "nemotron_h_moe"},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
