// A copy of a GGUF file with other keys or more tensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <gatefold/io/gguf.hpp>
#include <gatefold/io/tensor_files.hpp>
#include <string>
#include <vector>

#include "file_bytes.hpp"
#include "scratch.hpp"

namespace gatefold::test {

/// Its tensors are all f32.
class EditedGguf : ScratchFolder {
 public:
  /// `patch` is merged into the keys: a null removes one. Unless a key starts with "general.", the architecture goes
  /// before it. Each of `more_tensors` holds four zeros.
  EditedGguf(const std::filesystem::path& source, const detail::Json& patch,
             const std::vector<std::string>& more_tensors = {}) {
    auto [keys, tensors] = detail::read_gguf(source);
    const std::string architecture = keys["general.architecture"];
    for (const auto& [key, value] : patch.get_ref<const detail::Json::object_t&>()) {
      keys.merge_patch({{key.starts_with("general.") ? key : detail::concat(architecture, ".", key), value}});
    }
    header_ = gguf_start(tensors.size() + more_tensors.size(), keys.size());
    for (const auto& [key, value] : keys.get_ref<const detail::Json::object_t&>()) {
      header_ += with_length(key) + bytes_of(type_of(value)) + encoded(value);
    }
    const detail::TensorFiles files(std::move(tensors));
    for (const auto& [name, tensor] : files.tensors()) {
      std::vector<float> values(tensor.elements);
      files.read(tensor, 0, values);
      add_tensor(name, tensor.shape, values);
    }
    for (const std::string& name : more_tensors) add_tensor(name, {4}, std::vector<float>(4));
    align(header_);
    std::ofstream(file(), std::ios::binary) << header_ << data_;
  }

  [[nodiscard]] std::filesystem::path file() const { return path() / "model.gguf"; }

 private:
  static void align(std::string& bytes) { bytes.resize((bytes.size() + 31) / 32 * 32); }

  static std::uint32_t type_of(const detail::Json& value) {
    if (value.is_number()) return value.is_number_float() ? 6 : 5;
    if (value.is_boolean()) return 7;
    return value.is_string() ? 8 : 9;
  }

  static std::string encoded(const detail::Json& value) {
    if (value.is_number()) return value.is_number_float() ? bytes_of(value.get<float>()) : bytes_of(value.get<int>());
    if (value.is_boolean()) return bytes_of(value.get<bool>());
    if (value.is_string()) return with_length(value.get<std::string>());
    std::string bytes = bytes_of(type_of(value.at(0))) + bytes_of<std::uint64_t>(value.size());
    for (const detail::Json& item : value) bytes += encoded(item);
    return bytes;
  }

  void add_tensor(const std::string& name, const std::vector<std::size_t>& shape, const std::vector<float>& values) {
    header_ += with_length(name) + bytes_of(static_cast<std::uint32_t>(shape.size()));
    for (std::size_t axis = shape.size(); axis-- > 0;) header_ += bytes_of<std::uint64_t>(shape[axis]);
    header_ += bytes_of(0U) + bytes_of<std::uint64_t>(data_.size());
    data_.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    align(data_);
  }

  std::string header_;
  std::string data_;
};

}  // namespace gatefold::test
