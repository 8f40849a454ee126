// Tells the kinds of checkpoint apart.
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
  const auto status = std::filesystem::status(path, ignored);
  if (is_directory(status)) return FileKind::folder;
  if (is_other(status)) return FileKind::other;  // a pipe can be read only once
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

/// The path of a file in a checkpoint's folder. Throws `FileError` if the folder has a GGUF file in its place.
inline std::filesystem::path file_of(const std::filesystem::path& folder, std::string_view name) {
  if (is_present(folder / name)) return folder / name;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() != ".gguf") continue;
    fail<FileError>(shown(folder), ": has no ", name, "; for GGUF, name the file itself: ", shown(entry.path()));
  }
  return folder / name;
}

}  // namespace gatefold::detail
