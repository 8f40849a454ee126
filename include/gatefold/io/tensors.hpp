// Single tensors in safetensors files, for inputs, results and references.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "../core/tensor.hpp"
#include "safetensors_writer.hpp"
#include "tensor_files.hpp"

namespace gatefold {

/// Reads one f32, f16 or bf16 tensor. Throws `FileError`, or `MismatchError` if it is missing or has another shape.
template <std::size_t... Extents>
Tensor<float, Extents...> load_tensor(const std::filesystem::path& path, std::string_view name) {
  const detail::TensorFiles files(path);
  const detail::StoredTensor* stored = files.find(name);
  if (stored == nullptr) detail::fail<MismatchError>(detail::shown(path), ": the tensor ", name, " is missing");
  std::array shape{Extents...};
  detail::check_shape(detail::concat(detail::shown(path), ": tensor ", name), shape, stored->shape);
  std::ranges::copy(stored->shape, shape.begin());
  Tensor<float, Extents...> tensor(shape);
  files.read(*stored, 0, {tensor.data(), tensor.size()});
  return tensor;
}

/// Writes a file that holds one tensor, whole or not at all. Throws `FileError`.
template <std::size_t... Extents>
void save_tensor(const std::filesystem::path& path, std::string_view name, const Tensor<float, Extents...>& tensor) {
  detail::SafetensorsWriter writer(
      path, {{std::string(name), detail::Element::f32, {tensor.shape().begin(), tensor.shape().end()}}});
  writer.append({tensor.data(), tensor.size()});
  writer.commit();
}

}  // namespace gatefold
