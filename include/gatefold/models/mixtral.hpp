// The mixtral family.
#pragma once

#include <string>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// `Llama` with a top-k MoE layer for its FFN, and an optional window.
template <DecoderShape S>
using Mixtral = detail::DecoderOf<S, detail::SparseFfn<S>>;

/// Mixtral 8x7B.
using Mixtral8x7B = Mixtral<DecoderShape{.vocabulary = 32000,
                                         .width = 4096,
                                         .layers = 32,
                                         .heads = {.query = 32, .kv = 8, .width = 128},
                                         .hidden = 14336,
                                         .experts = 8,
                                         .top_k = 2}>;

namespace families {

/// How its checkpoints are read and written.
Family mixtral();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_mixtral(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  config.read_experts("num_local_experts");
  const std::string moe = "model.layers.*.block_sparse_moe.";
  const std::string expert = "layers.*.ffn.experts.*.";
  ModelDescription model = describe_decoder(config, {.alias = "Mixtral",
                                                     .ffn = make_experts,
                                                     .names = {{"layers.*.ffn.router", moe + "gate"},
                                                               {expert + "gate", moe + "experts.*.w1"},
                                                               {expert + "up", moe + "experts.*.w3"},
                                                               {expert + "down", moe + "experts.*.w2"}}});
  // Early GGUF files have tensors for each expert.
  for (const char* part : {"gate", "up", "down"})
    model.gguf_names.push_back({expert + part, detail::concat("blk.*.ffn_", part, ".*")});
  return model;
}

[[gnu::cold]] GATEFOLD_INLINE Family mixtral() {
  return {
      .name = "mixtral",
      .architecture = "MixtralForCausalLM",
      .defaults = {decoder_defaults, R"({"intermediate_size": 14336, "num_key_value_heads": 8, "num_local_experts": 8,
        "num_experts_per_tok": 2, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_position_embeddings": 131072,
        "sliding_window": null})"},
      .describe = describe_mixtral,
      .write_config =
          [](ConfigWriter& out) {
            write_decoder(out, true);
            write_experts(out, "num_local_experts");
          },
      .saves_any_decoder = true,
      .gguf = {.architecture = "llama",
               .experts = true,
               .read =
                   [](GgufConfig& file) {
                     read_gguf_interleaved_heads(file);
                     read_gguf_softmax_experts(file, "num_local_experts");
                   }},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
