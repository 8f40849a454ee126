// Describes a model as the config.json of a family: the reverse of a blueprint.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "blueprint.hpp"

namespace gatefold::detail {

/// Takes its values from the first layer. `obstacle` tells whether they hold for the whole model.
template <class = void>
class ConfigWriter {
 public:
  /// `json` is the config that the model came with. Its other keys stay.
  ConfigWriter(const Inventory& inventory, const Family& family, Json json)
      : inventory_(&inventory), json_(std::move(json)) {
    for (const char* stale : {"rope_parameters", "torch_dtype", "num_experts", "layer_types", "transformers_version",
                              "original_max_position_embeddings"}) {
      json_.erase(stale);
    }
    json_["model_type"] = family.name;
    json_["architectures"] = Json::array({family.architecture});
    write_shape(family);
    write_rope();
    json_["rms_norm_eps"] = setting("norm.epsilon", 0);
    const auto window = static_cast<std::size_t>(setting("layers.*.attention.mask.window", 0));
    if (family.has_window) json_["sliding_window"] = window != 0 ? Json(window) : Json();
    for (const auto& [key, gguf_key, name, fallback] : family.settings) json_[key] = setting(name, fallback);
    for (const BiasKey& bias : family.biases) {
      json_[bias.key] = std::ranges::any_of(inventory.parameters, [&](const Parameter& parameter) {
        return parameter.optional && parameter.present() && match_start(bias.part, parameter.name);
      });
    }
    json_["dtype"] = dtype_of(inventory.parameters.front().format());
  }

  [[nodiscard]] const Json& json() const { return json_; }

  /// The first thing that would differ in a model that was loaded from the config.
  [[nodiscard]] std::optional<std::string> obstacle(const Blueprint& blueprint) const {
    if (auto difference = blueprint.difference(*inventory_)) return difference;
    for (const Setting& own : inventory_->settings) {
      const bool unused =
          own.name.ends_with("_turns") && setting("layers.*.attention.positions.original_context", 0) == 0;
      if (blueprint.value_of(own) != own.get() && !unused) return concat(own.name, " cannot be ", own.get());
    }
    for (const Parameter& parameter : inventory_->parameters) {
      if (parameter.optional && parameter.present() != blueprint.has_bias(parameter)) {
        return concat(parameter.name, parameter.present() ? " cannot be set" : " must be set, as other biases are");
      }
    }
    return std::nullopt;
  }

 private:
  static const char* dtype_of(Format format) {
    if (format == Format::bf16) return "bfloat16";
    return format == Format::f16 ? "float16" : "float32";
  }

  /// 2 for one that the type lacks: it is valid for every key, and `obstacle` then names the difference.
  [[nodiscard]] std::size_t size(std::string_view name) const {
    const auto found = inventory_->structure.find(name);
    return found != inventory_->structure.end() ? std::stoul(found->second) : 2;
  }

  [[nodiscard]] double setting(std::string_view pattern, double fallback) const {
    const auto found =
        std::ranges::find_if(inventory_->settings, [&](const Setting& s) { return matches(pattern, s.name); });
    return found != inventory_->settings.end() ? found->get() : fallback;
  }

  void write_shape(const Family& family) {
    json_["vocab_size"] = size("embedding.vocabulary");
    json_["hidden_size"] = size("embedding.width");
    json_["num_hidden_layers"] = size("layers.depth");
    json_["num_attention_heads"] = size("layers.0.attention.query_heads");
    json_["num_key_value_heads"] = size("layers.0.attention.kv_heads");
    json_["head_dim"] = size("layers.0.attention.head_width");
    json_["intermediate_size"] = size(family.experts != 0 ? "layers.0.ffn.experts.0.hidden" : "layers.0.ffn.hidden");
    json_["tie_word_embeddings"] = inventory_->structure.at("head") == "TiedHead";
    json_["hidden_act"] = "silu";
    if (family.experts == 0) return;
    json_["num_local_experts"] = size("layers.0.ffn.expert_count");
    json_["num_experts_per_tok"] = size("layers.0.ffn.router.top_k");
  }

  /// In the spelling of transformers 4, which 5 reads too.
  void write_rope() {
    const auto rope = [this](std::string_view name, double fallback) {
      return setting(concat("layers.*.attention.positions.", name), fallback);
    };
    json_["rope_theta"] = rope("base", 1);
    Json& scaling = json_["rope_scaling"] = nullptr;
    if (const double original = rope("original_context", 0); original != 0) {
      scaling = {{"rope_type", "llama3"},
                 {"factor", rope("factor", 1)},
                 {"low_freq_factor", rope("low_turns", 0)},
                 {"high_freq_factor", rope("high_turns", 0)},
                 {"original_max_position_embeddings", static_cast<std::size_t>(original)}};
    } else if (rope("factor", 1) != 1) {
      scaling = {{"rope_type", "linear"}, {"factor", rope("factor", 1)}};
    }
  }

  const Inventory* inventory_;
  Json json_;
};

}  // namespace gatefold::detail
