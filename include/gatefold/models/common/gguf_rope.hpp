// Reads RoPE's settings from a GGUF file.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <string>
#include <utility>
#include <vector>

#include "../../checkpoint/gguf/gguf_config.hpp"
#include "rope_config.hpp"

namespace gatefold::detail {

/// Llama 3's settings that give these divisors, or null if there are none.
inline Json llama3_scaling(const std::vector<float>& divisors, double base) {
  constexpr double context = 8192;  // any will do: the two borders scale with it
  const double factor = *std::max_element(divisors.begin(), divisors.end());
  const auto turns = [&](double pair) {
    return context / 2 / std::numbers::pi * std::pow(base, -pair / static_cast<double>(divisors.size()));
  };
  const auto kept = [&](double pair) { return (factor / divisors[static_cast<std::size_t>(pair)] - 1) / (factor - 1); };

  // The share that is kept is linear in the turns. Two blended pairs fix that line, and with fewer a steep one fits.
  double first = 0;
  for (const float divisor : divisors) first += divisor == 1 ? 1 : 0;
  double last = first - 1;
  for (const float divisor : divisors) last += divisor > 1 && divisor < factor ? 1 : 0;
  const double span = last > first ? (turns(first) - turns(last)) / (kept(first) - kept(last)) : turns(first) / 1000;
  const double low = turns(first) - (last < first ? 0 : kept(first)) * span;
  for (std::size_t pair = 0; pair < divisors.size(); ++pair) {
    const double share = std::clamp((turns(static_cast<double>(pair)) - low) / span, 0.0, 1.0);
    if (!(std::abs((share + (1 - share) / factor) * divisors[pair] - 1) < 1e-5)) return nullptr;
  }
  Json scaling;
  scaling["rope_type"] = "llama3";
  scaling["factor"] = factor;
  scaling["low_freq_factor"] = low;
  scaling["high_freq_factor"] = low + span;
  scaling["original_max_position_embeddings"] = context;
  return scaling;
}

/// A file holds Llama 3's scaling only as a tensor with a divisor for each frequency.
[[gnu::cold]] inline void read_gguf_rope_divisors(GgufConfig& file, std::size_t head_width) {
  const std::string tensor = "rope_freqs.weight";
  if (!file.has_tensor(tensor)) return;
  if (file.shape_of(tensor) != std::vector{head_width / 2})
    fail<FileError>(file.keys().subject(), ": tensor ", tensor, " does not have a value for each pair of channels");
  const std::vector<float> divisors = file.values_of(tensor);
  if (divisors == std::vector<float>(divisors.size(), 1)) return;
  const Json scaling = llama3_scaling(divisors, file.config["rope_theta"].get<double>());
  if (scaling.is_null() || file.config.contains("rope_scaling"))
    fail<UnsupportedError>(file.keys().subject(), ": its ", tensor, " scales RoPE otherwise than Llama 3 does");
  file.config["rope_scaling"] = scaling;
}

[[gnu::cold]] inline void read_gguf_yarn(GgufConfig& file, Json& scaling) {
  const Config& keys = file.keys();
  scaling["original_max_position_embeddings"] =
      keys.size(file.key("rope.scaling.original_context_length"), keys.size(file.key("context_length"), 2048));
  scaling["truncate"] = keys.flag(file.key("rope.scaling.yarn_truncate"),
                                  families::rope_keys({file.defaults(), ""}).flag("truncate", true));
  constexpr std::pair<const char*, const char*> optional[] = {
      {"yarn_beta_fast", "beta_fast"}, {"yarn_beta_slow", "beta_slow"}, {"yarn_attn_factor", "attention_factor"}};
  for (const auto& [theirs, ours] : optional) {
    if (const Json* value = keys.find(file.key(concat("rope.scaling.", theirs)))) scaling[ours] = *value;
  }
  const double mix = keys.number(file.key("rope.scaling.yarn_ext_factor"), 1);
  if (mix != 1 && mix >= 0) keys.unsupported(file.key("rope.scaling.yarn_ext_factor"));
  // The converter also puts `attn_factor` there, which transformers ignores. Unlike a gain, that is below 1. When
  // llama.cpp itself saves a model, it writes a negative mix and a gain of 1 for "not set".
  if (mix < 0 || keys.number(file.key("rope.scaling.yarn_attn_factor"), 1) < 1) scaling.erase("attention_factor");
}

[[gnu::cold]] inline void read_gguf_rope(GgufConfig& file) {
  const Config& keys = file.keys();
  file.config["rope_theta"] = keys.positive(file.key("rope.freq_base"), 10000);
  if (file.defaults().at("rope_parameters").is_object()) file.config["rope_parameters"]["rope_type"] = "default";
  const std::string type = keys.text(file.key("rope.scaling.type"), "linear");
  if (type != "none" && type != "linear" && type != "yarn")
    keys.unsupported(file.key("rope.scaling.type"), "none, linear and yarn");
  const double factor = keys.number(file.key("rope.scaling.factor"), keys.number(file.key("rope.scale_linear"), 0));
  if (type == "none" || factor == 0 || (factor == 1 && type == "linear")) {
    file.key("rope.scaling.yarn_log_multiplier");  // it multiplies the logarithm of 1
    return;
  }
  file.config.erase("rope_parameters");
  Json& scaling = file.config["rope_scaling"];
  scaling["rope_type"] = type;
  scaling["factor"] = factor;
  if (type == "yarn") read_gguf_yarn(file, scaling);
}

}  // namespace gatefold::detail
