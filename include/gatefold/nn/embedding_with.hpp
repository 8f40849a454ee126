// An embedding that further layers follow.
#pragma once

#include <cstddef>
#include <span>

#include "../module/layer.hpp"
#include "stack.hpp"

namespace gatefold {

/// An embedding, and then layers such as positions and a norm. They do not count among the model's layers.
template <TokenLayer Embed, Layer... Steps>
class EmbeddingWith : public Counted<EmbeddingWith<Embed, Steps...>> {
  static_assert(sizes_agree<Stack<Steps...>::input_width, Embed::output_width>,
                "gatefold: the steps must take the embedding's width");

 public:
  static constexpr std::size_t vocabulary = Embed::vocabulary;  ///< the number of tokens
  static constexpr std::size_t output_width = Stack<Steps...>::output_width;
  static constexpr Traits<EmbeddingWith> traits{.kind = "EmbeddingWith"};

  Embed tokens;           ///< tokens to rows
  Stack<Steps...> steps;  ///< what follows

  static constexpr void visit(auto& visitor) {
    visitor("tokens", &EmbeddingWith::tokens);
    visitor.outside_layers("steps", &EmbeddingWith::steps);
  }

  [[nodiscard]] Sizes sizes() const {
    return {.output_width = sizes_of(steps).output_width, .vocabulary = sizes_of(tokens).vocabulary};
  }

  void plan(Plan& plan) const { plan.take_output(tokens); }

  /// The embedding's matrix, for a head that is tied to it.
  [[nodiscard]] LinearRef ref() const { return tokens.ref(); }

  /// Throws `InputError` for a token that is out of range.
  void forward(std::span<const Token> ids, Output<output_width> y, Pass pass) const {
    const auto x = pass.apply(tokens, ids);
    steps.forward(x, y, pass.outside_layers());
  }
};

}  // namespace gatefold
