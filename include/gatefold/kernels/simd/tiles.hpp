// Register tiles: some vectors of one panel's rows times some tokens, for each format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../layout.hpp"
#include "vector.hpp"

namespace gatefold::detail::simd {

/// What a tile works on.
struct Tile {
  const std::byte* panel;
  std::size_t first_row;
  std::size_t columns;
  const std::byte* const* inputs;  ///< one for each token
  float* out;                      ///< for the panel's first row
  std::size_t out_stride;
  bool accumulate;
  std::uintptr_t ahead;    ///< the next address to prefetch
  std::size_t ahead_step;  ///< what to add to it for each 64 bytes of a panel's length that the tile passes
};

/// Sums of `Tokens` by `Vectors`, which stay in registers.
template <class A, std::size_t Tokens, std::size_t Vectors>
struct Sums {
  Floats<A> of[Tokens][Vectors];

  explicit Sums(const Tile& tile) {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < Tokens * Vectors; ++i) {
      of[i / Vectors][i % Vectors] = tile.accumulate ? Floats<A>::load_unaligned(place(tile, i)) : Floats<A>(0.0F);
    }
  }

  void store(const Tile tile) const {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < Tokens * Vectors; ++i) of[i / Vectors][i % Vectors].store_unaligned(place(tile, i));
  }

  static float* place(const Tile& tile, std::size_t i) {
    return tile.out + i / Vectors * tile.out_stride + tile.first_row + i % Vectors * lanes<A>;
  }
};

/// Weights of type `Element` (float, F16 or Bf16) times f32 inputs.
template <class A, class Element>
struct FloatTiles {
  static constexpr std::size_t max_tokens = Isa<A>::registers == 32 ? 8 : 6;
  static constexpr std::size_t max_sums = 2 * max_tokens;

  /// Column `Odd` of a pair of columns, `row` rows after the one at `pair`.
  template <bool Odd>
  static Floats<A> weights(const Element* pair, std::size_t row) {
    if constexpr (std::is_same_v<Element, Bf16>) {
      const Ints<A> both = load_bits<A>(pair + 2 * row);
      return from_bits<A>(Odd ? both & ~0xffff : both << 16);
    } else if constexpr (std::is_same_v<Element, F16>) {
      return Isa<A>::load_f16(pair + (Odd ? panel_rows : 0) + row);
    } else {
      return Floats<A>::load_unaligned(pair + (Odd ? panel_rows : 0) + row);
    }
  }

  template <bool Odd, std::size_t Tokens, std::size_t Vectors>
  [[gnu::always_inline]] static void add_column(Sums<A, Tokens, Vectors>& sums, Tile& tile, const Element* pair,
                                                std::size_t column) {
    Floats<A> w[Vectors];
#pragma GCC unroll 8
    for (std::size_t v = 0; v < Vectors; ++v) w[v] = weights<Odd>(pair, v * lanes<A>);
#pragma GCC unroll 2
    for (std::size_t line = 0; line < sizeof(Element) / 2; ++line) prefetch<A>(tile.ahead, tile.ahead_step);
#pragma GCC unroll 8
    for (std::size_t t = 0; t < Tokens; ++t) {
      const Floats<A> x(reinterpret_cast<const float*>(tile.inputs[t])[column]);
#pragma GCC unroll 8
      for (std::size_t v = 0; v < Vectors; ++v) sums.of[t][v] = multiply_add<A>(w[v], x, sums.of[t][v]);
    }
  }

  /// Returns the next address to prefetch.
  template <std::size_t Tokens, std::size_t Vectors>
  static std::uintptr_t run(Tile tile) {
    Sums<A, Tokens, Vectors> sums(tile);
    const auto* pair =
        reinterpret_cast<const Element*>(tile.panel) + (std::is_same_v<Element, Bf16> ? 2 : 1) * tile.first_row;
    std::size_t column = 0;
    for (; column + 2 <= tile.columns; column += 2, pair += 2 * panel_rows) {
      add_column<false>(sums, tile, pair, column);
      add_column<true>(sums, tile, pair, column + 1);
    }
    if (column < tile.columns) add_column<false>(sums, tile, pair, column);
    sums.store(tile);
    return tile.ahead;
  }
};

/// q8 weights times quantised inputs. A block is summed exactly, in integers, and then scaled.
template <class A>
struct Q8Tiles {
  // With 32 registers both kinds of sum fit. With 16 the f32 sums, touched once a block, live on the stack.
  static constexpr std::size_t max_tokens = Isa<A>::registers == 32 ? 6 : 4;
  static constexpr std::size_t max_sums = 2 * max_tokens;

  template <std::size_t Tokens, std::size_t Vectors>
  static std::uintptr_t run(Tile tile) {
    Sums<A, Tokens, Vectors> sums(tile);
    for (std::size_t b = 0; b * q8_block < tile.columns; ++b) {
      // With these worked out first, every load below has a constant offset and needs no register of its own.
      const std::byte* block = tile.panel + b * sizeof(Q8Weights);
      const std::byte* values = block + offsetof(Q8Weights, values) + 4 * tile.first_row;
      const F16* row_scales = reinterpret_cast<const Q8Weights*>(block)->scales + tile.first_row;
      const auto input = [&](std::size_t t) { return reinterpret_cast<const Q8Inputs*>(tile.inputs[t]) + b; };
      Ints<A> dots[Tokens][Vectors];
#pragma GCC unroll 32
      for (std::size_t i = 0; i < Tokens * Vectors; ++i)
        dots[i / Vectors][i % Vectors] = Isa<A>::signed_weights ? 0 : input(i / Vectors)->offset;

#pragma GCC unroll 8
      for (std::size_t quad = 0; quad < q8_block / 4; ++quad) {
        Ints<A> w[Vectors];
#pragma GCC unroll 8
        for (std::size_t v = 0; v < Vectors; ++v)
          w[v] = load_bits<A>(values + 4 * (quad * panel_rows + v * lanes<A>)) ^
                 (Isa<A>::signed_weights ? ~0x7f7f7f7f : 0);
        prefetch<A>(tile.ahead, tile.ahead_step);
        prefetch<A>(tile.ahead, tile.ahead_step);
#pragma GCC unroll 8
        for (std::size_t t = 0; t < Tokens; ++t) {
          std::int32_t x = 0;
          std::memcpy(&x, input(t)->values + 4 * quad, sizeof x);
#pragma GCC unroll 8
          for (std::size_t v = 0; v < Vectors; ++v) dots[t][v] = pinned<A>(Isa<A>::dot_bytes(dots[t][v], w[v], x));
        }
      }

      prefetch<A>(tile.ahead, tile.ahead_step);
#pragma GCC unroll 8
      for (std::size_t v = 0; v < Vectors; ++v) {
        const Floats<A> scales = Isa<A>::load_f16(row_scales + v * lanes<A>);
#pragma GCC unroll 8
        for (std::size_t t = 0; t < Tokens; ++t) {
          sums.of[t][v] = multiply_add<A>(xsimd::to_float(dots[t][v]), scales * input(t)->scale, sums.of[t][v]);
        }
      }
    }
    sums.store(tile);
    return tile.ahead;
  }
};

}  // namespace gatefold::detail::simd
