// What a config.json asks of a model, in our own names, and how a type measures up to it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "config.hpp"
#include "families/granitemoe.hpp"
#include "families/llama.hpp"
#include "families/mixtral.hpp"
#include "family.hpp"
#include "names.hpp"

namespace gatefold::detail {

inline std::vector<Family> families() { return {llama_family(), mixtral_family(), granitemoe_family()}; }

struct Blueprint {
  Family family;
  DecoderShape shape{};
  std::vector<std::pair<std::string_view, double>> settings;  ///< every setting of our layers; of two the later counts
  std::vector<std::string_view> biased_parts;

  explicit Blueprint(const Config& config) : family(family_of(config)) {
    read_shape(config);
    refuse_unsupported(config);
    const double epsilon = config.number("rms_norm_eps", family.epsilon);
    if (epsilon < 0) config.refuse("rms_norm_eps", "a number that is not negative");
    settings = {
        {"embedding.scale", 1},
        {"layers.*.attention_norm.epsilon", epsilon},
        {"layers.*.attention.mask.window", static_cast<double>(config.size("sliding_window", 0))},
        {"layers.*.attention.scale", 1 / std::sqrt(static_cast<double>(shape.heads.width))},
        {"layers.*.ffn_norm.epsilon", epsilon},
        {"layers.*.ffn.router.renormalize", 1},
        {"layers.*.residual_scale", 1},
        {"norm.epsilon", epsilon},
        {"logit_divisor", 1},
    };
    read_rope(config);
    for (const auto& [key, gguf_key, setting, fallback] : family.settings)
      settings.emplace_back(setting, config.positive(key, fallback));
    for (const auto& [key, part] : family.biases) {
      if (config.flag(key)) biased_parts.push_back(part);
    }
  }

  /// The C++ type that fits.
  [[nodiscard]] std::string type() const {
    return concat("gatefold::", family.alias, "<gatefold::DecoderShape{.vocabulary = ", shape.vocabulary,
                  ", .width = ", shape.width, ", .layers = ", shape.layers, ", .heads = {.query = ", shape.heads.query,
                  ", .kv = ", shape.heads.kv, ", .width = ", shape.heads.width, "}, .hidden = ", shape.hidden,
                  shape.experts != 0 ? concat(", .experts = ", shape.experts, ", .top_k = ", shape.top_k) : "",
                  shape.tied ? ", .tied = true" : "", "}>");
  }

  /// The first thing in which a type differs. A part of the user's own can stand for any of ours.
  [[nodiscard]] std::optional<std::string> difference(const Inventory& inventory) const {
    for (const auto& [pattern, expected] : structure()) {
      for (const auto& [name, found] : inventory.structure) {
        if (found.empty() || found == expected || !matches(pattern, name)) continue;
        return concat(name.empty() ? "the model" : name, " is ", found, " in the type, but ", expected,
                      " in the checkpoint");
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<double> value_of(const Setting& setting) const {
    std::optional<double> value;
    for (const auto& [pattern, given] : settings) {
      if (matches(pattern, setting.name)) value = given;
    }
    return value;
  }

  [[nodiscard]] bool has_bias(const Parameter& bias) const {
    return std::ranges::any_of(biased_parts,
                               [&](std::string_view part) { return match_start(part, bias.name).has_value(); });
  }

 private:
  static Family family_of(const Config& config) {
    const std::string name = config.text("model_type", "");
    std::string known;
    for (Family& candidate : families()) {
      if (candidate.name == name) return std::move(candidate);
      known += concat(known.empty() ? "" : ", ", candidate.name);
    }
    if (name.empty()) config.refuse("model_type", concat("one of ", known));
    config.unsupported("model_type", concat("the families ", known));
  }

  void read_shape(const Config& config) {
    shape.vocabulary = config.size("vocab_size", 32000);
    shape.width = config.size("hidden_size", 4096);
    shape.layers = config.size("num_hidden_layers", 32);
    shape.hidden = config.size("intermediate_size", family.hidden);
    shape.tied = config.flag("tie_word_embeddings");

    Heads& heads = shape.heads;
    heads.query = config.size("num_attention_heads", 32);
    const bool family_default = family.kv_heads != 0 && !config.json().contains("num_key_value_heads");
    heads.kv = config.size("num_key_value_heads", family_default ? family.kv_heads : heads.query);
    heads.width = config.size("head_dim", shape.width / heads.query);
    if (heads.query % heads.kv != 0) {
      config.refuse("num_key_value_heads", concat("a divisor of the ", heads.query, " attention heads"));
    }
    if (heads.width == 0 || heads.width % 2 != 0) config.refuse("head_dim", concat("an even width, not ", heads.width));

    if (family.experts == 0) return;
    shape.experts = config.size("num_local_experts", config.size("num_experts", family.experts));
    shape.top_k = config.size("num_experts_per_tok", 2);
    if (shape.top_k > shape.experts) config.refuse("num_experts_per_tok", concat("at most ", shape.experts));
  }

  void refuse_unsupported(const Config& config) const {
    const std::string activation = config.text("hidden_act", "silu");
    if (activation != "silu" && activation != "swish") config.unsupported("hidden_act", "silu");
    for (const std::string_view key : {"quantization_config", "attention_chunk_size"}) {
      if (config.find(key) != nullptr) config.unsupported(key);
    }
    if (!config.flag("is_causal", true)) config.unsupported("is_causal");
    if (config.flag("rope_interleaved")) config.unsupported("rope_interleaved");

    const bool windowed = config.find("sliding_window") != nullptr;
    if (windowed && !family.has_window) config.unsupported("sliding_window", concat("no window in ", family.name));
    if (const Json* types = config.find("layer_types")) {
      const std::string uniform = windowed ? "sliding_attention" : "full_attention";
      if (!std::all_of(types->begin(), types->end(), [&](const Json& type) { return type == uniform; })) {
        config.unsupported("layer_types", concat(uniform, " in every layer of this model"));
      }
    }
  }

  /// transformers 4 has `rope_theta` and `rope_scaling`, and transformers 5 has both in `rope_parameters`.
  void read_rope(const Config& config) {
    const Config rope =
        config.object(config.object("rope_scaling").json().empty() ? "rope_parameters" : "rope_scaling");
    for (const auto& item : rope.json().items()) {
      if (item.value().is_object()) rope.unsupported(item.key());
    }
    for (const Config* place : {&config, &rope}) {
      if (place->number("partial_rotary_factor", 1) != 1) place->unsupported("partial_rotary_factor");
    }
    Rope values{.base = rope.positive("rope_theta", config.positive("rope_theta", family.rope_base))};
    const std::string_view key = rope.find("rope_type") != nullptr ? "rope_type" : "type";
    const std::string type = rope.text(key, "default");
    if (type != "default" && type != "linear" && type != "llama3") rope.unsupported(key, "default, linear and llama3");
    if (type != "default") values.factor = rope.positive("factor");
    if (type == "llama3") {
      constexpr std::string_view original = "original_max_position_embeddings";
      values.original_context =
          config.size(original, rope.size(original, config.size("max_position_embeddings", 2048)));
      values.low_turns = rope.positive("low_freq_factor");
      values.high_turns = rope.positive("high_freq_factor");
      if (values.high_turns <= values.low_turns) rope.refuse("high_freq_factor", "more than low_freq_factor");
    }
    settings.insert(settings.end(),
                    {{"layers.*.attention.positions.base", values.base},
                     {"layers.*.attention.positions.factor", values.factor},
                     {"layers.*.attention.positions.original_context", static_cast<double>(values.original_context)},
                     {"layers.*.attention.positions.low_turns", values.low_turns},
                     {"layers.*.attention.positions.high_turns", values.high_turns},
                     {"layers.*.attention.positions.adjacent_pairs", 0}});
  }

  [[nodiscard]] std::vector<std::pair<std::string_view, std::string>> structure() const {
    return {
        {"", "Decoder"},
        {"embedding", "Embedding"},
        {"embedding.vocabulary", concat(shape.vocabulary)},
        {"embedding.width", concat(shape.width)},
        {"layers", "Stack"},
        {"layers.depth", concat(shape.layers)},
        {"layers.*", "PreNormBlock"},
        {"layers.*.attention_norm", "RMSNorm"},
        {"layers.*.attention", "Attention"},
        {"layers.*.attention.query_heads", concat(shape.heads.query)},
        {"layers.*.attention.kv_heads", concat(shape.heads.kv)},
        {"layers.*.attention.head_width", concat(shape.heads.width)},
        {"layers.*.attention.mask", "Causal"},
        {"layers.*.attention.positions", "Rope"},
        {"layers.*.ffn_norm", "RMSNorm"},
        {"layers.*.ffn", shape.experts != 0 ? "MoE" : "SwiGLU"},
        {"layers.*.ffn.hidden", concat(shape.hidden)},
        {"layers.*.ffn.expert_count", concat(shape.experts)},
        {"layers.*.ffn.router", "TopKRouter"},
        {"layers.*.ffn.router.top_k", concat(shape.top_k)},
        {"layers.*.ffn.experts.*", "SwiGLU"},
        {"layers.*.ffn.experts.*.hidden", concat(shape.hidden)},
        {"norm", "RMSNorm"},
        {"head", shape.tied ? "TiedHead" : "Linear"},
    };
  }
};

}  // namespace gatefold::detail
