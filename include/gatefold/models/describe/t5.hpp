// Describes the encoder-decoders of T5's lineage: RMSNorm before each branch, and relative positions.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "keys.hpp"

namespace gatefold::detail {

inline constexpr std::string_view t5_defaults = R"({
  "vocab_size": 32128, "d_model": 512, "d_kv": 64, "d_ff": 2048, "num_layers": 6, "num_decoder_layers": null,
  "num_heads": 8, "relative_attention_num_buckets": 32, "relative_attention_max_distance": 128,
  "layer_norm_epsilon": 1e-6, "dense_act_fn": null, "tie_word_embeddings": true, "eos_token_id": 1})";

template <class = void>
class T5Description {
 public:
  T5Description(Blueprint& blueprint, const Config& whole)
      : plan_(blueprint), config_(known_keys(whole, defaults_of(blueprint.family, t5_defaults))) {
    refuse_unsupported(whole);
    read_shape();
    if (config_.json().contains("num_experts")) read_experts();
    plan_.type = TypeText(plan_.family.alias, "EncoderDecoderShape")
                     .size("vocabulary", shape_.vocabulary)
                     .size("width", shape_.width)
                     .size("encoder_layers", shape_.encoder_layers)
                     .size("decoder_layers", shape_.decoder_layers)
                     .heads(shape_.heads)
                     .size("hidden", shape_.hidden)
                     .size("buckets", shape_.buckets, EncoderDecoderShape{}.buckets)
                     .activation(shape_.activation, EncoderDecoderShape{}.activation)
                     .flag("gated", shape_.gated)
                     .flag("tied", shape_.tied)
                     .flag("separate_embeddings", shape_.separate_embeddings)
                     .size("experts", shape_.experts)
                     .layers("dense_encoder_layers", shape_.dense_encoder_layers)
                     .layers("dense_decoder_layers", shape_.dense_decoder_layers)
                     .text();
    plan_.part("", "EncoderDecoder");
    plan_.part("encoder", "Encoder");
    plan_.part("encoder.embedding", shape_.separate_embeddings ? "Embedding" : "SharedEmbedding");
    plan_.part("encoder.head", "Identity");
    plan_.part("decoder", "Decoder");
    plan_.part("decoder.embedding", "Embedding", {{"vocabulary", shape_.vocabulary}, {"width", shape_.width}});
    for (const bool decoder : {false, true}) {
      write_structure(decoder);
      write_settings(decoder ? "decoder" : "encoder");
      write_names(decoder);
    }
    write_embeddings();
    plan_.unused.emplace_back("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias");  // never used

    const bool scaled = config_.flag("scale_decoder_outputs", config_.flag("tie_word_embeddings", true));
    plan_.settings["decoder.logit_divisor"] = scaled ? std::sqrt(static_cast<double>(shape_.width)) : 1;
    plan_.settings["encoder.embedding.scale"] = plan_.settings["decoder.embedding.scale"] = 1;
  }

 private:
  [[gnu::cold]] void refuse_unsupported(const Config& whole) const {
    if (whole.find("is_causal") != nullptr) whole.unsupported("is_causal");  // it would hold for both halves
    whole.require("is_encoder_decoder", true);
    // transformers also takes these sizes under the names that they have in other families.
    for (const auto& [alias, key] : {std::pair{"hidden_size", "d_model"},
                                     {"num_attention_heads", "num_heads"},
                                     {"num_hidden_layers", "num_layers"},
                                     {"head_dim", "d_kv"}}) {
      if (whole.size(alias, config_.size(key)) != config_.size(key)) whole.refuse(alias, concat("the same as ", key));
    }
  }

  [[gnu::cold]] void read_shape() {
    const std::size_t heads = config_.size("num_heads");
    shape_.vocabulary = read_vocabulary(config_);
    shape_.width = config_.size("d_model");
    shape_.encoder_layers = read_layers(config_, "num_layers");
    shape_.decoder_layers = read_layers(config_, "num_decoder_layers", shape_.encoder_layers);
    shape_.heads = {heads, heads, config_.size("d_kv")};
    shape_.hidden = config_.size("d_ff");
    shape_.tied = plan_.tied = plan_.tied && config_.flag("tie_word_embeddings", true);
    shape_.buckets = config_.size("relative_attention_num_buckets", 32, 4);
    if (const std::size_t far = config_.size("relative_attention_max_distance");
        far <= shape_.buckets / 2 || far > max_reach) {
      config_.refuse("relative_attention_max_distance", concat("from ", shape_.buckets / 2 + 1, " to ", +max_reach));
    }

    constexpr std::string_view prefix = "gated-";
    const std::string network = config_.text("feed_forward_proj", "relu");
    shape_.gated = config_.flag("is_gated_act", network.starts_with(prefix));
    std::string activation = network.substr(network.starts_with(prefix) ? prefix.size() : 0);
    if (network == "gated-gelu") activation = "gelu_new";
    const char* key = config_.find("dense_act_fn") != nullptr ? "dense_act_fn" : "feed_forward_proj";
    shape_.activation = activation_named(config_.text("dense_act_fn", activation), config_, key);
  }

  [[gnu::cold]] void read_experts() {
    if (config_.text("router_dtype", "float32") != "float32") config_.unsupported("router_dtype", "float32");
    shape_.experts = config_.size("num_experts");
    shape_.separate_embeddings = !config_.flag("tie_word_embeddings", true);  // as transformers 5 has it for Switch
    const auto dense = [this](std::string_view side, std::size_t layers) {
      const std::size_t sparse = config_.size(concat("num_sparse_", side, "_layers"), 0, 0);
      const std::size_t step = config_.size(concat(side, "_sparse_step"), sparse != 0 ? layers / sparse : layers, 0);
      LayerSet set;
      for (std::size_t layer = 0; layer < layers; ++layer) {
        if (step == 0 || (step != 1 && layer % step != 1)) set.insert(layer);
      }
      return set;
    };
    shape_.dense_encoder_layers = dense("encoder", shape_.encoder_layers);
    shape_.dense_decoder_layers = dense("decoder", shape_.decoder_layers);
  }

  [[gnu::cold]] void write_embeddings() {
    const std::string shared = "shared.weight";
    const std::string of_encoder = "encoder.embed_tokens.weight";
    const std::string of_decoder = "decoder.embed_tokens.weight";
    if (!shape_.separate_embeddings)
      return plan_.head("decoder.head", "decoder.embedding", {shared, of_encoder, of_decoder});
    plan_.head("decoder.head", "decoder.embedding", {of_decoder});
    plan_.names.insert(plan_.names.end(), {{"encoder.embedding.weight", of_encoder},
                                           {"encoder.embedding.weight", shared},
                                           {"decoder.embedding.weight", shared}});
    plan_.unused.push_back(shared);
  }

  [[gnu::cold]] void write_structure(bool decoder) {
    const std::string side = decoder ? "decoder" : "encoder";
    const std::size_t layers = decoder ? shape_.decoder_layers : shape_.encoder_layers;
    plan_.part(side + ".layers", "Stack", {{"depth", layers}});
    for (std::size_t layer = 0; layer < layers; ++layer) {
      const std::string block = concat(side, ".layers.", layer);
      plan_.part(block, "PreNormBlock");
      plan_.part(block + ".attention_norm", "RMSNorm");
      plan_.attention(block + ".attention", shape_.heads, decoder ? "Causal" : "Bidirectional", "RelativeBias");
      plan_.structure.push_back({block + ".attention.positions.buckets", concat(shape_.buckets)});
      if (decoder) plan_.attention(block + ".cross_attention", shape_.heads, "Cross", "NoPositions");
      const LayerSet& dense = decoder ? shape_.dense_decoder_layers : shape_.dense_encoder_layers;
      const bool sparse = shape_.experts != 0 && !dense.contains(layer);
      if (sparse) {
        plan_.part(block + ".ffn", "MoE", {{"expert_count", shape_.experts}});
        plan_.part(block + ".ffn.router", "CapacityRouter");
        plan_.part(block + ".ffn.router.base", "TopKRouter", {{"top_k", 1}});
      }
      plan_.network(block + (sparse ? ".ffn.experts.0" : ".ffn"), shape_.gated, shape_.hidden, shape_.activation);
    }
    plan_.part(side + ".norm", "RMSNorm");
  }

  [[gnu::cold]] void write_settings(const std::string& side) {
    const double epsilon = read_epsilon(config_, "layer_norm_epsilon");
    plan_.settings[side + ".norm.epsilon"] = epsilon;
    const std::pair<const char*, double> in_layers[] = {
        {"attention_norm.epsilon", epsilon},
        {"cross_norm.epsilon", epsilon},
        {"ffn_norm.epsilon", epsilon},
        {"attention.scale", 1},
        {"attention.clip", 0},
        {"attention.mask.window", 0},
        {"attention.positions.max_distance", config_.number("relative_attention_max_distance", 0)},
        {"cross_attention.scale", 1},
        {"cross_attention.clip", 0},
        {"ffn.router.capacity", static_cast<double>(config_.size("expert_capacity", 0, 0))},
        {"ffn.router.base.renormalize", 0},
        {"residual_scale", 1},
    };
    for (const auto& [name, value] : in_layers) plan_.settings[concat(side, ".layers.*.", name)] = value;
    if (config_.flag("router_bias")) plan_.biased_parts.push_back(side + ".layers.*.ffn.router");
  }

  [[gnu::cold]] void write_names(bool decoder) {
    const std::string side = decoder ? "decoder" : "encoder";
    const auto add = [&](const std::string& ours, const std::string& theirs) {
      plan_.names.push_back({concat(side, ".layers.*.", ours), concat(side, ".block.*.layer.", theirs)});
    };
    for (const char* matrix : {"query", "key", "value", "output"}) {
      const std::string_view letter(matrix, 1);
      add(concat("attention.", matrix), concat("0.SelfAttention.", letter));
      add(concat("cross_attention.", matrix), concat("1.EncDecAttention.", letter));
    }
    add("attention_norm", "0.layer_norm");
    add("cross_norm", "1.layer_norm");
    const std::string last = decoder ? "2." : "1.";
    const std::string ffn = last + (shape_.experts != 0 ? "mlp." : "DenseReluDense.");
    add("ffn_norm", last + "layer_norm");
    add("ffn.gate", ffn + "wi_0");
    add("ffn.up", ffn + (shape_.gated ? "wi_1" : "wi"));
    add("ffn.down", ffn + "wo");
    add("ffn.router.base", ffn + "router.classifier");
    add("ffn.router", ffn + "router.classifier");  // for a router of the user's
    add("ffn.experts.*.up", ffn + "experts.expert_*.wi");
    add("ffn.experts.*.down", ffn + "experts.expert_*.wo");
    plan_.names.push_back({.parameter = side + ".layers.*.attention.positions",
                           .tensor = side + ".block.0.layer.0.SelfAttention.relative_attention_bias",
                           .rows_apart = 0});
    plan_.names.push_back({side + ".norm", side + ".final_layer_norm"});
  }

  Blueprint& plan_;
  Config config_;
  EncoderDecoderShape shape_{};
};

}  // namespace gatefold::detail
