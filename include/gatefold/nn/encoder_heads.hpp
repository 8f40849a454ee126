// The two heads that BERT is trained with.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>

#include "../module/layer.hpp"
#include "functional/activation.hpp"
#include "layer_norm.hpp"
#include "linear.hpp"

namespace gatefold {

/// y = tanh(dense x), for each row. BERT's pooled output is the first row of a sequence.
template <std::size_t Width>
struct Pooler : Counted<Pooler<Width>> {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<Pooler> traits{.kind = "Pooler", .row_wise = true};

  Linear<Width, Width> dense;  ///< what goes through tanh

  static constexpr void visit(auto& visitor) { visitor("dense", &Pooler::dense); }

  [[nodiscard]] Sizes sizes() const { return dense.sizes(); }

  /// Each row on its own.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    dense.forward(x, y, pass);
    activate([](float value) { return std::tanh(value); }, y, pass);
  }
};

/// logits = E norm(F(transform x)) + bias, where E is the matrix of the `Encoder`'s embedding. Parameter: `bias`
/// (Vocabulary).
template <std::size_t Vocabulary, std::size_t Width, Activation F = Activation::gelu>
class MaskedLMHead : public Counted<MaskedLMHead<Vocabulary, Width, F>> {
 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Vocabulary;
  static constexpr Traits<MaskedLMHead> traits{.kind = "MaskedLMHead"};

  Linear<Width, Width> transform;  ///< what goes through the activation
  Activation activation = F;       ///< after that
  LayerNorm<Width> norm;           ///< and then this

  MaskedLMHead() = default;

  /// With the sizes that are dynamic.
  MaskedLMHead(std::size_t tokens, std::size_t width, Activation function = F)
      : transform(width, width), activation(function), norm(width), bias_(std::array{tokens}) {}

  static constexpr void visit(auto& visitor) {
    visitor.constant("tied", 1);
    visitor("transform", &MaskedLMHead::transform);
    visitor("activation", &MaskedLMHead::activation);
    visitor("norm", &MaskedLMHead::norm);
    visitor("bias", &MaskedLMHead::bias_);
  }

  [[nodiscard]] Sizes sizes() const { return {transform.sizes().input_width, bias_.size()}; }

  void plan(Plan& plan) const { plan.take_output(transform); }

  /// Each row on its own.
  void forward(Input<Width> x, Output<Vocabulary> logits, Pass pass, LinearRef embedding) const {
    auto hidden = pass.apply(transform, x);
    activate(activation, hidden, pass);
    norm.forward(hidden, hidden, pass);
    embedding.bias = bias_;
    linear(hidden, embedding, logits, pass);
  }

 private:
  Tensor<float, Vocabulary> bias_;
};

}  // namespace gatefold
