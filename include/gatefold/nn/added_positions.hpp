// Layers that add to each row a vector for its position or its token's type.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../module/layer.hpp"
#include "functional/positions_ref.hpp"
#include "functional/rows.hpp"
#include "rope.hpp"

namespace gatefold {

/// y = x + weight[position]. Parameter: `weight` (Length, Width). A session refuses a sequence that is longer.
template <std::size_t Length, std::size_t Width>
class LearnedPositions : public Counted<LearnedPositions<Length, Width>> {
 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<LearnedPositions> traits{.kind = "LearnedPositions", .row_wise = true};

  LearnedPositions() = default;

  /// With the sizes that are dynamic.
  LearnedPositions(std::size_t length, std::size_t width) : weight_(std::array{length, width}) {}

  static constexpr void visit(auto& visitor) {
    visitor("weight", &LearnedPositions::weight_);
    visitor.size("length", &LearnedPositions::length);
  }

  [[nodiscard]] Sizes sizes() const { return {weight_.shape()[1], weight_.shape()[1]}; }

  void plan(Plan& plan) const { plan.limit_positions(length()); }

  /// Each row by its place in its own sequence.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    for (std::size_t row = 0, rows = checked_rows(x, y); row < rows; ++row) {
      const std::uint64_t position = pass.position(row);
      if (position >= length())
        fail<ContextFullError>("the position table has ", length(), " rows, not ", position + 1);
      add_scaled(RowSpan<const float>(x).row(row),
                 RowSpan<const float>(weight_).row(static_cast<std::size_t>(position)), 1, RowSpan<float>(y).row(row),
                 pass);
    }
  }

 private:
  [[nodiscard]] std::size_t length() const { return Length == dynamic ? weight_.shape()[0] : Length; }

  Tensor<float, Length, Width> weight_;
};

/// Adds sin(a) to channel 2i and cos(a) to channel 2i + 1, where a = position · base^(-2i / Width).
template <std::size_t Width>
struct SinusoidalPositions : Counted<SinusoidalPositions<Width>> {
  static_assert(Width == dynamic || Width % 2 == 0, "gatefold: sinusoidal positions need an even width");

  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<SinusoidalPositions> traits{.kind = "SinusoidalPositions", .row_wise = true};

  double base = 10000;         ///< the longest wavelength, over 2π
  bool adjacent_pairs = true;  ///< otherwise the first half of the channels takes the sines
  Size<Width> width{};         ///< set it if it is dynamic

  static constexpr void visit(auto& visitor) {
    visitor("base", &SinusoidalPositions::base);
    visitor("adjacent_pairs", &SinusoidalPositions::adjacent_pairs);
    visitor("width", &SinusoidalPositions::width);
  }

  [[nodiscard]] Sizes sizes() const { return {width, width}; }

  void plan(Plan& plan) const {
    plan.take<double>(width / 2);
    plan.take<float>(width);
    plan.take<float>(width);
  }

  /// Each row by its place in its own sequence.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    const std::size_t pairs = width / 2;
    const std::span<double> frequencies = pass.take<double>(pairs);
    const std::span<float> cos_sin = pass.take<float>(width);
    const std::span<float> wave = pass.take<float>(width);
    Rope{.base = base}.frequencies(frequencies);
    for (std::size_t row = 0, rows = checked_rows(x, y); row < rows; ++row) {
      cos_sin_at(pass.position(row), frequencies, cos_sin, pass);
      for (std::size_t pair = 0; pair < pairs; ++pair) {
        wave[adjacent_pairs ? 2 * pair : pair] = cos_sin[pairs + pair];
        wave[adjacent_pairs ? 2 * pair + 1 : pairs + pair] = cos_sin[pair];
      }
      add_scaled(RowSpan<const float>(x).row(row), {wave.data(), 1, width}, 1, RowSpan<float>(y).row(row), pass);
    }
  }
};

/// y = x + weight[type], where the types are `ForwardOptions::token_types`, or all 0. Parameter: `weight` (Types,
/// Width).
template <std::size_t Types, std::size_t Width>
class TokenTypes : public Counted<TokenTypes<Types, Width>> {
 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<TokenTypes> traits{.kind = "TokenTypes", .row_wise = true};

  TokenTypes() = default;

  /// With the sizes that are dynamic.
  TokenTypes(std::size_t types, std::size_t width) : weight_(std::array{types, width}) {}

  static constexpr void visit(auto& visitor) {
    visitor("weight", &TokenTypes::weight_);
    visitor.size("types", &TokenTypes::types);
  }

  [[nodiscard]] Sizes sizes() const { return {weight_.shape()[1], weight_.shape()[1]}; }

  void plan(Plan& plan) const { plan.accept_token_types(types()); }

  /// Each row by its type.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    for (std::size_t row = 0, rows = checked_rows(x, y); row < rows; ++row) {
      const auto type = static_cast<std::size_t>(row < pass.token_types().size() ? pass.token_types()[row] : 0);
      if (type >= types()) fail<InputError>("the token type ", type, " is out of range: the layer has ", types());
      add_scaled(RowSpan<const float>(x).row(row), RowSpan<const float>(weight_).row(type), 1,
                 RowSpan<float>(y).row(row), pass);
    }
  }

 private:
  [[nodiscard]] std::size_t types() const { return Types == dynamic ? weight_.shape()[0] : Types; }

  Tensor<float, Types, Width> weight_;
};

}  // namespace gatefold
