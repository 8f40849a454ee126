// Pairs a model's parameters with the tensors of a file.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "../core/thread_pool.hpp"
#include "../io/tensor_files.hpp"
#include "../module/fill.hpp"
#include "../module/weight_format.hpp"
#include "options.hpp"
#include "slice_reader.hpp"

namespace gatefold::detail {

enum class Need : std::uint8_t { required, if_stored, absent };

/// Pairs each parameter with its tensor, and checks the pairs, without reading any values.
class WeightPlan {
 public:
  /// `need_of` speaks of optional parameters, and `may_remain` of tensors that no parameter takes. `edit` may change
  /// what the parameters are given.
  WeightPlan(const Inventory& inventory, const TensorFiles& files, const std::filesystem::path& path,
             const LoadOptions& options, FunctionRef<std::vector<Slice>(const Parameter&)> places_for,
             FunctionRef<Need(const Parameter&)> need_of, FunctionRef<bool(const std::string&)> may_remain,
             const std::function<void(std::span<Fill>)>& edit = {}) {
    std::vector<Slice> slices;
    for (const Parameter& parameter : inventory.parameters) {
      const Need need = parameter.optional ? need_of(parameter) : Need::required;
      if (need == Need::absent) continue;
      const std::vector<Slice> places = places_for(parameter);
      const auto found = std::ranges::find_if(places, [&](const Slice& s) { return files.find(s.tensor) != nullptr; });
      if (found != places.end()) {
        slices.push_back(*found);
      } else if (need == Need::required) {
        fail<MismatchError>(shown(path), ": the tensor ", places.front().tensor, " is missing",
                            places.front().tensor == parameter.name
                                ? "; LoadOptions::names can give it another name"
                                : concat(", which ", parameter.name, " is loaded from"),
                            with_prefix(files, places.front().tensor));
      }
    }
    check_experts_alike(inventory, slices, path);

    auto shapes = shapes_of(slices);
    for (const Slice& slice : slices) fit_shape(shapes.at(slice.tensor), slice, *files.find(slice.tensor), options);
    for (const auto& [name, tensor] : files.tensors()) {
      if (!shapes.contains(name) && !may_remain(name) && !starts_as_any(options.ignore, name)) {
        fail<MismatchError>(
            shown(tensor.file), ": no parameter takes the tensor ", excerpt(name),
            "; either the type lacks a part, or the model does not need it, and then name it in LoadOptions::ignore");
      }
    }

    for (const Slice& slice : slices) {
      const SliceReader reader(files, slice, shapes.at(slice.tensor));
      fills_.push_back(reader.fill(format_for(inventory, *slice.parameter, options.weights, reader.stored_format())));
      fills_.back().check();
    }
    if (edit) edit(fills_);
    if (options.calibration.rounding) options.calibration.rounding->adjust(fills_, options);
    std::erase_if(slices, [&](const Slice& slice) { return starts_as_any(options.ignore, slice.tensor); });
    check_no_gaps(std::move(slices), shapes, files);
  }

  [[nodiscard]] std::span<const Fill> fills() const { return fills_; }

  [[nodiscard]] std::size_t bytes() const {
    std::size_t total = 0;
    for (const Fill& fill : fills_) total += fill.bytes();
    return total;
  }

  void run(const LoadOptions& options) const {
    fill_parameters(fills_, find_kernels<true>, *choose_executor(options.executor, options.threads), options.progress,
                    options.stop);
  }

 private:
  /// Wrappers such as `torch.compile` put a word before every name.
  static std::string with_prefix(const TensorFiles& files, const std::string& missing) {
    const std::string end = "." + missing;
    for (const auto& entry : files.tensors()) {
      if (entry.first.ends_with(end)) return concat("; the file has ", excerpt(entry.first));
    }
    return "";
  }

  /// An optional parameter that only some experts of a layer get has gone missing from the others.
  static void check_experts_alike(const Inventory& inventory, std::span<const Slice> slices,
                                  const std::filesystem::path& path) {
    std::vector<bool> stored(inventory.parameters.size());
    for (const Slice& slice : slices)
      stored[static_cast<std::size_t>(slice.parameter - inventory.parameters.data())] = true;
    for (const MoeLayer& moe : inventory.moe_layers) {
      const std::size_t each = inventory.parameters_of(moe, 0).size();
      for (std::size_t at = moe.first_parameter + each; at < moe.end_parameter; ++at) {
        if (stored[at] == stored[at - each]) continue;
        fail<MismatchError>(shown(path), ": the tensor for ", inventory.parameters[stored[at] ? at - each : at].name,
                            " is missing, though other experts of that layer have theirs");
      }
    }
  }

  /// Checks the shape that the names need against the tensor's, in which axes of size 1 do not count. A tensor that may
  /// be ignored may be larger, and `shape` then becomes its own.
  static void fit_shape(Shape& shape, const Slice& slice, const StoredTensor& tensor, const LoadOptions& options) {
    if (shape == tensor.shape) return;
    const auto without_ones = [](Shape sizes) {
      std::erase(sizes, 1U);
      return sizes;
    };
    if (without_ones(shape) == without_ones(tensor.shape)) return;
    const Shape own = shape.size() == tensor.shape.size() ? tensor.shape : without_ones(tensor.shape);
    const auto inner = static_cast<std::ptrdiff_t>(slice.leading.size() + 1);
    if (starts_as_any(options.ignore, tensor.name) && std::ranges::equal(shape, own, std::less_equal<>()) &&
        (slice.parameter->shape.size() <= 2 || std::equal(own.begin() + inner, own.end(), shape.begin() + inner))) {
      shape = own;
      return;
    }
    const bool fused = std::ranges::any_of(options.names, [&](const TensorName& name) {
      return name.first_row != 0 && match_start(name.tensor, tensor.name);
    });
    refuse_shape(concat(shown(tensor.file), ": tensor ", tensor.name, fused ? ", by the names' first_row" : ""),
                 unsqueezed(shape, slice), tensor.shape);
  }

  /// Values that nothing reads, between others that are read, mean a wrong `first_row` or `first_column`.
  static void check_no_gaps(std::vector<Slice> slices, const std::map<std::string, Shape>& shapes,
                            const TensorFiles& files) {
    sort_slices(slices);
    std::size_t end = 0;         // of the whole rows that were read
    std::size_t column_end = 0;  // of the columns that were read in the rows after those
    for (const Slice* before = nullptr; const Slice& slice : slices) {
      if (std::exchange(before, &slice) == nullptr || (&slice)[-1].tensor != slice.tensor) end = column_end = 0;
      const Shape& shape = shapes.at(slice.tensor);
      const auto [first_row, end_row, first_column, end_column] = slice.extent();
      const std::size_t row_size = slice.row_size(shape);
      const bool last = &slice == &slices.back() || (&slice)[1].tensor != slice.tensor;
      const bool apart = slice.base(shape) + first_row * row_size > end || first_column > column_end;
      column_end = std::max(column_end, end_column);
      if (column_end == row_size) end = std::max(end, slice.base(shape) + end_row * row_size);
      if (apart || (last && column_end != row_size)) {
        fail<MismatchError>(shown(files.find(slice.tensor)->file), ": no parameter takes the values of the tensor ",
                            slice.tensor, apart ? " before" : " beside", " those of ", slice.parameter->name,
                            "; check each first_row and first_column");
      }
      if (!last && column_end == row_size &&
          ((&slice)[1].extent()[0] != first_row || (&slice)[1].leading != slice.leading))
        column_end = 0;
    }
  }

  std::vector<Fill> fills_;
};

}  // namespace gatefold::detail
