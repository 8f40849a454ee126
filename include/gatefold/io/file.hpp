// Opening files for reading, with errors that say what is wrong with them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

#include "../core/error.hpp"
#include "../core/function_ref.hpp"
#include "../core/utf16.hpp"
#include "limits.hpp"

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

/// Opens a file as bytes. Throws `FileError` if it is missing, unreadable or not a regular file.
inline std::ifstream open_file(const std::filesystem::path& path) {
  if (path.empty()) fail<FileError>("the path is empty");
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) fail<FileError>(shown(path), ": ", error.message());
  if (is_directory(status)) fail<FileError>(shown(path), ": is a folder, not a file");
  // A link in a stranger's folder may lead to a pipe or a device, on which reading would never end.
  if (!is_regular_file(status)) fail<FileError>(shown(path), ": is a pipe or a device, not a regular file");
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

/// Throws `FileError`, with a message that opens with `subject`.
inline void refuse_utf16(std::string_view subject, std::string_view text) {
  if (looks_like_utf16(text)) fail<FileError>(subject, " is UTF-16; save it as UTF-8");
}

inline void check_size(std::uintmax_t bytes, std::size_t limit, std::string_view subject) {
  if (bytes > limit) fail<FileError>(subject, " has ", bytes, " bytes; the limit is ", limit);
}

inline std::uintmax_t size_of(const std::filesystem::path& path) {
  std::uintmax_t bytes = 0;
  reporting(path, [&] { bytes = file_size(path); });
  return bytes;
}

/// All bytes of a file. Throws `FileError`.
inline std::string read_file(const std::filesystem::path& path, std::size_t limit = max_header_bytes) {
  std::ifstream stream = open_file(path);
  const std::uintmax_t bytes = size_of(path);
  check_size(bytes, limit, shown(path) + ":");
  std::string text(static_cast<std::size_t>(bytes), '\0');
  if (!stream.read(text.data(), std::ssize(text)))
    fail<FileError>(shown(path), ": cannot be read past byte ", stream.gcount());
  return text;
}

}  // namespace gatefold::detail
