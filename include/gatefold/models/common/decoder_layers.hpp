// Builds the layers of a decoder from its config, with run-time sizes, and names their tensors.
#pragma once

#include <algorithm>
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

/// So many layers, of any types.
[[gnu::cold]] inline Repeat<dynamic, AnyLayer> make_layers(std::size_t count,
                                                           FunctionRef<AnyLayer(std::size_t layer)> make) {
  Repeat<dynamic, AnyLayer> layers(count, {});
  for (std::size_t index = 0; index < count; ++index) layers[index] = make(index);
  return layers;
}

/// An `RMSNorm` of that width.
inline RMSNorm<dynamic> make_rms_norm(std::size_t width, double epsilon) {
  RMSNorm<dynamic> norm(width);
  norm.epsilon = epsilon;
  return norm;
}

/// Causal attention with RoPE.
template <QueryKeyNorm N = QueryKeyNorm::none, OutputGate G = OutputGate::none>
[[gnu::cold]] auto make_rotary_attention(const DecoderConfig& config, std::size_t window) {
  Attention<dynamic, dynamic_heads, Causal, Rope, N, G> attention(config.width, config.heads);
  attention.mask.window = window;
  attention.positions = config.rope;
  if constexpr (N != QueryKeyNorm::none) attention.query_norm.epsilon = attention.key_norm.epsilon = config.epsilon;
  return attention;
}

/// The same as an `AnyLayer`, for `DecoderParts`.
template <QueryKeyNorm N = QueryKeyNorm::none, OutputGate G = OutputGate::none>
[[gnu::cold]] AnyLayer make_attention(const DecoderConfig& config, std::size_t window) {
  return make_rotary_attention<N, G>(config, window);
}

/// That attention with another scale.
template <class Attn>
AnyLayer with_scale(Attn attention, double scale) {
  attention.scale = scale;
  return attention;
}

/// Causal attention that knows of order through its mask alone.
inline Attention<dynamic, dynamic_heads, Causal, NoPositions> make_attention_without_rope(std::size_t width,
                                                                                          const Heads& heads,
                                                                                          std::size_t window = 0) {
  Attention<dynamic, dynamic_heads, Causal, NoPositions> attention(width, heads);
  attention.mask.window = window;
  return attention;
}

/// A `SwiGLU` of that inner width. It refuses a config whose "hidden_act" is not SiLU.
[[gnu::cold]] inline SwiGLU<dynamic, dynamic> make_swiglu(const DecoderConfig& config, std::size_t hidden) {
  const std::string activation = config.keys->text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.keys->unsupported("hidden_act", "silu");
  return {config.width, hidden};
}

/// A `GLU` with that activation.
[[gnu::cold]] inline AnyLayer make_glu(std::size_t width, std::size_t hidden, Activation activation) {
  if (activation == Activation::silu) return SwiGLU<dynamic, dynamic>(width, hidden);
  return GLU<dynamic, dynamic, Activation::gelu_tanh>(width, hidden, activation);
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
  /// If set, it makes what each layer has in the place of attention, and `attention` and `has_window` are not used.
  std::function<AnyLayer(std::size_t layer)> mixer{};
  std::string type{};  ///< the C++ type, if the alias takes more than a `DecoderShape`
  /// What stands in the place of "model." before the tensors' names. Saving uses the first.
  std::vector<std::string> prefixes{"model.", ""};
  std::string embedding = "embed_tokens";  ///< the embedding's name after that

  /// Adds a name for both kinds of file. An empty one is left out.
  void name(const std::string& parameter, const std::string& in_transformers, const std::string& in_gguf = {}) {
    if (!in_transformers.empty()) names.push_back({parameter, in_transformers});
    if (!in_gguf.empty()) gguf_names.push_back({parameter, in_gguf});
  }

  /// Skips the layers after the last, which predict further tokens. Some configs do not count theirs.
  [[gnu::cold]] void skip_prediction_layers(const DecoderConfig& config) {
    const FamilyConfig& keys = *config.keys;
    const std::size_t counted = keys.whole.size("num_mtp_layers", keys.size("num_nextn_predict_layers", 0, 0), 0);
    for (std::size_t extra = 0; extra < std::clamp<std::size_t>(counted, 1, 1024); ++extra) {
      unused.push_back(detail::concat("model.layers.", config.layers + extra));
      unused.push_back(detail::concat("blk.", config.layers + extra));
    }
    unused.emplace_back("mtp");
  }

  /// Finds the text model among the tensors of a multimodal one, and skips the others.
  [[gnu::cold]] void skip_other_modalities() {
    prefixes.insert(prefixes.end(), {"model.language_model.", "language_model.model.", "language_model."});
    for (const char* part :
         {"visual", "vision_tower", "audio_tower", "multi_modal_projector", "embed_vision", "embed_audio"})
      unused.push_back(detail::concat("model.", part));
  }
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

[[gnu::cold]] inline void name_decoder(ModelDescription& model, const DecoderShape& shape,
                                       const families::DecoderParts& parts) {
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
  const std::vector<TensorName> names = std::exchange(model.names, {});
  const std::vector<std::string> unused = std::exchange(model.unused, {});
  std::vector<std::string> embeddings;
  for (const std::string& prefix : parts.prefixes) {
    const auto moved = [&](const std::string& tensor) {
      return tensor.starts_with("model.") ? prefix + tensor.substr(tensor.find('.') + 1) : tensor;
    };
    for (const TensorName& name : names) model.names.emplace_back(name).tensor = moved(name.tensor);
    for (const std::string& tensor : unused) model.unused.push_back(moved(tensor));
    embeddings.push_back(concat(prefix, parts.embedding, ".weight"));
  }
  if (model.tied) embeddings.emplace_back("language_model.lm_head.weight");
  model.name_embedding("embedding", "head", std::move(embeddings));
  model.names.push_back({"head", "language_model.lm_head"});
}

[[gnu::cold]] inline TypeText decoder_type_text(std::string_view alias, const DecoderShape& shape) {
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
      .size("query_rank", shape.query_rank);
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

/// An embedding, these layers, a norm and a head, with Llama's names for their tensors.
[[gnu::cold]] inline ModelDescription describe_layers(const DecoderConfig& config, const AnyLayer& layers,
                                                      const DecoderParts& parts, double embedding_scale = 1) {
  const auto with = [&](auto head) {
    auto decoder = detail::make_decoder(config.vocabulary, layers, make_rms_norm(config.width, config.epsilon), head);
    decoder.embedding.scale = embedding_scale;
    return AnyModel(std::move(decoder));
  };
  ModelDescription model{
      .model = config.tied ? with(TiedHead()) : with(Linear<dynamic, dynamic>(config.width, config.vocabulary)),
      .names = parts.names,
      .gguf_names = parts.gguf_names,
      .unused = parts.unused,
      .type = parts.alias.empty() ? parts.type : detail::decoder_type_text(parts.alias, config).text(),
      .tied = config.tied};
  detail::name_decoder(model, config, parts);
  return model;
}

/// The same with a `PreNormBlock` for each layer.
[[gnu::cold]] inline ModelDescription describe_decoder(const DecoderConfig& config, const DecoderParts& parts) {
  const std::vector<std::size_t> windows = parts.mixer ? std::vector<std::size_t>() : config.windows(parts.has_window);
  const auto make_block = [&](std::size_t layer) -> AnyLayer {
    PreNormBlock<RMSNorm<dynamic>, AnyLayer, AnyLayer> block;
    block.attention_norm = block.ffn_norm = make_rms_norm(config.width, config.epsilon);
    block.attention = parts.mixer ? parts.mixer(layer) : parts.attention(config, windows[layer]);
    block.ffn = config.dense_layers.contains(layer) ? make_swiglu(config, config.dense_hidden) : parts.ffn(config);
    return block;
  };
  return describe_layers(config, make_layers(config.layers, make_block), parts);
}

/// For a family whose norms multiply by 1 + weight. A mixer's does not.
[[gnu::cold]] inline void add_one_to_norms(std::vector<TensorName>& names) {
  for (TensorName& name : names) {
    if (!name.parameter.ends_with("norm") || name.parameter.ends_with("attention.norm")) continue;
    name.convert = {[](float stored) { return stored + 1; }, [](float value) { return value - 1; }};
  }
}

}  // namespace gatefold::families
