// Writes a model as a Hugging Face folder.
#pragma once

#include <filesystem>
#include <utility>
#include <vector>

#include "../../io/atomic_file.hpp"
#include "../prune.hpp"
#include "../save_weights.hpp"
#include "chat_files.hpp"
#include "config_writer.hpp"
#include "dense_modules.hpp"
#include "links.hpp"
#include "sentence_files.hpp"

namespace gatefold::detail {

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
  // An early name counts only where there is no file of the usual one.
  if (!written.contains(sentence_file))
    names.insert(names.end(), std::begin(sentence_file_names), std::end(sentence_file_names));
  if (!written.contains(modules_file)) names.push_back(usual_pooling_file);
  // A template that stands alone belongs to the tokenizer, whose files the user brings.
  if (written.contains(template_files[0].second)) names.push_back(template_files[1].second);
  for (const char* name : names) {
    if (!is_present(folder / name) || written.contains(name)) continue;
    fail<FileError>(shown(folder / name), ": is not part of this model, but would apply to it once it is saved there; ",
                    "remove the file, or save to another folder");
  }
}

[[gnu::cold]] inline void save_folder(const ModelRef& model, std::vector<Family> families, const ModelInfo& info,
                                      const std::filesystem::path& folder, const SaveOptions& options) {
  refuse_to_copy(info.outside_links);
  const Pruned pruned(model.inventory(), options);
  const Inventory& inventory = pruned.inventory;
  inventory.refuse_adapters();
  const auto [config, expected] = config_for(inventory, info, std::move(families));
  Json generation = stored_json(info.generation_config, "the model's generation config");
  generation["eos_token_id"] = config.json().at("eos_token_id");
  if (model.encode != nullptr) generation["decoder_start_token_id"] = info.start_token;

  if (folder.empty()) fail<FileError>("the path is empty");
  refuse_to_write_outside(folder, weights_file);
  FileNames written;
  AtomicFiles side_files([&](const std::filesystem::path& file) {
    refuse_to_write_outside(folder, *written.insert(file.lexically_relative(folder)).first);
  });
  side_files.add(folder / "config.json", config.json().dump(2) + "\n");
  if (model.gives_logits) side_files.add(folder / "generation_config.json", generation.dump(2) + "\n");
  write_sentence_files(info.sentence_config, folder, side_files);
  write_dense_modules(info, folder, side_files);
  write_chat_files(info.chat_config, folder, side_files);
  refuse_leftovers(folder, written);
  std::vector<std::filesystem::path> stale = shards_in(folder);
  const std::filesystem::path first_shard = stale.empty() ? "" : stale.front();
  stale.push_back(folder / shard_index_file);
  write_weights(inventory, folder / weights_file, options, expected.names, first_shard);
  side_files.commit();
  // The one file counts before the shards, so the folder holds the new model even if these cannot go.
  for (const std::filesystem::path& file : stale) reporting(file, [&] { std::filesystem::remove(file); });
}
}  // namespace gatefold::detail
