// One row of a convolution over time in which each channel has its own taps.
#pragma once

#include <cstddef>

#include "../isa/vector.hpp"
#include "../table.hpp"

namespace gatefold::detail::simd {

template <class A>
void convolve_depthwise(const DepthwiseRow& row) {
  const std::size_t width = row.width;
  for (std::size_t at = 0; at < width; at += lanes<A>) {
    const std::size_t left = width - at;
    Floats<A> sum = row.bias != nullptr ? load<A>(row.bias + at, left) : Floats<A>(0.0F);
    for (std::size_t tap = 0; tap < row.taps; ++tap) {
      const float* input = tap < row.past_rows ? row.past + tap * width : row.inputs + (tap - row.past_rows) * width;
      sum = multiply_add<A>(load<A>(row.weight + tap * width + at, left), load<A>(input + at, left), sum);
    }
    store<A>(sum, row.out + at, left);
  }
}

}  // namespace gatefold::detail::simd
