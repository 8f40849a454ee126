// The granitemoe family.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"
#include "granite.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// The structure of `Mixtral`. Its four multipliers are settings, which `load` takes from the checkpoint.
template <DecoderShape S>
using GraniteMoe = detail::DecoderOf<S, detail::SparseFfn<S>>;

/// ibm-granite/granite-3.1-1b-a400m-instruct.
using Granite1B_A400M = GraniteMoe<DecoderShape{.vocabulary = 49155,
                                                .width = 1024,
                                                .layers = 24,
                                                .heads = {.query = 16, .kv = 8, .width = 64},
                                                .hidden = 512,
                                                .experts = 32,
                                                .top_k = 8,
                                                .tied = true}>;

namespace families {

/// How its checkpoints are read and written.
Family granitemoe();

#ifndef GATEFOLD_COMPILED_IO

/// Reads the experts' sizes, and returns the parts of a decoder that has them.
[[gnu::cold]] inline DecoderParts read_granite_experts(DecoderConfig& config) {
  config.read_experts("num_local_experts");
  const std::string moe = "model.layers.*.block_sparse_moe.";
  DecoderParts parts{.ffn = make_experts,
                     .names = {{"layers.*.ffn.router", moe + "router.layer"},
                               {"layers.*.ffn.router", moe + "router"},
                               {"layers.*.ffn.experts.*.gate", moe + "input_linear"},
                               {"layers.*.ffn.experts.*.up", moe + "input_linear", config.hidden},
                               {"layers.*.ffn.experts.*.down", moe + "output_linear"}}};
  name_fused_experts(parts.names, "block_sparse_moe", config.hidden);
  return parts;
}

[[gnu::cold]] inline ModelDescription describe_granitemoe(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  DecoderParts parts = read_granite_experts(config);
  parts.alias = "GraniteMoe";
  return describe_decoder(config, parts);
}

[[gnu::cold]] inline void read_gguf_granitemoe(GgufConfig& file) {
  read_gguf_granite(file);
  read_gguf_softmax_experts(file, "num_local_experts");
}

[[gnu::cold]] GATEFOLD_INLINE Family granitemoe() {
  return {
      .name = "granitemoe",
      .architecture = "GraniteMoeForCausalLM",
      .defaults = {decoder_defaults, granite_defaults, R"({"num_local_experts": 8, "num_experts_per_tok": 2})"},
      .settings = granite_multipliers(),
      .biases = {attention_bias()},
      .describe = describe_granitemoe,
      .write_config =
          [](ConfigWriter& out) {
            write_decoder(out);
            write_experts(out, "num_local_experts");
          },
      .saves_any_decoder = true,
      .gguf = {.architecture = "granitemoe", .experts = true, .read = read_gguf_granitemoe},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
