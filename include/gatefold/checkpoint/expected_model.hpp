// Has a config's family describe the model, and measures a type against that.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "description.hpp"
#include "difference.hpp"
#include "hf/quantization.hpp"
#include "names.hpp"

namespace gatefold::detail {

[[gnu::cold]] inline Json defaults_of(const Family& family) {
  Json defaults = Json::object();
  for (const std::string_view keys : family.defaults)
    defaults.update(parse_json_object(keys, concat("the defaults of the family ", family.name)));
  return defaults;
}

[[gnu::cold]] inline const Family& family_of(const Config& config, std::span<const Family> families) {
  const std::string name = config.text("model_type", "");
  std::string known;
  for (const Family& family : families) {
    if (family.name == name || (!name.empty() && family.text_model.type == name)) return family;
    known += concat(known.empty() ? "" : ", ", family.name);
  }
  if (name.empty()) config.refuse("model_type", concat("one of ", known));
  config.unsupported("model_type", concat("the families ", known, ", and those in LoadOptions::families"));
}

/// `auto_map` names classes in the checkpoint's own Python code. transformers puts its own in the place of those that
/// it has too. What any other class computes, nobody can tell from the config.
[[gnu::cold]] inline void refuse_custom_code(const Config& config, const Family& family) {
  const std::string_view architecture = family.architecture;
  const std::string_view stem = architecture.substr(0, std::min(architecture.find("For"), architecture.find("Model")));
  const Config classes = config.object("auto_map");
  for (const char* key : {"AutoModel", "AutoModelForCausalLM", "AutoModelForMaskedLM", "AutoModelForSeq2SeqLM"}) {
    if (classes.find(key) == nullptr) continue;
    const std::string path = classes.text(key, "");
    const std::string name = path.substr(path.rfind('.') + 1);
    if (name != concat(stem, "Model") && !name.starts_with(concat(stem, "For"))) classes.unsupported(key, architecture);
  }
}

/// The config of a multimodal model's text model, with what the outer one says of it. Any other stays as it is.
[[gnu::cold]] inline Config text_config_of(const Config& config, const Family& family) {
  if (family.text_model.type.empty() || config.text("model_type", "") != family.name) return config;
  Json text = config.object("text_config").json();
  for (const char* key :
       {"tie_word_embeddings", "eos_token_id", "quantization_config", "auto_map", "transformers_weights"}) {
    if (config.find(key) != nullptr) text[key] = *config.find(key);
  }
  text.update(parse_json_object(family.text_model.overrides, "a family's overrides"));
  text["model_type"] = family.text_model.type;
  text["architectures"] = Json::array({family.architecture});
  return {std::move(text), config.subject()};
}

/// Also refuses the keys that transformers acts on in every family, and that we lack.
[[gnu::cold]] inline FamilyConfig family_config(const Config& config, const Family& family, ModelHints hints) {
  const Json defaults = defaults_of(family);
  check_quantization(config, defaults.contains("quantization_config"));
  for (const char* key : {"configuration_files", "per_layer_config", "pruned_heads"}) {
    if (config.find(key) != nullptr && !config.find(key)->empty() && !defaults.contains(key)) config.unsupported(key);
  }
  refuse_custom_code(config, family);

  Json known = defaults;
  for (auto& [key, value] : known.get_ref<Json::object_t&>()) {
    const bool stays = value.is_object() && config.find(key) == nullptr;  // transformers fills a null one in again
    if (config.json().contains(key) && !stays) value = config.json().at(key);
  }
  return {{std::move(known), config.subject()}, config, defaults, family.name, std::move(hints)};
}

/// A family's description, with its table of settings and biases applied.
class ExpectedModel : public ModelDescription {
 public:
  [[gnu::cold]] ExpectedModel(const Config& config, const Family& family, ModelHints hints)
      : ExpectedModel(family_config(config, family, std::move(hints)), family) {}

  [[nodiscard]] const Inventory& inventory() const { return inventory_; }

  /// The end tokens of config.json.
  [[nodiscard]] const std::vector<Token>& end_tokens() const { return end_tokens_; }

  /// Lists a type, and gives its dynamic sizes the checkpoint's.
  [[nodiscard]] Inventory sized(const PartsRef& parts) const {
    std::map<std::string_view, const Parameter*> by_name;
    const auto shape_of = [&](const std::string& name) {
      for (std::size_t at = by_name.size(); at < inventory_.parameters.size(); ++at)
        by_name[inventory_.parameters[at].name] = &inventory_.parameters[at];
      return by_name.contains(name) ? by_name[name]->shape : std::vector<std::size_t>();
    };
    const KnownSizes sizes{inventory_.structure, shape_of};
    return parts.list(parts.model, nullptr, &sizes);
  }

  [[nodiscard]] std::optional<std::string> difference(const Inventory& listed) const {
    return first_difference(listed.structure, inventory_.structure, "the checkpoint", [this](std::string_view name) {
      return !replaceable_part.empty() && match_start(replaceable_part, name);
    });
  }

  [[nodiscard]] std::optional<double> setting(std::string_view name) const {
    const auto found = settings_.find(name);
    return found != settings_.end() ? std::optional(found->second) : std::nullopt;
  }

  [[nodiscard]] bool has_bias(const Parameter& bias) const { return starts_as_any(biased, bias.name); }

 private:
  [[gnu::cold]] ExpectedModel(const FamilyConfig& config, const Family& family)
      : ModelDescription(describe(config, family)),
        inventory_(model.ref().inventory()),
        end_tokens_(config.tokens("eos_token_id")) {
    for (const SettingKey& entry : family.settings) {
      check_spelling(entry, family);
      const std::optional<double> value = read_setting(config, entry.key);
      for (const Setting& own : inventory_.settings) {
        if (value && matches(entry.setting, own.name)) own.set(*value);
      }
    }
    for (const Setting& own : inventory_.settings) settings_[own.name] = own.get();
    for (const BiasKey& entry : family.biases) {
      if (!entry.key.empty()) check_known(config, entry.key);
      if (entry.key.empty() || config.flag(entry.key))
        biased.insert(biased.end(), entry.parts.begin(), entry.parts.end());
    }
  }

  static ModelDescription describe(const FamilyConfig& config, const Family& family) {
    if (family.describe == nullptr) fail<InputError>("the family ", family.name, " has no describe function");
    return family.describe(config);
  }

  static void check_known(const FamilyConfig& config, std::string_view key) {
    if (!config.knows(key)) fail<InputError>("the family ", config.name, " has no default for its setting ", key);
  }

  /// A setting may be absent along with its part, as a router's is if all layers are dense. Anything else is a typo.
  [[gnu::cold]] void check_spelling(const SettingKey& entry, const Family& family) const {
    const auto has = [this](std::string_view pattern) {
      const auto fits = [&](const auto& item) { return match_start(pattern, item.name).has_value(); };
      return std::ranges::any_of(inventory_.settings, fits) || std::ranges::any_of(inventory_.parameters, fits);
    };
    const std::string_view name = entry.setting;
    const auto is_it = [&](const Setting& own) { return matches(name, own.name); };
    if (std::ranges::any_of(inventory_.settings, is_it)) return;
    if (has(name.substr(0, name.find('.'))) && !has(name.substr(0, name.rfind('.')))) return;
    fail<InputError>("the family ", family.name, " gives ", entry.key, " to the setting ", name,
                     ", which its model lacks");
  }

  static std::optional<double> read_setting(const FamilyConfig& config, std::string_view key) {
    check_known(config, key);
    const Json& usual = config.defaults.at(key);
    if (usual.is_boolean()) return config.flag(key) ? 1 : 0;
    if (usual.is_number_integer()) return static_cast<double>(config.size(key, usual.get<std::size_t>()));
    if (usual.is_null() && config.find(key) == nullptr) return std::nullopt;
    return config.positive(key, usual.is_null() ? 0 : usual.get<double>());
  }

  Inventory inventory_;
  std::vector<Token> end_tokens_;
  std::map<std::string, double, std::less<>> settings_;
};

/// For a model that has a structure already: its head is tied, or not, as that says.
[[gnu::cold]] inline ExpectedModel expected_for(const Structure& structure, const Config& config,
                                                const Family& family) {
  ModelHints hints{.head_kind = std::string(structure.kind_of("head"))};
  ExpectedModel expected(config, family, hints);
  const auto head = structure.find(expected.head_part);
  if (!expected.tied || expected.head_part.empty() || head == structure.end() || head->second == "TiedHead")
    return expected;
  hints.may_tie = false;
  return {config, family, hints};
}

}  // namespace gatefold::detail
