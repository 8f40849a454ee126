// The table that turns tokens into rows.
#pragma once

#include <cstddef>
#include <span>

#include "../core/token.hpp"
#include "layer.hpp"

namespace gatefold {
namespace detail {

inline void check_tokens(std::span<const Token> tokens, std::size_t vocabulary) {
  for (std::size_t index = 0; index < tokens.size(); ++index) {
    if (tokens[index] < 0 || static_cast<std::size_t>(tokens[index]) >= vocabulary) {
      fail<InputError>("the token id ", tokens[index], " at index ", index, " is out of range: the vocabulary has ",
                       vocabulary);
    }
  }
}

}  // namespace detail

/// y = scale · W[token]. Parameter: `weight` (Vocabulary, Width).
template <std::size_t Vocabulary, std::size_t Width>
class Embedding : public Counted<Embedding<Vocabulary, Width>> {
 public:
  static constexpr std::size_t vocabulary = Vocabulary;  ///< the number of tokens
  static constexpr std::size_t output_width = Width;

  double scale = 1;  ///< multiplies the rows, but not a head that is tied to them

  static constexpr void visit(auto& visitor) {
    visitor.kind("Embedding");
    visitor.constant("vocabulary", Vocabulary);
    visitor.constant("width", Width);
    visitor("weight", &Embedding::weight_);
    visitor("scale", &Embedding::scale);
  }

  /// Throws `InputError` for a token that is out of range.
  void forward(std::span<const Token> tokens, Output<Width> out, Pass pass) const {
    detail::check_tokens(tokens, Vocabulary);
    const detail::Workspace& work = pass.state().work;
    const detail::PackedMatrix table = packed();
    work.for_rows(detail::row_count(View<const Token, dynamic>(tokens), out), Width, [&](std::size_t index) {
      float* row = out.data() + index * Width;
      detail::unpack_row(table, static_cast<std::size_t>(tokens[index]), row);
      work.kernels->add_scaled(nullptr, row, static_cast<float>(scale), row, Width);
    });
  }

  /// @private
  [[nodiscard]] detail::PackedMatrix packed() const { return weight_.packed(); }

 private:
  detail::Matrix<Vocabulary, Width> weight_;
};

}  // namespace gatefold
