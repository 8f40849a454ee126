// Spans of bytes with Arm's matrix instruction, which multiplies two rows by two tokens over eight columns.
#pragma once

#include <cstddef>
#include <cstdint>

#include "span_product.hpp"

#if XSIMD_WITH_NEON64 && defined(__ARM_FEATURE_DOTPROD) && defined(__GNUC__)
#include <arm_neon.h>

namespace gatefold::detail::simd {

/// Has the results of `VectorSpans` bit for bit, and leaves the last few tokens to it.
template <class A>
class I8mmSpans {
 public:
  static std::size_t passes(std::size_t tokens) {
    return tokens / tile_tokens * (panel_rows / tile_rows) + VectorSpans<A>::passes(tokens % tile_tokens);
  }

  static Prefetcher<A> run(const SpanTile<A>& tile, std::size_t tokens, Prefetcher<A> prefetcher) {
    std::size_t first = 0;
    for (; first + tile_tokens <= tokens; first += tile_tokens) {
      for (std::size_t row = 0; row < panel_rows; row += tile_rows) prefetcher = run_rows(tile, first, row, prefetcher);
    }
    return VectorSpans<A>::run(tile, tokens, prefetcher, first);
  }

 private:
  static constexpr std::size_t tile_tokens = 8;
  static constexpr std::size_t tile_rows = 8;

  /// Adds the products [row][token]. It is in assembly because the intrinsic needs the whole file built for i8mm.
  [[gnu::always_inline]] static void add_products(int32x4_t& sums, int32x4_t two_rows, int8x16_t two_tokens) {
    __asm__(".arch_extension i8mm\nusmmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(two_rows), "w"(two_tokens));
  }

  static Prefetcher<A> run_rows(const SpanTile<A>& tile, std::size_t first_token, std::size_t row,
                                Prefetcher<A> prefetcher) {
    int32x4_t dots[tile_tokens / 2][tile_rows / 2] = {};
    const auto input = [&](std::size_t t) -> const InputSpan& { return tile.inputs[first_token + t][tile.span]; };
    for (std::size_t b = 0; b < tile.blocks; ++b) {
      for (std::size_t line = tile.prefetches; line > 0; --line) prefetcher.next();
      for (std::size_t quad = 0; quad < block_quads; quad += 2) {
        const std::byte* levels = tile.codes + b * span_codings[0].block_bytes + 4 * (quad * panel_rows + row);
        int32x4_t rows[tile_rows / 2];
#pragma GCC unroll 2
        for (std::size_t v = 0; v < tile_rows / 4; ++v) {
          const int32x4_t first = load_bits<A>(levels + 16 * v);
          const int32x4_t second = load_bits<A>(levels + 16 * v + 4 * panel_rows);
          rows[2 * v] = vzip1q_s32(first, second);
          rows[2 * v + 1] = vzip2q_s32(first, second);
        }
#pragma GCC unroll 4
        for (std::size_t pair = 0; pair < tile_tokens / 2; ++pair) {
          const int8x16_t x = vcombine_s8(vld1_s8(input(2 * pair).blocks[b].values + 4 * quad),
                                          vld1_s8(input(2 * pair + 1).blocks[b].values + 4 * quad));
#pragma GCC unroll 4
          for (std::size_t r = 0; r < tile_rows / 2; ++r) add_products(dots[pair][r], rows[r], x);
        }
      }
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < tile_tokens * tile_rows / 4; ++i) {
      const std::size_t t = i / 2;
      const int32x4_t first = dots[t / 2][i % 2 * 2];
      const int32x4_t second = dots[t / 2][i % 2 * 2 + 1];
      const Ints<A> own = t % 2 == 0 ? vuzp1q_s32(first, second) : vuzp2q_s32(first, second);
      tile.finish(first_token + t, row + i % 2 * 4, own + input(t).offset, input(t).scale);
    }
    return prefetcher;
  }
};

}  // namespace gatefold::detail::simd
#endif
