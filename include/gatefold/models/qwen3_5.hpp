// The qwen3_5 and qwen3_5_moe families: the text models of Qwen3.5 and Qwen3.6.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "qwen3_next.hpp"

namespace gatefold {

/// `Qwen3Next` without experts. With them, Qwen3.5 is a `Qwen3Next`.
template <DecoderShape S, MixerShape M>
using Qwen3_5 = detail::QwenHybrid<S, M, SwiGLU<S.width, S.hidden>>;

/// Qwen/Qwen3.5-35B-A3B.
using Qwen3_5_35B_A3B = Qwen3Next<DecoderShape{.vocabulary = 248320,
                                               .width = 2048,
                                               .layers = 40,
                                               .heads = {.query = 16, .kv = 2, .width = 256},
                                               .hidden = 512,
                                               .experts = 256,
                                               .top_k = 8,
                                               .shared_hidden = 512},
                                  MixerShape{.attention_layers = {3, 7, 11, 15, 19, 23, 27, 31, 35, 39},
                                             .heads = {.key = 16, .value = 32, .key_width = 128, .value_width = 128}}>;

namespace families {

/// Its tool calls, which Qwen3-Coder and Nemotron 3 share.
inline constexpr ToolSyntax qwen3_5_calls{.found_by = "<parameter=",
                                          .open = "<tool_call>",
                                          .call = "\n<function=$name>\n$arguments</function>\n</tool_call>",
                                          .between = "\n<tool_call>",
                                          .argument = "<parameter=$key>\n$text\n</parameter>\n"};

/// How its checkpoints are read and written.
Family qwen3_5();

/// How its checkpoints are read and written.
Family qwen3_5_moe();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_qwen3_5(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  const bool sparse = keys.knows("num_experts");
  DecoderParts parts = sparse ? read_qwen2_experts(config) : DecoderParts();
  const std::string ours = "layers.*.attention.";
  const std::string theirs = "model.layers.*.linear_attn.in_proj_";
  parts.name(ours + "{queries,keys,values}", theirs + "qkv");
  parts.name(ours + "gates", theirs + "z");
  parts.name(ours + "strengths", theirs + "b", "blk.*.ssm_beta");
  parts.name(ours + "steps", theirs + "a", "blk.*.ssm_alpha");
  // Later GGUF files join some of those.
  parts.name(ours + "{queries,keys,values,gates}", "", "blk.*.attn_qkv_gate");
  parts.name(ours + "{strengths,steps}", "", "blk.*.ssm_beta_alpha");
  parts.skip_other_modalities();
  ModelDescription model =
      describe_qwen_hybrid(config, read_qwen_mixer(config), sparse ? "Qwen3Next" : "Qwen3_5", parts);
  if (keys.flag(tiled_heads_key)) model.reordered = ".linear_attn.";
  return model;
}

[[gnu::cold]] inline void write_qwen3_5(ConfigWriter& out) {
  if (out.setting("layers.*.attention.tiled_heads") != 0) {
    fail<UnsupportedError>(
        "this model has its mixers' heads in the order of a GGUF file, which transformers cannot read; ",
        "save_packed and save_weights save it");
  }
  write_experts(out, "num_experts", "moe_intermediate_size");
}

[[gnu::cold]] inline void read_gguf_qwen3_5(GgufConfig& file) {
  read_gguf_qwen_hybrid(file);
  file.key("rope.dimension_sections");  // for text, the three positions are equal
  const std::size_t key_heads = file.size("ssm.group_count");
  if (key_heads != 1 && key_heads != file.size("ssm.time_step_rank")) file.config[tiled_heads_key] = true;
}

[[gnu::cold]] GATEFOLD_INLINE Family qwen3_5() {
  return {
      .name = "qwen3_5",
      .architecture = "Qwen3_5ForCausalLM",
      .defaults = {decoder_defaults, qwen_hybrid_defaults, R"({"vocab_size": 248320, "hidden_size": 4096,
        "intermediate_size": 12288, "num_hidden_layers": 32, "num_key_value_heads": 4,
        "gatefold_tiled_value_heads": false})"},
      .biases = {attention_bias()},
      .describe = describe_qwen3_5,
      .write_config = write_qwen3_5,
      .gguf = {.architecture = "qwen35", .read = read_gguf_qwen3_5},
      .text_model = {.type = "qwen3_5_text"},
  };
}

[[gnu::cold]] GATEFOLD_INLINE Family qwen3_5_moe() {
  Family family = qwen3_5();
  family.name = "qwen3_5_moe";
  family.architecture = "Qwen3_5MoeForCausalLM";
  family.defaults.emplace_back(R"({"hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2,
    "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512})");
  family.gguf = {.architecture = "qwen35moe", .experts = true, .read = read_gguf_qwen3_5};
  family.text_model.type = "qwen3_5_moe_text";
  return family;
}

#endif

}  // namespace families
}  // namespace gatefold
