// Which files make up a checkpoint.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "../core/inline.hpp"
#include "../io/file_kind.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "hf/folder_files.hpp"
#endif

namespace gatefold {
namespace detail {

std::vector<std::filesystem::path> list_checkpoint_files(const std::filesystem::path& path);

#ifndef GATEFOLD_COMPILED_IO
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

[[gnu::cold]] GATEFOLD_INLINE std::vector<std::filesystem::path> list_checkpoint_files(
    const std::filesystem::path& path) {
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
