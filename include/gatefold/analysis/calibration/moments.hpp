// The second moments of a matrix's inputs: H = Σ x xᵀ. Rounding errors e in a row of weights cost eᵀ H e.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "../../core/finite.hpp"
#include "../../kernels/workspace.hpp"

namespace gatefold::detail {

inline float sum_of_squares(std::span<const float> values) {
  float sums[8] = {};  // so that the additions need not wait for each other
  std::size_t at = 0;
  for (; at + 8 <= values.size(); at += 8) {
    for (std::size_t lane = 0; lane < 8; ++lane) sums[lane] += values[at + lane] * values[at + lane];
  }
  for (; at < values.size(); ++at) sums[0] += values[at] * values[at];
  return std::accumulate(std::begin(sums), std::end(sums), 0.0F);
}

/// out[t][r] += Σ_c panels[r][c] · inputs[t][c] in f32, for 32 values of t.
inline void add_product(const Kernels& kernels, const float* panels, std::size_t panel_stride, std::size_t rows,
                        const float* inputs, std::size_t columns, float* out, std::size_t out_stride) {
  Product product{};
  product.panels = reinterpret_cast<const std::byte*>(panels);
  product.panel_stride = panel_stride * sizeof(float);
  product.rows = rows;
  product.columns = columns;
  product.inputs = reinterpret_cast<const std::byte*>(inputs);
  product.input_stride = columns * sizeof(float);
  product.tokens = panel_rows;
  product.out = out;
  product.out_stride = out_stride;
  product.accumulate = true;
  kernels.product[static_cast<std::size_t>(Format::f32)](product);
}

/// The columns are cut into sections, and products of columns in different sections are left out. So H takes at most
/// about two bytes for each weight, and the time to factorise it grows only in proportion to the matrix.
class Moments {
 public:
  struct Section {
    std::size_t first;
    std::size_t width;         ///< padded to whole blocks
    std::vector<float> lower;  ///< each block of rows, up to and with the block on the diagonal
  };

  /// For matrices of `rows` rows in all.
  Moments(std::size_t rows, std::size_t columns) : columns_(columns) {
    const std::size_t count =
        divide_up(columns, std::clamp(round_up(rows, span_columns), span_columns, ErrorFeedback::max_columns));
    const std::size_t step = round_up(divide_up(columns, count), span_columns);
    for (std::size_t first = 0; first < columns; first += step) {
      const std::size_t width = round_up(std::min(step, columns - first), block_columns);
      sections_.push_back({first, width, std::vector<float>(start_of(width))});
    }
  }

  [[nodiscard]] std::size_t columns() const { return columns_; }
  [[nodiscard]] std::span<const Section> sections() const { return sections_; }

  /// As many rows of equal weight would estimate H as well as those that were added.
  [[nodiscard]] double effective_rows() const { return squares_ > 0 ? total_ * total_ / squares_ : 0; }

  /// Adds rows, each times its weight if there are any. Rows that are not finite are left out.
  void add(const Workspace& work, const InputRows& rows, std::span<const float> weights) {
    const std::vector<float> factors = factors_of(rows, weights);
    std::vector<float> panels;
    for (Section& section : sections_) {
      panels.assign(section.width * rows.count, 0);
      for (std::size_t t = 0; t < rows.count; ++t) {
        const std::size_t end = factors[t] > 0 ? std::min(section.width, columns_ - section.first) : 0;
        for (std::size_t c = 0; c < end; c += panel_rows) {
          work.kernels->add_scaled(nullptr, rows.row(t) + section.first + c, factors[t],
                                   &panels[c * rows.count + t * panel_rows], std::min(panel_rows, end - c));
        }
      }
      work.run(section.width / panel_rows, [&](std::size_t task, std::size_t /*worker*/) {
        const std::size_t first = section.width - (task + 1) * panel_rows;  // the longest rows first
        std::vector<float> turned(panel_rows * rows.count);
        for (std::size_t at = 0; at < turned.size(); ++at)
          turned[at % panel_rows * rows.count + at / panel_rows] = panels[first * rows.count + at];
        add_product(*work.kernels, panels.data(), panel_rows * rows.count, first + panel_rows, turned.data(),
                    rows.count, &section.lower[start_of(first)], first + panel_rows);
      });
    }
  }

  /// Row `row` of a section, up to its diagonal.
  static std::span<const float> row_of(const Section& section, std::size_t row) {
    const std::size_t first = row / panel_rows * panel_rows;
    return std::span(section.lower).subspan(start_of(first) + (row - first) * (first + panel_rows), row + 1);
  }

 private:
  static std::size_t start_of(std::size_t row) { return row * (row + panel_rows) / 2; }

  /// A few tokens, such as a text's first, can have inputs a hundred times the usual size. They are cut back, or they
  /// would hide all others.
  std::vector<float> factors_of(const InputRows& rows, std::span<const float> weights) {
    constexpr float most_energy = 16;  // times the median
    std::vector<float> factors(rows.count);
    for (std::size_t t = 0; t < rows.count; ++t) {
      factors[t] = sum_of_squares({rows.row(t), columns_});
      if (!is_finite(factors[t])) factors[t] = 0;
    }
    std::vector<float> sorted = factors;
    std::nth_element(sorted.begin(), sorted.begin() + std::ssize(sorted) / 2, sorted.end());
    const float limit = most_energy * sorted[sorted.size() / 2];
    for (std::size_t t = 0; t < rows.count; ++t) {
      const float weight = weights.empty() ? 1 : std::abs(weights[t]);
      const float energy = factors[t];
      factors[t] = energy > 0 && is_finite(weight) ? weight * std::sqrt(std::min(energy, limit) / energy) : 0;
      const double share = double{factors[t]} * factors[t] * energy;
      total_ += share;
      squares_ += share * share;
    }
    return factors;
  }

  std::size_t columns_;
  std::vector<Section> sections_;
  double total_ = 0;
  double squares_ = 0;
};

}  // namespace gatefold::detail
