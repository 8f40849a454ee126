// Reads RoPE's settings from a config.
#pragma once

#include <cmath>
#include <string>
#include <string_view>

#include "../../checkpoint/config.hpp"
#include "../../nn/rope.hpp"

namespace gatefold::families {

/// transformers 4 has `rope_theta` and `rope_scaling`, and transformers 5 has both in `rope_parameters`.
inline Config rope_keys(const Config& config) {
  return config.object(config.object("rope_scaling").json().empty() ? "rope_parameters" : "rope_scaling");
}

/// By how much YaRN makes up for a stretch.
inline double yarn_gain(double factor, double strength) {
  return factor <= 1 ? 1 : 1 + 0.1 * strength * std::log(factor);
}

/// YaRN's part of `read_rope`.
inline void read_yarn(Rope& values, const Config& rope, const Config& config) {
  const auto or_else = [&](std::string_view key, double usual) {
    return rope.number(key, 0) == 0 ? usual : rope.positive(key);
  };
  if (values.base <= 1) (rope.find("rope_theta") != nullptr ? rope : config).refuse("rope_theta", "more than 1");
  values.yarn = true;
  values.factor = rope.positive("factor", static_cast<double>(config.size("max_position_embeddings", 0)) /
                                              static_cast<double>(values.original_context));
  values.low_turns = or_else("beta_slow", 1);
  values.high_turns = or_else("beta_fast", 32);
  if (values.high_turns < values.low_turns) rope.refuse("beta_fast", "at least beta_slow");
  values.truncate = rope.flag("truncate", true);
  const double own = or_else("mscale", 0);
  const double all = or_else("mscale_all_dim", 0);
  values.magnitude = rope.positive("attention_factor",
                                   own != 0 && all != 0 ? yarn_gain(values.factor, own) / yarn_gain(values.factor, all)
                                                        : yarn_gain(values.factor, 1));
}

/// RoPE with any scaling that we have; it refuses the others.
[[gnu::cold]] inline Rope read_rope(const Config& config) {
  const Config rope = rope_keys(config);
  for (const auto& item : rope.json().items()) {
    if (item.value().is_object()) rope.unsupported(item.key());
  }
  Rope values{.base = rope.positive("rope_theta", config.positive("rope_theta", 10000)),
              .adjacent_pairs = config.flag("rope_interleave"),
              .fraction = rope.positive("partial_rotary_factor", config.positive("partial_rotary_factor", 1))};
  const std::string_view key = rope.find("rope_type") != nullptr ? "rope_type" : "type";
  const std::string type = rope.text(key, "default");
  if (type == "default") return values;
  if (type != "linear" && type != "llama3" && type != "yarn") rope.unsupported(key, "default, linear, llama3 and yarn");
  if (type != "yarn") values.factor = rope.positive("factor");
  if (type == "linear") return values;

  constexpr std::string_view original = "original_max_position_embeddings";
  values.original_context = config.size(original, rope.size(original, config.size("max_position_embeddings", 2048)));
  if (type == "yarn") {
    read_yarn(values, rope, config);
    return values;
  }
  values.low_turns = rope.positive("low_freq_factor");
  values.high_turns = rope.positive("high_freq_factor");
  if (values.high_turns < values.low_turns) rope.refuse("high_freq_factor", "at least low_freq_factor");
  return values;
}

/// What `read_rope` takes for one type of layer, in a config whose `rope_parameters` has an object for each type. Older
/// configs have the base in `base_key`, and a `rope_scaling` that applies if the type is `scaled`.
[[gnu::cold]] inline Config rope_keys_for(const Config& config, std::string_view type, std::string_view base_key,
                                          bool scaled) {
  const Config all = config.object("rope_parameters");
  for (const auto& item : all.json().items()) {
    if (item.key() != "full_attention" && item.key() != "sliding_attention")
      all.unsupported(item.key(), "full_attention and sliding_attention");
  }
  Json own = all.object(type).json();
  if (scaled) own.update(config.object("rope_scaling").json());
  Json keys;
  keys["rope_parameters"] = std::move(own);
  keys["rope_theta"] = config.positive(base_key);
  keys["max_position_embeddings"] = config.size("max_position_embeddings");
  return {std::move(keys), config.subject()};
}

}  // namespace gatefold::families
