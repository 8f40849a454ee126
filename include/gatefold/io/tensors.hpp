// Loads and saves single tensors in safetensors files, such as inputs and expected outputs.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "../core/function_ref.hpp"
#include "../core/inline.hpp"
#include "../tensor/tensor.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "safetensors_writer.hpp"
#include "tensor_files.hpp"
#endif

namespace gatefold {
namespace detail {

/// Puts the tensor's own extents in the place of the dynamic ones of `shape`, and then asks `room` where its values go.
void read_tensor(const std::filesystem::path& path, std::string_view name, std::span<std::size_t> shape,
                 FunctionRef<std::span<float>()> room);

void write_tensor(const std::filesystem::path& path, std::string_view name, std::span<const std::size_t> shape,
                  std::span<const float> values);

#ifndef GATEFOLD_COMPILED_IO
GATEFOLD_INLINE void read_tensor(const std::filesystem::path& path, std::string_view name, std::span<std::size_t> shape,
                                 FunctionRef<std::span<float>()> room) {
  const TensorFiles files(path);
  const StoredTensor* stored = files.find(name);
  if (stored == nullptr) fail<MismatchError>(shown(path), ": the tensor ", name, " is missing");
  check_shape(concat(shown(path), ": tensor ", name), shape, stored->shape);
  const bool whole = stored->element_name == "I32" || stored->element_name == "I64";
  if (!whole) TensorFiles::check_type(*stored);
  std::copy(stored->shape.begin(), stored->shape.end(), shape.begin());
  if (!whole) return files.read(*stored, 0, room());
  std::ranges::transform(files.integers(*stored), room().begin(), [&](std::int64_t value) {
    constexpr std::int64_t exact = 1 << 24;
    if (value < -exact || value > exact) stored->refuse("holds ", value, ", which is too large for a float");
    return static_cast<float>(value);
  });
}

GATEFOLD_INLINE void write_tensor(const std::filesystem::path& path, std::string_view name,
                                  std::span<const std::size_t> shape, std::span<const float> values) {
  SafetensorsWriter writer(path, {{std::string(name), Element::f32, {shape.begin(), shape.end()}}});
  writer.append(values);
  writer.commit();
}
#endif

}  // namespace detail

/// Reads one tensor as f32. The file may hold f32, f16, bf16, or integers up to 2²⁴ such as token ids. Throws
/// `FileError`, or `MismatchError` if the tensor is missing or has another shape.
template <std::size_t... Extents>
Tensor<float, Extents...> load_tensor(const std::filesystem::path& path, std::string_view name) {
  std::array shape{Extents...};
  Tensor<float, Extents...> tensor;
  detail::read_tensor(path, name, shape, [&] {
    tensor = Tensor<float, Extents...>(shape);
    return std::span(tensor.data(), tensor.size());
  });
  return tensor;
}

/// Writes one tensor or view to a safetensors file, atomically. Throws `FileError`.
template <bool Owns, class T, std::size_t... Extents>
  requires std::same_as<const T, const float>
void save_tensor(const BasicTensor<Owns, T, Extents...>& tensor, const std::filesystem::path& path,
                 std::string_view name) {
  detail::write_tensor(path, name, tensor.shape(), {tensor.data(), tensor.size()});
}

}  // namespace gatefold
