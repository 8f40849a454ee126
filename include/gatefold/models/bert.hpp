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
#include "common/keys.hpp"
#include "common/type_text.hpp"
#endif

namespace gatefold {

/// Gives the last layer's rows. With `Pooler<width>` or `MaskedLMHead<vocabulary, width>` as its head, it loads that
/// head too.
template <EncoderShape S, class Head = Identity<S.width>>
using Bert =
    Encoder<EmbeddingWith<Embedding<S.vocabulary, S.width>, TokenTypes<S.token_types, S.width>,
                          LearnedPositions<S.positions, S.width>, LayerNorm<S.width>>,
            Repeat<S.layers, PostNormBlock<LayerNorm<S.width>, Attention<S.width, S.heads, Bidirectional, NoPositions>,
                                           FFN<S.width, S.hidden, S.activation>>>,
            Identity<S.width>, Head>;

/// sentence-transformers/all-MiniLM-L6-v2.
using MiniLM_L6 = Bert<EncoderShape{
    .vocabulary = 30522, .width = 384, .layers = 6, .heads = {.query = 12, .kv = 12, .width = 32}, .hidden = 1536}>;

namespace families {

/// How its checkpoints are read and written.
Family bert();

#ifndef GATEFOLD_COMPILED_IO

/// A model with a head keeps the encoder under "bert". Old files name a norm's tensors gamma and beta.
[[gnu::cold]] inline void name_bert(ModelDescription& model, bool bare_first) {
  const auto add = [&](const std::string& ours, const std::string& theirs) {
    model.names.push_back({ours, theirs});
    if (!theirs.ends_with("LayerNorm")) return;
    model.names.push_back({ours + ".weight", theirs + ".gamma"});
    model.names.push_back({ours + ".bias", theirs + ".beta"});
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
    for (const auto& [ours, theirs] : names) add(ours, detail::concat(prefix, theirs));
    for (const char* spare : {"pooler", "embeddings.position_ids", "embeddings.token_type_ids"}) {
      model.unused.push_back(detail::concat(prefix, spare));
    }
  }
  add("head.transform", "cls.predictions.transform.dense");
  add("head.norm", "cls.predictions.transform.LayerNorm");
  add("head.bias", "cls.predictions.bias");
  add("head.bias", "cls.predictions.decoder.bias");
  model.unused.emplace_back("cls");
}

/// The sizes and the epsilon.
struct BertConfig : EncoderShape {
  double epsilon;  ///< of every norm

  /// Reads them, and refuses the keys that would ask for something else.
  [[gnu::cold]] explicit BertConfig(const FamilyConfig& keys)
      : EncoderShape{}, epsilon(read_epsilon(keys, "layer_norm_eps")) {
    if (keys.text("position_embedding_type", "absolute") != "absolute")
      keys.unsupported("position_embedding_type", "absolute");
    for (const char* key : {"is_decoder", "is_causal", "add_cross_attention"}) {
      if (keys.whole.flag(key)) keys.whole.unsupported(key);
    }
    vocabulary = read_vocabulary(keys);
    width = keys.size("hidden_size");
    layers = read_layers(keys, "num_hidden_layers");
    const std::size_t count = keys.size("num_attention_heads");
    if (width % count != 0) keys.refuse("num_attention_heads", detail::concat("a divisor of the width ", width));
    heads = {count, count, width / count};
    hidden = keys.size("intermediate_size");
    positions = keys.size("max_position_embeddings");
    token_types = keys.size("type_vocab_size");
    activation = activation_named(keys.text("hidden_act", ""), keys, "hidden_act");
    limit_product(keys, "hidden_size", {layers, width}, 24);
    limit_product(keys, "max_position_embeddings", {positions, width}, 26);
    limit_product(keys, "type_vocab_size", {token_types, width}, 24);
  }
};

template <class Head>
[[gnu::cold]] AnyModel make_bert(const BertConfig& config, Head head) {
  constexpr EncoderShape shape{dynamic, dynamic, dynamic, {dynamic, dynamic, dynamic}, dynamic, dynamic, dynamic};
  LayerNorm<dynamic> norm(config.width);
  norm.epsilon = config.epsilon;
  Bert<shape, Head> model;
  model.embedding.tokens = {config.vocabulary, config.width};
  model.embedding.steps.template get<0>() = {config.token_types, config.width};
  model.embedding.steps.template get<1>() = {config.positions, config.width};
  model.embedding.steps.template get<2>() = norm;
  model.layers = {config.layers, {}};
  for (auto& block : model.layers) {
    block.attention_norm = block.ffn_norm = norm;
    block.attention = {config.width, config.heads};
    block.ffn = {config.width, config.hidden, config.activation};
  }
  model.norm.width = Size<dynamic>(config.width);
  model.head = std::move(head);
  return AnyModel(std::move(model));
}

/// The head is the type's own choice.
[[gnu::cold]] inline AnyModel make_bert_with_head(const BertConfig& config, std::string_view kind) {
  if (kind == "Pooler") return make_bert(config, Pooler<dynamic>{{}, {config.width, config.width}});
  if (kind != "MaskedLMHead") return make_bert(config, Identity<dynamic>{{}, Size<dynamic>(config.width)});
  MaskedLMHead<dynamic, dynamic> head(config.vocabulary, config.width, config.activation);
  head.norm.epsilon = config.epsilon;
  return make_bert(config, std::move(head));
}

[[gnu::cold]] inline ModelDescription describe_bert(const FamilyConfig& keys) {
  const BertConfig config(keys);
  const bool tied = keys.hints.may_tie && keys.flag("tie_word_embeddings", true);
  const bool predicts = keys.hints.head_kind == "MaskedLMHead";
  if (predicts && !tied) fail<MismatchError>("head.tied is 1 in the type, but 0 in the checkpoint");
  ModelDescription model{
      .model = make_bert_with_head(config, keys.hints.head_kind),
      .biased = {"embedding.steps.2", "layers.*.attention_norm", "layers.*.attention.query", "layers.*.attention.key",
                 "layers.*.attention.value", "layers.*.attention.output", "layers.*.ffn_norm", "layers.*.ffn", "head"},
      .replaceable_part = predicts ? "" : "head",
      .type = detail::TypeText("Bert", "EncoderShape")
                  .size("vocabulary", config.vocabulary)
                  .size("width", config.width)
                  .size("layers", config.layers)
                  .heads(config.heads)
                  .size("hidden", config.hidden)
                  .size("positions", config.positions, EncoderShape{}.positions)
                  .size("token_types", config.token_types, EncoderShape{}.token_types)
                  .activation(config.activation, EncoderShape{}.activation)
                  .text(),
      .tied = tied,
      .head_tensor = "cls.predictions.decoder.weight",
      .embedding_tensors = {"bert.embeddings.word_embeddings.weight"}};
  const Json* classes = keys.find("architectures");
  name_bert(model, classes == nullptr || *classes == Json::array({"BertModel"}));
  return model;
}

[[gnu::cold]] GATEFOLD_INLINE Family bert() {
  return {
      .name = "bert",
      .architecture = "BertModel",
      .defaults = {R"({
  "vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
  "intermediate_size": 3072, "hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512,
  "type_vocab_size": 2, "position_embedding_type": "absolute", "tie_word_embeddings": true,
  "architectures": null, "eos_token_id": null})"},
      .describe = describe_bert,
      .write_config =
          [](ConfigWriter& out) {
            out.config["architectures"] =
                Json::array({out.kind("head") == "MaskedLMHead" ? "BertForMaskedLM" : "BertModel"});
          },
  };
}

#endif

}  // namespace families
}  // namespace gatefold
