// A family: all that loading and saving know of one `model_type`.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace gatefold {

struct FamilyConfig;
struct ModelDescription;
class ConfigWriter;
class GgufConfig;

/// A key of config.json that holds a setting. Its default says whether it is a flag, a count or a positive number.
struct SettingKey {
  std::string_view key;         ///< in config.json
  std::string_view setting;     ///< its name in the model, with a `*` for each number
  std::string_view gguf_key{};  ///< in a GGUF file, after the architecture; empty if it has none
};

/// A key of config.json that says whether parts have their optional parameters.
struct BiasKey {
  std::string_view key;                 ///< a flag; if it is empty, the parts always have them
  std::vector<std::string_view> parts;  ///< their names in the model, with a `*` for each number
  std::string_view gguf_tensor{};       ///< a GGUF file has this tensor if the flag is true
};

/// How a family's GGUF files are read.
struct GgufFamily {
  std::string_view architecture{};        ///< `general.architecture`; empty if the family has no GGUF files
  std::optional<bool> experts = false;    ///< whether they have an `expert_count`, if two families share a name
  std::string_view defaults = "{}";       ///< config keys with what llama.cpp assumes where a file is silent, as JSON
  void (*read)(GgufConfig&) = nullptr;    ///< turns the file's keys into those of config.json
  std::string_view other_architecture{};  ///< a second name that its files may have
};

/// For a family whose `model_type` is that of a multimodal model, which loads as its text model.
struct TextModel {
  std::string_view type{};            ///< the `model_type` of its `text_config`, and of a text model alone
  std::string_view overrides = "{}";  ///< keys of that config that the multimodal model sets otherwise, as JSON
};

/// To write one, include <gatefold/family.hpp>, and pass it in `LoadOptions::families`. Its texts must outlive it.
struct Family {
  std::string_view name;            ///< transformers' `model_type`
  std::string_view architecture{};  ///< transformers' class, such as "LlamaForCausalLM"
  /// JSON objects that hold each key that the family reads, with what transformers assumes if it is missing, or null.
  /// Later ones override earlier ones.
  std::vector<std::string_view> defaults{};
  std::vector<SettingKey> settings{};  ///< they are applied to the described model, and written back by `save`
  std::vector<BiasKey> biases{};       ///< likewise
  /// Builds the model that a config describes, with its sizes and settings but no weights, and names its tensors.
  ModelDescription (*describe)(const FamilyConfig&) = nullptr;
  /// Brings a config up to date for `save`. Without it, a model saves only as it was loaded.
  void (*write_config)(ConfigWriter&) = nullptr;
  /// Whether `write_config` writes every size, so that a decoder from elsewhere can be saved as this family.
  bool saves_any_decoder = false;
  GgufFamily gguf{};       ///< if it has such files
  TextModel text_model{};  ///< if it is multimodal
};

}  // namespace gatefold
