// The language model: tokens in, logits out.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>

#include "../module/forward.hpp"
#include "../module/layer.hpp"
#include "../module/model_info.hpp"
#include "functional/activation.hpp"
#include "functional/linear.hpp"
#include "functional/rows.hpp"

namespace gatefold {

/// A head that multiplies by the embedding's own matrix.
struct TiedHead {
  static constexpr Traits<TiedHead> traits{.kind = "TiedHead"};
};

/// logits = head(norm(layers(embedding(tokens)))) / logit_divisor. `Head` is `TiedHead` or a layer such as `Linear`.
template <TokenLayer Embed, Layer Layers, Layer Norm, class Head = TiedHead>
  requires std::same_as<Head, TiedHead> || Layer<Head>
class Decoder : public Counted<Decoder<Embed, Layers, Norm, Head>> {
  static constexpr bool tied = std::same_as<Head, TiedHead>;

  static consteval bool head_fits() {
    if constexpr (tied) {
      static_assert(
          requires(const Embed& table) { table.ref(); },
          "gatefold: TiedHead needs an embedding with `gf::LinearRef ref() const`; or name a Linear head");
      static_assert(sizes_agree<Norm::output_width, Embed::output_width>,
                    "gatefold: a tied head takes the embedding's width");
    } else {
      static_assert(sizes_agree<Head::input_width, Norm::output_width>,
                    "gatefold: the head must take the norm's width");
      static_assert(sizes_agree<Head::output_width, Embed::vocabulary>,
                    "gatefold: the head must give a logit for each token");
    }
    return true;
  }

  static_assert(sizes_agree<Layers::input_width, Embed::output_width>,
                "gatefold: the layers must take the embedding's width");
  static_assert(sizes_agree<Norm::input_width, Layers::output_width>, "gatefold: the norm must take the layers' width");
  static_assert(head_fits());

 public:
  static constexpr std::size_t vocabulary = Embed::vocabulary;  ///< the number of tokens, and so of logits
  static constexpr std::size_t output_width = vocabulary;
  static constexpr Traits<Decoder> traits{.kind = "Decoder", .language_model = true};

  Embed embedding;           ///< tokens to rows
  Layers layers;             ///< usually a `Repeat` of blocks
  Norm norm;                 ///< after the last layer
  Head head;                 ///< rows to logits
  double logit_divisor = 1;  ///< transformers' `logits_scaling`
  double logit_cap = 0;      ///< if it is above 0, the logits then become cap · tanh(logits / cap)
  ModelInfo info;            ///< from the checkpoint

  static constexpr void visit(auto& visitor) {
    visitor.outside_layers("embedding", &Decoder::embedding);
    visitor("layers", &Decoder::layers);
    visitor.outside_layers("norm", &Decoder::norm);
    visitor.outside_layers("head", &Decoder::head);
    visitor("logit_divisor", &Decoder::logit_divisor);
    visitor("logit_cap", &Decoder::logit_cap);
  }

  [[nodiscard]] Sizes sizes() const {
    const std::size_t tokens = sizes_of(embedding).vocabulary;
    return {.output_width = tokens, .vocabulary = tokens};
  }

  void plan(Plan& plan) const {
    plan.take_output(embedding);
    plan.take_output(layers);
    plan.take_wanted(layers);
  }

  /// `logits` may have fewer rows than there are tokens. It gets those of `Pass::wanted`, and the head runs for no
  /// others.
  void forward(std::span<const Token> tokens, Output<vocabulary> logits, Pass pass) const {
    const std::size_t wanted = logits.shape()[0];
    auto x = pass.take_rows<Embed::output_width>(tokens.size(), sizes_of(embedding).output_width);
    auto hidden = pass.take_rows<Layers::output_width>(wanted, sizes_of(layers).output_width);
    pass.begin_work("embedding");
    embedding.forward(tokens, x, pass.outside_layers());
    forward_wanted(layers, x, hidden, pass);
    if (wanted == 0) return;

    pass = pass.wanted_subset(wanted, tokens.size()).outside_layers();
    pass.begin_work("head");
    const auto normed = pass.apply(norm, hidden);
    if constexpr (tied) {
      linear(normed, embedding.ref(), logits, pass);
    } else {
      head.forward(normed, logits, pass);
    }
    if (logit_divisor != 1) scale_rows(logits, 1 / logit_divisor, pass);
    if (logit_cap > 0) {
      scale_rows(logits, 1 / logit_cap, pass);
      activate(Activation::tanh, logits, pass);
      scale_rows(logits, logit_cap, pass);
    }
  }
};

}  // namespace gatefold
