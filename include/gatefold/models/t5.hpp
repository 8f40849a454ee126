// The t5 family: T5, T5 1.1 and Flan-T5.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "../nn/attention.hpp"
#include "../nn/block.hpp"
#include "../nn/embedding.hpp"
#include "../nn/encoder_decoder.hpp"
#include "../nn/feed_forward.hpp"
#include "../nn/relative_bias.hpp"
#include "common/layer_pattern.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_layers.hpp"
#endif

namespace gatefold {
namespace detail {

template <EncoderDecoderShape S>
using T5Ffn = std::conditional_t<S.gated, GLU<S.width, S.hidden, S.activation>, FFN<S.width, S.hidden, S.activation>>;

template <EncoderDecoderShape S, class M, class CrossAttn>
struct T5Block {
  template <class Ffn>
  using type = PreNormBlock<RMSNorm<S.width>, Attention<S.width, S.heads, M, RelativeBias<S.heads.query, S.buckets>>,
                            Ffn, CrossAttn>;
};

template <EncoderDecoderShape S, class Ffn>
struct CheckedT5 {
  static_assert(
      requires { &Ffn::router; } || S.experts == 0, "gatefold: this family has no use for the shape's experts");

  using type = EncoderDecoder<
      Encoder<std::conditional_t<S.separate_embeddings, Embedding<S.vocabulary, S.width>, SharedEmbedding>,
              typename MixedLayers<S.encoder_layers, S.dense_encoder_layers,
                                   T5Block<S, Bidirectional, NoLayer>::template type, T5Ffn<S>, Ffn>::type,
              RMSNorm<S.width>>,
      Decoder<Embedding<S.vocabulary, S.width>,
              typename MixedLayers<S.decoder_layers, S.dense_decoder_layers,
                                   T5Block<S, Causal, CrossAttention<S.width, S.heads>>::template type, T5Ffn<S>,
                                   Ffn>::type,
              RMSNorm<S.width>, HeadOf<S.tied, S.width, S.vocabulary>>>;
};

template <EncoderDecoderShape S, class Ffn>
using T5Of = typename CheckedT5<S, Ffn>::type;

}  // namespace detail

/// An encoder and a decoder with one embedding, RMSNorm, and relative positions.
template <EncoderDecoderShape S>
using T5 = detail::T5Of<S, detail::T5Ffn<S>>;

/// google-t5/t5-small.
using T5Small = T5<EncoderDecoderShape{.vocabulary = 32128,
                                       .width = 512,
                                       .encoder_layers = 6,
                                       .decoder_layers = 6,
                                       .heads = {.query = 8, .kv = 8, .width = 64},
                                       .hidden = 2048,
                                       .tied = true}>;

/// google/flan-t5-small.
using FlanT5Small = T5<EncoderDecoderShape{.vocabulary = 32128,
                                           .width = 512,
                                           .encoder_layers = 8,
                                           .decoder_layers = 8,
                                           .heads = {.query = 6, .kv = 6, .width = 64},
                                           .hidden = 1024,
                                           .activation = Activation::gelu_tanh,
                                           .gated = true}>;

namespace families {

/// How its checkpoints are read and written.
Family t5();

#ifndef GATEFOLD_COMPILED_IO

/// The keys that `T5Config` reads.
inline constexpr std::string_view t5_defaults = R"({
  "vocab_size": 32128, "d_model": 512, "d_kv": 64, "d_ff": 2048, "num_layers": 6, "num_decoder_layers": null,
  "num_heads": 8, "relative_attention_num_buckets": 32, "relative_attention_max_distance": 128,
  "layer_norm_epsilon": 1e-6, "dense_act_fn": null, "tie_word_embeddings": true, "eos_token_id": 1})";

/// The sizes and settings of a model that is built as T5 is.
struct T5Config : EncoderDecoderShape {
  double epsilon;            ///< of the norms
  std::size_t max_distance;  ///< of the relative positions
  bool scaled;               ///< whether the logits are divided by the root of the width

  /// Reads them, and refuses the keys that would ask for something else.
  [[gnu::cold]] explicit T5Config(const FamilyConfig& keys)
      : EncoderDecoderShape{},
        epsilon(read_epsilon(keys, "layer_norm_epsilon")),
        max_distance(keys.size("relative_attention_max_distance")),
        scaled(keys.flag("scale_decoder_outputs", keys.flag("tie_word_embeddings", true))) {
    refuse_unsupported(keys);
    vocabulary = read_vocabulary(keys);
    width = keys.size("d_model");
    encoder_layers = read_layers(keys, "num_layers");
    decoder_layers = read_layers(keys, "num_decoder_layers", encoder_layers);
    heads = {keys.size("num_heads"), keys.size("num_heads"), keys.size("d_kv")};
    hidden = keys.size("d_ff");
    // transformers 5 calls every T5 tied. Without weights to compare, one that does not scale has a head of its own.
    tied = keys.hints.may_tie && keys.flag("tie_word_embeddings", true) && (keys.hints.has_weights || scaled);
    buckets = keys.size("relative_attention_num_buckets", 32, 4);
    if (max_distance <= buckets / 2 || max_distance > detail::max_reach)
      keys.refuse("relative_attention_max_distance",
                  detail::concat("from ", buckets / 2 + 1, " to ", +detail::max_reach));
    limit_product(keys, "d_model", {encoder_layers + decoder_layers, width}, 24);
    limit_product(keys, "num_heads", {encoder_layers + decoder_layers, heads.query, buckets}, 24);

    constexpr std::string_view prefix = "gated-";
    const std::string network = keys.text("feed_forward_proj", "relu");
    gated = keys.flag("is_gated_act", network.starts_with(prefix));
    const std::string usual =
        network == "gated-gelu" ? "gelu_new" : network.substr(network.starts_with(prefix) ? prefix.size() : 0);
    activation = activation_named(keys.text("dense_act_fn", usual), keys,
                                  keys.find("dense_act_fn") != nullptr ? "dense_act_fn" : "feed_forward_proj");
  }

 private:
  [[gnu::cold]] static void refuse_unsupported(const FamilyConfig& keys) {
    const Config& whole = keys.whole;
    if (whole.find("is_causal") != nullptr) whole.unsupported("is_causal");  // it would hold for both halves
    whole.require("is_encoder_decoder", true);
    // transformers also takes these sizes under the names that they have in other families.
    for (const auto& [alias, key] : {std::pair{"hidden_size", "d_model"},
                                     {"num_attention_heads", "num_heads"},
                                     {"num_hidden_layers", "num_layers"},
                                     {"head_dim", "d_kv"}}) {
      if (whole.size(alias, keys.size(key)) != keys.size(key)) whole.refuse(alias, detail::concat("the same as ", key));
    }
  }
};

/// A dense layer's FFN.
[[gnu::cold]] inline AnyLayer make_t5_ffn(const T5Config& config) {
  if (!config.gated) return FFN<dynamic, dynamic>(config.width, config.hidden, config.activation);
  if (config.activation == Activation::silu) return SwiGLU<dynamic, dynamic>(config.width, config.hidden);
  return GLU<dynamic, dynamic, Activation::gelu_tanh>(config.width, config.hidden, config.activation);
}

/// Makes the FFN of a layer of the encoder or the decoder.
using MakeT5Ffn = FunctionRef<AnyLayer(bool decoder, std::size_t layer)>;

template <class M, class CrossAttn>
[[gnu::cold]] auto make_t5_layers(const T5Config& config, MakeT5Ffn make_ffn) {
  constexpr bool decoder = M::role == AttentionRole::causal;
  using Block = PreNormBlock<RMSNorm<dynamic>, Attention<dynamic, dynamic_heads, M, RelativeBias<dynamic, dynamic>>,
                             AnyLayer, CrossAttn>;
  Block block;
  block.attention_norm = block.ffn_norm = make_rms_norm(config.width, config.epsilon);
  block.attention = {config.width, config.heads};
  block.attention.scale = 1;
  block.attention.positions = {config.heads.query, config.buckets};
  block.attention.positions.max_distance = config.max_distance;
  if constexpr (decoder) {
    block.cross_norm = block.ffn_norm;
    block.cross_attention = {config.width, config.heads};
    block.cross_attention.scale = 1;
  }
  Repeat<dynamic, Block> layers(decoder ? config.decoder_layers : config.encoder_layers, block);
  for (std::size_t index = 0; Block & layer : layers) layer.ffn = make_ffn(decoder, index++);
  return layers;
}

template <class Embed, class Head>
[[gnu::cold]] AnyModel make_t5(const T5Config& config, MakeT5Ffn make_ffn, Embed embedding, Head head) {
  const RMSNorm<dynamic> norm = make_rms_norm(config.width, config.epsilon);
  auto reads = make_t5_layers<Bidirectional, NoLayer>(config, make_ffn);
  auto writes = detail::make_decoder(
      config.vocabulary, make_t5_layers<Causal, CrossAttention<dynamic, dynamic_heads>>(config, make_ffn), norm, head);
  EncoderDecoder<Encoder<Embed, decltype(reads), RMSNorm<dynamic>>, decltype(writes)> model;
  model.encoder.embedding = std::move(embedding);
  model.encoder.layers = std::move(reads);
  model.encoder.norm = norm;
  model.encoder.head.width = Size<dynamic>(config.width);
  model.decoder = std::move(writes);
  model.decoder.logit_divisor = config.scaled ? std::sqrt(static_cast<double>(config.width)) : 1;
  return AnyModel(std::move(model));
}

[[gnu::cold]] inline void name_t5_half(std::vector<TensorName>& names, const T5Config& config, bool decoder) {
  const std::string side = decoder ? "decoder" : "encoder";
  const auto add = [&](const std::string& ours, const std::string& theirs) {
    names.push_back({detail::concat(side, ".layers.*.", ours), detail::concat(side, ".block.*.layer.", theirs)});
  };
  for (const char* matrix : {"query", "key", "value", "output"}) {
    const std::string_view letter(matrix, 1);
    add(detail::concat("attention.", matrix), detail::concat("0.SelfAttention.", letter));
    add(detail::concat("cross_attention.", matrix), detail::concat("1.EncDecAttention.", letter));
  }
  add("attention_norm", "0.layer_norm");
  add("cross_norm", "1.layer_norm");
  const std::string last = decoder ? "2." : "1.";
  const std::string ffn = last + (config.experts != 0 ? "mlp." : "DenseReluDense.");
  add("ffn_norm", last + "layer_norm");
  add("ffn.gate", ffn + "wi_0");
  add("ffn.up", ffn + (config.gated ? "wi_1" : "wi"));
  add("ffn.down", ffn + "wo");
  add("ffn.router.base", ffn + "router.classifier");
  add("ffn.router", ffn + "router.classifier");  // for a router of the user's
  add("ffn.experts.*.up", ffn + "experts.expert_*.wi");
  add("ffn.experts.*.down", ffn + "experts.expert_*.wo");
  names.push_back({.parameter = side + ".layers.*.attention.positions",
                   .tensor = side + ".block.0.layer.0.SelfAttention.relative_attention_bias",
                   .rows_apart = 0});
  names.push_back({side + ".norm", side + ".final_layer_norm"});
}

/// Names all tensors but those of the embeddings and the head.
[[gnu::cold]] inline ModelDescription name_t5(AnyModel built, const T5Config& config, std::string_view alias) {
  ModelDescription model{.model = std::move(built),
                         .unused = {"decoder.block.0.layer.1.EncDecAttention.relative_attention_bias"},  // never used
                         .type = detail::TypeText(alias, "EncoderDecoderShape")
                                     .size("vocabulary", config.vocabulary)
                                     .size("width", config.width)
                                     .size("encoder_layers", config.encoder_layers)
                                     .size("decoder_layers", config.decoder_layers)
                                     .heads(config.heads)
                                     .size("hidden", config.hidden)
                                     .size("buckets", config.buckets, EncoderDecoderShape{}.buckets)
                                     .activation(config.activation, EncoderDecoderShape{}.activation)
                                     .flag("gated", config.gated)
                                     .flag("tied", config.tied)
                                     .flag("separate_embeddings", config.separate_embeddings)
                                     .size("experts", config.experts)
                                     .layers("dense_encoder_layers", config.dense_encoder_layers)
                                     .layers("dense_decoder_layers", config.dense_decoder_layers)
                                     .text(),
                         .tied = config.tied};
  for (const bool decoder : {false, true}) name_t5_half(model.names, config, decoder);
  return model;
}

/// A model whose encoder shares the decoder's embedding.
[[gnu::cold]] inline ModelDescription describe_t5(const T5Config& config, std::string_view alias, MakeT5Ffn make_ffn) {
  const Linear<dynamic, dynamic> head(config.width, config.vocabulary);
  ModelDescription model = name_t5(config.tied ? make_t5(config, make_ffn, SharedEmbedding(), TiedHead())
                                               : make_t5(config, make_ffn, SharedEmbedding(), head),
                                   config, alias);
  model.name_embedding("decoder.embedding", "decoder.head",
                       {"shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"});
  return model;
}

[[gnu::cold]] GATEFOLD_INLINE Family t5() {
  return {
      .name = "t5",
      .architecture = "T5ForConditionalGeneration",
      .defaults = {t5_defaults,
                   R"({"feed_forward_proj": "relu", "is_gated_act": null, "scale_decoder_outputs": null})"},
      .describe =
          [](const FamilyConfig& keys) {
            const T5Config config(keys);
            return describe_t5(config, "T5", [&](bool, std::size_t) { return make_t5_ffn(config); });
          },
  };
}

#endif

}  // namespace families
}  // namespace gatefold
