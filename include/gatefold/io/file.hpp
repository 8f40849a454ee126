// Opening files for reading, with errors that say what is wrong with them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

#include "../core/error.hpp"
#include "../core/function_ref.hpp"

namespace gatefold::detail {

/// Text from a file, made fit for a one-line message: cut to `limit` bytes, with `?` for control characters.
inline std::string excerpt(std::string_view text, std::size_t limit = 200) {
  const auto continues = [](char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U; };
  const auto controls = [](char byte) { return static_cast<unsigned char>(byte) < 0x20U || byte == 0x7f; };
  std::size_t size = std::min(text.size(), limit);
  while (size > 0 && size < text.size() && continues(text[size])) --size;
  std::string line(text.substr(0, size));
  std::ranges::replace_if(line, controls, '?');
  return size < text.size() ? line + "..." : line;
}

/// A path as UTF-8, for messages.
inline std::string shown(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return excerpt(std::string(text.begin(), text.end()), 4096);
}

/// Runs calls to the system that concern a file, and throws their failure as a `FileError`.
inline void reporting(const std::filesystem::path& path, FunctionRef<void()> calls) {
  try {
    calls();
  } catch (const std::system_error& error) {
    fail<FileError>(shown(path), ": ", error.code().message());
  }
}

/// Whether there is an entry at `path`. A broken link counts, so that opening it reports the real fault.
inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(std::filesystem::symlink_status(path, ignored));
}

/// Opens a file as bytes. Throws `FileError` if it is missing, unreadable or a folder.
inline std::ifstream open_file(const std::filesystem::path& path) {
  if (path.empty()) fail<FileError>("the path is empty");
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

/// Throws `UnsupportedError` if `start` is the beginning of a ZIP archive, which is what `torch.save` writes.
inline void refuse_pickle(const std::filesystem::path& path, std::string_view start) {
  if (start.starts_with(std::string_view("PK\x03\x04", 4)) && start.size() > 8 && start[8] != '{') {
    fail<UnsupportedError>(shown(path),
                           ": is a ZIP archive, as from torch.save; write it with safetensors.torch.save_file");
  }
}

/// All bytes of a file, which may be a pipe. Throws `FileError`.
inline std::string read_file(const std::filesystem::path& path) {
  std::ifstream stream = open_file(path);
  std::string text;
  std::string piece(65536, '\0');
  while (stream) {
    stream.read(piece.data(), std::ssize(piece));
    text.append(piece, 0, static_cast<std::size_t>(stream.gcount()));
  }
  if (stream.bad()) fail<FileError>(shown(path), ": cannot be read past byte ", text.size());
  return text;
}

}  // namespace gatefold::detail
