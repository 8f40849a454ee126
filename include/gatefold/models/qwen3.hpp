// The qwen3 family.
#pragma once

#include <cstddef>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// `Llama` with a norm on each head of the queries and keys.
template <DecoderShape S>
using Qwen3 = detail::DecoderOf<S, SwiGLU<S.width, S.hidden>, detail::RotaryAttention<S, QueryKeyNorm::per_head>>;

namespace families {

/// How its checkpoints are read and written.
Family qwen3();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_qwen3(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  const auto has_window = [&](std::size_t layer) { return layer >= keys.size("max_window_layers", 0, 0); };
  return describe_decoder(
      config, {.alias = "Qwen3", .attention = make_attention<QueryKeyNorm::per_head>, .has_window = has_window});
}

[[gnu::cold]] GATEFOLD_INLINE Family qwen3() {
  return {
      .name = "qwen3",
      .architecture = "Qwen3ForCausalLM",
      .defaults = {decoder_defaults, R"({"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "eos_token_id": null, "use_sliding_window": false, "sliding_window": 4096,
        "max_window_layers": 28, "layer_types": null, "head_dim": 128, "attention_bias": false})"},
      .biases = {attention_bias()},
      .describe = describe_qwen3,
      .write_config = [](ConfigWriter& out) { write_decoder(out); },
      .saves_any_decoder = true,
      .gguf = {.architecture = "qwen3", .read = [](GgufConfig& file) { read_gguf_heads(file); }},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
