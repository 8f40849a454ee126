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

/// By the first bytes, not the name. Throws `FileError` if there is nothing to read.
inline FileKind kind_of(const std::filesystem::path& path) {
  std::error_code ignored;
  const auto status = std::filesystem::status(path, ignored);
  if (is_directory(status)) return FileKind::folder;
  if (is_other(status)) return FileKind::other;  // a pipe can be read only once
  std::string start(32, '\0');
  open_file(path).read(start.data(), std::ssize(start));
  refuse_lfs_pointer(path, start);
  if (start.starts_with(gguf_magic)) return FileKind::gguf;
  return start.starts_with(packed_magic) ? FileKind::packed : FileKind::other;
}

}  // namespace gatefold::detail
