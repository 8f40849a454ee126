// Finds out which kind of checkpoint a path names, and explains paths that name none.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "file.hpp"

namespace gatefold::detail {

inline constexpr std::string_view gguf_magic = "GGUF";
inline constexpr std::string_view packed_magic = "GATEFOLD";

enum class FileKind : std::uint8_t { folder, gguf, packed, other };

/// By the first bytes. Throws `FileError` if there is nothing to read.
inline FileKind kind_of(const std::filesystem::path& path) {
  std::error_code ignored;
  if (is_directory(path, ignored)) return FileKind::folder;
  std::string start(32, '\0');
  open_file(path).read(start.data(), std::ssize(start));
  refuse_lfs_pointer(path, start);
  if (start.starts_with(gguf_magic)) return FileKind::gguf;
  if (start.starts_with(packed_magic)) return FileKind::packed;
  if (path.extension() == ".gguf") {
    fail<FileError>(shown(path), ": is not a GGUF file, as after a failed download: it ",
                    start[0] == '\0' ? "is empty or starts with a zero" : concat("starts with ", excerpt(start, 9)));
  }
  return FileKind::other;
}

/// Throws `UnsupportedError` if the folder has a PEFT adapter, which transformers applies whenever it finds one.
inline void refuse_adapter(const std::filesystem::path& folder) {
  if (!is_present(folder / "adapter_config.json")) return;
  fail<UnsupportedError>(shown(folder),
                         ": holds a PEFT adapter (adapter_config.json); open its base model from a folder ",
                         "without one, and give this folder to load_lora, LoadOptions::merge_lora or --adapter");
}

/// The folder of a config.json, and otherwise the path itself. Throws `FileError` for one file of a folder's weights,
/// since the folder may have others in its place.
inline std::filesystem::path whole_checkpoint(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_regular_file(path, ignored)) return path;
  std::filesystem::path folder = absolute(path, ignored).parent_path();
  if (path.filename() == "config.json") return folder;
  if (path.stem() == "adapter_config" || path.stem() == "adapter_model") refuse_adapter(folder);
  if (path.extension() == ".safetensors" || path.filename() == "model.safetensors.index.json") {
    fail<FileError>(
        shown(path),
        is_present(folder / "config.json")
            ? ": is only a part of a checkpoint; name the folder that holds it and config.json: " + shown(folder)
            : ": holds only weights, with no config.json beside it; load_weights takes such a file");
  }
  return path;
}

/// The path of a file in a checkpoint's folder. If it is missing, throws `UnsupportedError` for an adapter's folder,
/// and `FileError` if the folder has a GGUF file in its place.
inline std::filesystem::path file_of(const std::filesystem::path& folder, std::string_view name) {
  if (is_present(folder / name)) return folder / name;
  refuse_adapter(folder);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() != ".gguf") continue;
    fail<FileError>(shown(folder), ": has no ", name, "; for GGUF, name the file itself: ", shown(entry.path()));
  }
  return folder / name;
}

}  // namespace gatefold::detail
