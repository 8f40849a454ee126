// The sizes that the families' aliases take.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "../core/error.hpp"
#include "../nn/attention.hpp"
#include "../nn/functional/linear_attention.hpp"

namespace gatefold {

/// Some layers of a stack, by index, as in `{0, 1, 2}`.
struct LayerSet {
  static constexpr std::size_t limit = 256;  ///< every index is below this

  std::uint64_t bits[limit / 64] = {};  ///< @private

  constexpr LayerSet() = default;

  /// Those layers.
  constexpr LayerSet(std::initializer_list<std::size_t> layers) {
    for (const std::size_t layer : layers) insert(layer);
  }

  /// Throws `UnsupportedError` for an index that is too large.
  constexpr void insert(std::size_t layer) {
    if (layer >= limit) fail<UnsupportedError>("only the first ", +limit, " layers can differ, not ", layer);
    bits[layer / 64] |= std::uint64_t{1} << layer % 64;
  }

  bool operator==(const LayerSet&) const = default;  ///< whether they have the same layers

  /// Whether that layer is one of them.
  [[nodiscard]] constexpr bool contains(std::size_t layer) const {
    return layer < limit && (bits[layer / 64] >> layer % 64 & 1U) != 0;
  }
};

/// Of a decoder family. A field that it has no use for must keep its default.
struct DecoderShape {
  std::size_t vocabulary;         ///< tokens
  std::size_t width;              ///< of the rows between the layers
  std::size_t layers;             ///< blocks
  Heads heads;                    ///< of each attention layer; in latent attention `width` has no rotary channels
  std::size_t hidden;             ///< the inner width of the FFN, or of one expert
  std::size_t experts = 0;        ///< in each layer of a MoE family
  std::size_t top_k = 0;          ///< of them for each token
  bool tied = false;              ///< whether the head is the embedding's matrix
  std::size_t shared_hidden = 0;  ///< the inner width of the shared expert; 0 for none
  LayerSet dense_layers{};        ///< those of a MoE family that have no experts
  std::size_t dense_hidden = 0;   ///< the inner width of their FFN
  QueryKeyNorm qk_norm = QueryKeyNorm::none;  ///< in the family that has the choice
  std::size_t rotary_width = 0;               ///< as in `LatentHeads`
  std::size_t value_width = 0;                ///< as in `LatentHeads`
  std::size_t kv_rank = 0;                    ///< as in `LatentHeads`
  std::size_t query_rank = 0;                 ///< as in `LatentHeads`
};

/// What a hybrid family has beyond its `DecoderShape`.
struct MixerShape {
  LayerSet attention_layers{};  ///< the others have the mixer
  MixerHeads heads{};           ///< of a mixer that has any
  std::size_t taps = 4;         ///< of its convolutions
};

/// Of an encoder family.
struct EncoderShape {
  std::size_t vocabulary;                    ///< tokens
  std::size_t width;                         ///< of the rows between the layers
  std::size_t layers;                        ///< blocks
  Heads heads;                               ///< of each attention layer
  std::size_t hidden;                        ///< the inner width of the FFN
  std::size_t positions = 512;               ///< the rows of the position table
  std::size_t token_types = 2;               ///< the rows of that table
  Activation activation = Activation::gelu;  ///< of the FFN
};

/// Of an encoder-decoder family.
struct EncoderDecoderShape {
  std::size_t vocabulary;                    ///< tokens
  std::size_t width;                         ///< of the rows between the layers
  std::size_t encoder_layers;                ///< blocks
  std::size_t decoder_layers;                ///< blocks
  Heads heads;                               ///< of each attention layer
  std::size_t hidden;                        ///< the inner width of the FFN, and of one expert
  std::size_t buckets = 32;                  ///< of the relative positions
  Activation activation = Activation::relu;  ///< of the FFN
  bool gated = false;                        ///< whether the FFN is a `GLU`
  bool tied = false;                         ///< whether the head is the embedding's matrix
  bool separate_embeddings = false;          ///< whether the encoder has one of its own
  std::size_t experts = 0;                   ///< in each layer that has any
  LayerSet dense_encoder_layers{};           ///< those of a MoE family that have none
  LayerSet dense_decoder_layers{};           ///< likewise
};

}  // namespace gatefold
