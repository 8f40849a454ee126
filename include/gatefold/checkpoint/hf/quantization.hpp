// The `quantization_config` of a config.json.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "../config.hpp"

namespace gatefold::detail {

/// Refuses the methods whose tensors we cannot read. `has_mxfp4` is for a family that is published so.
[[gnu::cold]] inline void check_quantization(const Config& config, bool has_mxfp4) {
  if (config.find("quantization_config") == nullptr) return;
  const Config keys = config.object("quantization_config");
  const std::string method = keys.text("quant_method", keys.find("quant_algo") != nullptr ? "modelopt" : "");
  const std::string format = keys.text("format", "");
  const bool floats = format == "float-quantized" || format == "nvfp4-pack-quantized" || format == "mixed-precision";
  if (method != "fp8" && !method.starts_with("modelopt") && (method != "compressed-tensors" || !floats) &&
      (method != "mxfp4" || !has_mxfp4)) {
    config.unsupported("quantization_config",
                       "fp8, FP8 and NVFP4 from modelopt or compressed-tensors, and mxfp4 in a family "
                       "that is published so; take the model in bf16, or as GGUF");
  }
  keys.require("fmt", "e4m3");
  for (const char* key : {"transform_config", "sparsity_config"}) {
    if (keys.find(key) != nullptr && !keys.find(key)->empty()) keys.unsupported(key);
  }
}

/// The rows and columns of weights that share a scale in block-scaled FP8.
[[gnu::cold]] inline std::array<std::size_t, 2> fp8_tile_of(const Config& config) {
  const Config keys = config.object("quantization_config");
  Config place = keys;
  const char* key = "weight_block_size";
  const Config groups = keys.object("config_groups");
  for (const auto& group : groups.json().items()) {
    const Config weights = groups.object(group.key()).object("weights");
    if (weights.find("block_structure") == nullptr) continue;
    place = weights;
    key = "block_structure";
  }
  const std::vector<Token> sizes = place.tokens(key);
  if (sizes.empty()) return {128, 128};
  if (sizes.size() != 2 || sizes[0] == 0 || sizes[1] == 0) place.refuse(key, "two sizes");
  return {static_cast<std::size_t>(sizes[0]), static_cast<std::size_t>(sizes[1])};
}

}  // namespace gatefold::detail
