// Finds the config.json that describes a model, for `save`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../expected_model.hpp"

namespace gatefold {

/// What `Family::write_config` works on. Afterwards the config is read back, and is refused unless it gives this model.
class ConfigWriter {
 public:
  Json config;               ///< the one that the model came with, if it came from this family; its other keys stay
  bool from_family = false;  ///< whether it did

  /// @private
  [[gnu::cold]] ConfigWriter(const detail::Inventory& model, const Family& family, Json kept, bool own)
      : config(std::move(kept)), from_family(own), model_(&model), defaults_(detail::defaults_of(family)) {
    if (!config.contains("architectures") && !family.architecture.empty())
      config["architectures"] = Json::array({family.architecture});
    if (family.write_config == nullptr) return;
    config["model_type"] = family.text_model.type.empty() ? family.name : family.text_model.type;
    if (family.saves_any_decoder) config["architectures"] = Json::array({family.architecture});
    for (const auto& [key, name, gguf_key] : family.settings) {
      if (!family.saves_any_decoder && settings(name).empty()) continue;
      const double value = setting(name);
      const Json& usual = defaults_.at(key);
      config[key] = usual.is_null() && value == 0 ? Json() : Json(value);
      if (usual.is_boolean()) config[key] = value != 0;
      if (usual.is_number_integer()) config[key] = whole(value);
    }
    for (const BiasKey& bias : family.biases) {
      put(bias.key, std::ranges::any_of(model.parameters, [&](const detail::Parameter& parameter) {
            return parameter.optional && parameter.present() && detail::match_start(bias.parts.back(), parameter.name);
          }));
    }
    family.write_config(*this);
  }

  /// The family's defaults.
  [[nodiscard]] const Json& defaults() const { return defaults_; }

  /// Sets a key, if the family's defaults have it.
  void put(std::string_view key, Json value) {
    if (defaults_.contains(key)) config[key] = std::move(value);
  }

  /// The kind of the model's part of that name; empty if there is none.
  [[nodiscard]] std::string_view kind(std::string_view part) const { return model_->structure.kind_of(part); }

  /// The model's first size of that name, with a `*` for any number; 0 if there is none.
  [[nodiscard]] std::size_t size(std::string_view pattern) const {
    for (const auto& [name, value] : model_->structure) {
      if (detail::matches(pattern, name)) return model_->structure.size_of(name);
    }
    return 0;
  }

  /// The model's settings of that name, in the order of its layers.
  [[nodiscard]] std::vector<double> settings(std::string_view pattern) const {
    std::vector<double> values;
    for (const detail::Setting& own : model_->settings) {
      if (detail::matches(pattern, own.name)) values.push_back(own.get());
    }
    return values;
  }

  /// The first of those, or 0.
  [[nodiscard]] double setting(std::string_view pattern) const {
    const std::vector<double> values = settings(pattern);
    return values.empty() ? 0 : values.front();
  }

  /// A setting that is a count, as a config can hold it.
  static std::size_t whole(double value) {
    return value > 0 ? static_cast<std::size_t>(std::min(value, double{Config::max_size})) : 0;
  }

 private:
  const detail::Inventory* model_;
  Json defaults_;
};

namespace detail {

inline Json stored_json(const std::string& text, std::string_view subject) {
  return text.empty() ? Json::object() : parse_json_object(text, subject);
}

/// The first thing that would differ in a model that was loaded as expected.
[[gnu::cold]] inline std::optional<std::string> obstacle_to(const ExpectedModel& expected, const Inventory& model) {
  if (auto difference = expected.difference(model)) return difference;
  for (const Setting& own : model.settings) {
    // RoPE's turns have no effect without an original context, and a config then has no keys for them.
    const std::string owner = own.name.substr(0, own.name.rfind('.') + 1);
    const bool unused = own.name.ends_with("_turns") && expected.setting(owner + "original_context") == 0.0;
    if (expected.setting(own.name) != own.get() && !unused) return concat(own.name, " cannot be ", own.get());
  }
  for (const Parameter& parameter : model.parameters) {
    if (parameter.optional && parameter.present() != expected.has_bias(parameter))
      return concat(parameter.name, parameter.present() ? " cannot be set" : " must be set, as other biases are");
  }
  return std::nullopt;
}

[[noreturn]] inline void refuse_own_part(std::string_view name) {
  fail<UnsupportedError>("transformers would not know the user's own part ", name, "; save_weights saves any layer");
}

struct SavedConfig {
  Config config;
  ExpectedModel expected;
};

[[gnu::cold]] inline SavedConfig config_as(const Family& family, const Inventory& model, const ModelInfo& info) {
  const bool own = family.name == info.family;
  Json kept = own ? stored_json(info.config, "the model's config") : Json::object();
  for (const char* stale : {"torch_dtype", "transformers_version", "quantization_config"}) kept.erase(stale);
  kept["eos_token_id"] = info.end_tokens.empty() ? Json() : Json(info.end_tokens);
  const Format format = model.parameters.empty() ? Format::f32 : model.parameters.front().format();
  kept["dtype"] = "float32";
  if (format == Format::bf16 || format == Format::f16) kept["dtype"] = format == Format::f16 ? "float16" : "bfloat16";
  Config config(ConfigWriter(model, family, std::move(kept), own).config, "its config");
  ExpectedModel expected = expected_for(model.structure, config, family);
  return {std::move(config), std::move(expected)};
}

/// The config of the family that the model came from or, if that cannot express it, of another that can.
[[gnu::cold]] inline SavedConfig config_for(const Inventory& model, const ModelInfo& info,
                                            std::vector<Family> families) {
  const auto own = std::ranges::find(families, info.family, &Family::name);
  if (own != families.end() && !own->saves_any_decoder) {
    SavedConfig saved = config_as(*own, model, info);
    const auto obstacle = obstacle_to(saved.expected, model);
    for (const auto& [name, kind] : model.structure) {
      if (kind.empty() && !saved.expected.inventory().structure.is_users(name)) refuse_own_part(name);
    }
    if (!obstacle) return saved;
    fail<UnsupportedError>("a model of ", own->name, " saves only with the settings that it was loaded with, ",
                           "though save_weights and save_packed save any layer; ", *obstacle);
  }
  for (const auto& [name, kind] : model.structure) {
    if (kind.empty()) refuse_own_part(name);
  }
  std::ranges::rotate(families, own);
  std::string first_reason;
  std::string obstacles;
  for (const Family& family : families) {
    if (!family.saves_any_decoder || model.structure.kind_of("") != "Decoder") continue;
    try {
      SavedConfig saved = config_as(family, model, info);
      const auto obstacle = obstacle_to(saved.expected, model);
      if (!obstacle) return saved;
      const std::string reason = concat("; as ", family.name, ", ", *obstacle);
      if (first_reason.empty()) first_reason = reason;
      if (!saved.expected.difference(model)) obstacles += reason;
    } catch (const Error& refused) {
      if (first_reason.empty()) first_reason = concat("; as ", family.name, ", ", refused.what());
    }
  }
  if (first_reason.empty()) first_reason = "; an encoder or an encoder-decoder must come from a checkpoint";
  fail<UnsupportedError>("no family can express this model, though save_weights saves any layer",
                         obstacles.empty() ? first_reason : obstacles);
}

}  // namespace detail
}  // namespace gatefold
