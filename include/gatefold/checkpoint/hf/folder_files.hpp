// The names of the files in a checkpoint's folder, by what they are for.
#pragma once

#include <filesystem>
#include <iterator>
#include <set>
#include <string>

#include "../../io/json.hpp"
#include "chat_files.hpp"
#include "sentence_files.hpp"
#include "tokenizer_config.hpp"

namespace gatefold::detail {

inline constexpr const char* weights_file = "model.safetensors";
inline constexpr const char* shard_index_file = "model.safetensors.index.json";

/// Files within a folder, by their paths from there.
using FileNames = std::set<std::filesystem::path>;

/// The texts that `pick` finds in a JSON file, as far as they name places within its folder. A file that cannot be read
/// names none: whoever needs it reports that.
[[gnu::cold]] inline FileNames names_in(const std::filesystem::path& file, Json::value_t type,
                                        FunctionRef<Json(const Json&)> pick) {
  FileNames names;
  try {
    for (const Json& text : is_present(file) ? pick(read_json(file, type)) : Json()) {
      const std::string bytes = text.is_string() ? text.get<std::string>() : "";
      const auto name = std::filesystem::path(std::u8string(bytes.begin(), bytes.end())).lexically_normal();
      if (!name.empty() && !name.has_root_path() && *name.begin() != "..") names.insert(name);
    }
  } catch (const FileError&) {
    return {};
  }
  return names;
}

[[gnu::cold]] inline FileNames shard_names(const std::filesystem::path& folder) {
  return names_in(folder / shard_index_file, Json::value_t::object,
                  [](const Json& index) { return index.value("weight_map", Json()); });
}

/// The files that `ModelInfo` is read from, and so that saving passes on.
[[gnu::cold]] inline FileNames info_file_names(const std::filesystem::path& folder) {
  FileNames names{"config.json",       "generation_config.json", tokenizer_config_file,
                  special_tokens_file, added_tokens_file,        modules_file,
                  prompts_file,        usual_pooling_file};
  names.insert(std::begin(sentence_file_names), std::end(sentence_file_names));
  for (const auto& [name, file] : template_files) names.insert(file);
  const auto paths = [](const Json& modules) {
    Json all = Json::array();
    for (const Json& module : modules) all.push_back(module.is_object() ? module.value("path", Json()) : Json());
    return all;
  };
  for (const auto& module : names_in(folder / modules_file, Json::value_t::array, paths))
    names.insert({module / "config.json", (module / weights_file).lexically_normal()});
  names.erase(weights_file);
  return names;
}

/// The files that a tokenizer is read from.
[[gnu::cold]] inline FileNames tokenizer_file_names() {
  return {"tokenizer.json", tokenizer_config_file, special_tokens_file, added_tokens_file};
}

}  // namespace gatefold::detail
