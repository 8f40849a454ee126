// Loads the parameters of any layer from safetensors.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "../core/inline.hpp"
#include "../module/model_ref.hpp"
#include "options.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "pytorch_names.hpp"
#include "weight_plan.hpp"
#endif

namespace gatefold {
namespace detail {

void read_weights(const PartsRef& layer, const std::filesystem::path& path, const LoadOptions& options);

#ifndef GATEFOLD_COMPILED_IO

/// The shape of the tensor that holds a parameter and nothing else, or none.
[[gnu::cold]] inline Shape shape_in(const TensorFiles& files, const std::string& name,
                                    std::span<const TensorName> names) {
  const Parameter unsized{name, {1, 1}};
  for (const Slice& place : slices_of(unsized, names)) {
    const StoredTensor* tensor = files.find(place.tensor);
    if (tensor == nullptr) continue;
    if (place.first_row != 0 || place.first_column != 0 || place.row_step != 1 || !place.leading.empty()) break;
    Shape shape;
    for (std::size_t axis = 0; axis < tensor->shape.size(); ++axis) {
      if (std::ranges::count(place.squeeze, axis) == 0) shape.push_back(tensor->shape[axis]);
    }
    if (place.transpose) std::reverse(shape.begin(), shape.end());
    return shape;
  }
  return {};
}

[[gnu::cold]] GATEFOLD_INLINE void read_weights(const PartsRef& layer, const std::filesystem::path& path,
                                                const LoadOptions& options) {
  if (options.experts.loader) fail<InputError>("LoadOptions::experts is for load; save_packed writes a file for that");
  if (!options.merge_lora.empty()) fail<InputError>("LoadOptions::merge_lora is for load; load_lora takes any layer");
  const TensorFiles files(path);
  const auto shape_of = [&](const std::string& name) { return shape_in(files, name, options.names); };
  const Structure none;
  const KnownSizes sizes{none, shape_of};
  const Inventory inventory = layer.list(layer.model, nullptr, &sizes);
  const std::vector<TensorName> names = all_names(inventory, options.names);
  const auto places = [&](const Parameter& parameter) {
    std::vector<Slice> all = slices_of(parameter, names);
    add_pytorch_slices(inventory, all);
    return all;
  };
  const auto need_of = [](const Parameter& optional) { return optional.present() ? Need::required : Need::if_stored; };
  WeightPlan(inventory, files, path, options, places, need_of, [](const std::string&) { return false; }).run(options);
}

#endif

}  // namespace detail

/// Loads every parameter of a layer from a safetensors file, such as a PyTorch `state_dict`. Optional parameters are
/// loaded if the file has them. Settings, such as a window, stay as they are. A dynamic size that is not set yet is
/// taken from the shape of its tensor.
///
/// Throws `FileError`, `MismatchError` for a tensor that is missing, unused or of another shape, or `Cancelled`. The
/// layer is then unchanged.
template <class L>
void load_weights(L& layer, const std::filesystem::path& path, const LoadOptions& options = {}) {
  static_assert(!std::is_const_v<L>, "gatefold: a constant layer cannot be changed");
  if constexpr (Counted<L>::parameters == dynamic && std::copyable<L>) {
    L sized = layer;
    detail::read_weights(detail::parts_of(sized), path, options);
    layer = std::move(sized);
  } else {
    detail::read_weights(detail::parts_of(layer), path, options);
  }
}

}  // namespace gatefold
