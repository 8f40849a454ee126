// Saves the parameters of any layer as safetensors.
#pragma once

#include <filesystem>
#include <span>

#include "../module/any_model.hpp"
#include "options.hpp"

namespace gatefold {
namespace detail {

/// Not all of a family's names need apply. A new file takes the permissions of `replaced`.
void write_weights(const Inventory& inventory, const std::filesystem::path& path, const SaveOptions& options,
                   std::span<const TensorName> family_names = {}, const std::filesystem::path& replaced = {});

}  // namespace detail

/// Writes every parameter that is set to a safetensors file, which `load_weights` and PyTorch read. Values are kept
/// exactly: a quantised format becomes f32. Settings are not saved. The file appears whole or not at all.
///
/// Throws `InputError` if a parameter is not set, `MismatchError` if the names do not fit, `FileError` or `Cancelled`.
template <class L>
void save_weights(const L& layer, const std::filesystem::path& path, const SaveOptions& options = {}) {
  if (!options.without_experts.empty() || options.top_k)
    fail<InputError>("without_experts and top_k are for save, not save_weights");
  detail::write_weights(detail::inventory_to_read(layer), path, options);
}

}  // namespace gatefold

#ifndef GATEFOLD_COMPILED_IO
#include "save_weights-inl.hpp"
#endif
