// The bert family: BERT, MiniLM, E5 and other sentence encoders.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "../nn/added_positions.hpp"
#include "../nn/attention.hpp"
#include "../nn/block.hpp"
#include "../nn/embedding.hpp"
#include "../nn/embedding_with.hpp"
#include "../nn/encoder.hpp"
#include "../nn/encoder_heads.hpp"
#include "../nn/feed_forward.hpp"
#include "shapes.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../checkpoint/hf/config_writer.hpp"
#include "common/encoder_layers.hpp"
#endif

namespace gatefold {

namespace detail {

template <EncoderShape S, class Positions, class Head>
using BertWith = Encoder<
    EmbeddingWith<Embedding<S.vocabulary, S.width>, TokenTypes<S.token_types, S.width>, Positions, LayerNorm<S.width>>,
    Repeat<S.layers, PostNormBlock<LayerNorm<S.width>, Attention<S.width, S.heads, Bidirectional, NoPositions>,
                                   FFN<S.width, S.hidden, S.activation>>>,
    Identity<S.width>, Head>;

}  // namespace detail

/// Gives the last layer's rows. With `Pooler`, `MaskedLMHead`, `Classifier` or, to label each token, `Linear` as its
/// head, it loads that head too.
template <EncoderShape S, class Head = Identity<S.width>>
using Bert = detail::BertWith<S, LearnedPositions<S.positions, S.width>, Head>;

/// sentence-transformers/all-MiniLM-L6-v2.
using MiniLM_L6 = Bert<EncoderShape{
    .vocabulary = 30522, .width = 384, .layers = 6, .heads = {.query = 12, .kv = 12, .width = 32}, .hidden = 1536}>;

namespace families {

/// How its checkpoints are read and written.
Family bert();

#ifndef GATEFOLD_COMPILED_IO

/// The keys that `read_bert` reads.
inline constexpr std::string_view bert_defaults = R"({
  "vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
  "intermediate_size": 3072, "hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512,
  "type_vocab_size": 2, "position_embedding_type": "absolute", "tie_word_embeddings": true,
  "architectures": null, "eos_token_id": null})";

/// Adds a name. Old files call a norm's tensors gamma and beta.
[[gnu::cold]] inline void name_bert_part(ModelDescription& model, const std::string& ours, const std::string& theirs) {
  model.names.push_back({ours, theirs});
  if (!theirs.ends_with("LayerNorm")) return;
  model.names.push_back({ours + ".weight", theirs + ".gamma"});
  model.names.push_back({ours + ".bias", theirs + ".beta"});
}

/// A model with a head keeps the encoder under `prefix`.
[[gnu::cold]] inline void name_bert(ModelDescription& model, const std::string& prefix, bool bare_first) {
  constexpr detail::LayerTensor names[] = {
      {"embedding.tokens", "embeddings.word_embeddings", "token_embd"},
      {"embedding.steps.0", "embeddings.token_type_embeddings", "token_types"},
      {"embedding.steps.1", "embeddings.position_embeddings", "position_embd"},
      {"embedding.steps.2", "embeddings.LayerNorm", "token_embd_norm"},
      {"layers.*.attention.query", "encoder.layer.*.attention.self.query", "blk.*.attn_q"},
      {"layers.*.attention.key", "encoder.layer.*.attention.self.key", "blk.*.attn_k"},
      {"layers.*.attention.value", "encoder.layer.*.attention.self.value", "blk.*.attn_v"},
      {"layers.*.attention.output", "encoder.layer.*.attention.output.dense", "blk.*.attn_output"},
      {"layers.*.attention_norm", "encoder.layer.*.attention.output.LayerNorm", "blk.*.attn_output_norm"},
      {"layers.*.ffn.up", "encoder.layer.*.intermediate.dense", "blk.*.ffn_up"},
      {"layers.*.ffn.down", "encoder.layer.*.output.dense", "blk.*.ffn_down"},
      {"layers.*.ffn_norm", "encoder.layer.*.output.LayerNorm", "blk.*.layer_output_norm"},
      {"head.dense", "pooler.dense", "cls"},
  };
  for (const std::string& start : {bare_first ? "" : prefix, bare_first ? prefix : ""}) {
    for (const detail::LayerTensor& name : names) name_bert_part(model, name.part, start + name.in_transformers);
    for (const char* spare : {"pooler", "embeddings.position_ids", "embeddings.token_type_ids"})
      model.unused.push_back(start + spare);
  }
  for (const detail::LayerTensor& name : names) model.gguf_names.push_back({name.part, name.in_gguf});
  model.embedding_tensors = {prefix + "embeddings.word_embeddings.weight"};
}

/// Reads the keys of BERT, which RoBERTa has too.
[[gnu::cold]] inline EncoderConfig read_bert(const FamilyConfig& keys) {
  if (keys.text("position_embedding_type", "absolute") != "absolute")
    keys.unsupported("position_embedding_type", "absolute");
  EncoderConfig config(keys, "layer_norm_eps", "hidden_act");
  config.token_types = keys.size("type_vocab_size");
  limit_product(keys, "max_position_embeddings", {config.positions, config.width}, 26);
  limit_product(keys, "type_vocab_size", {config.token_types, config.width}, 24);
  return config;
}

/// BERT with that layer for its positions, and with no names yet.
[[gnu::cold]] inline ModelDescription describe_bert_with(const EncoderConfig& config, std::string_view alias,
                                                         const AnyLayer& positions, Activation head_activation) {
  const LayerNorm<dynamic> norm = make_layer_norm(config.width, config.epsilon);
  const AnyLayer steps[] = {TokenTypes<dynamic, dynamic>(config.token_types, config.width), positions, norm};
  PostNormBlock<LayerNorm<dynamic>, AnyLayer, AnyLayer> block;
  block.attention_norm = block.ffn_norm = norm;
  block.attention = Attention<dynamic, dynamic_heads, Bidirectional, NoPositions>(config.width, config.heads);
  block.ffn = FFN<dynamic, dynamic>(config.width, config.hidden, config.activation);
  EncoderParts parts{.alias = alias,
                     .steps = make_layers(std::size(steps), [&](std::size_t step) { return steps[step]; }),
                     .layers = Repeat<dynamic, AnyLayer>(config.layers, block),
                     .norm = make_identity(config.width),
                     .head_activation = head_activation};
  const bool of_tokens = has_architecture(*config.keys, "ForTokenClassification");
  if (of_tokens || has_architecture(*config.keys, "ForSequenceClassification")) {
    Classifier<dynamic, dynamic> head;
    const std::size_t labels = read_labels(*config.keys);
    head.dense = {config.width, config.width};
    head.output = {config.width, labels};
    parts.classifier = of_tokens ? AnyLayer(head.output) : AnyLayer(head);
    parts.classifier_type = detail::concat(of_tokens ? "Linear<" : "Classifier<", config.width, ", ", labels, ">");
  }
  ModelDescription model = describe_encoder(config, parts);
  if (of_tokens) model.names.push_back({"head", "classifier"});
  model.biased = {"embedding.steps.2",
                  "layers.*.attention_norm",
                  "layers.*.attention.query",
                  "layers.*.attention.key",
                  "layers.*.attention.value",
                  "layers.*.attention.output",
                  "layers.*.ffn_norm",
                  "layers.*.ffn",
                  "head"};
  return model;
}

[[gnu::cold]] inline ModelDescription describe_bert(const FamilyConfig& keys) {
  const EncoderConfig config = read_bert(keys);
  ModelDescription model = describe_bert_with(
      config, "Bert", LearnedPositions<dynamic, dynamic>(config.positions, config.width), config.activation);
  name_bert(model, "bert.", is_bare_encoder(keys));
  name_bert_part(model, "head.output", "classifier");
  name_bert_part(model, "head.transform", "cls.predictions.transform.dense");
  name_bert_part(model, "head.norm", "cls.predictions.transform.LayerNorm");
  name_bert_part(model, "head.bias", "cls.predictions.bias");
  name_bert_part(model, "head.bias", "cls.predictions.decoder.bias");
  model.head_tensor = "cls.predictions.decoder.weight";
  model.unused.insert(model.unused.end(), {"cls.predictions", "cls.seq_relationship"});
  return model;
}

/// Files of RoBERTa and XLM-RoBERTa have this architecture too, with a position table that begins at their first row.
[[gnu::cold]] inline void read_gguf_bert(GgufConfig& file) {
  read_gguf_encoder(file, "layer_norm_eps");
  const std::vector<std::size_t> types = file.shape_of("token_types.weight");
  file.config["type_vocab_size"] = types.size() == 2 ? types.front() : 1;
}

[[gnu::cold]] GATEFOLD_INLINE Family bert() {
  return {
      .name = "bert",
      .architecture = "BertModel",
      .defaults = {bert_defaults},
      .describe = describe_bert,
      .write_config = [](ConfigWriter& out) { write_encoder_class(out, "Bert"); },
      .gguf = {.architecture = "bert", .read = read_gguf_bert},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
