// The table that turns tokens into rows.
#pragma once

#include <cstddef>
#include <span>

#include "../module/layer.hpp"
#include "functional/linear.hpp"
#include "functional/rows.hpp"

namespace gatefold {

/// y = scale · W[token]. Parameter: `weight` (Vocabulary, Width).
template <std::size_t Vocabulary, std::size_t Width>
class Embedding : public Counted<Embedding<Vocabulary, Width>> {
 public:
  static constexpr std::size_t vocabulary = Vocabulary;  ///< the number of tokens
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<Embedding> traits{.kind = "Embedding"};

  double scale = 1;  ///< multiplies the rows, but not a head that is tied to them

  Embedding() = default;

  /// With the sizes that are dynamic.
  Embedding(std::size_t tokens, std::size_t width) : weight_(tokens, width) {}

  static constexpr void visit(auto& visitor) {
    visitor("weight", &Embedding::weight_);
    visitor("scale", &Embedding::scale);
    visitor.size("vocabulary", [](const Embedding& self) { return self.weight_.rows(); });
    visitor.size("width", [](const Embedding& self) { return self.weight_.columns(); });
  }

  [[nodiscard]] Sizes sizes() const { return {.output_width = weight_.columns(), .vocabulary = weight_.rows()}; }

  /// W, for a head that is tied to it.
  [[nodiscard]] LinearRef ref() const { return weight_.ref(); }

  /// Throws `InputError` for a token that is out of range.
  void forward(std::span<const Token> tokens, Output<Width> y, Pass pass) const {
    look_up_rows(tokens, ref(), y, pass);
    scale_rows(y, scale, pass);
  }

 private:
  Matrix<Vocabulary, Width> weight_;
};

}  // namespace gatefold
