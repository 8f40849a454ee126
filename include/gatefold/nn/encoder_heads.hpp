// The heads of encoders: the two that BERT is trained with, and the one that classifies a text.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <span>

#include "../module/layer.hpp"
#include "functional/activation.hpp"
#include "functional/rows.hpp"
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

/// logits = output(norm(F(dense p))), where p is a sequence's first row, or the mean of its rows. Every row of the
/// sequence gets those logits. `Norm` may be `NoLayer`.
template <std::size_t Width, std::size_t Labels, Activation F = Activation::tanh, OptionalLayer Norm = NoLayer>
struct Classifier : Counted<Classifier<Width, Labels, F, Norm>> {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Labels;
  static constexpr Traits<Classifier> traits{.kind = "Classifier", .whole_sequences = true};

  Linear<Width, Width> dense;    ///< what goes through the activation
  Activation activation = F;     ///< after that
  Norm norm;                     ///< and then this, if there is one
  Linear<Width, Labels> output;  ///< gives a logit for each label
  bool pools_mean = false;       ///< whether p is the mean, in which padding does not count

  static constexpr void visit(auto& visitor) {
    visitor("dense", &Classifier::dense);
    visitor("activation", &Classifier::activation);
    visitor("norm", &Classifier::norm);
    visitor("output", &Classifier::output);
    visitor("pools_mean", &Classifier::pools_mean);
  }

  [[nodiscard]] Sizes sizes() const { return {dense.sizes().input_width, output.sizes().output_width}; }

  void plan(Plan& plan) const {
    plan.take<RowRange>(plan.rows());
    plan.take_rows(1);
    plan.take_subset();
    for (int copy = 0; copy < 2; ++copy) plan.take_output(dense);
    plan.take_output(output);
  }

  /// All sequences in one product.
  void forward(Input<Width> x, Output<Labels> y, Pass pass) const {
    const std::span<RowRange> sequences = pass.take<RowRange>(checked_rows(x, y));
    std::size_t count = 0;
    pass.for_each_sequence([&](RowRange rows) { sequences[count++] = rows; });
    auto pooled = pass.take_rows<Width>(count, x.shape()[1]);
    pool(x, sequences.first(count), pooled, pass);

    pass = pass.subset(count, [&](std::size_t sequence) { return sequences[sequence].first; });
    auto hidden = pass.apply(dense, pooled);
    activate(activation, hidden, pass);
    if constexpr (Layer<Norm>) norm.forward(hidden, hidden, pass);
    const RowSpan<float> logits = pass.apply(output, hidden);
    for (std::size_t sequence = 0; sequence < count; ++sequence) {
      const RowSpan<float> own = RowSpan<float>(y).slice(sequences[sequence]);
      for (std::size_t row = 0; row < own.rows; ++row) std::ranges::copy(logits[sequence], own[row].begin());
    }
  }

 private:
  void pool(RowSpan<const float> x, std::span<const RowRange> sequences, RowSpan<float> pooled, Pass pass) const {
    const RowSpan<float> counts = pass.take_rows<1>(x.rows);
    std::ranges::fill(counts.values(), 1.0F);
    if (pools_mean) pass.zero_padding(counts);
    std::ranges::fill(pooled.values(), 0.0F);
    for (std::size_t sequence = 0; const auto& [first, rows] : sequences) {
      const RowSpan<float> sum = pooled.row(sequence++);
      float total = 0;
      for (std::size_t row = first; row < first + (pools_mean ? rows : 1); ++row) {
        add_scaled(sum, x.row(row), counts[row][0], sum, pass);
        total += counts[row][0];
      }
      scale_rows(sum, 1 / std::max(total, 1.0F), pass);
    }
  }
};

}  // namespace gatefold
