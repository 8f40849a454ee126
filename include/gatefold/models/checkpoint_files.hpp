// Which files make up a checkpoint.
#pragma once

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "../io/file_kind.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../io/json.hpp"
#include "chat_files.hpp"
#include "sentence_files.hpp"
#include "tokenizer_config.hpp"
#endif

namespace gatefold {
namespace detail {

inline constexpr const char* weights_file = "model.safetensors";
inline constexpr const char* shard_index_file = "model.safetensors.index.json";

template <class = void>
std::vector<std::filesystem::path> list_checkpoint_files(const std::filesystem::path& path);

#ifndef GATEFOLD_COMPILED_IO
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
    names.insert(module / "config.json");
  return names;
}

/// The files that a tokenizer is read from.
[[gnu::cold]] inline FileNames tokenizer_file_names() {
  return {"tokenizer.json", tokenizer_config_file, special_tokens_file, added_tokens_file};
}

/// The parts of a split GGUF file have names such as "model-00001-of-00003.gguf".
[[gnu::cold]] inline std::vector<std::filesystem::path> gguf_parts(const std::filesystem::path& file) {
  constexpr std::size_t ending = std::string_view("00001-of-00003.gguf").size();
  const auto without_number = [](const std::filesystem::path& path) {
    std::u8string name = path.filename().u8string();
    if (name.size() > ending && name.compare(name.size() - ending + 5, 4, u8"-of-") == 0)
      name.erase(name.size() - ending, 5);
    return name;
  };
  std::vector<std::filesystem::path> parts;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(absolute(file, ignored).parent_path(), ignored)) {
    if (without_number(entry.path()) == without_number(file)) parts.push_back(entry.path());
  }
  std::ranges::sort(parts);
  return parts.empty() ? std::vector{file} : parts;
}

template <class>
[[gnu::cold]] std::vector<std::filesystem::path> list_checkpoint_files(const std::filesystem::path& path) {
  const std::filesystem::path folder = whole_checkpoint(path);
  if (std::error_code ignored; is_regular_file(folder, ignored)) return gguf_parts(folder);
  FileNames names{weights_file, shard_index_file, "adapter_config.json", "adapter_model.safetensors"};
  // We do not read these, but they may be another program's only copy of the model.
  names.insert({"pytorch_model.bin", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "merges.txt"});
  for (FileNames more : {shard_names(folder), info_file_names(folder), tokenizer_file_names()}) names.merge(more);
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path& name : names) files.push_back(folder / name);
  return files;
}
#endif

}  // namespace detail

/// The files of the checkpoint that `load` would open at `path`, and for a folder also those that would become part of
/// it if they existed. A program can so refuse to write over its own model. Throws `FileError` for a lone shard.
inline std::vector<std::filesystem::path> checkpoint_files(const std::filesystem::path& path) {
  return detail::list_checkpoint_files(path);
}

}  // namespace gatefold
