// The checksum in the metadata of a trace or a predictor. It is computed over the whole file, with zeros in place of
// its own digits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "checksum.hpp"
#include "file.hpp"
#include "safetensors_header.hpp"

namespace gatefold::detail::safetensors {

inline constexpr std::string_view checksum_key = "xxh3";
inline constexpr std::string_view blank_checksum = "0000000000000000";

struct FileChecksum {
  std::uint64_t offset;  ///< of the digits
  std::string digits;    ///< what should stand there
};

/// Reads the whole file. Throws `FileError`.
[[gnu::cold]] inline FileChecksum compute_checksum(const std::filesystem::path& path) {
  std::ifstream stream = open_file(path);
  const std::uint64_t file_bytes = size_of(path);
  std::string header = read_header_text(path, stream, file_bytes);
  const std::string before = concat("\"", checksum_key, "\":\"");
  const std::size_t key = header.find(before);
  if (key == std::string::npos) fail<DamagedFile>(shown(path), ": is damaged: its metadata has no checksum");
  header.replace(key + before.size(), blank_checksum.size(), blank_checksum);

  constexpr std::uint64_t length_bytes = sizeof(std::uint64_t);
  Checksum checksum;
  reporting(path, [&] {
    const SystemFile file(path);
    checksum.add(file, 0, length_bytes);
    checksum.add(header);
    checksum.add(file, length_bytes + header.size(), file_bytes);
  });
  return {length_bytes + key + before.size(), checksum.text()};
}

}  // namespace gatefold::detail::safetensors
