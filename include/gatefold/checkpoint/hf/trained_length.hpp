// The length of text that a decoder was trained on, from its config.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../config.hpp"

namespace gatefold::detail {

/// 0 if the config does not say. YaRN stretches the original length, and its authors often leave the other key as it
/// was.
[[gnu::cold]] inline std::size_t trained_length_of(const Config& config) {
  const auto number = [](const Json& object, const char* key, double fallback) {
    const auto found = object.find(key);
    return found != object.end() && found->is_number() ? found->get<double>() : fallback;
  };
  const double stated = number(config.json(), "max_position_embeddings", number(config.json(), "n_positions", 0));
  double length = stated;
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const Json* rope = config.find(key);
    if (rope == nullptr || !rope->is_object() || rope->value("rope_type", rope->value("type", Json())) != "yarn")
      continue;
    length = std::max(length, number(*rope, "original_max_position_embeddings", stated) * number(*rope, "factor", 1));
  }
  return static_cast<std::size_t>(std::clamp<double>(length, 0, Config::max_size));
}

}  // namespace gatefold::detail
