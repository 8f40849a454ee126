// Saves the parameters of any layer as safetensors.
#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include "../layers/inventory.hpp"
#include "options.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../io/safetensors_writer.hpp"
#include "names.hpp"
#endif

namespace gatefold {
namespace detail {

/// `more_names` are a family's, of which not all need apply.
template <class = void>
void write_weights(const Inventory& inventory, const std::filesystem::path& path, SaveOptions options,
                   const std::vector<TensorName>& more_names = {});

#ifndef GATEFOLD_COMPILED_IO
/// The tensors that the slices make up. It puts the slices into the order in which their values are written.
template <class = void>
std::vector<TensorSpec> arrange(std::vector<Slice>& slices) {
  sort_slices(slices);
  std::vector<TensorSpec> specs;
  auto slice = slices.begin();
  for (const auto& [name, shape] : shapes_of(slices)) {
    Element element = element_of(slice->parameter->format());
    std::size_t filled = 0;
    for (; slice != slices.end() && slice->tensor == name && slice->offset(shape) == filled; ++slice) {
      if (element_of(slice->parameter->format()) != element) element = Element::f32;
      filled += slice->parameter->size();
    }
    if (filled != count_elements(shape) || (slice != slices.end() && slice->tensor == name)) {
      fail<MismatchError>("the names leave a gap or an overlap in the tensor ", name, ", at value ", filled);
    }
    specs.push_back({name, element, shape});
  }
  return specs;
}

template <class>
void write_weights(const Inventory& inventory, const std::filesystem::path& path, SaveOptions options,
                   const std::vector<TensorName>& more_names) {
  check_names(inventory, options.names);
  options.names.insert(options.names.end(), more_names.begin(), more_names.end());
  std::vector<Slice> slices;
  std::size_t total = 0;
  for (const Parameter& parameter : inventory.parameters) {
    if (parameter.optional && !parameter.present()) continue;
    slices.push_back(places_of(parameter, options.names).front());
    total += parameter.size();
  }
  SafetensorsWriter<> writer(path, arrange(slices), {{"gatefold_version", "1"}});
  std::vector<float> values;
  std::size_t done = 0;
  for (const Slice& slice : slices) {
    const Parameter& parameter = *slice.parameter;
    for (std::size_t first = 0; first < parameter.rows(); first += panel_rows) {
      throw_if_stopped(options.stop, "saving");
      const std::size_t count = std::min(panel_rows, parameter.rows() - first);
      values.resize(count * parameter.columns());
      parameter.read(first, count, values.data());
      writer.append(values);
    }
    done += parameter.size();
    if (options.progress) options.progress(done, total);
  }
  writer.commit();
}
#endif

}  // namespace detail

/// Writes every parameter that is set to a safetensors file, which `load_weights` and PyTorch read. Values are kept
/// exactly: a quantised format becomes f32. Settings are not saved. The file appears whole or not at all.
template <class L>
void save_weights(const L& layer, const std::filesystem::path& path, const SaveOptions& options = {}) {
  detail::write_weights(detail::inventory_of(layer), path, options);
}

}  // namespace gatefold
