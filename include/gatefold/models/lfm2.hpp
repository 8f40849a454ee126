// The lfm2 and lfm2_moe families.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "../nn/gated_short_conv.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#include "common/mixers.hpp"
#include "common/sigmoid_experts.hpp"
#endif

namespace gatefold {

namespace detail {

template <DecoderShape S, MixerShape M, class Ffn>
using Lfm2With =
    DecoderOf<S, Ffn, GatedShortConv<S.width, M.taps>, RotaryAttention<S, QueryKeyNorm::per_head>, M.attention_layers>;

}  // namespace detail

/// `GatedShortConv` in most layers, and the attention of `Qwen3` in the others.
template <DecoderShape S, MixerShape M>
using Lfm2 = detail::Lfm2With<S, M, SwiGLU<S.width, S.hidden>>;

/// `Lfm2` with experts behind a `SigmoidRouter`, after some dense layers.
template <DecoderShape S, MixerShape M>
using Lfm2Moe = detail::Lfm2With<S, M, detail::SigmoidSparseFfn<S>>;

namespace families {

/// Its tool calls, which are Python's.
inline constexpr ToolSyntax lfm2_calls{.found_by = "List of tools: ",
                                       .open = "<|tool_call_start|>",
                                       .before = "[",
                                       .call = "$name($arguments)",
                                       .between = ", ",
                                       .close = "]<|tool_call_end|>",
                                       .argument = "$key=$value",
                                       .separator = ", ",
                                       .python = true};

/// How its checkpoints are read and written.
Family lfm2();

/// How its checkpoints are read and written.
Family lfm2_moe();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline void name_lfm2(DecoderParts& parts, const DecoderShape& shape) {
  constexpr detail::LayerTensor names[] = {
      {"attention_norm", "operator_norm", nullptr},
      {"attention.output", "self_attn.out_proj", nullptr},
      {"attention.query_norm", "self_attn.q_layernorm", nullptr},
      {"attention.key_norm", "self_attn.k_layernorm", nullptr},
      {"attention.{input_gates,output_gates,values}", "conv.in_proj", "blk.*.shortconv.in_proj"},
      {"attention.out", "conv.out_proj", "blk.*.shortconv.out_proj"},
      {"ffn_norm", "ffn_norm", nullptr},
      {"ffn.gate", "feed_forward.w1", nullptr},
      {"ffn.up", "feed_forward.w3", nullptr},
      {"ffn.down", "feed_forward.w2", nullptr},
      {"ffn.router.selection_bias", "feed_forward.expert_bias", "blk.*.exp_probs_b.bias"},
      {"ffn.router", "feed_forward.gate", nullptr},
      {"ffn.experts.*.gate", "feed_forward.experts.*.w1", nullptr},
      {"ffn.experts.*.up", "feed_forward.experts.*.w3", nullptr},
      {"ffn.experts.*.down", "feed_forward.experts.*.w2", nullptr},
  };
  for (const auto& [part, tensor, in_gguf] : names)
    parts.name(detail::concat("layers.*.", part), detail::concat("model.layers.*.", tensor),
               in_gguf != nullptr ? in_gguf : "");
  name_fused_experts(parts.names, "feed_forward", shape.hidden);
  name_convolutions(parts.names, "model.layers.*.conv.conv", {{"conv", shape.width}});
  name_convolutions(parts.gguf_names, "blk.*.shortconv.conv", {{"conv", shape.width}});
  parts.name("norm", "model.embedding_norm", "token_embd_norm");
}

/// The inner width of a dense model's FFN, which its config gives as Llama's first code did.
[[gnu::cold]] inline std::size_t read_lfm2_hidden(const FamilyConfig& keys) {
  const std::size_t given = keys.size("block_ff_dim", keys.size("intermediate_size"));
  if (!keys.flag("block_auto_adjust_ff_dim")) return given;
  const std::size_t two_thirds = std::max<std::size_t>(2 * given / 3, 1);
  if (keys.find("block_ffn_dim_multiplier") == nullptr) return two_thirds;
  const double scaled = keys.positive("block_ffn_dim_multiplier") * static_cast<double>(two_thirds);
  if (scaled < 1 || scaled > Config::max_size) keys.refuse("block_ffn_dim_multiplier", "a factor that gives a width");
  return detail::round_up(static_cast<std::size_t>(scaled), keys.size("block_multiple_of"));
}

/// Its router adds more to the sum of the weights than DeepSeek's does.
[[gnu::cold]] inline AnyLayer make_lfm2_experts(const DecoderConfig& config) {
  SigmoidRouter<dynamic, dynamic, dynamic> router(config.width, config.experts, config.top_k);
  router.epsilon = 1e-6;
  return MoE(router, make_swiglu(config, config.hidden));
}

[[gnu::cold]] inline ModelDescription describe_lfm2(const FamilyConfig& given) {
  const FamilyConfig keys =
      with_values(given, {{"tie_word_embeddings", given.flag("tie_embedding", given.flag("tie_word_embeddings"))},
                          {"hidden_act", "silu"}});
  DecoderConfig config(keys, "norm_eps");
  config.read_heads();
  const bool sparse = keys.knows("num_experts");
  if (sparse) {
    keys.require("use_expert_bias", true);
    config.read_experts("num_experts", "moe_intermediate_size");
    config.read_dense_layers([&](std::size_t layer) { return layer < keys.size("num_dense_layers", 0, 0); });
  } else {
    config.hidden = read_lfm2_hidden(keys);
  }
  const std::vector<Token> listed = keys.tokens("full_attn_idxs");
  const auto is_listed = [&](std::size_t layer) {
    return keys.find("full_attn_idxs") == nullptr || std::ranges::count(listed, static_cast<Token>(layer)) != 0;
  };
  const MixerShape mixer{.attention_layers = read_layer_set(keys, "layer_types", config.layers, R"(["full_attention"])",
                                                            R"(["conv"])", is_listed),
                         .taps = keys.size("conv_L_cache")};
  limit_product(keys, "conv_L_cache", {config.layers, config.width, mixer.taps}, 24);
  const auto make = [&](std::size_t layer) -> AnyLayer {
    if (mixer.attention_layers.contains(layer)) return make_attention<QueryKeyNorm::per_head>(config, 0);
    return GatedShortConv<dynamic, dynamic>(config.width, mixer.taps);
  };
  DecoderParts parts{.ffn = sparse ? make_lfm2_experts : make_dense,
                     .mixer = make,
                     .type = detail::decoder_type_text(sparse ? "Lfm2Moe" : "Lfm2", config).mixer(mixer).text()};
  name_lfm2(parts, config);
  return describe_decoder(config, parts);
}

[[gnu::cold]] inline void read_gguf_lfm2(GgufConfig& file) {
  read_gguf_heads(file);
  read_gguf_attention_layers(file, "conv");
  file.config["norm_eps"] = read_gguf_epsilon(file);
  file.config["conv_L_cache"] = file.size("shortconv.l_cache");
  if (file.size_or("expert_count", 0) == 0) return;
  read_gguf_experts(file, "num_experts", "moe_intermediate_size");
  file.require("expert_gating_func", static_cast<std::size_t>(GgufGating::sigmoid));
  file.config["num_dense_layers"] = file.size_or("leading_dense_block_count", 0);
}

/// The keys that both families have.
inline constexpr std::string_view lfm2_defaults = R"({"vocab_size": 65536, "num_key_value_heads": 8,
  "max_position_embeddings": 128000, "norm_eps": 1e-5, "tie_word_embeddings": true, "tie_embedding": null,
  "rope_theta": 1000000, "conv_bias": false, "conv_L_cache": 3, "layer_types": null})";

[[gnu::cold]] GATEFOLD_INLINE Family lfm2() {
  return {
      .name = "lfm2",
      .architecture = "Lfm2ForCausalLM",
      .defaults = {decoder_defaults, lfm2_defaults, R"({"hidden_size": 2560, "intermediate_size": 12288,
        "block_ff_dim": null, "block_multiple_of": 256, "block_ffn_dim_multiplier": 1.0,
        "block_auto_adjust_ff_dim": true, "full_attn_idxs": null})"},
      .biases = {{"conv_bias",
                  {"layers.*.attention.input_gates", "layers.*.attention.output_gates", "layers.*.attention.values",
                   "layers.*.attention.conv", "layers.*.attention.out"},
                  "blk.*.shortconv.conv.bias"}},
      .describe = describe_lfm2,
      .gguf = {.architecture = "lfm2", .defaults = R"({"block_auto_adjust_ff_dim": false})", .read = read_gguf_lfm2},
  };
}

[[gnu::cold]] GATEFOLD_INLINE Family lfm2_moe() {
  return {
      .name = "lfm2_moe",
      .architecture = "Lfm2MoeForCausalLM",
      .defaults = {decoder_defaults, lfm2_defaults, R"({"hidden_size": 2048, "intermediate_size": 7168,
        "moe_intermediate_size": 1792, "num_dense_layers": 2, "num_experts": 32, "num_experts_per_tok": 4,
        "use_expert_bias": true, "routed_scaling_factor": 1.0, "norm_topk_prob": true})"},
      .settings = {renormalize_key, {"routed_scaling_factor", "layers.*.ffn.router.scale", "expert_weights_scale"}},
      .biases = lfm2().biases,
      .describe = describe_lfm2,
      .write_config = [](ConfigWriter& out) { write_experts(out, "num_experts", "moe_intermediate_size"); },
      .gguf = {.architecture = "lfm2moe", .experts = true, .read = read_gguf_lfm2},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
