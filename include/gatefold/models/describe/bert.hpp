// Describes BERT: learned positions, and LayerNorm after each branch.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "keys.hpp"

namespace gatefold::detail {

inline constexpr std::string_view bert_defaults = R"({
  "vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
  "intermediate_size": 3072, "hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512,
  "type_vocab_size": 2, "position_embedding_type": "absolute", "tie_word_embeddings": true,
  "architectures": null, "eos_token_id": null})";

/// A model with a head keeps the encoder under "bert". Old files name a norm's tensors gamma and beta.
[[gnu::cold]] inline void write_bert_names(Blueprint& plan, bool bare_first) {
  const auto add = [&](const std::string& ours, const std::string& theirs) {
    plan.names.push_back({ours, theirs});
    if (!theirs.ends_with("LayerNorm")) return;
    plan.names.push_back({ours + ".weight", theirs + ".gamma"});
    plan.names.push_back({ours + ".bias", theirs + ".beta"});
  };
  constexpr std::pair<const char*, const char*> names[] = {
      {"embedding.tokens", "embeddings.word_embeddings"},
      {"embedding.steps.0", "embeddings.token_type_embeddings"},
      {"embedding.steps.1", "embeddings.position_embeddings"},
      {"embedding.steps.2", "embeddings.LayerNorm"},
      {"layers.*.attention.query", "encoder.layer.*.attention.self.query"},
      {"layers.*.attention.key", "encoder.layer.*.attention.self.key"},
      {"layers.*.attention.value", "encoder.layer.*.attention.self.value"},
      {"layers.*.attention.output", "encoder.layer.*.attention.output.dense"},
      {"layers.*.attention_norm", "encoder.layer.*.attention.output.LayerNorm"},
      {"layers.*.ffn.up", "encoder.layer.*.intermediate.dense"},
      {"layers.*.ffn.down", "encoder.layer.*.output.dense"},
      {"layers.*.ffn_norm", "encoder.layer.*.output.LayerNorm"},
      {"head.dense", "pooler.dense"},
  };
  for (const char* prefix : {bare_first ? "" : "bert.", bare_first ? "bert." : ""}) {
    for (const auto& [ours, theirs] : names) add(ours, concat(prefix, theirs));
    for (const char* spare : {"pooler", "embeddings.position_ids", "embeddings.token_type_ids"}) {
      plan.unused.push_back(concat(prefix, spare));
    }
  }
  add("head.transform", "cls.predictions.transform.dense");
  add("head.norm", "cls.predictions.transform.LayerNorm");
  add("head.bias", "cls.predictions.bias");
  add("head.bias", "cls.predictions.decoder.bias");
  plan.unused.emplace_back("cls");
}

/// The head is the type's own choice.
[[gnu::cold]] inline void describe_bert(Blueprint& plan, const Config& whole) {
  const Config config = known_keys(whole, defaults_of(plan.family, bert_defaults));
  if (config.text("position_embedding_type", "absolute") != "absolute")
    config.unsupported("position_embedding_type", "absolute");
  for (const char* key : {"is_decoder", "is_causal", "add_cross_attention"}) {
    if (whole.flag(key)) whole.unsupported(key);
  }
  const std::size_t width = config.size("hidden_size");
  const std::size_t heads = config.size("num_attention_heads");
  if (width % heads != 0) config.refuse("num_attention_heads", concat("a divisor of the width ", width));
  const EncoderShape shape{.vocabulary = read_vocabulary(config),
                           .width = width,
                           .layers = read_layers(config, "num_hidden_layers"),
                           .heads = {heads, heads, width / heads},
                           .hidden = config.size("intermediate_size"),
                           .positions = config.size("max_position_embeddings"),
                           .token_types = config.size("type_vocab_size"),
                           .activation = activation_named(config.text("hidden_act", ""), config, "hidden_act")};
  plan.type = TypeText(plan.family.alias, "EncoderShape")
                  .size("vocabulary", shape.vocabulary)
                  .size("width", width)
                  .size("layers", shape.layers)
                  .heads(shape.heads)
                  .size("hidden", shape.hidden)
                  .size("positions", shape.positions, EncoderShape{}.positions)
                  .size("token_types", shape.token_types, EncoderShape{}.token_types)
                  .activation(shape.activation, EncoderShape{}.activation)
                  .text();

  plan.part("", "Encoder");
  plan.part("embedding", "EmbeddingWith");
  plan.part("embedding.tokens", "Embedding", {{"vocabulary", shape.vocabulary}, {"width", width}});
  plan.part("embedding.steps", "Stack", {{"depth", 3}});
  plan.part("embedding.steps.0", "TokenTypes", {{"types", shape.token_types}});
  plan.part("embedding.steps.1", "LearnedPositions", {{"length", shape.positions}});
  plan.part("embedding.steps.2", "LayerNorm");
  plan.part("layers", "Stack", {{"depth", shape.layers}});
  for (std::size_t layer = 0; layer < shape.layers; ++layer) {
    const std::string block = concat("layers.", layer);
    plan.part(block, "PostNormBlock");
    plan.part(block + ".attention_norm", "LayerNorm");
    plan.attention(block + ".attention", shape.heads, "Bidirectional", "NoPositions");
    plan.network(block + ".ffn", false, shape.hidden, shape.activation);
  }
  plan.part("norm", "Identity");
  plan.tied = plan.tied && config.flag("tie_word_embeddings", true);
  plan.head_tensor = "cls.predictions.decoder.weight";
  plan.embedding_tensors = {"bert.embeddings.word_embeddings.weight"};
  plan.structure.push_back({"head.tied", plan.tied ? "1" : "0", false});
  plan.structure.push_back({"head.activation", concat(static_cast<std::size_t>(shape.activation)), false});

  for (const char* norm : {"embedding.steps.2", "layers.*.attention_norm", "layers.*.ffn_norm", "head.norm"}) {
    plan.settings[concat(norm, ".epsilon")] = read_epsilon(config, "layer_norm_eps");
    plan.biased_parts.emplace_back(norm);
  }
  plan.settings.insert({{"embedding.tokens.scale", 1},
                        {"layers.*.attention.mask.window", 0},
                        {"layers.*.attention.scale", 1 / std::sqrt(static_cast<double>(shape.heads.width))},
                        {"layers.*.attention.clip", 0},
                        {"layers.*.residual_scale", 1}});
  const BiasKey attention = attention_bias();
  plan.biased_parts.insert(plan.biased_parts.end(), attention.parts.begin(), attention.parts.end());
  plan.biased_parts.insert(plan.biased_parts.end(), {"layers.*.ffn", "head"});
  const Json* classes = config.find("architectures");
  write_bert_names(plan, classes == nullptr || *classes == Json::array({"BertModel"}));
}

}  // namespace gatefold::detail
