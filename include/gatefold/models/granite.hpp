// The granite family: the dense models of Granite 3.
#pragma once

#include <cmath>
#include <cstddef>
#include <string_view>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// The structure of `Llama`. Its four multipliers are settings, which `load` takes from the checkpoint.
template <DecoderShape S>
using Granite = detail::DecoderOf<S, SwiGLU<S.width, S.hidden>>;

namespace families {

/// Tool calls of Granite 3.
inline constexpr ToolSyntax granite_calls{.found_by = "<|start_of_role|>",
                                          .open = "<|tool_call|>",
                                          .before = "[",
                                          .call = "$call",
                                          .between = ", ",
                                          .close = "]",
                                          .other_open = "<tool_call>"};

/// How its checkpoints are read and written.
Family granite();

#ifndef GATEFOLD_COMPILED_IO

/// The keys that all of Granite's families have.
inline constexpr std::string_view granite_defaults = R"({"attention_bias": false, "embedding_multiplier": 1.0,
  "attention_multiplier": 1.0, "residual_multiplier": 1.0, "logits_scaling": 1.0})";

/// The last is that of attention.
inline std::vector<SettingKey> granite_multipliers() {
  return {{"embedding_multiplier", "embedding.scale", "embedding_scale"},
          {"residual_multiplier", "layers.*.residual_scale", "residual_scale"},
          {"logits_scaling", "logit_divisor", "logit_scale"},
          {"attention_multiplier", "layers.*.attention.scale", "attention.scale"}};
}

/// The heads and the scale of attention. llama.cpp's default for that is the usual one, and Granite's is 1.
[[gnu::cold]] inline void read_gguf_granite_heads(GgufConfig& file) {
  const std::size_t head_width = read_gguf_interleaved_heads(file);
  const double scale = file.keys().number(file.key("attention.scale"), 0);
  file.config["attention_multiplier"] = scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(head_width));
}

/// The same for a family that always has RoPE, which llama.cpp's Granite switches with this key.
[[gnu::cold]] inline void read_gguf_granite(GgufConfig& file) {
  read_gguf_granite_heads(file);
  file.keys().require(file.key("rope.scaling.finetuned"), true);
  // A Granite 4 without Mamba layers is written as this architecture, but keeps their sizes.
  for (const char* unused :
       {"ssm.conv_kernel", "ssm.state_size", "ssm.group_count", "ssm.inner_size", "ssm.time_step_rank"})
    file.key(unused);
}

[[gnu::cold]] inline ModelDescription describe_granite(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  return describe_decoder(config, {.alias = "Granite"});
}

[[gnu::cold]] GATEFOLD_INLINE Family granite() {
  return {
      .name = "granite",
      .architecture = "GraniteForCausalLM",
      .defaults = {decoder_defaults, granite_defaults, R"({"mlp_bias": false})"},
      .settings = granite_multipliers(),
      .biases = {attention_bias(), {"mlp_bias", {"layers.*.ffn"}, "blk.0.ffn_up.bias"}},
      .describe = describe_granite,
      .write_config = [](ConfigWriter& out) { write_decoder(out); },
      .saves_any_decoder = true,
      .gguf = {.architecture = "granite", .read = read_gguf_granite},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
