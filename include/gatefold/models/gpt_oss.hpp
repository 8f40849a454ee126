// The gpt_oss family, whose experts may be stored as MXFP4.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// Attention with sinks and a window in every other layer, and experts with biases and a clamped activation.
template <DecoderShape S>
using GptOss = detail::DecoderOf<S, MoE<TopKRouter<S.width, S.experts, S.top_k>, ClampedSwiGLU<S.width, S.hidden>>>;

/// openai/gpt-oss-20b.
using GptOss20B = GptOss<DecoderShape{.vocabulary = 201088,
                                      .width = 2880,
                                      .layers = 24,
                                      .heads = {.query = 64, .kv = 8, .width = 64},
                                      .hidden = 2880,
                                      .experts = 32,
                                      .top_k = 4}>;

namespace families {

/// Its tool calls.
inline constexpr ToolSyntax gpt_oss_calls{.found_by = "<|channel|>",
                                          .open = "<|channel|>commentary to=functions.",
                                          .call = "$name <|constrain|>json<|message|>$json"};

/// How its checkpoints are read and written.
Family gpt_oss();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline AnyLayer make_gpt_oss_experts(const DecoderConfig& config) {
  return MoE(make_router(config), ClampedSwiGLU<dynamic, dynamic>(config.width, config.hidden));
}

[[gnu::cold]] inline ModelDescription describe_gpt_oss(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  config.read_experts("num_local_experts");
  DecoderParts parts{.alias = "GptOss",
                     .ffn = make_gpt_oss_experts,
                     .has_window = [](std::size_t layer) { return layer % 2 == 0; },
                     .names = {{"layers.*.ffn.router", "model.layers.*.mlp.router"},
                               {"layers.*.attention.sinks", "model.layers.*.self_attn.sinks"}},
                     .gguf_names = {{"layers.*.attention.sinks", "blk.*.attn_sinks.weight"}}};
  // The rows of `gate` and `up` take turns. Plain weights are stored transposed, and MXFP4 blocks are not.
  const auto name = [&](const std::string& part, const std::string& tensor, std::size_t first, std::size_t step) {
    const std::string ours = "layers.*.ffn.experts.*." + part;
    const std::string theirs = "model.layers.*.mlp.experts." + tensor;
    parts.names.push_back(
        {.parameter = ours + ".weight", .tensor = theirs, .first_row = first, .transpose = true, .row_step = step});
    parts.names.push_back(
        {.parameter = ours + ".weight", .tensor = theirs + "_blocks", .first_row = first, .row_step = step});
    parts.names.push_back(
        {.parameter = ours + ".bias", .tensor = theirs + "_bias", .first_row = first, .row_step = step});
  };
  name("gate", "gate_up_proj", 0, 2);
  name("up", "gate_up_proj", 1, 2);
  name("down", "down_proj", 0, 1);
  return describe_decoder(config, parts);
}

[[gnu::cold]] inline void read_gguf_gpt_oss(GgufConfig& file) {
  const std::size_t head_width = read_gguf_heads(file);
  read_gguf_experts(file, "num_local_experts");
  file.require("expert_shared_feed_forward_length", 0);
  require_gguf_softmax(file, GgufGating::softmax_of_chosen);

  const Config& keys = file.keys();
  file.config["sliding_window"] = file.size("attention.sliding_window");
  for (const char* name : {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"})
    file.require(name, head_width);
  keys.require(file.key("rope.freq_base_swa"), file.config["rope_theta"]);
  if (keys.find(file.key("attention.sliding_window_pattern")) != nullptr) read_gguf_windows(file, 2);
}

[[gnu::cold]] GATEFOLD_INLINE Family gpt_oss() {
  return {
      .name = "gpt_oss",
      .architecture = "GptOssForCausalLM",
      .defaults = {decoder_defaults,
                   R"({"vocab_size": 201088, "hidden_size": 2880, "num_hidden_layers": 36, "intermediate_size": 2880,
        "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "attention_bias": true,
        "rms_norm_eps": 1e-5, "eos_token_id": null, "sliding_window": 128, "layer_types": null,
        "max_position_embeddings": 131072, "rope_theta": 150000, "rope_parameters": {"rope_type": "yarn", "factor": 32,
        "truncate": false, "original_max_position_embeddings": 4096}, "num_local_experts": 128,
        "num_experts_per_tok": 4, "swiglu_limit": 7.0, "swiglu_alpha": 1.702, "quantization_config": null})"},
      .settings = {{"swiglu_limit", "layers.*.ffn.experts.*.limit"}, {"swiglu_alpha", "layers.*.ffn.experts.*.alpha"}},
      .biases = {attention_bias(), {"", {"layers.*.attention.sinks", "layers.*.ffn"}}},
      .describe = describe_gpt_oss,
      .write_config =
          [](ConfigWriter& out) {
            write_decoder(out);
            write_experts(out, "num_local_experts");
          },
      .saves_any_decoder = true,
      .gguf = {.architecture = "gpt-oss", .experts = true, .read = read_gguf_gpt_oss},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
