// The gemma4 family: the text models of Gemma 4, with and without experts.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "gemma3.hpp"
#include "gemma4_layers.hpp"

namespace gatefold {

/// What Gemma 4 has beyond its `DecoderShape`, whose `heads` are those of the layers with a window. With experts, its
/// `shared_hidden` is the inner width of the dense FFN beside them.
struct Gemma4Shape {
  LayerSet global_layers{};           ///< those without a window
  Heads global_heads{};               ///< theirs
  bool values_from_keys = false;      ///< whether one matrix gives their keys and values
  LayerSet sharing_layers{};          ///< those that read the cache of an earlier one
  bool double_width = false;          ///< whether those have a dense FFN of twice the width
  std::size_t layer_input_width = 0;  ///< of each layer's own embedding; 0 for none
};

namespace detail {

template <std::size_t Width, class Ffn>
using Gemma4Dense = Stack<RMSNorm<Width>, Ffn>;

template <std::size_t Width, class R, class Expert, class Shared>
using Gemma4Sparse = MoE<R, Expert, Shared, RMSNorm<Width>, RMSNorm<Width>>;

template <DecoderShape S, Gemma4Shape G>
struct Gemma4Blocks {
  template <std::size_t Hidden>
  using Glu = GLU<S.width, std::max<std::size_t>(Hidden, 1), Activation::gelu_tanh>;

  template <std::size_t Times>
  using Ffn = std::conditional_t<
      S.experts == 0, Gemma4Dense<S.width, Glu<size_product(Times, S.hidden)>>,
      Gemma4Sparse<S.width, families::Gemma4Router<S.width, with_experts(S).experts, with_experts(S).top_k>,
                   Glu<S.hidden>,
                   Stack<RMSNorm<S.width>, Glu<size_product(Times, S.shared_hidden)>, RMSNorm<S.width>>>>;

  static constexpr families::KeysAndValues source_of(unsigned kind) {
    if (kind >= 2) return families::KeysAndValues::shared;
    return kind == 1 && G.values_from_keys ? families::KeysAndValues::from_keys : families::KeysAndValues::apart;
  }

  template <unsigned Kind>
  using type = families::Gemma4Block<
      S.width, families::Gemma4Attention<S.width, Kind % 2 != 0 ? G.global_heads : S.heads, source_of(Kind)>,
      Ffn<(Kind >= 2 && G.double_width) ? 2 : 1>,
      std::conditional_t<G.layer_input_width != 0, families::LayerInput<S.width, G.layer_input_width>, NoLayer>>;
};

template <DecoderShape S, Gemma4Shape G,
          class Layers = typename LayerRuns<S.layers, Gemma4Blocks<S, G>, G.global_layers, G.sharing_layers>::type>
using Gemma4Layers = std::conditional_t<G.layer_input_width != 0,
                                        families::WithLayerInputs<S.vocabulary, G.layer_input_width, Layers>, Layers>;

}  // namespace detail

/// `Gemma3` with wider heads in the layers without a window. It may share caches, give each layer an embedding of its
/// own, and have experts beside the dense FFN.
template <DecoderShape S, Gemma4Shape G>
using Gemma4 = detail::DecoderAround<S, detail::Gemma4Layers<S, G>>;

namespace families {

/// Its tool calls.
inline constexpr ToolSyntax gemma4_calls{.found_by = "<|tool_call>",
                                         .open = "<|tool_call>",
                                         .call = "call:$name{$arguments}<tool_call|>",
                                         .between = "<|tool_call>",
                                         .argument = "$key:$value",
                                         .separator = ",",
                                         .quote = R"(<|"|>)",
                                         .end_token = "<|tool_response>"};

/// How its checkpoints are read and written.
Family gemma4();

#ifndef GATEFOLD_COMPILED_IO

/// The sizes and settings of Gemma 4.
struct Gemma4Config : DecoderConfig, Gemma4Shape {
  ProportionalRope local_rope;   ///< of the layers with a window
  ProportionalRope global_rope;  ///< of the others

  /// Reads them, and refuses the keys that would ask for something else.
  [[gnu::cold]] explicit Gemma4Config(const FamilyConfig& config)
      : DecoderConfig(config, "rms_norm_eps", Rope()),
        local_rope(read_rope_of("sliding_attention")),
        global_rope(read_rope_of("full_attention")) {
    global_layers = read_gemma(*this, 6);
    global_layers.insert(layers - 1);
    values_from_keys = config.flag("attention_k_eq_v");
    read_global_heads();
    const std::size_t sharing = config.size("num_kv_shared_layers", 0, 0);
    for (std::size_t layer = layers - std::min(sharing, layers); layer < layers; ++layer) sharing_layers.insert(layer);
    double_width = sharing != 0 && config.flag("use_double_wide_mlp");
    layer_input_width = config.size("hidden_size_per_layer_input", 0, 0);
    if (layer_input_width != 0) config.require("vocab_size_per_layer_input", vocabulary);
    limit_product(config, "hidden_size_per_layer_input", {layers, layer_input_width}, 24);
    if (!config.flag("enable_moe_block")) return;
    shared_hidden = hidden;
    experts = config.size("num_experts");
    limit_product(config, "num_experts", {layers, experts}, 16);
    top_k = config.size("top_k_experts");
    if (top_k > experts) config.refuse("top_k_experts", detail::concat("at most ", experts));
    hidden = config.size("moe_intermediate_size");
  }

  /// The last layer of the same kind that has a cache of its own.
  [[nodiscard]] std::size_t cache_layer_of(std::size_t layer) const {
    for (std::size_t other = layer; other-- > 0;) {
      if (!sharing_layers.contains(other) && global_layers.contains(other) == global_layers.contains(layer))
        return other;
    }
    keys->refuse("num_kv_shared_layers", "a number that leaves a layer of each type with a cache of its own");
  }

 private:
  [[gnu::cold]] [[nodiscard]] ProportionalRope read_rope_of(std::string_view type) const {
    const Config given = rope_keys_for(*keys, type, "rope_theta", false);
    const Config own = rope_keys(given);
    if (own.text("rope_type", "") != "proportional") return {read_gemma_rope(given)};
    if (own.positive("partial_rotary_factor", 1) > 1) own.refuse("partial_rotary_factor", "at most 1");
    return {{.base = own.positive("rope_theta"), .factor = own.positive("factor", 1)},
            own.positive("partial_rotary_factor", 1)};
  }

  /// transformers now writes them for each layer, where published configs have two keys.
  [[gnu::cold]] void read_global_heads() {
    global_heads = {heads.query, values_from_keys ? keys->size("num_global_key_value_heads", heads.kv) : heads.kv,
                    keys->size("global_head_dim")};
    if (keys->find("per_layer_config") != nullptr) {
      const Config all = keys->object("per_layer_config");
      std::vector<Json> by_layer(layers, Json::object());
      for (const auto& item : all.json().items()) {
        std::size_t layer = layers;
        std::from_chars(item.key().data(), item.key().data() + item.key().size(), layer);
        if (layer >= layers) all.unsupported(item.key(), "the indices of the layers");
        by_layer[layer] = all.object(item.key()).json();
      }
      const Config last(by_layer.back(), all.subject());
      global_heads = {heads.query, last.size("num_key_value_heads", heads.kv), last.size("head_dim", heads.width)};
      bool known = last.json().size() == last.json().count("head_dim") + last.json().count("num_key_value_heads");
      for (std::size_t layer = 0; layer < layers; ++layer)
        known &= global_layers.contains(layer) ? by_layer[layer] == last.json() : by_layer[layer].empty();
      if (!known)
        keys->unsupported("per_layer_config", "one head_dim and num_key_value_heads for all layers of full_attention");
    }
    if (heads.query % global_heads.kv != 0 || global_heads.width % 2 != 0)
      keys->refuse("global_head_dim", "an even width, and key heads that divide the attention heads");
    limit_product(*keys, "global_head_dim", {layers, heads.query, global_heads.width}, 24);
  }
};

template <KeysAndValues Source>
[[gnu::cold]] AnyLayer make_gemma4_attention(const Gemma4Config& config, std::size_t layer) {
  const bool global = config.global_layers.contains(layer);
  Gemma4Attention<dynamic, dynamic_heads, Source> attention(config.width, global ? config.global_heads : config.heads);
  attention.mask.window = global ? 0 : config.keys->size("sliding_window");
  attention.positions = global ? config.global_rope : config.local_rope;
  attention.query_norm.epsilon = config.epsilon;
  if constexpr (Source == KeysAndValues::shared) {
    attention.cache_layer = config.cache_layer_of(layer);
  } else {
    attention.key_norm.epsilon = config.epsilon;
  }
  return attention;
}

[[gnu::cold]] inline AnyLayer make_gemma4_ffn(const Gemma4Config& config, std::size_t layer) {
  const RMSNorm<dynamic> norm = make_rms_norm(config.width, config.epsilon);
  const std::size_t times = config.double_width && config.sharing_layers.contains(layer) ? 2 : 1;
  const bool sparse = config.experts != 0;
  Repeat<dynamic, AnyLayer> dense(sparse ? 3 : 2, norm);
  dense[1] = make_glu(config.width, times * (sparse ? config.shared_hidden : config.hidden), Activation::gelu_tanh);
  if (!sparse) return dense;
  const Gemma4Router<dynamic, dynamic, dynamic> router{
      {}, norm, make_router(config), Tensor<float, dynamic>(std::array{config.experts})};
  return MoE(router, GLU<dynamic, dynamic, Activation::gelu_tanh>(config.width, config.hidden), dense, norm, norm);
}

[[gnu::cold]] inline AnyLayer make_gemma4_block(const Gemma4Config& config, std::size_t layer) {
  auto make_attention = make_gemma4_attention<KeysAndValues::apart>;
  if (config.values_from_keys && config.global_layers.contains(layer))
    make_attention = make_gemma4_attention<KeysAndValues::from_keys>;
  if (config.sharing_layers.contains(layer)) make_attention = make_gemma4_attention<KeysAndValues::shared>;
  const RMSNorm<dynamic> norm = make_rms_norm(config.width, config.epsilon);
  const auto with = [&]<class Extra>(Extra extra) -> AnyLayer {
    return Gemma4Block<dynamic, AnyLayer, AnyLayer, Extra>{
        {}, norm, make_attention(config, layer), norm, make_gemma4_ffn(config, layer), norm, extra, {}};
  };
  const std::size_t inner = config.layer_input_width;
  if (inner == 0) return with(NoLayer());
  return with(LayerInput<dynamic, dynamic>{{}, {config.width, inner}, {inner, config.width}, norm});
}

[[gnu::cold]] inline DecoderParts name_gemma4(const Gemma4Config& config) {
  const std::string dense = config.experts != 0 ? "ffn.shared." : "ffn.";
  DecoderParts parts = name_gemma(dense + "0");
  const auto name = [&](const std::string& part, const std::string& tensor, const std::string& in_gguf) {
    parts.name("layers.*." + part, "model.layers.*." + tensor, "blk.*." + in_gguf);
  };
  for (const std::string part : {"gate", "up", "down"})
    name(detail::concat(dense, "1.", part), "mlp." + part + "_proj", "ffn_" + part);
  name("ffn.shared.2", "post_feedforward_layernorm_1", "post_ffw_norm_1");
  name("ffn.before", "pre_feedforward_layernorm_2", "pre_ffw_norm_2");
  name("ffn.after", "post_feedforward_layernorm_2", "post_ffw_norm_2");
  name("ffn.router.norm.weight", "router.scale", "ffn_gate_inp.scale");
  name("ffn.router.scales", "router.per_expert_scale", "ffn_down_exps.scale");
  name("ffn.router", "router.proj", "ffn_gate_inp");
  name("ffn.experts.*.{gate,up}.weight", "experts.gate_up_proj", "ffn_gate_up_exps.weight");
  name("ffn.experts.*.down.weight", "experts.down_proj", "ffn_down_exps.weight");
  for (const std::string part : {"gate", "up", "down"})  // as quantised checkpoints have them
    name("ffn.experts.*." + part, "experts.*." + part + "_proj", "ffn_" + part + "_exps");
  name("layer_input.gate", "per_layer_input_gate", "inp_gate");
  name("layer_input.out", "per_layer_projection", "proj");
  name("layer_input.norm", "post_per_layer_input_norm", "post_norm");
  name("scale", "layer_scalar", "layer_output_scale.weight");
  parts.name("layers.table", "model.embed_tokens_per_layer", "per_layer_token_embd");
  parts.name("layers.projection", "model.per_layer_model_projection", "per_layer_model_proj");
  parts.name("layers.norm", "model.per_layer_projection_norm", "per_layer_proj_norm");
  for (std::size_t layer = 0; layer < config.layers; ++layer) {
    if (!config.sharing_layers.contains(layer)) continue;
    for (const char* tensor : {"k_proj", "v_proj", "k_norm"})
      parts.unused.push_back(detail::concat("model.layers.", layer, ".self_attn.", tensor));
    for (const char* tensor : {"k", "v", "k_norm"})
      parts.unused.push_back(detail::concat("blk.", layer, ".attn_", tensor));
  }
  return parts;
}

[[gnu::cold]] inline ModelDescription describe_gemma4(const FamilyConfig& keys) {
  const Gemma4Config config(keys);
  const Repeat<dynamic, AnyLayer> blocks =
      make_layers(config.layers, [&](std::size_t layer) { return make_gemma4_block(config, layer); });
  AnyLayer layers = blocks;
  if (const std::size_t inner = config.layer_input_width; inner != 0) {
    WithLayerInputs<dynamic, dynamic, Repeat<dynamic, AnyLayer>> stack{{},
                                                                       {config.vocabulary, config.layers * inner},
                                                                       {config.width, config.layers * inner},
                                                                       make_rms_norm(inner, config.epsilon),
                                                                       {blocks}};
    stack.table.scale = std::sqrt(static_cast<double>(inner));
    layers = stack;
  }
  DecoderParts parts = name_gemma4(config);
  parts.type = detail::decoder_type_text("Gemma4", config)
                   .then("Gemma4Shape")
                   .layers("global_layers", config.global_layers)
                   .heads(config.global_heads, "global_heads")
                   .flag("values_from_keys", config.values_from_keys)
                   .layers("sharing_layers", config.sharing_layers)
                   .flag("double_width", config.double_width)
                   .size("layer_input_width", config.layer_input_width)
                   .text();
  return describe_layers(config, layers, parts, std::sqrt(static_cast<double>(config.width)));
}

/// A file gives the pairs that do not turn a divisor of 1e30.
[[gnu::cold]] inline void read_gguf_gemma4_rope(GgufConfig& file, std::size_t global_width) {
  const std::string tensor = "rope_freqs.weight";
  if (file.shape_of(tensor) != std::vector{global_width / 2} || file.config.contains("rope_scaling"))
    fail<UnsupportedError>(file.keys().subject(), ": needs the tensor ", tensor,
                           " with a value for each pair of channels, and no other scaling");
  const std::vector<float> divisors = file.values_of(tensor);
  const auto still = std::find_if(divisors.begin(), divisors.end(), [](float divisor) { return divisor != 1; });
  if (!std::all_of(still, divisors.end(), [](float divisor) { return divisor > 1e20F; }))
    fail<UnsupportedError>(file.keys().subject(), ": its ", tensor, " scales RoPE otherwise than Gemma 4 does");
  Json& both = file.config["rope_parameters"] = Json::object();
  both["full_attention"] = {
      {"rope_type", "proportional"},
      {"rope_theta", file.config["rope_theta"]},
      {"partial_rotary_factor", static_cast<double>(still - divisors.begin()) / static_cast<double>(divisors.size())}};
  both["sliding_attention"] = {{"rope_type", "default"},
                               {"rope_theta", file.keys().positive(file.key("rope.freq_base_swa"), 10000)}};
  file.config.erase("rope_theta");
}

[[gnu::cold]] inline void read_gguf_gemma4(GgufConfig& file) {
  read_gguf_decoder(file);
  read_gguf_windows(file, 6);
  Json& config = file.config;
  for (const std::string kind : {"", "_swa"}) {
    const std::size_t width = file.size("attention.key_length" + kind);
    config[kind.empty() ? "global_head_dim" : "head_dim"] = width;
    file.require("attention.value_length" + kind, width);
    file.require("rope.dimension_count" + kind, width);
  }
  read_gguf_gemma4_rope(file, file.size("attention.key_length"));
  // Sizes that differ in other ways than these do not fit the tensors.
  const std::vector<std::size_t> kv_heads = file.sizes("attention.head_count_kv");
  const std::vector<std::size_t> hidden = file.sizes("feed_forward_length");
  config["num_key_value_heads"] = kv_heads.front();
  config["num_global_key_value_heads"] = kv_heads.back();
  config["use_double_wide_mlp"] = hidden.back() != hidden.front();
  const auto global = std::find(config["layer_types"].begin(), config["layer_types"].end(), "full_attention");
  config["attention_k_eq_v"] =
      !file.has_tensor(detail::concat("blk.", global - config["layer_types"].begin(), ".attn_v"));
  config["sliding_window"] = file.size("attention.sliding_window");
  config["num_kv_shared_layers"] = file.size_or("attention.shared_kv_layers", 0);
  config["hidden_size_per_layer_input"] = file.size_or("embedding_length_per_layer_input", 0);
  config["vocab_size_per_layer_input"] = config["vocab_size"];
  if (file.size_or("expert_count", 0) == 0) return;
  config["enable_moe_block"] = true;
  config["num_experts"] = file.size("expert_count");
  config["top_k_experts"] = file.size("expert_used_count");
  config["moe_intermediate_size"] = file.size("expert_feed_forward_length");
}

[[gnu::cold]] inline void write_gemma4(ConfigWriter& out) {
  if (out.size("layers.*.ffn.expert_count") == 0) return;
  out.config["num_experts"] = out.size("layers.*.ffn.expert_count");
  out.config["top_k_experts"] = out.size("layers.*.ffn.router.top_k");
}

[[gnu::cold]] GATEFOLD_INLINE Family gemma4() {
  return {
      .name = "gemma4",
      .architecture = "Gemma4ForCausalLM",
      .defaults = {decoder_defaults, gemma_defaults, R"({"vocab_size": 262144, "num_hidden_layers": 30,
        "sliding_window": 512, "global_head_dim": 512, "num_global_key_value_heads": null, "per_layer_config": null,
        "attention_k_eq_v": false, "num_kv_shared_layers": 0, "use_double_wide_mlp": false,
        "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256, "enable_moe_block": false,
        "num_experts": null, "top_k_experts": null, "moe_intermediate_size": null, "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 10000},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1000000}}})"},
      .settings = {logit_cap_key},
      .biases = {attention_bias()},
      .describe = describe_gemma4,
      .write_config = write_gemma4,
      .gguf = {.architecture = "gemma4", .experts = std::nullopt, .read = read_gguf_gemma4},
      .text_model = {.type = "gemma4_text"},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
