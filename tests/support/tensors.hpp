// Tensors as plain numbers. Reading them here, and not through xtensor's iterators, keeps each new type cheap to
// compile.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <gatefold/tensor.hpp>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "numbers.hpp"

namespace gatefold::test {

template <class T = float>
using Tensor1 = Tensor<T, dynamic>;
template <class T = float>
using Tensor2 = Tensor<T, dynamic, dynamic>;
template <class T = float>
using Tensor3 = Tensor<T, dynamic, dynamic, dynamic>;

/// A shape, and the values in row-major order.
struct Numbers {
  std::vector<std::size_t> shape;
  Doubles values;

  Numbers(std::vector<std::size_t> extents, Doubles all) : shape(std::move(extents)), values(std::move(all)) {}

  template <class X>
  Numbers(const X& x) {
    if constexpr (std::is_arithmetic_v<X>) {
      values = {static_cast<double>(x)};
    } else {
      read(x.data(), {x.shape().data(), x.shape().size()}, x.strides().data());
    }
  }

  bool operator==(const Numbers&) const = default;

  /// The same shape, and values within that share of the largest.
  [[nodiscard]] bool close_to(const Numbers& expected, double tolerance = f32_error) const {
    return shape == expected.shape && error_of(values, expected.values) <= tolerance;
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
Doubles values_of(const X& x) {
  return Numbers(x).values;
}

/// Uniform between -scale and scale.
template <class X>
X drawn(const typename X::shape_type& shape, std::uint64_t seed, float scale = 1) {
  X x(shape);
  const std::vector<float> values = noise(x.size(), seed, scale);
  std::copy_n(values.data(), values.size(), x.data());
  return x;
}

}  // namespace gatefold::test
