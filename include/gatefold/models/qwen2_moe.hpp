// The qwen2_moe family: Qwen1.5-MoE and Qwen2-57B-A14B.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "../nn/sigmoid_gated.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// `Qwen2` with top-k experts, and a shared one behind a sigmoid gate.
template <DecoderShape S>
using Qwen2Moe = detail::DecoderOf<S, detail::SparseFfn<S, SigmoidGated<detail::SharedExpert<S>>>>;

namespace families {

/// How its checkpoints are read and written.
Family qwen2_moe();

#ifndef GATEFOLD_COMPILED_IO

/// The experts, and the layers that have none. Qwen3 has the same keys.
[[gnu::cold]] inline void read_qwen_experts(DecoderConfig& config) {
  config.read_experts("num_experts", "moe_intermediate_size");
  const std::vector<Token> all = config.keys->tokens("mlp_only_layers");
  const std::set<Token> listed(all.begin(), all.end());
  const std::size_t step = config.keys->size("decoder_sparse_step", 1);
  config.read_dense_layers(
      [&](std::size_t layer) { return (layer + 1) % step != 0 || listed.contains(static_cast<Token>(layer)); });
}

/// The reverse.
[[gnu::cold]] inline void write_qwen_experts(ConfigWriter& out) {
  out.config["mlp_only_layers"] = write_experts(out, "num_experts", "moe_intermediate_size");
  out.config["decoder_sparse_step"] = 1;
}

[[gnu::cold]] inline AnyLayer make_qwen2_experts(const DecoderConfig& config) {
  if (config.shared_hidden == 0) return make_experts(config);
  return MoE(make_router(config), make_swiglu(config, config.hidden),
             SigmoidGated(make_swiglu(config, config.shared_hidden)));
}

/// Reads the sizes of the experts and of the shared one, and returns the parts of a decoder that has them.
[[gnu::cold]] inline DecoderParts read_qwen2_experts(DecoderConfig& config) {
  read_qwen_experts(config);
  config.shared_hidden = config.keys->size("shared_expert_intermediate_size", 0, 0);
  const std::string shared = "model.layers.*.mlp.shared_expert";
  DecoderParts parts{.ffn = make_qwen2_experts,
                     .names = {{"layers.*.ffn.shared.gate", shared + "_gate"}},
                     .gguf_names = {{"layers.*.ffn.shared.gate", "blk.*.ffn_gate_inp_shexp"}}};
  for (const char* part : {"gate", "up", "down"}) {
    const std::string ours = detail::concat("layers.*.ffn.shared.layer.", part);
    parts.names.push_back({ours, detail::concat(shared, ".", part, "_proj")});
    parts.gguf_names.push_back({ours, detail::concat("blk.*.ffn_", part, "_shexp")});
  }
  if (config.shared_hidden == 0) parts.unused = {shared, shared + "_gate"};  // they are empty
  return parts;
}

[[gnu::cold]] inline ModelDescription describe_qwen2_moe(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  DecoderParts parts = read_qwen2_experts(config);
  parts.alias = "Qwen2Moe";
  parts.has_window = [&](std::size_t layer) { return layer % 2 == 0 && layer < keys.size("max_window_layers", 0, 0); };
  return describe_decoder(config, parts);
}

[[gnu::cold]] inline void read_gguf_qwen2_moe(GgufConfig& file) {
  read_gguf_heads(file);
  read_gguf_experts(file, "num_experts", "moe_intermediate_size");
  require_gguf_softmax(file);
  file.config["shared_expert_intermediate_size"] =
      read_gguf_inner_width(file, "expert_shared_feed_forward_length", "blk.*.ffn_up_shexp.weight");
}

[[gnu::cold]] GATEFOLD_INLINE Family qwen2_moe() {
  return {
      .name = "qwen2_moe",
      .architecture = "Qwen2MoeForCausalLM",
      .defaults = {decoder_defaults,
                   R"({"vocab_size": 151936, "hidden_size": 2048, "num_hidden_layers": 24, "intermediate_size": 5632,
        "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 32768, "eos_token_id": null,
        "qkv_bias": true, "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28,
        "layer_types": null, "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
        "shared_expert_intermediate_size": 5632, "norm_topk_prob": false, "decoder_sparse_step": 1,
        "mlp_only_layers": []})"},
      .settings = {renormalize_key},
      .biases = {qkv_bias("qkv_bias")},
      .describe = describe_qwen2_moe,
      .write_config =
          [](ConfigWriter& out) {
            write_decoder(out);
            write_qwen_experts(out);
            if (out.size("layers.*.ffn.expert_count") != 0)
              out.config["shared_expert_intermediate_size"] = out.size("layers.*.ffn.shared.layer.hidden");
          },
      .saves_any_decoder = true,
      .gguf = {.architecture = "qwen2moe", .experts = true, .read = read_gguf_qwen2_moe},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
