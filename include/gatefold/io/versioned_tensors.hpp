// Reads a safetensors file whose metadata says which of our formats it is: a trace, a predictor or a session.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../tensor/shape.hpp"
#include "safetensors_checksum.hpp"
#include "tensor_files.hpp"

namespace gatefold::detail {

/// One of those formats. From version 2 on, each has the checksum of safetensors_checksum.hpp.
struct TensorFormat {
  std::string_view key;   ///< in the metadata, for the version
  std::string_view name;  ///< for messages
  std::uint64_t version;  ///< the one that we write; earlier ones open too

  /// What a new file's metadata begins with.
  [[nodiscard]] std::map<std::string, std::string> metadata(std::map<std::string, std::string> more) const {
    more[std::string(key)] = concat(version);
    if (version > 1) more[std::string(safetensors::checksum_key)] = safetensors::blank_checksum;
    return more;
  }
};

/// Every member throws `FileError`, `UnsupportedError` or `MismatchError`.
class VersionedTensors {
 public:
  VersionedTensors(const std::filesystem::path& path, const TensorFormat& format)
      : subject_(shown(path)), files_(safetensors::read_header(path, &metadata_)) {
    if (text(format.key).empty())
      fail<FileError>(subject_, ": is not a ", format.name, ": its metadata has no ", format.key);
    const std::uint64_t version = number(format.key);
    if (version == 0 || version > format.version) {
      fail<UnsupportedError>(subject_, ": has the format version ", version, "; this gatefold reads up to version ",
                             format.version);
    }
    if (version > 1 && safetensors::compute_checksum(path).digits != text(safetensors::checksum_key))
      fail<DamagedFile>(subject_, ": is damaged: it differs from its checksum");
  }

  [[nodiscard]] const std::string& subject() const { return subject_; }
  [[nodiscard]] const TensorFiles& files() const { return files_; }

  /// Empty if the metadata has no such text.
  [[nodiscard]] std::string text(std::string_view key) const {
    const auto found = metadata_.find(key);
    return found != metadata_.end() && found->is_string() ? found->get<std::string>() : "";
  }

  [[nodiscard]] std::uint64_t number(std::string_view key) const {
    const std::string digits = text(key);
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size())
      fail<FileError>(subject_, ": its metadata has no valid ", key);
    return value;
  }

  /// `shape` may have `dynamic` extents.
  [[nodiscard]] const StoredTensor& tensor(std::string_view name, std::span<const std::size_t> shape) const {
    const StoredTensor* stored = files_.find(name);
    if (stored == nullptr) fail<FileError>(subject_, ": the tensor ", name, " is missing");
    check_shape(concat(subject_, ": tensor ", name), shape, stored->shape);
    return *stored;
  }

  template <class T>
  [[nodiscard]] std::vector<T> values(const StoredTensor& stored) const {
    std::vector<T> all(stored.elements);
    files_.read(stored, 0, std::span(all));
    return all;
  }

 private:
  std::string subject_;
  Json metadata_;
  TensorFiles files_;
};

}  // namespace gatefold::detail
