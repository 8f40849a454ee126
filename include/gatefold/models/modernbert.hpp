// The modernbert family.
#pragma once

#include <cstddef>
#include <string>
#include <type_traits>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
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
#include "common/layer_types.hpp"
#endif

namespace gatefold {

namespace families {

/// ModernBERT's first block, whose attention reads the normed embeddings as they are.
template <std::size_t Width, Layer Attn, Layer Ffn>
struct ModernBertFirstBlock : Counted<ModernBertFirstBlock<Width, Attn, Ffn>> {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<ModernBertFirstBlock> traits{.kind = "ModernBertFirstBlock"};

  Attn attention;             ///< the first branch
  LayerNorm<Width> ffn_norm;  ///< of the second
  Ffn ffn;                    ///< the second

  static constexpr void visit(auto& visitor) {
    visitor("attention", &ModernBertFirstBlock::attention);
    visitor("ffn_norm", &ModernBertFirstBlock::ffn_norm);
    visitor("ffn", &ModernBertFirstBlock::ffn);
  }

  [[nodiscard]] Sizes sizes() const { return ffn_norm.sizes(); }

  /// Both branches.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    add_scaled(x, pass.apply(attention, x), 1, y, pass);
    const auto normed = pass.apply(ffn_norm, y);
    add_scaled(y, pass.apply(ffn, normed), 1, y, pass);
  }
};

}  // namespace families

namespace detail {

template <EncoderShape S>
struct ModernBertLayers {
  using Attn = Attention<S.width, S.heads, Bidirectional, Rope>;
  using Ffn = GLU<S.width, S.hidden, S.activation>;
  using First = families::ModernBertFirstBlock<S.width, Attn, Ffn>;
  using Others = Repeat<S.layers == dynamic || S.layers == 1 ? S.layers : S.layers - 1,
                        PreNormBlock<LayerNorm<S.width>, Attn, Ffn>>;
  using type = std::conditional_t<S.layers == 1, Stack<First>, Stack<First, Others>>;
};

}  // namespace detail

/// An encoder with RoPE, gated FFNs and a window in most layers. With `MaskedLMHead<vocabulary, width>` as its head, it
/// loads that head too. It has no use for its shape's `positions` and `token_types`.
template <EncoderShape S, class Head = Identity<S.width>>
using ModernBert = Encoder<EmbeddingWith<Embedding<S.vocabulary, S.width>, LayerNorm<S.width>>,
                           typename detail::ModernBertLayers<S>::type, LayerNorm<S.width>, Head>;

namespace families {

/// How its checkpoints are read and written.
Family modernbert();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline void name_modernbert(ModelDescription& model, bool bare_first) {
  constexpr detail::LayerTensor names[] = {
      {"embedding.tokens", "embeddings.tok_embeddings", "token_embd"},
      {"embedding.steps.0", "embeddings.norm", "token_embd_norm"},
      {"layers.*.attention_norm", "layers.*.attn_norm", "blk.*.attn_norm"},
      {"layers.*.attention.{query,key,value}", "layers.*.attn.Wqkv", "blk.*.attn_qkv"},
      {"layers.*.attention.output", "layers.*.attn.Wo", "blk.*.attn_output"},
      {"layers.*.ffn_norm", "layers.*.mlp_norm", "blk.*.ffn_norm"},
      {"layers.*.ffn.{gate,up}", "layers.*.mlp.Wi", "blk.*.ffn_up"},
      {"layers.*.ffn.down", "layers.*.mlp.Wo", "blk.*.ffn_down"},
      {"norm", "final_norm", "output_norm"},
  };
  for (const auto& [part, in_transformers, in_gguf] : names) {
    for (const char* prefix : {bare_first ? "" : "model.", bare_first ? "model." : ""})
      model.names.push_back({part, detail::concat(prefix, in_transformers)});
    model.gguf_names.push_back({part, in_gguf});
  }
  model.names.insert(model.names.end(), {{"head.transform", "head.dense"},
                                         {"head.output", "classifier"},
                                         {"head.norm", "head.norm"},
                                         {"head.bias", "decoder.bias"}});
  model.unused = {"head", "decoder"};
  model.head_tensor = "decoder.weight";
  model.embedding_tensors = {"model.embeddings.tok_embeddings.weight"};
}

[[gnu::cold]] inline void add_modernbert_classifier(const FamilyConfig& keys, const LayerNorm<dynamic>& norm,
                                                    EncoderParts& parts) {
  const std::string pooling = keys.text("classifier_pooling", "cls");
  if (pooling != "cls" && pooling != "mean") keys.unsupported("classifier_pooling", "cls and mean");
  if (parts.head_activation != Activation::gelu) keys.unsupported("classifier_activation", "gelu");
  const std::size_t width = norm.sizes().input_width;
  const std::size_t labels = read_labels(keys);
  parts.classifier = Classifier<dynamic, dynamic, Activation::gelu, LayerNorm<dynamic>>{
      {}, {width, width}, Activation::gelu, norm, {width, labels}, pooling == "mean"};
  parts.classifier_type = detail::concat("Classifier<", width, ", ", labels,
                                         ", gatefold::Activation::gelu, gatefold::LayerNorm<", width, ">>");
}

[[gnu::cold]] inline ModelDescription describe_modernbert(const FamilyConfig& keys) {
  EncoderConfig config(keys, "norm_eps", "hidden_activation");
  config.positions = EncoderShape{}.positions;
  if (config.heads.width % 2 != 0) keys.refuse("num_attention_heads", "a number that gives heads of an even width");
  const std::size_t period = keys.size("global_attn_every_n_layers");
  const LayerSet global =
      read_layer_set(keys, "layer_types", config.layers, R"(["full_attention"])", R"(["sliding_attention"])",
                     [&](std::size_t layer) { return layer % period == 0; });
  const Rope ropes[] = {read_rope(rope_keys_for(keys, "sliding_attention", "local_rope_theta", true)),
                        read_rope(rope_keys_for(keys, "full_attention", "global_rope_theta", true))};
  const LayerNorm<dynamic> norm = make_layer_norm(config.width, config.epsilon);
  const auto make_block = [&](std::size_t layer) -> AnyLayer {
    Attention<dynamic, dynamic_heads, Bidirectional, Rope> attention(config.width, config.heads);
    attention.positions = ropes[global.contains(layer) ? 1 : 0];
    attention.mask.window = global.contains(layer) ? 0 : keys.size("local_attention") / 2 + 1;
    const AnyLayer ffn = make_glu(config.width, config.hidden, config.activation);
    if (layer == 0) return ModernBertFirstBlock<dynamic, AnyLayer, AnyLayer>{{}, attention, norm, ffn};
    return make_layer_norm_block(norm, attention, ffn);
  };
  EncoderParts parts{.alias = "ModernBert",
                     .steps = Repeat<dynamic, AnyLayer>(1, norm),
                     .layers = make_layers(config.layers, make_block),
                     .norm = norm,
                     .head_activation = read_activation(keys, "classifier_activation")};
  if (has_architecture(keys, "ForSequenceClassification")) add_modernbert_classifier(keys, norm, parts);
  ModelDescription model = describe_encoder(config, parts);
  model.biased = {"head.output"};
  if (keys.hints.head_kind == "MaskedLMHead") keys.require("decoder_bias", true);
  name_modernbert(model, keys.hints.head_kind != "MaskedLMHead" && is_bare_encoder(keys));
  return model;
}

[[gnu::cold]] inline void read_gguf_modernbert(GgufConfig& file) {
  read_gguf_encoder(file, "norm_eps");
  const Config& keys = file.keys();
  keys.require(file.key("rope.scaling.type"), "none");
  file.config["global_rope_theta"] = keys.positive(file.key("rope.freq_base"), 10000);
  file.config["local_rope_theta"] = keys.positive(file.key("rope.freq_base_swa"), 10000);
  file.config["hidden_activation"] = keys.text(file.key("hidden_activation"), "gelu");
  const std::size_t window = file.size_or("attention.sliding_window", 0);
  if (window != 0) file.config["local_attention"] = window;
  read_gguf_windows(file, window != 0 ? 3 : 1, true);
}

[[gnu::cold]] GATEFOLD_INLINE Family modernbert() {
  return {
      .name = "modernbert",
      .architecture = "ModernBertModel",
      .defaults = {R"({"vocab_size": 50368, "hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22,
        "num_attention_heads": 12, "hidden_activation": "gelu", "max_position_embeddings": 8192, "norm_eps": 1e-5,
        "norm_bias": false, "attention_bias": false, "mlp_bias": false, "classifier_bias": false, "decoder_bias": true,
        "classifier_activation": "gelu", "layer_types": null, "global_attn_every_n_layers": 3, "local_attention": 128,
        "rope_parameters": null, "rope_scaling": null, "global_rope_theta": 160000, "local_rope_theta": 10000,
        "tie_word_embeddings": true, "eos_token_id": 50282, "architectures": null, "classifier_pooling": "cls"})"},
      .biases = {{"attention_bias", attention_bias().parts, "blk.*.attn_qkv.bias"},
                 {"mlp_bias", {"layers.*.ffn"}, "blk.*.ffn_up.bias"},
                 {"classifier_bias", {"head.transform", "head.dense"}},
                 {"norm_bias",
                  {"embedding.steps.0", "layers.*.attention_norm", "layers.*.ffn_norm", "head.norm", "norm"},
                  "output_norm.bias"}},
      .describe = describe_modernbert,
      .write_config = [](ConfigWriter& out) { write_encoder_class(out, "ModernBert"); },
      .gguf = {.architecture = "modern-bert", .read = read_gguf_modernbert},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
