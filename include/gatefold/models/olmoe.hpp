// The olmoe family.
#pragma once

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// `Mixtral` with a norm across all heads of the queries and keys.
template <DecoderShape S>
using Olmoe = detail::DecoderOf<S, detail::SparseFfn<S>, detail::RotaryAttention<S, QueryKeyNorm::whole>>;

namespace families {

/// How its checkpoints are read and written.
Family olmoe();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_olmoe(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  config.read_experts("num_experts");
  return describe_decoder(config,
                          {.alias = "Olmoe", .attention = make_attention<QueryKeyNorm::whole>, .ffn = make_experts});
}

[[gnu::cold]] GATEFOLD_INLINE Family olmoe() {
  return {
      .name = "olmoe",
      .architecture = "OlmoeForCausalLM",
      .defaults = {decoder_defaults,
                   R"({"vocab_size": 50304, "hidden_size": 2048, "num_hidden_layers": 16, "intermediate_size": 2048,
        "num_attention_heads": 16, "rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "eos_token_id": 50279,
        "attention_bias": false, "clip_qkv": null, "num_experts": 64, "num_experts_per_tok": 8,
        "norm_topk_prob": false})"},
      .settings = {renormalize_key, {"clip_qkv", "layers.*.attention.clip", "attention.clamp_kqv"}},
      .biases = {attention_bias()},
      .describe = describe_olmoe,
      .write_config =
          [](ConfigWriter& out) {
            write_decoder(out);
            write_experts(out, "num_experts");
          },
      .saves_any_decoder = true,
      .gguf = {.architecture = "olmoe",
               .experts = true,
               .read =
                   [](GgufConfig& file) {
                     read_gguf_heads(file);
                     read_gguf_softmax_experts(file, "num_experts");
                   }},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
