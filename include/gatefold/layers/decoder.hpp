// The language model: tokens in, logits out.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <span>

#include "../core/token.hpp"
#include "../kernels/multiply.hpp"
#include "layer.hpp"
#include "model_info.hpp"
#include "row_subset.hpp"
#include "unread_rows.hpp"

namespace gatefold {

/// A head that multiplies by the embedding's own matrix.
struct TiedHead {
  static constexpr void visit(auto& visitor) { visitor.kind("TiedHead"); }
};

/// logits = head(norm(layers(embedding(tokens)))) / logit_divisor. `Head` is `TiedHead` or a layer such as `Linear`.
template <TokenLayer Embed, Layer Layers, Layer Norm, class Head = TiedHead>
  requires std::same_as<Head, TiedHead> || Layer<Head>
class Decoder : public Counted<Decoder<Embed, Layers, Norm, Head>> {
  static constexpr bool tied = std::same_as<Head, TiedHead>;

  static consteval bool head_fits() {
    if constexpr (tied) {
      static_assert(
          requires(const Embed& table) { table.packed(); },
          "gatefold: TiedHead needs our Embedding, or a class that derives from it; name a Linear head");
      static_assert(Norm::output_width == Embed::output_width, "gatefold: a tied head takes the embedding's width");
    } else {
      static_assert(Head::input_width == Norm::output_width, "gatefold: the head must take the norm's width");
      static_assert(Head::output_width == Embed::vocabulary, "gatefold: the head must give a logit for each token");
    }
    return true;
  }
  static_assert(Layers::input_width == Embed::output_width, "gatefold: the layers must take the embedding's width");
  static_assert(Norm::input_width == Layers::output_width, "gatefold: the norm must take the layers' width");
  static_assert(head_fits());

 public:
  using IsDecoder = void;                                       ///< @private
  static constexpr std::size_t vocabulary = Embed::vocabulary;  ///< the number of tokens, and so of logits
  static constexpr std::size_t output_width = vocabulary;

  Embed embedding;           ///< tokens to rows
  Layers layers;             ///< usually a `Repeat` of blocks
  Norm norm;                 ///< after the last layer
  Head head;                 ///< rows to logits
  double logit_divisor = 1;  ///< transformers' `logits_scaling`
  ModelInfo info;            ///< from the checkpoint

  static constexpr void visit(auto& visitor) {
    visitor.kind("Decoder");
    visitor.beside_layers("embedding", &Decoder::embedding);
    visitor("layers", &Decoder::layers);
    visitor.beside_layers("norm", &Decoder::norm);
    visitor.beside_layers("head", &Decoder::head);
    visitor("logit_divisor", &Decoder::logit_divisor);
  }

  void plan(Plan& plan) const {
    plan.take_rows<Embed::output_width>();
    plan.take_rows<Layers::output_width>();
    plan.take_rows<Norm::output_width>();
    plan.take<std::byte>(detail::multiply_scratch(plan.rows(), Norm::output_width));
    detail::plan_row_subset(plan);
  }

  /// `logits` may have fewer rows than there are tokens. It gets those of the last ones, and the head runs for no
  /// others.
  void forward(std::span<const Token> tokens, Output<vocabulary> logits, Pass pass) const {
    const std::size_t wanted = logits.shape()[0];
    auto embedded = pass.take_rows<Embed::output_width>(tokens.size());
    auto hidden = pass.take_rows<Layers::output_width>(tokens.size());
    pass.begin_work("embedding");
    if (!pass.state().entry_layer) embedding.forward(tokens, embedded, detail::beside_layers(pass));
    const bool observed = pass.state().observer != nullptr;  // it is shown every row of every layer
    const std::span<const std::size_t> picks = pass.state().picks;
    const std::size_t unread = picks.empty() ? tokens.size() - std::min(wanted, tokens.size()) : picks.front();
    detail::forward_for_last_rows(layers, embedded, hidden, pass, observed ? 0 : unread);
    if (wanted == 0) return;
    detail::move_to_end(picks, hidden.data(), tokens.size(), Layers::output_width);
    if (wanted < tokens.size()) {
      pass = detail::row_subset(pass, wanted, [&](std::size_t at) { return picks.empty() ? unread + at : picks[at]; });
    }

    const auto last = hidden.slice(tokens.size() - wanted, wanted);
    auto normed = pass.take_rows<Norm::output_width>(wanted);
    pass.begin_work("head");
    norm.forward(last, normed, detail::beside_layers(pass));
    const detail::Workspace& work = pass.state().work;
    if constexpr (tied) {
      detail::multiply(work, normed.data(), wanted, {embedding.packed(), logits.data()});
    } else {
      head.forward(normed, logits, detail::beside_layers(pass));
    }
    if (logit_divisor == 1) return;
    work.for_rows(wanted, vocabulary, [&](std::size_t index) {
      float* row = logits.data() + index * vocabulary;
      work.kernels->add_scaled(nullptr, row, static_cast<float>(1 / logit_divisor), row, vocabulary);
    });
  }
};

}  // namespace gatefold
