// Loads and saves text files, such as prompts and reports.
#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>
#include <system_error>

#include "atomic_file.hpp"
#include "file.hpp"

namespace gatefold {

/// Reads a UTF-8 file or pipe, and drops any byte order mark. Throws `FileError` if it is unreadable or UTF-16.
inline std::string load_text(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  const int cause = file ? EISDIR : errno;
  if (std::error_code ignored; !file || is_directory(path, ignored))
    fail<FileError>(detail::shown(path), ": ", std::generic_category().message(cause));
  std::string text(std::istreambuf_iterator<char>(file), {});
  detail::refuse_utf16(detail::shown(path) + ":", text);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

/// Writes a text file atomically. Throws `FileError`.
inline void save_text(std::string_view text, const std::filesystem::path& path) {
  detail::AtomicFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace gatefold
