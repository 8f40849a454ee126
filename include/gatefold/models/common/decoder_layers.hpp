// Builds the layers of a decoder from its config, with run-time sizes, and names their tensors.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../module/any_layer.hpp"
#include "decoder_config.hpp"
#include "decoder_types.hpp"
#include "type_text.hpp"

namespace gatefold::families {

/// Heads whose sizes are all dynamic.
inline constexpr Heads dynamic_heads{dynamic, dynamic, dynamic};

/// An `RMSNorm` of that width.
inline RMSNorm<dynamic> make_rms_norm(std::size_t width, double epsilon) {
  RMSNorm<dynamic> norm(width);
  norm.epsilon = epsilon;
  return norm;
}

/// Causal attention with RoPE.
template <QueryKeyNorm N = QueryKeyNorm::none>
[[gnu::cold]] AnyLayer make_attention(const DecoderConfig& config, std::size_t window) {
  Attention<dynamic, dynamic_heads, Causal, Rope, N> attention(config.width, config.heads);
  attention.mask.window = window;
  attention.positions = config.rope;
  if constexpr (N != QueryKeyNorm::none) attention.query_norm.epsilon = attention.key_norm.epsilon = config.epsilon;
  return attention;
}

/// A `SwiGLU` of that inner width. It refuses a config whose "hidden_act" is not SiLU.
[[gnu::cold]] inline SwiGLU<dynamic, dynamic> make_swiglu(const DecoderConfig& config, std::size_t hidden) {
  const std::string activation = config.keys->text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.keys->unsupported("hidden_act", "silu");
  return {config.width, hidden};
}

/// The FFN of a family without experts.
inline AnyLayer make_dense(const DecoderConfig& config) { return make_swiglu(config, config.hidden); }

/// The router that takes the largest shares of a softmax.
inline TopKRouter<dynamic, dynamic, dynamic> make_router(const DecoderConfig& config) {
  return {config.width, config.experts, config.top_k};
}

/// `SwiGLU` experts behind that router.
inline AnyLayer make_experts(const DecoderConfig& config) {
  return MoE(make_router(config), make_swiglu(config, config.hidden));
}

/// Experts as transformers 5 holds them in memory: all in two tensors, with each gate above its `up`.
inline void name_fused_experts(std::vector<TensorName>& names, std::string_view part, std::size_t hidden) {
  const std::string experts = detail::concat("model.layers.*.", part, ".experts.");
  names.push_back({"layers.*.ffn.experts.*.gate.weight", experts + "gate_up_proj"});
  names.push_back({"layers.*.ffn.experts.*.up.weight", experts + "gate_up_proj", hidden});
  names.push_back({"layers.*.ffn.experts.*.down.weight", experts + "down_proj"});
}

/// What a family chooses of a decoder.
struct DecoderParts {
  std::string_view alias{};  ///< the family's template in the namespace gatefold, if it has one
  /// Makes one layer's attention.
  AnyLayer (*attention)(const DecoderConfig&, std::size_t window) = make_attention<>;
  /// Makes the FFN of each layer that is not among the config's `dense_layers`.
  AnyLayer (*ffn)(const DecoderConfig&) = make_dense;
  /// Which layers have the config's window, unless `layer_types` says otherwise.
  std::function<bool(std::size_t layer)> has_window = [](std::size_t) { return true; };
  std::vector<TensorName> names{};       ///< tensors that have other names than in Llama
  std::vector<TensorName> gguf_names{};  ///< likewise in GGUF files
  std::vector<std::string> unused{};     ///< further tensors that may be left over
};

}  // namespace gatefold::families

namespace gatefold::detail {

struct LayerTensor {
  const char* part;
  const char* in_transformers;
  const char* in_gguf;
};

inline constexpr LayerTensor layer_tensors[] = {
    {"attention_norm", "input_layernorm", "attn_norm"},
    {"attention.query", "self_attn.q_proj", "attn_q"},
    {"attention.key", "self_attn.k_proj", "attn_k"},
    {"attention.value", "self_attn.v_proj", "attn_v"},
    {"attention.output", "self_attn.o_proj", "attn_output"},
    {"attention.query_norm", "self_attn.q_norm", "attn_q_norm"},
    {"attention.key_norm", "self_attn.k_norm", "attn_k_norm"},
    {"ffn_norm", "post_attention_layernorm", "ffn_norm"},
    {"ffn_norm", nullptr, "post_attention_norm"},
    {"ffn.gate", "mlp.gate_proj", "ffn_gate"},
    {"ffn.up", "mlp.up_proj", "ffn_up"},
    {"ffn.down", "mlp.down_proj", "ffn_down"},
    {"ffn.router", "mlp.gate", "ffn_gate_inp"},
    {"ffn.experts.*.gate", "mlp.experts.*.gate_proj", "ffn_gate_exps"},
    {"ffn.experts.*.up", "mlp.experts.*.up_proj", "ffn_up_exps"},
    {"ffn.experts.*.down", "mlp.experts.*.down_proj", "ffn_down_exps"},
};

[[gnu::cold]] inline void name_decoder(ModelDescription& model, const DecoderShape& shape) {
  for (const auto& [part, in_transformers, in_gguf] : layer_tensors) {
    if (in_transformers != nullptr)
      model.names.push_back({concat("layers.*.", part), concat("model.layers.*.", in_transformers)});
    model.gguf_names.push_back({concat("layers.*.", part), concat("blk.*.", in_gguf)});
  }
  families::name_fused_experts(model.names, "mlp", shape.hidden);
  model.names.push_back({"norm", "model.norm"});
  model.gguf_names.insert(model.gguf_names.end(),
                          {{"layers.*.ffn.experts.*.gate", "blk.*.ffn_gate_up_exps"},
                           {"layers.*.ffn.experts.*.up", "blk.*.ffn_gate_up_exps", shape.hidden},
                           {"embedding", "token_embd"},
                           {"norm", "output_norm"},
                           {"head", "output"}});
  // RoPE's tables follow from the config. TRL's value head, and GGUF's for ranking and embeddings, give no logits.
  model.unused.insert(model.unused.end(), {"model.layers.*.self_attn.rotary_emb", "model.rotary_emb", "v_head",
                                           "rope_freqs.weight", "blk.*.attn_rot_embd", "cls", "dense_2"});

  // A base model, such as `LlamaModel`, saves its tensors without "model." before their names.
  constexpr std::string_view prefix = "model.";
  for (TensorName name : std::vector(model.names)) {
    if (!name.tensor.starts_with(prefix)) continue;
    name.tensor.erase(0, prefix.size());
    model.names.push_back(std::move(name));
  }
  for (const std::string& tensor : std::vector(model.unused)) {
    if (tensor.starts_with(prefix)) model.unused.push_back(tensor.substr(prefix.size()));
  }
  model.name_embedding("embedding", "head", {"model.embed_tokens.weight", "embed_tokens.weight"});
}

[[gnu::cold]] inline std::string decoder_type_text(std::string_view alias, const DecoderShape& shape) {
  return TypeText(alias, "DecoderShape")
      .size("vocabulary", shape.vocabulary)
      .size("width", shape.width)
      .size("layers", shape.layers)
      .heads(shape.heads)
      .size("hidden", shape.hidden)
      .size("experts", shape.experts)
      .size("top_k", shape.top_k)
      .flag("tied", shape.tied)
      .size("shared_hidden", shape.shared_hidden)
      .layers("dense_layers", shape.dense_layers)
      .size("dense_hidden", shape.dense_hidden)
      .qk_norm(shape.qk_norm)
      .size("rotary_width", shape.rotary_width)
      .size("value_width", shape.value_width)
      .size("kv_rank", shape.kv_rank)
      .size("query_rank", shape.query_rank)
      .text();
}

/// Puts layers and a head around an embedding.
template <class Layers, class Head>
auto make_decoder(std::size_t vocabulary, Layers layers, const RMSNorm<dynamic>& norm, Head head) {
  Decoder<Embedding<dynamic, dynamic>, Layers, RMSNorm<dynamic>, Head> decoder;
  decoder.embedding = {vocabulary, norm.sizes().input_width};
  decoder.layers = std::move(layers);
  decoder.norm = norm;
  decoder.head = std::move(head);
  return decoder;
}

}  // namespace gatefold::detail

namespace gatefold::families {

/// An embedding, a `PreNormBlock` for each layer, a norm and a head, with Llama's names for their tensors.
[[gnu::cold]] inline ModelDescription describe_decoder(const DecoderConfig& config, DecoderParts parts) {
  using Block = PreNormBlock<RMSNorm<dynamic>, AnyLayer, AnyLayer>;
  const RMSNorm<dynamic> norm = make_rms_norm(config.width, config.epsilon);
  const std::vector<std::size_t> windows = config.windows(parts.has_window);
  Repeat<dynamic, Block> layers(config.layers, {});
  for (std::size_t index = 0; Block & block : layers) {
    block.attention_norm = block.ffn_norm = norm;
    block.attention = parts.attention(config, windows[index]);
    block.ffn = config.dense_layers.contains(index++) ? make_swiglu(config, config.dense_hidden) : parts.ffn(config);
  }
  const auto with = [&](auto head) {
    return AnyModel(detail::make_decoder(config.vocabulary, std::move(layers), norm, head));
  };
  ModelDescription model{
      .model = config.tied ? with(TiedHead()) : with(Linear<dynamic, dynamic>(config.width, config.vocabulary)),
      .names = std::move(parts.names),
      .gguf_names = std::move(parts.gguf_names),
      .unused = std::move(parts.unused),
      .type = parts.alias.empty() ? "" : detail::decoder_type_text(parts.alias, config),
      .tied = config.tied};
  detail::name_decoder(model, config);
  return model;
}

}  // namespace gatefold::families
