// A model that reads a source with one stack, and answers with another.
#pragma once

#include <concepts>
#include <cstddef>

#include "../module/layer.hpp"
#include "../module/model_info.hpp"
#include "encoder.hpp"

namespace gatefold {

/// `Session::set_source` runs `Enc`, whose output every cross-attention of `Dec` reads. `Session::forward` runs `Dec`.
///
/// `Enc` is an `Encoder` or, for a source of rows, any layer. `Dec` is a `Decoder`, or any layer. For observers and
/// masked experts, the decoder's layers are numbered after the encoder's.
template <class Enc, class Dec>
  requires(Layer<Enc> || TokenLayer<Enc> || std::same_as<decltype(Enc::embedding), SharedEmbedding>) &&
          (Layer<Dec> || TokenLayer<Dec>)
class EncoderDecoder : public Counted<EncoderDecoder<Enc, Dec>> {
  static constexpr bool shares_embedding = !Layer<Enc> && !TokenLayer<Enc>;

 public:
  static constexpr std::size_t input_width = declared_sizes<Dec>.input_width;
  static constexpr std::size_t vocabulary = declared_sizes<Dec>.vocabulary;  ///< 0 if the decoder takes rows
  static constexpr std::size_t output_width = Dec::output_width;
  static constexpr Traits<EncoderDecoder> traits{
      .kind = "EncoderDecoder", .language_model = traits_of<Dec>.language_model, .encoder_decoder = true};

  Enc encoder;     ///< reads the source
  Dec decoder;     ///< has blocks with `CrossAttention`
  ModelInfo info;  ///< from the checkpoint

  static constexpr void visit(auto& visitor) {
    visitor("encoder", &EncoderDecoder::encoder);
    visitor.decoder("decoder", &EncoderDecoder::decoder);
  }

  [[nodiscard]] Sizes sizes() const { return sizes_of(decoder); }

  void plan([[maybe_unused]] Plan& plan) const {
    if constexpr (shares_embedding) plan.take_part(decoder.embedding);
  }

  /// The decoder alone.
  template <class In>
    requires requires(const Dec& part, const In& x, Output<output_width> y, Pass pass) { part.forward(x, y, pass); }
  void forward(const In& x, Output<output_width> y, Pass pass) const {
    decoder.forward(x, y, pass);
  }

  /// The encoder alone.
  void encode(const auto& source, Output<Enc::output_width> y, Pass pass) const {
    if constexpr (shares_embedding) {
      encoder.forward_with(decoder.embedding, source, y, pass);
    } else {
      encoder.forward(source, y, pass);
    }
  }
};

}  // namespace gatefold
