// The gpt2 family: GPT-2 and DistilGPT2.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <utility>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "../nn/added_positions.hpp"
#include "../nn/embedding_with.hpp"
#include "../nn/layer_norm.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/encoder_layers.hpp"
#endif

namespace gatefold {

/// A decoder with learned positions, LayerNorm and biases. It takes the shape of an encoder, and has no token types.
template <EncoderShape S>
using Gpt2 = Decoder<EmbeddingWith<Embedding<S.vocabulary, S.width>, LearnedPositions<S.positions, S.width>>,
                     Repeat<S.layers, PreNormBlock<LayerNorm<S.width>, Attention<S.width, S.heads, Causal, NoPositions>,
                                                   FFN<S.width, S.hidden, S.activation>>>,
                     LayerNorm<S.width>>;

namespace families {

/// How its checkpoints are read and written.
Family gpt2();

#ifndef GATEFOLD_COMPILED_IO

/// The matrices of the blocks are stored as (inputs, outputs), except in GGUF.
[[gnu::cold]] inline void name_gpt2(ModelDescription& model) {
  constexpr detail::LayerTensor names[] = {
      {"embedding.steps.0", "wpe", "position_embd"},
      {"layers.*.attention_norm", "h.*.ln_1", "blk.*.attn_norm"},
      {"layers.*.attention.{query,key,value}", "h.*.attn.c_attn", "blk.*.attn_qkv"},
      {"layers.*.attention.output", "h.*.attn.c_proj", "blk.*.attn_output"},
      {"layers.*.ffn_norm", "h.*.ln_2", "blk.*.ffn_norm"},
      {"layers.*.ffn.up", "h.*.mlp.c_fc", "blk.*.ffn_up"},
      {"layers.*.ffn.down", "h.*.mlp.c_proj", "blk.*.ffn_down"},
      {"norm", "ln_f", "output_norm"},
  };
  for (const std::string prefix : {"transformer.", ""}) {
    for (const auto& [part, tensor, in_gguf] : names)
      model.names.push_back({.parameter = part, .tensor = prefix + tensor, .transpose = tensor[0] == 'h'});
    model.unused.insert(model.unused.end(), {prefix + "h.*.attn.bias", prefix + "h.*.attn.masked_bias"});
  }
  for (const detail::LayerTensor& name : names) model.gguf_names.push_back({name.part, name.in_gguf});
  model.gguf_names.push_back({"embedding.tokens", "token_embd"});
  model.unused.emplace_back("output.weight");  // early GGUF files repeat the embedding there
  model.name_embedding("embedding.tokens", "head", {"transformer.wte.weight", "wte.weight"});
}

[[gnu::cold]] inline ModelDescription describe_gpt2(const FamilyConfig& given) {
  Json usual;  // transformers takes the usual keys too
  for (const auto& [key, own] : {std::pair{"hidden_size", "n_embd"},
                                 {"num_hidden_layers", "n_layer"},
                                 {"num_attention_heads", "n_head"},
                                 {"max_position_embeddings", "n_positions"}})
    usual[key] = given.whole.size(key, given.size(own));
  usual["intermediate_size"] = given.size("n_inner", 4 * usual["hidden_size"].get<std::size_t>());
  const FamilyConfig keys = with_values(given, usual);
  const EncoderConfig config(keys, "layer_norm_epsilon", "activation_function", true);
  limit_product(keys, "n_positions", {config.positions, config.width}, 26);
  if (!keys.flag("tie_word_embeddings") || !keys.hints.may_tie)
    fail<UnsupportedError>(keys.subject(), ": has a head of its own, and gatefold's GPT-2 has only the tied one");
  const LayerNorm<dynamic> norm = make_layer_norm(config.width, config.epsilon);
  Decoder<EmbeddingWith<Embedding<dynamic, dynamic>, Repeat<dynamic, AnyLayer>>, AnyLayer, AnyLayer> decoder;
  decoder.embedding.tokens = {config.vocabulary, config.width};
  decoder.embedding.steps.get<0>() = {1, LearnedPositions<dynamic, dynamic>(config.positions, config.width)};
  decoder.layers = make_layers(config.layers, [&](std::size_t layer) {
    auto attention = make_attention_without_rope(config.width, config.heads);
    if (!keys.flag("scale_attn_weights")) attention.scale = 1;
    if (keys.flag("scale_attn_by_inverse_layer_idx")) attention.scale /= static_cast<double>(layer + 1);
    return make_layer_norm_block(norm, attention,
                                 FFN<dynamic, dynamic>(config.width, config.hidden, config.activation));
  });
  decoder.norm = norm;
  ModelDescription model{
      .model = AnyModel(std::move(decoder)),
      .biased = {"layers.*.attention_norm", "layers.*.attention.query", "layers.*.attention.key",
                 "layers.*.attention.value", "layers.*.attention.output", "layers.*.ffn_norm", "layers.*.ffn", "norm"},
      .type = config.type_text("Gpt2"),
      .tied = true};
  name_gpt2(model);
  return model;
}

[[gnu::cold]] inline void read_gguf_gpt2(GgufConfig& file) {
  read_gguf_sizes(file);
  Json& config = file.config;
  for (const auto& [key, own] :
       {std::pair{"hidden_size", "n_embd"}, {"num_hidden_layers", "n_layer"}, {"num_attention_heads", "n_head"}}) {
    config[own] = config.at(key);
    config.erase(key);
  }
  config["n_positions"] = file.size("context_length");
  config["n_inner"] = file.size("feed_forward_length");
  config["layer_norm_epsilon"] = read_gguf_epsilon(file);
  file.require("attention.head_count_kv", file.size("attention.head_count"));
}

[[gnu::cold]] GATEFOLD_INLINE Family gpt2() {
  return {
      .name = "gpt2",
      .architecture = "GPT2LMHeadModel",
      .defaults = {R"({"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "n_inner": null, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "scale_attn_weights": true,
        "scale_attn_by_inverse_layer_idx": false, "tie_word_embeddings": true, "eos_token_id": 50256})"},
      .describe = describe_gpt2,
      .gguf = {.architecture = "gpt2", .read = read_gguf_gpt2},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
