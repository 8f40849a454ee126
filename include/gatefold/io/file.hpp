// Opening files for reading, with errors that say what is wrong with them.
#pragma once

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>
#include <system_error>

#include "../core/error.hpp"

namespace gatefold::detail {

/// A path as UTF-8, for messages.
inline std::string shown(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

/// Opens a file as bytes. Throws `FileError` if it is missing, unreadable or a folder.
inline std::ifstream open_file(const std::filesystem::path& path) {
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) fail<FileError>(shown(path), ": ", error.message());
  if (is_directory(status)) fail<FileError>(shown(path), ": is a folder, not a file");
  std::ifstream stream(path, std::ios::binary);
  if (!stream) fail<FileError>(shown(path), ": cannot be opened for reading");
  return stream;
}

/// Throws `FileError` if `start`, the first bytes of a file, are the stand-in that git leaves without Git LFS.
inline void refuse_lfs_pointer(const std::filesystem::path& path, std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    fail<FileError>(shown(path), ": is a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
}

/// All bytes of a file.
inline std::string read_file(const std::filesystem::path& path) {
  std::ifstream stream = open_file(path);
  return {std::istreambuf_iterator<char>(stream), {}};
}

}  // namespace gatefold::detail
