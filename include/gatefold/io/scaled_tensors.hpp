// Finds the tensors that hold the scales of others, as in FP8, NVFP4 and MXFP4 checkpoints, and joins each to its own.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/function_ref.hpp"
#include "../core/memory.hpp"
#include "../tensor/shape.hpp"
#include "gguf_types.hpp"
#include "stored_tensor.hpp"

namespace gatefold::detail {

/// Takes the tensor of that name out of the list. Null if there is none.
inline std::shared_ptr<const StoredTensor> extract_tensor(StoredTensors& tensors, const std::string& name) {
  auto found = tensors.extract(name);
  return found ? std::make_shared<const StoredTensor>(std::move(found.mapped())) : nullptr;
}

/// `scales` has one value for the whole tensor, for each of its matrices, for each row, or for each such tile.
[[gnu::cold]] inline void join_scales(StoredTensor& tensor, std::shared_ptr<const StoredTensor> scales,
                                      std::array<std::size_t, 2> tile = {}) {
  if (tensor.shape.size() < 2 || tensor.elements == 0) tensor.refuse("has scales, but is no matrix");
  const std::size_t columns = tensor.shape.back();
  const std::size_t rows = tensor.shape[tensor.shape.size() - 2];
  const std::size_t matrices = tensor.elements / rows / columns;
  const auto fits = [&](std::array<std::size_t, 2> size) {
    if (size[0] == 0 || size[1] == 0) return false;
    std::vector<std::size_t> shape(tensor.shape.begin(), tensor.shape.end() - 2);
    shape.insert(shape.end(), {divide_up(rows, size[0]), divide_up(columns, size[1])});
    std::vector<std::size_t> stored = scales->shape;  // writers differ in their axes of size 1
    for (std::vector<std::size_t>* axes : {&shape, &stored}) std::erase(*axes, 1U);
    return stored == shape;
  };
  if (scales->elements == 1 || scales->elements == matrices) {
    tile = {rows, columns};
  } else if (!fits(tile)) {
    if (!fits({1, columns})) {
      scales->refuse("has the shape ", shape_text(scales->shape),
                     ", which gives no scale for each matrix, row or tile of ", tile[0], " by ", tile[1], " in ",
                     shape_text(tensor.shape));
    }
    tile = {1, columns};
  }
  if (scales->element == Element::other && scales->element_name != "F8_E8M0" && scales->element_name != "U8")
    scales->refuse("is ", excerpt(scales->element_name), "; expected scales in F32, F16, BF16 or F8_E8M0");
  tensor.scales = std::move(scales);
  tensor.scale_tile = tile;
}

/// Makes a tensor of bytes with two levels each a quantised one.
inline void join_block_scales(StoredTensor& tensor, std::shared_ptr<const StoredTensor> scales, Format format) {
  tensor.elements *= 2;
  tensor.blocks = std::ranges::find(gguf_types, format, &GgufType::format);
  tensor.block_scales = std::move(scales);
}

/// gpt-oss has pairs of `NAME_blocks` and `NAME_scales`.
[[gnu::cold]] inline void join_mxfp4(StoredTensors& tensors, StoredTensor& tensor, const std::string& stem) {
  const auto scales = extract_tensor(tensors, stem + "_scales");
  std::vector<std::size_t>& shape = tensor.shape;
  if (!scales || scales->element_name != "U8" || shape.size() < 3 || shape.back() != block_columns / 2 ||
      scales->shape != std::vector(shape.begin(), shape.end() - 1)) {
    tensor.refuse("is not MXFP4: that has blocks of 16 bytes, and a tensor of scales with a byte for each");
  }
  shape.pop_back();
  shape.back() *= block_columns;
  join_block_scales(tensor, scales, Format::mxfp4);
}

/// ModelOpt multiplies by `NAME_scale_2`, and compressed-tensors divides by `NAME_global_scale`.
[[gnu::cold]] inline void join_nvfp4(StoredTensors& tensors, StoredTensor& tensor) {
  const auto scales = extract_tensor(tensors, tensor.name + "_scale");
  std::vector<std::size_t> groups = tensor.shape;
  if (!groups.empty()) groups.back() /= 8;
  if (scales->element_name != "F8_E4M3" || groups.size() < 2 || tensor.shape.back() % 16 != 0 ||
      scales->shape != groups)
    tensor.refuse(
        "is not NVFP4 as gatefold reads it: that has rows of whole blocks of 32 weights, and an F8_E4M3 scale for each "
        "16");
  tensor.shape.back() *= 2;
  join_block_scales(tensor, scales, Format::nvfp4);
  auto whole = extract_tensor(tensors, tensor.name + "_scale_2");
  tensor.scales_divide = !whole;
  if (!whole) whole = extract_tensor(tensors, tensor.name + "_global_scale");
  if (!whole) tensor.refuse("is NVFP4, but has neither a _scale_2 nor a _global_scale beside it");
  join_scales(tensor, whole);
}

/// For safetensors. `tile` is the config's size of FP8's blocks. The scales of inputs and of the KV cache are dropped,
/// since we round neither to those formats.
[[gnu::cold]] inline void join_quantized(StoredTensors& tensors, std::array<std::size_t, 2> tile) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.element_name == "U8" || tensor.element_name == "F8_E4M3") names.push_back(name);
  }
  bool any = false;
  for (std::string& name : names) {
    if (name.ends_with(".weight_packed")) {
      auto node = tensors.extract(name);
      name.resize(name.rfind('_'));
      node.key() = node.mapped().name = name;
      if (!tensors.insert(std::move(node)).inserted) tensors.at(name).refuse("is there both packed and plain");
    }
    if (!tensors.contains(name)) continue;  // it holds an earlier one's scales
    StoredTensor& tensor = tensors.at(name);
    if (tensor.element_name == "F8_E4M3") {
      auto scales = extract_tensor(tensors, name + "_scale_inv");  // it multiplies, despite its name
      if (!scales) scales = extract_tensor(tensors, name + "_scale");
      if (scales) join_scales(tensor, scales, tile);
    } else if (name.ends_with("_blocks")) {
      join_mxfp4(tensors, tensor, name.substr(0, name.rfind('_')));
    } else if (tensors.contains(name + "_scale")) {
      join_nvfp4(tensors, tensor);
    }
    any |= tensor.scales != nullptr;
  }
  std::erase_if(tensors, [&](const auto& entry) {
    constexpr std::string_view endings[] = {"input_scale", "input_global_scale", "activation_scale", ".k_scale",
                                            ".v_scale"};
    return any && std::ranges::any_of(endings, [&](std::string_view ending) { return entry.first.ends_with(ending); });
  });
}

/// In a GGUF file, `NAME.scale` multiplies each matrix of the NVFP4 tensor `NAME.weight`, unless it `is_parameter`.
[[gnu::cold]] inline void join_gguf_scales(StoredTensors& tensors, FunctionRef<bool(const std::string&)> is_parameter) {
  for (auto& [name, tensor] : tensors) {
    if (tensor.blocks == nullptr || tensor.blocks->format != Format::nvfp4 || !name.ends_with(".weight")) continue;
    const std::string stem = name.substr(0, name.rfind('.'));
    tensors.erase(stem + ".input_scale");
    if (tensors.contains(stem + ".scale") && !is_parameter(stem + ".scale"))
      join_scales(tensor, extract_tensor(tensors, stem + ".scale"));
  }
}

}  // namespace gatefold::detail
