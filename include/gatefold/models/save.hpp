// Saves a model as a Hugging Face folder.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "../layers/decoder.hpp"
#include "../layers/program.hpp"
#include "save_weights.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../io/atomic_file.hpp"
#include "chat_files.hpp"
#include "checkpoint_links.hpp"
#include "prune.hpp"
#include "sentence_files.hpp"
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

/// A config, and what it describes.
using Described = std::pair<Config, Blueprint>;

/// Encoders and encoder-decoders keep the config that they came with.
template <class = void>
Described as_loaded(const Inventory& inventory, Json json) {
  if (const auto own = inventory.structure.find("head"); own != inventory.structure.end()) {
    json["architectures"] = Json::array({own->second == "MaskedLMHead" ? "BertForMaskedLM" : "BertModel"});
  }
  Config config(std::move(json), "the model's config");
  const std::string head = describe(config).head_part;
  const auto kind = inventory.structure.find(head);
  Blueprint blueprint =
      describe(config, head.empty() || kind == inventory.structure.end() || kind->second == "TiedHead");
  if (const auto obstacle = obstacle_to(blueprint, inventory)) {
    fail<UnsupportedError>("a model of ", blueprint.family.name,
                           " saves only with the settings that it was loaded with, ",
                           "though save_weights and save_packed save any layer; ", *obstacle);
  }
  return {std::move(config), std::move(blueprint)};
}

/// The config of the family that the model came from or, if that cannot express it, of another that can.
template <class = void>
Described config_for(const Inventory& inventory, const ModelInfo& info, std::size_t kept_experts) {
  for (const auto& [name, kind] : inventory.structure) {
    if (kind.empty()) {
      fail<UnsupportedError>("transformers would not know the user's own part ", name,
                             "; save_weights saves any layer");
    }
  }
  std::vector<Family> candidates = families();
  std::ranges::rotate(candidates, std::ranges::find(candidates, info.family, &Family::name));
  std::string first_difference;
  std::string obstacles;
  for (const Family& family : candidates) {
    Json kept = family.name == info.family ? stored_json(info.config, "the model's config") : Json::object();
    for (const char* stale : {"torch_dtype", "transformers_version", "quantization_config"}) kept.erase(stale);
    kept["eos_token_id"] = info.end_tokens.empty() ? Json() : Json(info.end_tokens);
    if (kept_experts != 0 && family.lineage == Lineage::t5) kept["num_experts"] = kept_experts;
    kept["dtype"] = dtype_of(inventory.parameters.front().format());
    if (family.lineage != Lineage::llama && family.name == info.family) return as_loaded(inventory, std::move(kept));
    if (family.lineage != Lineage::llama || inventory.structure.at("") != "Decoder") continue;
    try {
      Config config(ConfigWriter<>(inventory, family, std::move(kept)).json, "its config");
      Blueprint blueprint = describe(config);
      // transformers 5 refuses such a Llama, and takes it as a Mistral.
      if (family.name == "llama" && info.family != "llama" &&
          blueprint.decoder.width % blueprint.decoder.heads.query != 0)
        config.unsupported("num_attention_heads", "divisors of the width");
      const auto obstacle = obstacle_to(blueprint, inventory);
      if (!obstacle) return {std::move(config), std::move(blueprint)};
      const std::string reason = concat("; as ", family.name, ", ", *obstacle);
      if (first_difference.empty()) first_difference = reason;
      if (!blueprint.difference(inventory)) obstacles += reason;
    } catch (const Error& refused) {
      if (first_difference.empty()) first_difference = concat("; as ", family.name, ", ", refused.what());
    }
  }
  if (first_difference.empty()) first_difference = "; an encoder or an encoder-decoder must come from a checkpoint";
  fail<UnsupportedError>("no family can express this model, though save_weights saves any layer",
                         obstacles.empty() ? first_difference : obstacles);
}

/// The shards of a folder's checkpoint, as far as they lie in that folder.
[[gnu::cold]] inline std::vector<std::filesystem::path> shards_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> shards;
  for (const std::filesystem::path& name : shard_names(folder)) {
    const std::filesystem::path file = folder / name;
    if (name.extension() == ".safetensors" && name != weights_file && lies_within(file.parent_path(), folder) &&
        real_path(file) != real_path(folder / weights_file)) {
      shards.push_back(file);
    }
  }
  return shards;
}

/// Throws if the folder has a file that is not about to be replaced, and that would change the saved model's results.
[[gnu::cold]] inline void refuse_leftovers(const std::filesystem::path& folder, const FileNames& written) {
  refuse_adapter(folder);
  std::vector<const char*> names{modules_file, prompts_file, sentence_file};
  if (!written.contains(modules_file)) names.push_back(usual_pooling_file);
  // A template that stands alone belongs to the tokenizer, whose files the user brings.
  if (written.contains(template_files[0].second)) names.push_back(template_files[1].second);
  for (const char* name : names) {
    if (!is_present(folder / name) || written.contains(name)) continue;
    fail<FileError>(shown(folder / name), ": is not part of this model, but would apply to it once it is saved there; ",
                    "remove the file, or save to another folder");
  }
}

template <class>
void save_model(const Program& program, const ModelInfo& info, const std::filesystem::path& folder,
                const SaveOptions& options) {
  refuse_to_copy(info.outside_links);
  const Pruned<> pruned(program.inventory(program.model, nullptr), options);
  const Inventory& inventory = pruned.inventory;
  check_names(inventory, options.names);
  const auto [config, blueprint] = config_for(inventory, info, pruned.experts);
  Json generation = stored_json(info.generation_config, "the model's generation config");
  generation["eos_token_id"] = config.json().at("eos_token_id");
  if (program.encode != nullptr) generation["decoder_start_token_id"] = info.start_token;

  if (folder.empty()) fail<FileError>("the path is empty");
  refuse_to_write_outside(folder, weights_file);
  FileNames written;
  AtomicFiles side_files([&](const std::filesystem::path& file) {
    refuse_to_write_outside(folder, *written.insert(file.lexically_relative(folder)).first);
  });
  side_files.add(folder / "config.json", config.json().dump(2) + "\n");
  if (program.gives_last_rows) side_files.add(folder / "generation_config.json", generation.dump(2) + "\n");
  write_sentence_files(info.sentence_config, folder, side_files);
  write_chat_files(info.chat_config, folder, side_files);
  refuse_leftovers(folder, written);
  std::vector<std::filesystem::path> stale = shards_in(folder);
  const std::filesystem::path first_shard = stale.empty() ? "" : stale.front();
  stale.push_back(folder / shard_index_file);
  write_weights(inventory, folder / weights_file, options, blueprint.names, first_shard);
  side_files.commit();
  // The one file counts before the shards, so the folder holds the new model even if these cannot go.
  for (const std::filesystem::path& file : stale) reporting(file, [&] { std::filesystem::remove(file); });
}
#endif

}  // namespace detail

/// Writes `config.json`, `generation_config.json` and `model.safetensors` into a folder, which `load` and transformers
/// open. Values are kept exactly: a quantised format becomes f32. If any cannot be written, the folder's files
/// stay as they were. Otherwise the shards of an earlier model there are removed. A chat template goes into
/// `chat_template.jinja`.
///
/// Throws `UnsupportedError` if no family can express the model's parts or settings, `FileError` (also for
/// `ModelInfo::outside_links`, and for a link in the folder to another checkpoint's file) or `Cancelled`.
template <class Model>
void save(const Model& model, const std::filesystem::path& folder, const SaveOptions& options = {}) {
  static_assert(requires { model.info; }, "gatefold: save takes a whole model; save_weights takes any layer");
  detail::save_model(detail::program_of(model), model.info, folder, options);
}

}  // namespace gatefold
