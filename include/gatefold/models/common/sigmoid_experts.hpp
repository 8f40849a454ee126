// The experts that DeepSeek-V3 introduced and GLM took over: dense layers first, then a sigmoid router over groups of
// experts, and shared experts that every token goes through.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "decoder_family.hpp"

namespace gatefold::families {

/// The router's settings.
inline std::vector<SettingKey> sigmoid_router_keys() {
  return {renormalize_key,
          {"routed_scaling_factor", "layers.*.ffn.router.scale", "expert_weights_scale"},
          {"n_group", "layers.*.ffn.router.groups", "expert_group_count"},
          {"topk_group", "layers.*.ffn.router.kept_groups", "expert_group_used_count"}};
}

/// Such a layer.
[[gnu::cold]] inline AnyLayer make_sigmoid_experts(const DecoderConfig& config) {
  const SigmoidRouter<dynamic, dynamic, dynamic> router(config.width, config.experts, config.top_k);
  if (config.shared_hidden == 0) return MoE(router, make_swiglu(config, config.hidden));
  return MoE(router, make_swiglu(config, config.hidden), make_swiglu(config, config.shared_hidden));
}

/// Refuses the keys of such a router that do not fit the config's experts, or that ask for another router.
[[gnu::cold]] inline void check_sigmoid_router(const DecoderConfig& config) {
  const FamilyConfig& keys = *config.keys;
  if (keys.whole.text("scoring_func", "sigmoid") != "sigmoid") keys.whole.unsupported("scoring_func", "sigmoid");
  if (keys.whole.text("topk_method", "noaux_tc") != "noaux_tc") keys.whole.unsupported("topk_method", "noaux_tc");
  if (keys.whole.size("moe_layer_freq", 1) != 1) keys.whole.unsupported("moe_layer_freq");
  const std::size_t groups = keys.size("n_group", 1);
  if (config.experts % groups != 0)
    keys.refuse("n_group", detail::concat("a divisor of the ", config.experts, " experts"));
  if (keys.size("topk_group", 1) > groups) keys.refuse("topk_group", detail::concat("at most ", groups));
  if (const std::size_t open = config.experts / groups * keys.size("topk_group", 1); config.top_k > open)
    keys.refuse("num_experts_per_tok", detail::concat("at most the ", open, " experts of the kept groups"));
}

/// Reads their sizes, and returns the parts of a decoder that has them.
[[gnu::cold]] inline DecoderParts read_sigmoid_experts(DecoderConfig& config) {
  const FamilyConfig& keys = *config.keys;
  config.read_experts("n_routed_experts", "moe_intermediate_size");
  check_sigmoid_router(config);
  config.shared_hidden = keys.size("n_shared_experts", 0, 0) * config.hidden;
  config.read_dense_layers([&](std::size_t layer) { return layer < keys.size("first_k_dense_replace", 0, 0); });

  DecoderParts parts{
      .ffn = make_sigmoid_experts,
      .names = {{"layers.*.ffn.router.selection_bias", "model.layers.*.mlp.gate.e_score_correction_bias"}},
      .gguf_names = {{"layers.*.ffn.router.selection_bias", "blk.*.exp_probs_b.bias"}}};
  for (const std::string part : {"gate", "up", "down"}) {
    parts.names.push_back({"layers.*.ffn.shared." + part, "model.layers.*.mlp.shared_experts." + part + "_proj"});
    parts.gguf_names.push_back({"layers.*.ffn.shared." + part, "blk.*.ffn_" + part + "_shexp"});
  }
  if (config.shared_hidden == 0) parts.unused.emplace_back("model.layers.*.mlp.shared_experts");  // they are empty
  parts.skip_prediction_layers(config);
  return parts;
}

/// The reverse.
[[gnu::cold]] inline void write_sigmoid_experts(ConfigWriter& out) {
  out.config["first_k_dense_replace"] = write_experts(out, "n_routed_experts", "moe_intermediate_size").size();
  if (const std::size_t hidden = out.size("layers.*.ffn.experts.0.hidden"); hidden != 0)
    out.config["n_shared_experts"] = out.size("layers.*.ffn.shared.hidden") / hidden;
  out.config["num_nextn_predict_layers"] = 0;
}

/// Their keys in a GGUF file. `implied` says that a file which does not name its router has the sigmoid.
[[gnu::cold]] inline void read_gguf_sigmoid_experts(GgufConfig& file, FunctionRef<bool()> implied) {
  read_gguf_experts(file, "n_routed_experts", "moe_intermediate_size");
  const std::size_t gating = file.size_or("expert_gating_func", 0);
  if (gating != static_cast<std::size_t>(GgufGating::sigmoid) && (gating != 0 || !implied()))
    file.keys().unsupported(file.key("expert_gating_func"), "2, the sigmoid of DeepSeek-V3");
  file.config["n_shared_experts"] = file.size_or("expert_shared_count", 0);
  file.config["first_k_dense_replace"] = file.size_or("leading_dense_block_count", 0);
  if (file.size_or("expert_group_count", 0) > 1) file.config["topk_group"] = file.size("expert_group_used_count");
}

}  // namespace gatefold::families
