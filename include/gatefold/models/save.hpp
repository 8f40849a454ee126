// Saves a model as a Hugging Face folder.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "../layers/decoder.hpp"
#include "../layers/program.hpp"
#include "save_weights.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../io/atomic_file.hpp"
#include "write_config.hpp"
#endif

namespace gatefold {
namespace detail {

template <class = void>
void save_model(const Program& program, const ModelInfo& info, const std::filesystem::path& folder,
                const SaveOptions& options);

#ifndef GATEFOLD_COMPILED_IO
inline Json stored_json(const std::string& text, std::string_view subject) {
  return text.empty() ? Json::object() : parse_json_object(text, subject);
}

/// The config of the family that the model came from or, if that cannot express it, of another that can.
template <class = void>
Config config_for(const Inventory& inventory, const ModelInfo& info) {
  for (const auto& [name, kind] : inventory.structure) {
    if (kind.empty()) {
      fail<UnsupportedError>("transformers would not know the user's own part ", name,
                             "; save_weights saves any layer");
    }
  }
  std::vector<Family> candidates = families();
  std::ranges::rotate(candidates, std::ranges::find(candidates, info.family, &Family::name));
  std::string obstacles;
  for (const Family& family : candidates) {
    Json kept = stored_json(info.config, "the model's config");
    if (family.name != info.family) kept = Json::object();
    kept["eos_token_id"] = info.end_tokens.empty() ? Json() : Json(info.end_tokens);
    const ConfigWriter<> writer(inventory, family, std::move(kept));
    Config config(writer.json(), "the config to be saved");
    const auto obstacle = writer.obstacle(Blueprint(config));
    if (!obstacle) return config;
    obstacles += concat("; as ", family.name, ", ", *obstacle);
  }
  fail<UnsupportedError>("no family can express this model, though save_weights saves any layer", obstacles);
}

template <class>
void save_model(const Program& program, const ModelInfo& info, const std::filesystem::path& folder,
                const SaveOptions& options) {
  const Inventory inventory = program.inventory(program.model, nullptr);
  check_names(inventory, options.names);
  const Config config = config_for(inventory, info);
  const Blueprint blueprint(config);
  Json generation = stored_json(info.generation_config, "the model's generation config");
  generation["eos_token_id"] = config.json().at("eos_token_id");

  std::error_code error;
  create_directories(folder, error);
  if (error) fail<FileError>(shown(folder), ": ", error.message());

  // Nothing is put in place before the large file is whole.
  AtomicFile config_file(folder / "config.json");
  config_file.write(config.json().dump(2) + "\n");
  AtomicFile generation_file(folder / "generation_config.json");
  generation_file.write(generation.dump(2) + "\n");
  write_weights(inventory, folder / "model.safetensors", options, tensor_names(blueprint.family, blueprint.shape));
  config_file.commit();
  generation_file.commit();
}
#endif

}  // namespace detail

/// Writes `config.json`, `generation_config.json` and `model.safetensors` into a folder, which `load` and transformers
/// open. Values are kept exactly: a quantised format becomes f32. If the weights cannot be written, the folder's files
/// stay as they were.
///
/// Throws `UnsupportedError` if no family can express the model's parts or settings, `FileError` or `Cancelled`.
template <class Model>
void save(const Model& model, const std::filesystem::path& folder, const SaveOptions& options = {}) {
  static_assert(requires { model.info; }, "gatefold: save takes a Decoder; save_weights takes any layer");
  detail::save_model(detail::program_of(model), model.info, folder, options);
}

}  // namespace gatefold
