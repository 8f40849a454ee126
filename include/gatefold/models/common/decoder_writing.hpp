// Writes a decoder's sizes and settings as the keys that `DecoderConfig` reads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string_view>

#include "../../checkpoint/hf/config_writer.hpp"
#include "decoder_config.hpp"

namespace gatefold::detail {

[[gnu::cold]] inline void write_windows(ConfigWriter& out, bool usually_all) {
  std::size_t window = 0;
  Json types = Json::array();
  for (const double own : out.settings("layers.*.attention.mask.window")) {
    window = std::max(window, ConfigWriter::whole(own));
    types.push_back(own != 0 ? "sliding_attention" : "full_attention");
  }
  out.config.erase("layer_types");
  const bool uniform = std::adjacent_find(types.begin(), types.end(), std::not_equal_to<>()) == types.end();
  if (!usually_all || !uniform) out.put("layer_types", types);
  if (window != 0 || usually_all) out.put("sliding_window", window != 0 ? Json(window) : Json());
  out.put("use_sliding_window", window != 0);
}

/// In the spelling of transformers 4, which 5 reads too.
[[gnu::cold]] inline void write_rope(ConfigWriter& out) {
  const auto rope = [&](std::string_view name) { return out.setting(concat("layers.*.attention.positions.", name)); };
  const Json strength = families::rope_keys({out.config, "the model's config"}).json().value("mscale_all_dim", Json());
  for (const char* stale : {"rope_parameters", "original_max_position_embeddings"}) out.config.erase(stale);
  out.config["rope_theta"] = rope("base");
  out.put("partial_rotary_factor", rope("fraction"));
  out.put("rope_interleave", rope("adjacent_pairs") != 0);
  Json& scaling = out.config["rope_scaling"] = nullptr;
  if (out.defaults().at("rope_parameters").is_object()) scaling["rope_type"] = "default";
  if (rope("factor") == 1 && rope("original_context") == 0) return;
  scaling["rope_type"] = "linear";
  scaling["factor"] = rope("factor");
  if (!strength.is_null()) scaling["mscale_all_dim"] = strength;
  if (rope("original_context") == 0) return;
  const bool yarn = rope("yarn") != 0;
  scaling["rope_type"] = yarn ? "yarn" : "llama3";
  scaling["original_max_position_embeddings"] = ConfigWriter::whole(rope("original_context"));
  scaling[yarn ? "beta_slow" : "low_freq_factor"] = rope("low_turns");
  scaling[yarn ? "beta_fast" : "high_freq_factor"] = rope("high_turns");
  if (!yarn) return;
  scaling["truncate"] = rope("truncate") != 0;
  scaling["attention_factor"] = rope("magnitude");
}

}  // namespace gatefold::detail

namespace gatefold::families {

/// The reverse of `DecoderConfig` with `read_heads`. It takes each value from the first layer that has one.
/// `windows_in_all` says that the family's window holds for every layer unless `layer_types` is given.
[[gnu::cold]] inline void write_decoder(ConfigWriter& out, bool windows_in_all = false) {
  Json& config = out.config;
  config["vocab_size"] = out.size("embedding.vocabulary");
  config["hidden_size"] = out.size("embedding.width");
  config["num_hidden_layers"] = out.size("layers.depth");
  if (const std::size_t dense = out.size("layers.*.ffn.hidden"); dense != 0) config["intermediate_size"] = dense;
  config["tie_word_embeddings"] = out.kind("head") == "TiedHead";
  config["hidden_act"] = "silu";
  config["num_attention_heads"] = out.size("layers.0.attention.query_heads");
  config["num_key_value_heads"] = out.size("layers.0.attention.kv_heads");
  config["head_dim"] = out.size("layers.0.attention.head_width");
  config["rms_norm_eps"] = out.setting("norm.epsilon");
  detail::write_windows(out, windows_in_all);
  detail::write_rope(out);
}

/// The reverse of `DecoderConfig::read_experts`. Returns the indices of the layers without experts.
[[gnu::cold]] inline Json write_experts(ConfigWriter& out, std::string_view count_key,
                                        std::string_view hidden_key = "intermediate_size") {
  if (const std::size_t hidden = out.size("layers.*.ffn.experts.0.hidden"); hidden != 0) {
    for (const std::string_view key : expert_count_keys) out.config.erase(key);
    out.config[count_key] = out.size("layers.*.ffn.expert_count");
    out.config["num_experts_per_tok"] = out.size("layers.*.ffn.router.top_k");
    out.config[hidden_key] = hidden;
  }
  Json dense = Json::array();
  for (std::size_t layer = 0, layers = out.size("layers.depth"); layer < layers; ++layer) {
    if (out.kind(detail::concat("layers.", layer, ".ffn")) != "MoE") dense.push_back(layer);
  }
  return dense;
}

}  // namespace gatefold::families
