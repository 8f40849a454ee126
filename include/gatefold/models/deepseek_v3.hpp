// The deepseek_v3 family: DeepSeek-V3 and R1.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "../nn/latent_attention.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/sigmoid_experts.hpp"
#endif

namespace gatefold {

/// Latent attention, and after some dense layers a grouped sigmoid router with shared experts.
template <DecoderShape S>
using DeepseekV3 = detail::DecoderOf<S, detail::SigmoidSparseFfn<S>,
                                     LatentAttention<S.width, LatentHeads{.query = S.heads.query,
                                                                          .width = S.heads.width,
                                                                          .rotary_width = S.rotary_width,
                                                                          .value_width = S.value_width,
                                                                          .kv_rank = S.kv_rank,
                                                                          .query_rank = S.query_rank}>>;

namespace families {

/// Tool calls of DeepSeek-V3 and R1.
inline constexpr ToolSyntax deepseek_v3_calls{
    .found_by = R"('```json')",
    .open = "<｜tool▁calls▁begin｜>",
    .before = "<｜tool▁call▁begin｜>",
    .call = "function<｜tool▁sep｜>$name\n```json\n$json\n```<｜tool▁call▁end｜>",
    .between = "\n<｜tool▁call▁begin｜>",
    .close = "<｜tool▁calls▁end｜>"};

/// Tool calls of DeepSeek-V3.1.
inline constexpr ToolSyntax deepseek_v3_1_calls{.found_by = "<｜tool▁sep｜>",
                                                .open = "<｜tool▁calls▁begin｜>",
                                                .before = "<｜tool▁call▁begin｜>",
                                                .call = "$name<｜tool▁sep｜>$json<｜tool▁call▁end｜>",
                                                .between = "<｜tool▁call▁begin｜>",
                                                .close = "<｜tool▁calls▁end｜>"};

/// How its checkpoints are read and written.
Family deepseek_v3();

#ifndef GATEFOLD_COMPILED_IO

/// Its two norms keep an epsilon of 1e-6, whatever the config says.
template <std::size_t QueryRank>
[[gnu::cold]] AnyLayer make_latent_attention(const DecoderConfig& config, std::size_t /*window*/) {
  LatentAttention<dynamic, LatentHeads{dynamic, dynamic, dynamic, dynamic, dynamic, QueryRank}> attention(
      config.width, {config.heads.query, config.heads.width, config.rotary_width, config.value_width, config.kv_rank,
                     config.query_rank});
  const double gain = yarn_gain(config.rope.factor, rope_keys(*config.keys).number("mscale_all_dim", 0));
  attention.scale = gain * gain / std::sqrt(static_cast<double>(config.heads.width + config.rotary_width));
  attention.positions = config.rope;
  return attention;
}

/// One matrix makes all heads from the latent row: each head's key, and then its value.
inline void name_latent_heads(std::vector<TensorName>& names, const std::string& matrix, const DecoderShape& shape) {
  const std::size_t head = shape.heads.width + shape.value_width;
  names.push_back(
      {.parameter = "layers.*.attention.key_up.*", .tensor = matrix, .transpose = true, .rows_apart = head});
  names.push_back({.parameter = "layers.*.attention.value_up.*",
                   .tensor = matrix,
                   .first_row = shape.heads.width,
                   .rows_apart = head});
}

/// Reads the rest of a config of DeepSeek-V3, or of a family that has the same layers.
[[gnu::cold]] inline ModelDescription describe_latent_decoder(DecoderConfig config) {
  const FamilyConfig& keys = *config.keys;
  config.heads = {config.heads.query, config.heads.query, keys.size("qk_nope_head_dim")};
  config.rotary_width = keys.size("qk_rope_head_dim");
  config.value_width = keys.size("v_head_dim");
  config.kv_rank = keys.size("kv_lora_rank");
  config.query_rank = keys.size("q_lora_rank", 0);
  if (config.rotary_width % 2 != 0) keys.refuse("qk_rope_head_dim", "an even width");
  limit_product(keys, "num_attention_heads", {config.layers, config.heads.query}, 16);
  limit_product(keys, "kv_lora_rank", {config.layers, config.kv_rank}, 24);
  limit_product(keys, "q_lora_rank", {config.layers, config.query_rank}, 24);

  DecoderParts parts = read_sigmoid_experts(config);
  parts.alias = "DeepseekV3";
  parts.attention = config.query_rank != 0 ? make_latent_attention<dynamic> : make_latent_attention<0>;
  const auto name = [&](const std::string& part, const char* in_transformers, const char* in_gguf) {
    if (in_transformers != nullptr)
      parts.names.push_back(
          {"layers.*.attention." + part, detail::concat("model.layers.*.self_attn.", in_transformers)});
    parts.gguf_names.push_back({"layers.*.attention." + part, detail::concat("blk.*.", in_gguf)});
  };
  name("query_down", "q_a_proj", "attn_q_a");
  name("query_norm", "q_a_layernorm", "attn_q_a_norm");
  if (config.query_rank != 0) name("query", "q_b_proj", "attn_q_b");
  name("latent", "kv_a_proj_with_mqa", "attn_kv_a_mqa");
  name("latent_norm", "kv_a_layernorm", "attn_kv_a_norm");
  name("key_up.*", nullptr, "attn_k_b");
  name("value_up.*", nullptr, "attn_v_b");
  name_latent_heads(parts.names, "model.layers.*.self_attn.kv_b_proj", config);
  name_latent_heads(parts.gguf_names, "blk.*.attn_kv_b", config);  // in early files
  return describe_decoder(config, parts);
}

[[gnu::cold]] inline void write_deepseek_v3(ConfigWriter& out) {
  write_decoder(out);
  write_sigmoid_experts(out);
  const auto size = [&](std::string_view name) { return out.size(detail::concat("layers.0.attention.", name)); };
  for (const char* derived : {"head_dim", "qk_head_dim"}) out.config.erase(derived);
  out.config["num_key_value_heads"] = size("query_heads");
  out.config["qk_nope_head_dim"] = size("head_width");
  out.config["qk_rope_head_dim"] = size("rotary_width");
  out.config["v_head_dim"] = size("value_width");
  out.config["kv_lora_rank"] = size("kv_rank");
  out.config["q_lora_rank"] = size("query_rank") != 0 ? Json(size("query_rank")) : Json();
}

[[gnu::cold]] inline void read_gguf_deepseek_v3(GgufConfig& file) {
  read_gguf_decoder(file);
  Json& config = file.config;
  // Later files give the cache's widths as those of the heads, and the heads' own under other keys.
  const std::size_t rotary = file.size("rope.dimension_count");
  const std::size_t whole = file.size_or("attention.key_length_mla", file.size("attention.key_length"));
  if (rotary >= whole)
    file.keys().refuse(file.key("rope.dimension_count"), detail::concat("less than a key's ", whole, " channels"));
  file.key("attention.head_count_kv");
  config["num_key_value_heads"] = file.size("attention.head_count");
  config["qk_rope_head_dim"] = rotary;
  config["qk_nope_head_dim"] = whole - rotary;
  config["v_head_dim"] = file.size_or("attention.value_length_mla", file.size("attention.value_length"));
  config["kv_lora_rank"] = file.size("attention.kv_lora_rank");
  const std::size_t query_rank = file.size_or("attention.q_lora_rank", 0);
  config["q_lora_rank"] = query_rank != 0 ? Json(query_rank) : Json();
  detail::read_gguf_rope_divisors(file, rotary);

  // A tenth of `mscale_all_dim`, which llama.cpp takes `mscale` to equal.
  if (config.contains("rope_scaling") && config["rope_scaling"]["rope_type"] == "yarn") {
    if (const double tenth = file.keys().number(file.key("rope.scaling.yarn_log_multiplier"), 0); tenth != 0)
      config["rope_scaling"]["mscale"] = config["rope_scaling"]["mscale_all_dim"] = 10 * tenth;
  }
  // A file that does not name its router is DeepSeek-V2's, which has softmax and no bias, or else GLM-4.7-Flash's.
  read_gguf_sigmoid_experts(file, [&] { return file.has_tensor("blk.*.exp_probs_b"); });
  // Files of DeepSeek-V3 and R1 are older than the keys for groups. Their 8 of 256 experts tell them from the other
  // models of that time, such as Kimi-K2 and Moonlight, which have no groups.
  if (file.size_or("expert_group_count", 0) == 0 && config["n_routed_experts"] == 256 &&
      config["num_experts_per_tok"] == 8) {
    config["n_group"] = 8;
    config["topk_group"] = 4;
  }
}

[[gnu::cold]] GATEFOLD_INLINE Family deepseek_v3() {
  return {
      .name = "deepseek_v3",
      .architecture = "DeepseekV3ForCausalLM",
      .defaults = {decoder_defaults,
                   R"({"vocab_size": 129280, "hidden_size": 7168, "num_hidden_layers": 61, "intermediate_size": 18432,
        "num_attention_heads": 128, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
        "kv_lora_rank": 512, "q_lora_rank": 1536, "rope_interleave": true, "attention_bias": false,
        "max_position_embeddings": 4096, "eos_token_id": 1, "n_routed_experts": 256, "num_experts_per_tok": 8,
        "moe_intermediate_size": 2048, "n_shared_experts": 1, "first_k_dense_replace": 3, "n_group": 8,
        "topk_group": 4, "norm_topk_prob": true, "routed_scaling_factor": 2.5, "num_nextn_predict_layers": 1})"},
      .settings = sigmoid_router_keys(),
      .biases = {{"attention_bias",
                  {"layers.*.attention.query_down", "layers.*.attention.latent", "layers.*.attention.output"},
                  "blk.0.attn_kv_a_mqa.bias"}},
      .describe = [](const FamilyConfig& keys) { return describe_latent_decoder(DecoderConfig(keys)); },
      .write_config = write_deepseek_v3,
      .saves_any_decoder = true,
      .gguf = {.architecture = "deepseek2",
               .experts = true,
               .defaults = R"({"norm_topk_prob": false, "routed_scaling_factor": 1.0, "n_group": 1, "topk_group": 1})",
               .read = read_gguf_deepseek_v3},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
