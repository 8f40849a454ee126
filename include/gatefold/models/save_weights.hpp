// Saves the parameters of any layer as safetensors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

#include "../layers/program.hpp"
#include "options.hpp"
#include "placement.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../io/safetensors_writer.hpp"
#include "names.hpp"
#endif

namespace gatefold {
namespace detail {

/// `more_names` are a family's, of which not all need apply. A new file takes the permissions of `replaced`.
template <class = void>
void write_weights(const Inventory& inventory, const std::filesystem::path& path, const SaveOptions& options,
                   std::span<const Placement> more_names = {}, const std::filesystem::path& replaced = {});

#ifndef GATEFOLD_COMPILED_IO
/// Of sorted slices that a family stores once, it keeps the first.
inline void drop_copies(std::vector<Slice>& slices) {
  const auto is_copy = [](const Slice& first, const Slice& other) {
    if (!first.shared || first.tensor != other.tensor) return false;
    if (first.parameter->floats() == other.parameter->floats()) return true;
    fail<UnsupportedError>(first.parameter->name, " and ", other.parameter->name, " differ, but are both ",
                           first.tensor);
  };
  slices.erase(std::unique(slices.begin(), slices.end(), is_copy), slices.end());
}

/// The tensors that the slices make up. It puts the slices into the order in which their values are written.
template <class = void>
std::vector<TensorSpec> arrange(std::vector<Slice>& slices) {
  sort_slices(slices);
  drop_copies(slices);
  std::vector<TensorSpec> specs;
  auto slice = slices.begin();
  for (const auto& [name, shape] : shapes_of(slices)) {
    Element element = element_of(slice->parameter->format());
    std::size_t filled = 0;
    for (; slice != slices.end() && slice->tensor == name &&
           slice->offset(shape) + slice->weave.lane * slice->parameter->size() == filled;
         ++slice) {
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

/// Puts a parameter's values among those of the other lanes.
inline void weave_into(const Slice& slice, std::vector<float>& woven) {
  const std::vector<float> values = slice.parameter->floats();
  const std::size_t outputs = slice.parameter->shape.front();
  const std::size_t inputs = values.size() / outputs;
  const auto [transposed, lanes, lane] = slice.weave;
  woven.resize(values.size() * lanes);
  for (std::size_t at = 0; at < values.size(); ++at) {
    const std::size_t output = at / inputs * lanes + lane;
    woven[transposed ? at % inputs * outputs * lanes + output : output * inputs + at % inputs] = values[at];
  }
}

template <class>
void write_weights(const Inventory& inventory, const std::filesystem::path& path, const SaveOptions& options,
                   std::span<const Placement> more_names, const std::filesystem::path& replaced) {
  check_names(inventory, options.names);
  const std::vector<Placement> names = placements(options.names, more_names);
  std::vector<Slice> slices;
  for (const Parameter& parameter : inventory.parameters) {
    if (!parameter.optional || parameter.present()) slices.push_back(places_of(parameter, names).front());
  }
  SafetensorsWriter<> writer(path, arrange(slices), {{"gatefold_version", "1"}}, {.like = replaced});
  std::size_t total = 0;
  for (const Slice& slice : slices) total += slice.parameter->size();
  std::vector<float> values;
  std::size_t done = 0;
  for (const Slice& slice : slices) {
    const Parameter& parameter = *slice.parameter;
    for (std::size_t first = 0; slice.weave.is_plain() && first < parameter.rows(); first += panel_rows) {
      throw_if_stopped(options.stop, "saving");
      const std::size_t count = std::min(panel_rows, parameter.rows() - first);
      values.resize(count * parameter.columns());
      parameter.read(first, count, values.data());
      writer.append(values);
    }
    if (!slice.weave.is_plain()) {
      throw_if_stopped(options.stop, "saving");
      weave_into(slice, values);
      if (slice.weave.lane + 1 == slice.weave.lanes) writer.append(values);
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
///
/// Throws `InputError` if a parameter is not set, `MismatchError` if the names do not fit, `FileError` or `Cancelled`.
template <class L>
void save_weights(const L& layer, const std::filesystem::path& path, const SaveOptions& options = {}) {
  if (!options.without_experts.empty() || options.top_k)
    detail::fail<InputError>("without_experts and top_k are for save, not save_weights");
  detail::write_weights(detail::inventory_to_read(layer), path, options);
}

}  // namespace gatefold
