// Puts parameters together into the tensors that the names ask for, and writes those.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <span>
#include <stop_token>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/inline.hpp"
#include "../io/safetensors_writer.hpp"
#include "save_weights.hpp"  // NOLINT(misc-header-include-cycle): so that this file compiles alone
#include "slices.hpp"

namespace gatefold::detail {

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

[[noreturn]] inline void refuse_gap(std::string_view tensor, std::size_t at) {
  fail<MismatchError>("the names leave a gap or an overlap in the tensor ", tensor, ", at value ", at);
}

/// The slices of one tensor, in order.
struct TensorSlices {
  std::span<const Slice> slices;
  Shape shape;

  [[nodiscard]] TensorSpec spec() const {
    Element element = element_of(slices.front().parameter->format());
    std::size_t values = 0;
    for (const Slice& slice : slices) {
      if (element_of(slice.parameter->format()) != element || slice.convert.save != nullptr) element = Element::f32;
      if (is_contiguous() && slice.base(shape) + slice.first_row * slice.columns() != values)
        refuse_gap(slice.tensor, values);
      values += slice.parameter->size();
    }
    if (values != count_elements(shape)) refuse_gap(slices.front().tensor, values);
    return {slices.front().tensor, element, unsqueezed(shape, slices.front())};
  }

  [[nodiscard]] bool is_contiguous() const {
    return std::ranges::all_of(slices, [this](const Slice& slice) { return slice.is_contiguous(shape); });
  }

  /// Calls `written` with the values of each parameter.
  void write(SafetensorsWriter& writer, const std::stop_token& stop, FunctionRef<void(std::size_t)> written) const {
    const bool streamed = is_contiguous();
    std::vector<float> values;
    std::vector<bool> filled;
    for (const Slice& slice : slices) {
      const Parameter& parameter = *slice.parameter;
      for (std::size_t first = 0; streamed && first < parameter.rows(); first += panel_rows) {
        throw_if_stopped(stop, "saving");
        const std::size_t count = std::min(panel_rows, parameter.rows() - first);
        values.resize(count * parameter.columns());
        parameter.read(first, count, values.data());
        convert(slice, values);
        writer.append(values);
      }
      if (!streamed) {
        throw_if_stopped(stop, "saving");
        place(slice, values, filled);
        if (&slice == &slices.back() || (&slice)[1].leading != slice.leading) {
          writer.append(values);
          filled.clear();
        }
      }
      written(parameter.size());
    }
  }

 private:
  static void convert(const Slice& slice, std::vector<float>& values) {
    if (slice.convert.save != nullptr) std::transform(values.begin(), values.end(), values.begin(), slice.convert.save);
  }

  /// Puts a parameter among the others of its matrix. All have as many values as the tensor, so no overlap means no
  /// gap.
  void place(const Slice& slice, std::vector<float>& matrix, std::vector<bool>& filled) const {
    const std::size_t row_size = slice.row_size(shape);
    const std::size_t columns = slice.columns();
    matrix.resize(shape[slice.leading.size()] * row_size);
    filled.resize(matrix.size());
    std::vector<float> values = slice.parameter->floats();
    convert(slice, values);
    for (std::size_t at = 0; at < values.size(); ++at) {
      const std::size_t offset = slice.offset(at / columns, at % columns, row_size);
      if (filled[offset]) refuse_gap(slice.tensor, slice.base(shape) + offset);
      filled[offset] = true;
      matrix[offset] = values[at];
    }
  }
};

[[gnu::cold]] GATEFOLD_INLINE void write_weights(const Inventory& inventory, const std::filesystem::path& path,
                                                 const SaveOptions& options, std::span<const TensorName> family_names,
                                                 const std::filesystem::path& replaced) {
  const std::vector<TensorName> names = all_names(inventory, options.names, family_names);
  std::vector<Slice> slices;
  for (const Parameter& parameter : inventory.parameters) {
    if (!parameter.optional || parameter.present()) slices.push_back(slices_of(parameter, names).front());
  }
  sort_slices(slices);
  drop_copies(slices);

  std::vector<TensorSlices> tensors;
  std::vector<TensorSpec> specs;
  std::size_t total = 0;
  for (auto first = slices.begin(); const auto& [name, shape] : shapes_of(slices)) {
    const auto end =
        std::find_if(first, slices.end(), [&](const Slice& slice) { return slice.tensor != first->tensor; });
    specs.push_back(tensors.emplace_back(TensorSlices{{first, end}, shape}).spec());
    for (; first != end; ++first) total += first->parameter->size();
  }
  SafetensorsWriter writer(path, std::move(specs), {{"gatefold_version", "1"}}, {.like = replaced});
  std::size_t done = 0;
  for (const TensorSlices& tensor : tensors) {
    tensor.write(writer, options.stop, [&](std::size_t values) {
      if (options.progress) options.progress(done += values, total);
    });
  }
  writer.commit();
}

}  // namespace gatefold::detail
