// Root-mean-square normalisation.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "../module/layer.hpp"
#include "functional/fixed_rows.hpp"
#include "functional/rows.hpp"

namespace gatefold {

/// y = weight · x / sqrt(mean(x²) + epsilon). Parameter: `weight` (Width), which starts as ones.
template <std::size_t Width>
class RMSNorm : public Counted<RMSNorm<Width>> {
 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<RMSNorm> traits{.kind = "RMSNorm", .row_wise = true, .step = true};

  double epsilon = 1e-6;  ///< keeps a row of zeros finite

  RMSNorm() : RMSNorm(Size<Width>()) {}

  /// With the width, if that is dynamic.
  explicit RMSNorm(std::size_t width) : weight_(std::array{width}) { weight_.fill(1.0F); }

  static constexpr void visit(auto& visitor) {
    visitor("weight", &RMSNorm::weight_);
    visitor("epsilon", &RMSNorm::epsilon);
  }

  [[nodiscard]] Sizes sizes() const { return {weight_.size(), weight_.size()}; }

  /// Each row on its own. `y` may be `x`.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const { rms_norm_rows(x, weight_, epsilon, y, pass); }

  /// See `Traits::step`.
  FixedRow<Width> step(const FixedRow<Width>& x, Step& /*step*/) const { return rms_norm(x, weight_, epsilon); }

  /// Normalises each run of `Width` values in place, such as each head of a row.
  void normalize_runs(std::span<float> values, const Pass& pass) const {
    const RowSpan<float> runs(values.data(), values.size() / weight_.size(), weight_.size());
    rms_norm_rows(runs, weight_, epsilon, runs, pass);
  }

  /// Normalises in place each of so many equal parts of each row, with that part's own weights.
  void normalize_groups(RowSpan<float> rows, std::size_t groups, const Pass& pass) const {
    if (rows.width != weight_.size() || groups == 0 || rows.width % groups != 0)
      fail<MismatchError>("a norm of ", weight_.size(), " cannot take rows of ", rows.width, " in ", groups, " groups");
    const RowSpan<float> parts = rows.with_width(rows.width / groups);
    const auto weights = RowSpan<const float>(weight_).with_width(parts.width);
    pass.for_each_row(parts.rows, parts.width, [&](std::size_t part) {
      rms_norm_rows(parts.row(part), weights.row(part % groups), epsilon, parts.row(part), pass);
    });
  }

 private:
  Tensor<float, Width> weight_;
};

}  // namespace gatefold
