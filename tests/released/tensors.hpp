// Tensors as plain numbers. Reading them here, and not through xtensor's iterators, keeps each new type cheap to
// compile.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <gatefold/tensor.hpp>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace released {

template <class T = float>
using Tensor1 = gatefold::Tensor<T, gatefold::dynamic>;
template <class T = float>
using Tensor2 = gatefold::Tensor<T, gatefold::dynamic, gatefold::dynamic>;
template <class T = float>
using Tensor3 = gatefold::Tensor<T, gatefold::dynamic, gatefold::dynamic, gatefold::dynamic>;

/// A shape, and the values in row-major order.
struct Numbers {
  std::vector<std::size_t> shape;
  std::vector<double> values;

  Numbers(std::vector<std::size_t> extents, std::vector<double> all)
      : shape(std::move(extents)), values(std::move(all)) {}

  template <class X>
  Numbers(const X& x) {
    if constexpr (std::is_arithmetic_v<X>) {
      values = {static_cast<double>(x)};
    } else {
      read(x.data(), {x.shape().data(), x.shape().size()}, x.strides().data());
    }
  }

  bool operator==(const Numbers&) const = default;

  /// The same shape, and values within that share of the largest. The default allows for f32 sums of some hundred
  /// terms.
  [[nodiscard]] bool close_to(const Numbers& expected, double tolerance = 5e-6) const {
    double largest = 0;
    for (const double value : expected.values) largest = std::max(largest, std::abs(value));
    bool close = shape == expected.shape && values.size() == expected.values.size() && largest > 0;
    for (std::size_t at = 0; close && at < values.size(); ++at)
      close = std::abs(values[at] - expected.values[at]) <= tolerance * largest;
    return close;
  }

 private:
  template <class T>
  void read(const T* data, std::span<const std::size_t> extents, const std::ptrdiff_t* strides, bool top = true) {
    if (top) shape.assign(extents.begin(), extents.end());
    if (extents.empty()) return values.push_back(static_cast<double>(*data));
    for (std::size_t at = 0; at < extents[0]; ++at)
      read(data + static_cast<std::ptrdiff_t>(at) * *strides, extents.subspan(1), strides + 1, false);
  }
};

template <class X>
std::vector<double> values_of(const X& x) {
  return Numbers(x).values;
}

/// Stands in for `std::mdspan`, which g++ 12 lacks. It has any number of rows and two columns, as with `layout_stride`
/// or else `layout_right`.
template <bool Strided>
struct Mdspan {
  using element_type = float;
  using reference = float&;
  using index_type = int;
  using extents_type = std::array<int, 2>;

  struct Mapping {
    extents_type extents;
    extents_type strides{2, 1};

    explicit Mapping(extents_type sizes) : extents(sizes) {}
    Mapping(extents_type sizes, extents_type steps)
      requires Strided
        : extents(sizes), strides(steps) {}
  };
  using mapping_type = Mapping;

  float* values;
  Mapping mapping;

  Mdspan(float* data, Mapping layout) : values(data), mapping(layout) {}
  static constexpr std::size_t rank() { return 2; }
  static constexpr bool is_always_strided() { return true; }
  static constexpr std::size_t static_extent(std::size_t axis) { return axis == 0 ? std::dynamic_extent : 2; }
  [[nodiscard]] float* data_handle() const { return values; }
  [[nodiscard]] int extent(std::size_t axis) const { return mapping.extents[axis]; }
  [[nodiscard]] int stride(std::size_t axis) const { return mapping.strides[axis]; }
};

}  // namespace released
