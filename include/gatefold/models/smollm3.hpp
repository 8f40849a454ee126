// The smollm3 family.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// `Llama` with some layers that have no RoPE.
template <DecoderShape S, LayerSet WithoutRope>
using SmolLM3 = detail::DecoderOf<S, SwiGLU<S.width, S.hidden>, detail::RotaryAttention<S>,
                                  Attention<S.width, S.heads, Causal, NoPositions>, WithoutRope>;

namespace families {

/// How its checkpoints are read and written.
Family smollm3();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_smollm3(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  // Despite the key's name, a 1 there means that the layer has RoPE.
  const LayerSet without_rope =
      read_layer_set(keys, "no_rope_layers", config.layers, "[0]", "[1]",
                     [&](std::size_t layer) { return (layer + 1) % keys.size("no_rope_layer_interval") == 0; });
  const std::vector<std::size_t> windows =
      config.windows([&](std::size_t layer) { return without_rope.contains(layer); });
  const auto make = [&](std::size_t layer) -> AnyLayer {
    if (!without_rope.contains(layer)) return make_attention(config, windows[layer]);
    return make_attention_without_rope(config.width, config.heads, windows[layer]);
  };
  return describe_decoder(config, {.mixer = make,
                                   .type = detail::decoder_type_text("SmolLM3", config)
                                               .text("gatefold::LayerSet" + detail::TypeText::list_of(without_rope))});
}

[[gnu::cold]] inline void read_gguf_smollm3(GgufConfig& file) {
  read_gguf_interleaved_heads(file);
  const std::string name = file.key("attention.rope_pattern");
  const Json* pattern = file.keys().find(name);
  if (pattern == nullptr) return;
  if (!pattern->is_array() || pattern->size() != file.size("block_count"))
    file.keys().refuse(name, "a flag for each layer");
  write_layer_types(file, "no_rope_layers", 0, 1,
                    [&](std::size_t layer) { return detail::is_unset(pattern->at(layer)); });
}

[[gnu::cold]] GATEFOLD_INLINE Family smollm3() {
  return {
      .name = "smollm3",
      .architecture = "SmolLM3ForCausalLM",
      .defaults = {decoder_defaults, R"({"vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36,
        "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768, "eos_token_id": 128001,
        "rope_theta": 2000000, "use_sliding_window": false, "sliding_window": null, "layer_types": null,
        "no_rope_layers": null, "no_rope_layer_interval": 4, "attention_bias": false, "mlp_bias": false,
        "tie_word_embeddings": true})"},
      .biases = {attention_bias(), {"mlp_bias", {"layers.*.ffn"}, "blk.0.ffn_up.bias"}},
      .describe = describe_smollm3,
      .gguf = {.architecture = "smollm3", .read = read_gguf_smollm3},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
