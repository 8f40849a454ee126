// The encoder: tokens in, a row for each out.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>

#include "../module/layer.hpp"
#include "../module/model_info.hpp"
#include "identity.hpp"

namespace gatefold {

/// In the encoder of an `EncoderDecoder`, it stands for the decoder's embedding.
struct SharedEmbedding {
  static constexpr std::size_t vocabulary = 0;  ///< it has none of its own
  static constexpr std::size_t output_width = dynamic;
  static constexpr Traits<SharedEmbedding> traits{.kind = "SharedEmbedding"};

  [[nodiscard]] static Sizes sizes() { return {}; }
};

/// y = head(norm(layers(embedding(tokens)))). Each call of a session is a whole sequence, or with `lengths` several.
/// `Head` is any layer, such as `Pooler`, or a `TiedLayer` such as `MaskedLMHead`.
template <class Embed, Layer Layers, Layer Norm = Identity<Layers::output_width>,
          class Head = Identity<Norm::output_width>>
  requires(TokenLayer<Embed> || std::same_as<Embed, SharedEmbedding>) && (Layer<Head> || TiedLayer<Head>)
class Encoder : public Counted<Encoder<Embed, Layers, Norm, Head>> {
  static_assert(sizes_agree<Layers::input_width, Embed::output_width>,
                "gatefold: the layers must take the embedding's width");
  static_assert(sizes_agree<Norm::input_width, Layers::output_width>, "gatefold: the norm must take the layers' width");
  static_assert(sizes_agree<Head::input_width, Norm::output_width>, "gatefold: the head must take the norm's width");

 public:
  static constexpr std::size_t vocabulary = Embed::vocabulary;  ///< the number of tokens
  static constexpr std::size_t output_width = Head::output_width;
  static constexpr Traits<Encoder> traits{.kind = "Encoder", .whole_sequences = true};

  Embed embedding;  ///< tokens to rows
  Layers layers;    ///< usually a `Repeat` of blocks with `Bidirectional` attention
  Norm norm;        ///< after the last layer
  Head head;        ///< after that
  ModelInfo info;   ///< from the checkpoint

  static constexpr void visit(auto& visitor) {
    visitor.outside_layers("embedding", &Encoder::embedding);
    visitor("layers", &Encoder::layers);
    visitor.outside_layers("norm", &Encoder::norm);
    visitor.outside_layers("head", &Encoder::head);
  }

  [[nodiscard]] Sizes sizes() const {
    return {.output_width = sizes_of(head).output_width, .vocabulary = sizes_of(embedding).vocabulary};
  }

  void plan(Plan& plan) const {
    plan.take_rows(sizes_of(layers).input_width);
    plan.take_output(layers);
    plan.take_output(norm);
  }

  /// A row for each token.
  void forward(std::span<const Token> tokens, Output<output_width> y, Pass pass) const
    requires TokenLayer<Embed>
  {
    forward_with(embedding, tokens, y, pass);
  }

  /// The same with another embedding, as `SharedEmbedding` needs.
  template <TokenLayer Table>
  void forward_with(const Table& table, std::span<const Token> tokens, Output<output_width> y, Pass pass) const {
    static_assert(sizes_agree<Layers::input_width, Table::output_width>,
                  "gatefold: the layers must take the embedding's width");
    auto x = pass.take_rows<Layers::input_width>(tokens.size(), sizes_of(layers).input_width);
    pass.begin_work("embedding");
    table.forward(tokens, x, pass.outside_layers());
    const auto hidden = pass.apply(layers, x);

    pass = pass.outside_layers();
    pass.begin_work("head");
    const auto normed = pass.apply(norm, hidden);
    if constexpr (Layer<Head>) {
      head.forward(normed, y, pass);
    } else {
      static_assert(sizes_agree<Head::output_width, Table::vocabulary>,
                    "gatefold: the head must give a logit for each token");
      static_assert(sizes_agree<Head::input_width, Table::output_width>,
                    "gatefold: a tied head takes the embedding's width");
      head.forward(normed, y, pass, table.ref());
    }
  }
};

}  // namespace gatefold
