// Tiles for AVX512-BF16, which multiplies pairs of bf16 and sums them in f32. On AMD that is twice as fast as f32.
#pragma once

#include <cstddef>

#include "tiles.hpp"

#if defined(__AVX512BF16__) && defined(__AVX512VNNI__) && defined(__GNUC__)

namespace gatefold::detail::simd {

/// Rounds a row to bf16, and pads it with zeros to whole blocks.
template <class A>
void round_to_bf16(const float* row, std::size_t size, Bf16* out) {
  for (std::size_t at = 0; at < size; at += block_columns) {
    const Floats<A> low = load<A>(row + at, size - at);
    const Floats<A> high = size - at > lanes<A> ? load<A>(row + at + lanes<A>, size - at - lanes<A>) : Floats<A>(0.0F);
    store_bits<A>(reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high, low)), out + at);
  }
}

template <class A>
struct Bf16Tiles {
  static constexpr std::size_t max_tokens = 8;
  static constexpr std::size_t max_sums(std::size_t /*tokens*/) { return 2 * max_tokens; }

  template <std::size_t Tokens, std::size_t Vectors>
  static Prefetcher<A> run(const Tile<A>& tile, Prefetcher<A> prefetcher) {
    const auto pairs = [](Ints<A> bits) { return reinterpret_cast<__m512bh>(bits.data); };
    Sums<A, Tokens, Vectors> sums(tile);
    const Inputs<A, Tokens> inputs(tile);
    const Bf16* weights = reinterpret_cast<const Bf16*>(tile.panel) + 2 * tile.first_row;
    for (std::size_t column = 0; column < tile.columns; column += 2, weights += 2 * panel_rows) {
      Ints<A> w[Vectors];
#pragma GCC unroll 2
      for (std::size_t v = 0; v < Vectors; ++v) {
        w[v] = load_bits<A>(weights + 2 * v * lanes<A>);
        prefetcher.next();
      }
#pragma GCC unroll 8
      for (std::size_t t = 0; t < Tokens; ++t) {
        const Ints<A> x = Isa<A>::broadcast_bits(inputs.of[t] + column * sizeof(Bf16));
#pragma GCC unroll 2
        for (std::size_t v = 0; v < Vectors; ++v)
          sums.of[t][v] = _mm512_dpbf16_ps(sums.of[t][v], pairs(w[v]), pairs(x));
      }
    }
    sums.store(tile);
    return prefetcher;
  }
};

}  // namespace gatefold::detail::simd
#endif
