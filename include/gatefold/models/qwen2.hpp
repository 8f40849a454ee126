// The qwen2 family: Qwen1.5, Qwen2 and Qwen2.5.
#pragma once

#include <cstddef>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// The structure of `Llama`, with biases on the queries, keys and values.
template <DecoderShape S>
using Qwen2 = detail::DecoderOf<S, SwiGLU<S.width, S.hidden>>;

namespace families {

/// Tool calls of Qwen2.5 and Qwen3, which Granite 4, SmolLM3 and the Hermes models share.
inline constexpr ToolSyntax qwen2_calls{
    .found_by = "<tool_call>", .open = "<tool_call>", .call = "\n$call\n</tool_call>", .between = "\n<tool_call>"};

/// How its checkpoints are read and written.
Family qwen2();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_qwen2(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  const auto has_window = [&](std::size_t layer) { return layer >= keys.size("max_window_layers", 0, 0); };
  return describe_decoder(config, {.alias = "Qwen2", .has_window = has_window});
}

[[gnu::cold]] GATEFOLD_INLINE Family qwen2() {
  return {
      .name = "qwen2",
      .architecture = "Qwen2ForCausalLM",
      .defaults = {decoder_defaults, R"({"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "eos_token_id": null, "use_sliding_window": false, "sliding_window": 4096,
        "max_window_layers": 28, "layer_types": null})"},
      .biases = {qkv_bias("")},
      .describe = describe_qwen2,
      .write_config = [](ConfigWriter& out) { write_decoder(out); },
      .saves_any_decoder = true,
      .gguf = {.architecture = "qwen2", .read = [](GgufConfig& file) { read_gguf_heads(file); }},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
