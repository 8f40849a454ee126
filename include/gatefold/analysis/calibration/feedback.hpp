// Turns a matrix's `Moments` into the factors of `ErrorFeedback`.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "moments.hpp"

namespace gatefold::detail {

/// For one section. With the rotated moments as Uᵀ D U, where U is upper triangular with ones on its diagonal, the cost
/// of errors e is Σ_k D_k (e_k + Σ_{j>k} U_kj e_j)². So each weight is aimed to cancel the sum beside it.
class FeedbackFactors {
 public:
  /// Calls `check` now and then, which may throw.
  FeedbackFactors(const Kernels& kernels, const Moments& moments, const Moments::Section& section,
                  FunctionRef<void()> check)
      : kernels_(kernels),
        width_(section.width),
        values_(width_ * width_),
        errors_(width_ * panel_rows * sizeof(float)) {
    estimate(section, moments.effective_rows());
    rotate_rows();
    transpose();
    rotate_rows();
    factorise(check);
  }

  /// It refers to this object.
  [[nodiscard]] ErrorFeedback feedback() const {
    ErrorFeedback result{.factors = values_.data(), .width = width_, .errors = errors_.data()};
    for (std::size_t k = 0; k < width_; ++k) {
      const std::size_t columns = std::min(span_columns, width_ - k / span_columns * span_columns);
      const double squares = sum_of_squares(std::span(values_).subspan(k * width_ + k + 1, width_ - k - 1));
      result.spread[k / span_columns] += static_cast<float>(squares / static_cast<double>(columns));
    }
    return result;
  }

 private:
  float* row(std::size_t index) { return &values_[index * width_]; }

  /// Few rows show correlations that other texts lack. So H is drawn towards its diagonal, and that towards its mean,
  /// the further the fewer rows there were. Without any it is the identity, which gives plain rounding.
  void estimate(const Moments::Section& section, double rows) {
    double mean = 0;
    for (std::size_t k = 0; k < width_; ++k) mean += Moments::row_of(section, k)[k] / static_cast<double>(width_);
    const bool usable = is_finite(mean) && mean > 1e-30;
    const double trust = rows / (rows + static_cast<double>(width_) / 4);
    const double diagonal_trust = (1 - damping) * rows / (rows + 32);
    const auto factor = static_cast<float>(usable ? trust * diagonal_trust / mean : 0);
    for (std::size_t k = 0; k < width_; ++k) {
      const std::span<const float> given = Moments::row_of(section, k);
      if (usable) kernels_.add_scaled(nullptr, given.data(), factor, row(k), k);
      row(k)[k] = static_cast<float>(usable ? diagonal_trust * given[k] / mean + 1 - diagonal_trust : 1);
    }
    for_pairs([](float& upper, float lower) { upper = lower; });
  }

  /// Calls `body(above, below)` for each pair of places that mirror each other, in an order that suits the cache.
  template <class Body>
  void for_pairs(Body body) {
    constexpr std::size_t tile = 8;
    for (std::size_t top = 0; top < width_; top += tile) {
      for (std::size_t left = top; left < width_; left += tile) {
        for (std::size_t i = top; i < top + tile; ++i) {
          for (std::size_t j = std::max(left, i + 1); j < left + tile; ++j) body(row(i)[j], row(j)[i]);
        }
      }
    }
  }

  void transpose() {
    for_pairs([](float& upper, float& lower) { std::swap(upper, lower); });
  }

  /// Applies `SpanRotation` to each column.
  void rotate_rows() {
    for (std::size_t start = 0; start < width_; start += span_columns) {
      const std::size_t size = std::min(span_columns, width_ - start);
      for (std::size_t c = 0; c < size; ++c) {
        const float factor = span_rotation.signs[c] * span_rotation.gains[size / block_columns][c / block_columns];
        kernels_.add_scaled(nullptr, row(start + c), factor, row(start + c), width_);
      }
      for (std::size_t half = 1; half < size; half *= 2) {
        for (std::size_t pair = 0; pair < (size & ~(2 * half - 1)) / 2; ++pair) {
          float* low = row(start + 2 * pair - (pair & (half - 1)));
          float* high = low + half * width_;
          kernels_.add_scaled(low, high, 1, low, width_);
          kernels_.add_scaled(low, high, -2, high, width_);
        }
      }
    }
  }

  /// Cholesky's method, for 32 rows at a time.
  void factorise(FunctionRef<void()> check) {
    std::vector<float> panels(width_ * width_);  // the finished rows of D U, as the columns of a matrix
    std::vector<float> above(panel_rows * width_);
    const std::size_t panel_floats = panel_rows * width_;
    for (std::size_t first = 0; first < width_; first += panel_rows) {
      check();
      for (std::size_t i = 0; i < first; ++i) {
        for (std::size_t k = 0; k < panel_rows; ++k) above[k * first + i] = -row(i)[first + k];
      }
      const std::size_t left = width_ - first;
      add_product(kernels_, &panels[first * width_], panel_floats, left, above.data(), first, row(first) + first,
                  width_);
      for (std::size_t k = first; k < first + panel_rows; ++k) {
        const float pivot = std::max(row(k)[k], damping / 2);  // only rounding could bring it below the damping
        for (std::size_t i = k + 1; i < first + panel_rows; ++i)
          kernels_.add_scaled(row(i) + first, row(k) + first, -row(k)[i] / pivot, row(i) + first, left);
        for (std::size_t j = first; j < width_; j += panel_rows)
          std::copy_n(row(k) + j, panel_rows, &panels[j * width_ + k * panel_rows]);
        kernels_.add_scaled(nullptr, row(k) + first, 1 / pivot, row(k) + first, left);
      }
    }
  }

  /// The least that any direction counts for, as a share of the mean.
  static constexpr float damping = 0.01F;

  const Kernels& kernels_;
  std::size_t width_;
  std::vector<float> values_;  // H, and then U above its diagonal
  Buffer errors_;
};

}  // namespace gatefold::detail
