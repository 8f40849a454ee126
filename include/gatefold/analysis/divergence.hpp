// How far one model's predictions are from another's.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "../core/finite.hpp"
#include "../core/inline.hpp"
#include "../tensor/tensor.hpp"

namespace gatefold {

/// The mean over the rows of Σ p log(p / q), in nats, where p = softmax(baseline) and q = softmax(logits). Throws
/// `MismatchError` for unlike shapes, and `InputError` if there are no values.
double kl_divergence(View<const float, dynamic, dynamic> baseline, View<const float, dynamic, dynamic> logits);

#ifndef GATEFOLD_COMPILED_IO
GATEFOLD_INLINE double kl_divergence(View<const float, dynamic, dynamic> baseline,
                                     View<const float, dynamic, dynamic> logits) {
  detail::check_shape("the logits", baseline.shape(), logits.shape());
  if (logits.size() == 0) fail<InputError>("there are no logits to compare");
  const auto [rows, columns] = logits.shape();
  double total = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    const std::span p(baseline.data() + row * columns, columns);
    const std::span q(logits.data() + row * columns, columns);
    const double p_top = *std::max_element(p.begin(), p.end());
    const double q_top = *std::max_element(q.begin(), q.end());
    double p_sum = 0;
    double q_sum = 0;
    double gap = 0;
    for (std::size_t at = 0; at < columns; ++at) {
      const double weight = std::exp(p[at] - p_top);
      p_sum += weight;
      q_sum += std::exp(q[at] - q_top);
      if (!detail::is_zero(weight)) gap += weight * ((p[at] - p_top) - (q[at] - q_top));
    }
    total += gap / p_sum + std::log(q_sum / p_sum);
  }
  return total / static_cast<double>(rows);
}
#endif

}  // namespace gatefold
