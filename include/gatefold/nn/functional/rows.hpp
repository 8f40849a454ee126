// Operations along rows, for a layer's `forward`. They run on all threads, allocate nothing, and may write their input.
// Each throws `MismatchError` if shapes disagree.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "../../core/inline.hpp"
#include "../../module/pass.hpp"

namespace gatefold {

/// out = a + factor · b.
void add_scaled(RowSpan<const float> a, RowSpan<const float> b, double factor, RowSpan<float> out, const Pass& pass);

/// x = factor · x.
void scale_rows(RowSpan<float> x, double factor, const Pass& pass);

/// x = x · factors, value by value.
void multiply_rows(RowSpan<float> x, RowSpan<const float> factors, const Pass& pass);

/// x = factor · x / sqrt(Σ x² + epsilon), for each row.
void l2_normalize_rows(RowSpan<float> x, double epsilon, double factor, const Pass& pass);

/// x = clamp(x, -limit, limit), if the limit is above 0.
void clip_rows(RowSpan<float> x, double limit);

/// x = exp(x) / Σ exp(x), for each row.
void softmax_rows(RowSpan<float> x, const Pass& pass);

/// out = weight · x / sqrt(mean(x²) + epsilon).
void rms_norm_rows(RowSpan<const float> x, RowSpan<const float> weight, double epsilon, RowSpan<float> out,
                   const Pass& pass);

/// out = weight · (x - mean(x)) / sqrt(variance(x) + epsilon) + bias. The bias may have no rows.
void layer_norm_rows(RowSpan<const float> x, RowSpan<const float> weight, RowSpan<const float> bias, double epsilon,
                     RowSpan<float> out, const Pass& pass);

/// A depthwise convolution over time, in place: x[t, c] = Σ taps[c, j] · x[t + j + 1 - n, c], for n taps. `past` holds
/// the n - 1 rows before `x`, oldest first, and afterwards the last ones of `x`. It runs on the calling thread.
void causal_conv(RowSpan<float> x, RowSpan<const float> taps, RowSpan<float> past);

#ifndef GATEFOLD_COMPILED_CORE

GATEFOLD_INLINE void add_scaled(RowSpan<const float> a, RowSpan<const float> b, double factor, RowSpan<float> out,
                                const Pass& pass) {
  detail::check_rows_are("add_scaled", a, out.rows, out.width);
  detail::check_rows_are("add_scaled", b, out.rows, out.width);
  const auto kernel = detail::state_of(pass).work.kernels->add_scaled;
  pass.for_each_row(out.rows, out.width, [&](std::size_t row) {
    kernel(a[row].data(), b[row].data(), static_cast<float>(factor), out[row].data(), out.width);
  });
}

GATEFOLD_INLINE void scale_rows(RowSpan<float> x, double factor, const Pass& pass) {
  const auto kernel = detail::state_of(pass).work.kernels->add_scaled;
  pass.for_each_row(x.rows, x.width, [&](std::size_t row) {
    kernel(nullptr, x[row].data(), static_cast<float>(factor), x[row].data(), x.width);
  });
}

GATEFOLD_INLINE void multiply_rows(RowSpan<float> x, RowSpan<const float> factors, const Pass& pass) {
  detail::check_rows_are("the factors of multiply_rows", factors, x.rows, x.width);
  const auto kernel = detail::state_of(pass).work.kernels->multiply;
  pass.for_each_row(x.rows, x.width, [&](std::size_t row) { kernel(x[row].data(), factors[row].data(), x.width); });
}

GATEFOLD_INLINE void l2_normalize_rows(RowSpan<float> x, double epsilon, double factor, const Pass& pass) {
  const auto kernel = detail::state_of(pass).work.kernels->l2_norm;
  pass.for_each_row(x.rows, x.width, [&](std::size_t row) {
    kernel(x[row].data(), static_cast<float>(epsilon), static_cast<float>(factor), x.width);
  });
}

GATEFOLD_INLINE void clip_rows(RowSpan<float> x, double limit) {
  if (!(limit > 0)) return;
  const auto most = static_cast<float>(limit);
  for (float& value : x.values()) value = std::clamp(value, -most, most);
}

GATEFOLD_INLINE void softmax_rows(RowSpan<float> x, const Pass& pass) {
  const auto kernel = detail::state_of(pass).work.kernels->softmax;
  pass.for_each_row(x.rows, x.width, [&](std::size_t row) { kernel(x[row].data(), x[row].data(), x.width); });
}

GATEFOLD_INLINE void rms_norm_rows(RowSpan<const float> x, RowSpan<const float> weight, double epsilon,
                                   RowSpan<float> out, const Pass& pass) {
  detail::check_rows_are("a norm's weight", weight, 1, x.width);
  detail::check_rows_are("a norm's output", out, x.rows, x.width);
  const auto kernel = detail::state_of(pass).work.kernels->rms_norm;
  pass.for_each_row(x.rows, x.width, [&](std::size_t row) {
    kernel(x[row].data(), weight.data, static_cast<float>(epsilon), out[row].data(), x.width);
  });
}

GATEFOLD_INLINE void layer_norm_rows(RowSpan<const float> x, RowSpan<const float> weight, RowSpan<const float> bias,
                                     double epsilon, RowSpan<float> out, const Pass& pass) {
  detail::check_rows_are("a norm's weight", weight, 1, x.width);
  if (bias.rows != 0) detail::check_rows_are("a norm's bias", bias, 1, x.width);
  detail::check_rows_are("a norm's output", out, x.rows, x.width);
  const auto kernel = detail::state_of(pass).work.kernels->layer_norm;
  pass.for_each_row(x.rows, x.width, [&](std::size_t row) {
    kernel(x[row].data(), weight.data, bias.data, static_cast<float>(epsilon), out[row].data(), x.width);
  });
}

GATEFOLD_INLINE void causal_conv(RowSpan<float> x, RowSpan<const float> taps, RowSpan<float> past) {
  detail::check_rows_are("the taps of causal_conv", taps, x.width, past.rows + 1);
  detail::check_rows_are("the past of causal_conv", past, past.rows, x.width);
  for (std::size_t row = 0; row < x.rows; ++row) {
    for (std::size_t channel = 0; channel < x.width; ++channel) {
      float later = x[row][channel];
      float sum = taps[channel][past.rows] * later;
      for (std::size_t tap = past.rows; tap-- > 0;) {
        later = std::exchange(past[tap][channel], later);
        sum += taps[channel][tap] * later;
      }
      x[row][channel] = sum;
    }
  }
}

#endif

}  // namespace gatefold
