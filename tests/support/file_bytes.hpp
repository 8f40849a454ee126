// Puts the parts of binary headers together, and damages files.
#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

namespace gatefold::test {

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

inline std::string with_length(std::string_view text) { return bytes_of<std::uint64_t>(text.size()).append(text); }

inline std::string gguf_key(std::string_view key, std::string_view text) {
  return with_length(key) + bytes_of(8U) + with_length(text);
}

inline std::string gguf_key(std::string_view key, std::int32_t number) {
  return with_length(key) + bytes_of(5U) + bytes_of(number);
}

inline std::string gguf_start(std::uint64_t tensors, std::uint64_t keys) {
  return "GGUF" + bytes_of(3U) + bytes_of(tensors) + bytes_of(keys);
}

/// The file with more keys, and one that keeps its tensors aligned.
inline std::string with_keys(std::string file, const std::vector<std::string>& keys) {
  std::string added;
  for (const std::string& key : keys) added += key;
  added += gguf_key("pad", std::string(32 - (added.size() + gguf_key("pad", "").size()) % 32, ' '));
  std::uint64_t count = 0;
  std::memcpy(&count, &file[16], sizeof count);
  return file.replace(16, 8, bytes_of<std::uint64_t>(count + keys.size() + 1) + added);
}

/// In place, so the file keeps its inode.
inline void flip_bit(const std::filesystem::path& path, std::uint64_t bit) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const auto byte = static_cast<std::streamoff>(bit / 8);
  const int before = file.seekg(byte).get();
  file.seekp(byte).put(static_cast<char>(before ^ 1 << bit % 8));
}

}  // namespace gatefold::test
