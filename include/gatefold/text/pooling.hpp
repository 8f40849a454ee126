// Pools the hidden states of a text's tokens into one vector.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

namespace gatefold {

/// How the hidden states of a text's tokens, one row each, are pooled into one vector.
enum class Pooling : std::uint8_t {
  mean,           ///< their mean
  first,          ///< the first, which is BERT's `[CLS]`
  last,           ///< the last
  maximum,        ///< the largest value in each column
  weighted_mean,  ///< their mean, in which the nth row counts n times
  scaled_sum,     ///< their sum, divided by the square root of their number
};

namespace detail {

/// Pools the rows from `begin` to before `end`, of which there is at least one. They are as wide as `out`.
inline void pool_rows(Pooling pooling, const float* rows, std::size_t begin, std::size_t end, std::span<float> out) {
  if (pooling == Pooling::first) end = begin + 1;
  if (pooling == Pooling::last) begin = end - 1;
  const std::size_t width = out.size();
  if (pooling == Pooling::maximum) {
    std::copy_n(rows + begin * width, width, out.begin());
    for (std::size_t row = begin + 1; row < end; ++row) {
      for (std::size_t at = 0; at < width; ++at) out[at] = std::max(rows[row * width + at], out[at]);
    }
    return;
  }
  std::ranges::fill(out, 0.0F);
  float total = 0;
  for (std::size_t row = begin; row < end; ++row) {
    const float weight = pooling == Pooling::weighted_mean ? static_cast<float>(row + 1) : 1;
    for (std::size_t at = 0; at < width; ++at) out[at] += weight * rows[row * width + at];
    total += weight;
  }
  const float divisor = pooling == Pooling::scaled_sum ? std::sqrt(total) : total;
  for (float& sum : out) sum /= divisor;
}

/// The Euclidean length.
inline double length_of(std::span<const float> vector) {
  double squares = 0;
  for (const double value : vector) squares += value * value;
  return std::sqrt(squares);
}

/// Scales a vector to length 1, unless it is all but zero.
inline void scale_to_unit_length(std::span<float> vector) {
  const auto factor = static_cast<float>(1 / std::max(length_of(vector), 1e-12));
  for (float& value : vector) value *= factor;
}

}  // namespace detail
}  // namespace gatefold
