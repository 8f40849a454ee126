// Where in a file's tensors the parameters lie, for loading and for saving.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "../module/inventory.hpp"
#include "names.hpp"
#include "options.hpp"

namespace gatefold::detail {

using Shape = std::vector<std::size_t>;

/// Where one parameter lies. After the `leading` axes, a tensor counts as a matrix of its first axis by all others.
struct Slice {
  const Parameter* parameter;
  std::string tensor;
  Shape leading{};  ///< indices on the axes that the parameter lacks
  std::size_t first_row = 0;
  std::size_t row_step = 1;
  std::size_t first_column = 0;
  bool transpose = false;
  Shape squeeze{};
  bool shared = false;  ///< other parameters have the same values
  std::size_t row_run = 1;
  Conversion convert{};

  [[nodiscard]] std::size_t rows() const { return parameter->shape.front(); }
  [[nodiscard]] std::size_t columns() const { return parameter->size() / rows(); }

  /// The stored rows and columns that it spans, as {first row, end row, first column, end column}.
  [[nodiscard]] std::array<std::size_t, 4> extent() const {
    const std::size_t first = first_row / row_step * row_step;
    const std::size_t end = first + rows() / row_run * row_step;
    if (transpose) return {first_column, first_column + columns(), first, end};
    return {first, end, first_column, first_column + columns()};
  }

  /// The values in a stored row of a tensor of that shape.
  [[nodiscard]] std::size_t row_size(const Shape& shape) const {
    std::size_t size = 1;
    for (std::size_t axis = leading.size() + 1; axis < shape.size(); ++axis) size *= shape[axis];
    return size;
  }

  /// Where the matrix that it is part of begins.
  [[nodiscard]] std::size_t base(const Shape& shape) const {
    std::size_t at = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      at = at * shape[axis] + (axis < leading.size() ? leading[axis] : 0);
    return at;
  }

  /// Whether its values follow each other in the tensor.
  [[nodiscard]] bool is_contiguous(const Shape& shape) const {
    return !transpose && row_step == 1 && row_size(shape) == columns();
  }

  [[nodiscard]] std::size_t stored_row(std::size_t row) const {
    return first_row + row / row_run * row_step + row % row_run;
  }

  /// Of one of its values, within that matrix.
  [[nodiscard]] std::size_t offset(std::size_t row, std::size_t column, std::size_t stored_row_size) const {
    row = stored_row(row);
    column += first_column;
    return transpose ? column * stored_row_size + row : row * stored_row_size + column;
  }
};

/// The places that `names` give a parameter, in their order. Without any it goes by its own name.
inline std::vector<Slice> slices_of(const Parameter& parameter, std::span<const TensorName> names) {
  std::vector<Slice> places;
  for (const TensorName& name : names) {
    auto match = match_start(name.parameter, parameter.name);
    if (!match) continue;
    if (!match->numbers.empty()) {
      if (match->numbers.front() < name.first_layer) continue;
      match->numbers.front() -= name.first_layer;
    }
    Slice& slice =
        places.emplace_back(Slice{&parameter, fill_in(name.tensor, *match), {}, name.first_row, name.row_step});
    if (parameter.shape.size() > 1 || match->rest.empty()) slice.squeeze = name.squeeze;  // a part's bias has one axis
    if (parameter.shape.size() > 2 && (name.transpose || name.first_column != 0))
      fail<MismatchError>(parameter.name, " has more than two axes, and so takes no transpose or first_column");
    slice.transpose = name.transpose && parameter.shape.size() == 2;
    slice.first_column = parameter.shape.size() == 2 ? name.first_column : 0;
    if (name.rows_apart && !match->numbers.empty()) {
      (slice.transpose ? slice.first_column : slice.first_row) += *name.rows_apart * match->numbers.back();
      match->numbers.pop_back();
    }
    slice.leading = std::move(match->numbers);
    slice.shared = name.rows_apart == 0U;
    slice.row_run = name.row_run;
    slice.convert = name.convert;
    if (slice.rows() % name.row_run != 0 || slice.first_row % name.row_step + name.row_run > name.row_step)
      fail<MismatchError>("the runs of ", name.row_run, " rows of ", parameter.name, " do not fit steps of ",
                          name.row_step);
  }
  if (places.empty()) places.push_back({&parameter, parameter.name});
  return places;
}

/// Appends an entry or, if its parameter has a list in braces, an entry for each word of that, one after the other in
/// the tensor. Returns a pattern that applies to no parameter, if there is one.
[[gnu::cold]] inline std::optional<std::string> expand(TensorName name, const Inventory& model,
                                                       std::vector<TensorName>& out) {
  constexpr std::size_t largest = std::size_t{1} << 40U;  // so that no product overflows
  if (name.row_step == 0 || name.row_run == 0 || name.row_step > 1U << 20U ||
      std::max(name.first_row, name.first_column) > largest || name.rows_apart > largest)
    fail<MismatchError>("the names put ", name.parameter, " into the tensor ", name.tensor, ", where it does not fit");
  if ((name.convert.load == nullptr) != (name.convert.save == nullptr))
    fail<InputError>("the conversion of ", name.parameter, " needs both its functions");
  const std::string pattern = name.parameter;
  const std::size_t open = pattern.find('{');
  const std::size_t close = pattern.find('}', open);
  for (std::size_t first = open + 1;;) {
    const std::size_t end = std::min(pattern.find(',', first), close);
    if (close != std::string::npos)
      name.parameter = pattern.substr(0, open) + pattern.substr(first, end - first) + pattern.substr(close + 1);
    const auto found = std::ranges::find_if(model.parameters, [&](const Parameter& parameter) {
      return match_start(name.parameter, parameter.name).has_value();
    });
    out.push_back(name);
    if (found == model.parameters.end()) return name.parameter;
    if (close == std::string::npos || end == close) return std::nullopt;
    name.first_row += found->shape.front() / name.row_run * name.row_step;
    first = pattern.find_first_not_of(' ', end + 1);
  }
}

/// The user's names, and after them a family's. An entry of the user's that applies to no parameter is mistyped.
[[gnu::cold]] inline std::vector<TensorName> all_names(const Inventory& model, std::span<const TensorName> own,
                                                       std::span<const TensorName> of_family = {}) {
  std::vector<TensorName> all;
  for (const TensorName& name : own) {
    if (const auto missing = expand(name, model, all)) {
      std::string first = *missing;
      std::ranges::replace(first, '*', '0');
      fail<MismatchError>("the names give a tensor for \"", *missing, "\", but the layer has no such parameter or part",
                          model.hint_for(first));
    }
  }
  for (const TensorName& name : of_family) {
    const bool plain = name.parameter.find('{') == std::string::npos && name.row_step == 1 && name.row_run == 1;
    plain ? all.push_back(name) : static_cast<void>(expand(name, model, all));
  }
  return all;
}

/// By tensor, and within each by place.
inline void sort_slices(std::vector<Slice>& slices) {
  std::ranges::sort(slices, {}, [](const Slice& s) {
    return std::pair(std::tie(s.tensor, s.leading), std::pair(s.extent(), s.first_row));
  });
}

/// For each tensor, the least shape that holds all its slices, without the axes that they squeeze.
inline std::map<std::string, Shape> shapes_of(std::span<const Slice> slices) {
  std::map<std::string, Shape> shapes;
  for (const Slice& slice : slices) {
    const std::size_t outer = slice.leading.size();
    Shape needed = slice.leading;
    for (std::size_t& extent : needed) ++extent;
    needed.insert(needed.end(), slice.parameter->shape.begin(), slice.parameter->shape.end());
    needed[outer] = slice.extent()[1];
    if (needed.size() == outer + 2) needed[outer + 1] = slice.extent()[3];
    Shape& shape = shapes.try_emplace(slice.tensor, needed).first->second;
    const auto inner = static_cast<std::ptrdiff_t>(outer + 1);
    if (shape.size() != needed.size() ||
        (needed.size() > outer + 2 && !std::equal(needed.begin() + inner, needed.end(), shape.begin() + inner))) {
      fail<MismatchError>("the names put ", slice.parameter->name, " into the tensor ", slice.tensor,
                          ", where it does not fit");
    }
    std::ranges::transform(shape, needed, shape.begin(), [](std::size_t a, std::size_t b) { return std::max(a, b); });
  }
  return shapes;
}

/// The shape with an axis of size 1 at each place that the slice squeezes.
inline Shape unsqueezed(Shape shape, const Slice& slice) {
  Shape axes = slice.squeeze;
  std::ranges::sort(axes);
  for (const std::size_t axis : axes) {
    if (axis > shape.size()) fail<MismatchError>("the tensor ", slice.tensor, " has no axis ", axis, " to squeeze");
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  }
  return shape;
}

}  // namespace gatefold::detail
