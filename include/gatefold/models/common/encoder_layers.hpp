// Builds an encoder with run-time sizes, and with the head that the loaded type asks for.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "../../checkpoint/hf/config_writer.hpp"
#include "../../nn/embedding_with.hpp"
#include "../../nn/encoder.hpp"
#include "../../nn/encoder_heads.hpp"
#include "decoder_gguf.hpp"
#include "decoder_layers.hpp"

namespace gatefold::families {

/// A `LayerNorm` of that width.
inline LayerNorm<dynamic> make_layer_norm(std::size_t width, double epsilon) {
  LayerNorm<dynamic> norm(width);
  norm.epsilon = epsilon;
  return norm;
}

/// A `PreNormBlock` with copies of that norm.
[[gnu::cold]] inline AnyLayer make_layer_norm_block(const LayerNorm<dynamic>& norm, AnyLayer attention, AnyLayer ffn) {
  PreNormBlock<LayerNorm<dynamic>, AnyLayer, AnyLayer> block;
  block.attention_norm = block.ffn_norm = norm;
  block.attention = std::move(attention);
  block.ffn = std::move(ffn);
  return block;
}

/// The sizes and the epsilon of an encoder, or of a decoder that is built as one.
struct EncoderConfig : EncoderShape {
  const FamilyConfig* keys;  ///< that it was read from
  double epsilon;            ///< of every norm

  /// Reads them, and refuses the keys that would ask for something else.
  [[gnu::cold]] EncoderConfig(const FamilyConfig& config, std::string_view epsilon_key, std::string_view activation_key,
                              bool causal = false)
      : EncoderShape{}, keys(&config), epsilon(read_epsilon(config, epsilon_key)) {
    config.whole.require("is_causal", causal);
    config.whole.require("add_cross_attention", false);
    if (!causal) config.whole.require("is_decoder", false);
    vocabulary = read_vocabulary(config);
    width = config.size("hidden_size");
    layers = read_layers(config, "num_hidden_layers");
    const std::size_t count = config.size("num_attention_heads");
    if (width % count != 0) config.refuse("num_attention_heads", detail::concat("a divisor of the width ", width));
    heads = {count, count, width / count};
    hidden = config.size("intermediate_size");
    positions = config.size("max_position_embeddings");
    activation = read_activation(config, activation_key);
    limit_product(config, "hidden_size", {layers, width}, 24);
  }

  /// That alias with this shape.
  [[gnu::cold]] [[nodiscard]] std::string type_text(std::string_view alias) const {
    return detail::TypeText(alias, "EncoderShape")
        .size("vocabulary", vocabulary)
        .size("width", width)
        .size("layers", layers)
        .heads(heads)
        .size("hidden", hidden)
        .size("positions", positions, EncoderShape{}.positions)
        .size("token_types", token_types, EncoderShape{}.token_types)
        .activation(activation, EncoderShape{}.activation)
        .text();
  }
};

/// What a family chooses of an encoder.
struct EncoderParts {
  std::string_view alias;           ///< the family's template in the namespace gatefold
  Repeat<dynamic, AnyLayer> steps;  ///< after the embedding
  AnyLayer layers;                  ///< a stack
  AnyLayer norm;                    ///< after that
  Activation head_activation;       ///< of a `MaskedLMHead`
  AnyLayer classifier{};            ///< the head of a checkpoint that classifies
  std::string classifier_type{};    ///< its C++ type, which is empty for any other checkpoint
};

/// Whether the config names a class of transformers that ends so, such as "ForSequenceClassification".
inline bool has_architecture(const Config& keys, std::string_view ending) {
  const Json* classes = keys.find("architectures");
  return classes != nullptr && classes->is_array() && classes->size() == 1 && classes->front().is_string() &&
         classes->front().get<std::string>().ends_with(ending);
}

/// How many labels a classifier has.
inline std::size_t read_labels(const FamilyConfig& keys) {
  const std::size_t named = keys.whole.object("id2label").json().size();
  const std::size_t labels = named != 0 ? named : keys.whole.size("num_labels", 2);
  limit_product(keys, "hidden_size", {labels, keys.size("hidden_size")}, 32);
  return labels;
}

/// The layer that changes nothing.
inline AnyLayer make_identity(std::size_t width) { return Identity<dynamic>{{}, Size<dynamic>(width)}; }

/// An encoder whose head is that of `ModelHints::head_kind`, or else the checkpoint's classifier. The family adds the
/// names of the tensors.
[[gnu::cold]] inline ModelDescription describe_encoder(const EncoderConfig& config, const EncoderParts& parts) {
  const auto with = [&]<class Head>(Head head) {
    Encoder<EmbeddingWith<Embedding<dynamic, dynamic>, Repeat<dynamic, AnyLayer>>, AnyLayer, AnyLayer, Head> model;
    model.embedding.tokens = {config.vocabulary, config.width};
    model.embedding.steps.template get<0>() = parts.steps;
    model.layers = parts.layers;
    model.norm = parts.norm;
    model.head = std::move(head);
    return AnyModel(std::move(model));
  };
  const ModelHints& hints = config.keys->hints;
  const bool tied = hints.may_tie && config.keys->flag("tie_word_embeddings", true);
  const bool predicts = hints.head_kind == "MaskedLMHead";
  if (predicts && !tied) fail<MismatchError>("head.tied is 1 in the type, but 0 in the checkpoint");
  const bool classifies = !parts.classifier_type.empty() &&
                          (hints.head_kind.empty() || hints.head_kind == "Classifier" || hints.head_kind == "Linear");
  const auto make = [&] {
    if (classifies) return with(parts.classifier);
    if (hints.head_kind == "Pooler") return with(AnyLayer(Pooler<dynamic>{{}, {config.width, config.width}}));
    if (!predicts) return with(make_identity(config.width));
    MaskedLMHead<dynamic, dynamic> head(config.vocabulary, config.width, parts.head_activation);
    head.norm.epsilon = config.epsilon;
    return with(std::move(head));
  };
  std::string type = config.type_text(parts.alias);
  if (classifies) type.insert(type.size() - 1, ", gatefold::" + parts.classifier_type);
  return {.model = make(), .replaceable_part = predicts || classifies ? "" : "head", .type = type, .tied = tied};
}

/// Whether a config is that of a model without a head, such as `BertModel`.
inline bool is_bare_encoder(const Config& keys) {
  return keys.find("architectures") == nullptr || has_architecture(keys, "Model");
}

/// Names the class of transformers that has the model's head, such as "BertForMaskedLM".
[[gnu::cold]] inline void write_encoder_class(ConfigWriter& out, std::string_view stem) {
  const std::string_view head = out.kind("head");
  const char* ending = head == "MaskedLMHead" ? "ForMaskedLM" : "Model";
  if (head == "Classifier") ending = "ForSequenceClassification";
  if (head == "Linear" && has_architecture({out.config, ""}, "ForTokenClassification"))
    ending = "ForTokenClassification";
  out.config["architectures"] = Json::array({detail::concat(stem, ending)});
}

/// The keys that `EncoderConfig` reads, from a GGUF file.
[[gnu::cold]] inline void read_gguf_encoder(GgufConfig& file, std::string_view epsilon_key) {
  read_gguf_sizes(file);
  file.keys().require(file.key("attention.causal"), false);
  file.require("attention.head_count_kv", file.size("attention.head_count"));
  for (const char* key : {"attention.key_length", "attention.value_length"})
    file.require(key, file.size("embedding_length") / file.size("attention.head_count"));
  file.config["intermediate_size"] = file.size("feed_forward_length");
  file.config["max_position_embeddings"] = file.size("context_length");
  file.config[epsilon_key] = read_gguf_epsilon(file);
}

}  // namespace gatefold::families
