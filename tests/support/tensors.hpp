// Seeded tensors, and the means to compare them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "../released/tensors.hpp"
#include "numbers.hpp"

namespace gatefold::test {

using released::Mdspan;
using released::Numbers;
using released::Tensor1;
using released::Tensor2;
using released::Tensor3;
using released::values_of;

/// Uniform between -scale and scale.
template <class X>
X drawn(const typename X::shape_type& shape, std::uint64_t seed, float scale = 1) {
  X x(shape);
  const std::vector<float> values = noise(x.size(), seed, scale);
  std::copy_n(values.data(), values.size(), x.data());
  return x;
}

}  // namespace gatefold::test
