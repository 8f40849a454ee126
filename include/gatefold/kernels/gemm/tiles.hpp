// Register tiles: some vectors of one panel's rows times some tokens, and those for floats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../isa/vector.hpp"
#include "../layout.hpp"

namespace gatefold::detail::simd {

/// How far a single pass reads ahead of itself. Tuned for decoding from main memory on Skylake-SP with AVX-512, and on
/// Zen 3.
template <class A>
inline constexpr std::size_t prefetch_distance = lanes<A> == 16 ? 4096 : 2048;

/// Whether `Workspace::read_once` changes the prefetches, and their distance then. Both are tuned for Zen 5.
template <class A>
inline constexpr bool has_read_once = lanes<A> == 16;
inline constexpr std::size_t read_once_distance = 6144;

/// What a tile works on.
template <class A>
struct Tile {
  const std::byte* panel;
  std::size_t first_row;
  std::size_t columns;
  std::size_t tokens;
  const std::byte* const* inputs;  ///< one for each token
  float* out;                      ///< for the panel's first row
  std::size_t out_stride;
  bool accumulate;
  bool unpacked;  ///< the panel is made of `UnpackedBlock`s
};

/// Sums of `Tokens` by `Vectors`, which stay in registers.
template <class A, std::size_t Tokens, std::size_t Vectors>
struct Sums {
  Floats<A> of[Tokens][Vectors];

  Sums() {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < Tokens * Vectors; ++i) of[i / Vectors][i % Vectors] = 0.0F;
  }

  explicit Sums(const Tile<A>& tile) {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < Tokens * Vectors; ++i) {
      of[i / Vectors][i % Vectors] = tile.accumulate ? Floats<A>::load_unaligned(place(tile, i)) : Floats<A>(0.0F);
    }
  }

  void store(const Tile<A>& tile) const {
    float* const first = place(tile, 0);  // the stores could change `tile`, for all that the compiler knows
    const std::size_t stride = tile.out_stride;
#pragma GCC unroll 32
    for (std::size_t i = 0; i < Tokens * Vectors; ++i) {
      of[i / Vectors][i % Vectors].store_unaligned(first + i / Vectors * stride + i % Vectors * lanes<A>);
    }
  }

  static float* place(const Tile<A>& tile, std::size_t i) {
    return tile.out + i / Vectors * tile.out_stride + tile.first_row + i % Vectors * lanes<A>;
  }
};

/// A tile's inputs, which g++ then keeps in registers.
template <class A, std::size_t Tokens>
struct Inputs {
  const std::byte* of[Tokens];

  explicit Inputs(const Tile<A>& tile) {
#pragma GCC unroll 8
    for (std::size_t t = 0; t < Tokens; ++t) of[t] = tile.inputs[t];
  }
};

/// Weights of type `Element` (float, F16 or Bf16) times f32 inputs.
///
/// `Small` is for weights in the cache. It prefetches nothing, and sums the even and the odd columns apart, or a lone
/// token would wait for each addition.
template <class A, class Element, bool Small = false>
struct FloatTiles {
  static constexpr std::size_t max_tokens = (Isa<A>::registers == 32 ? 8 : 6) / (Small ? 2 : 1);
  static constexpr std::size_t max_sums(std::size_t /*tokens*/) { return 2 * max_tokens; }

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
  [[gnu::always_inline]] static void add_column(Sums<A, Tokens, Vectors>& sums, const Inputs<A, Tokens>& inputs,
                                                Prefetcher<A>& prefetcher, const Element* pair, std::size_t column) {
    Floats<A> w[Vectors];
#pragma GCC unroll 8
    for (std::size_t v = 0; v < Vectors; ++v) w[v] = weights<Odd>(pair, v * lanes<A>);
#pragma GCC unroll 2
    for (std::size_t line = 0; line != (Small ? 0 : sizeof(Element) / 2); ++line) prefetcher.next();
#pragma GCC unroll 8
    for (std::size_t t = 0; t < Tokens; ++t) {
      const Floats<A> x(reinterpret_cast<const float*>(inputs.of[t])[column]);
#pragma GCC unroll 8
      for (std::size_t v = 0; v < Vectors; ++v) sums.of[t][v] = multiply_add<A>(w[v], x, sums.of[t][v]);
    }
  }

  template <std::size_t Tokens, std::size_t Vectors>
  static Prefetcher<A> run(const Tile<A>& tile, Prefetcher<A> prefetcher) {
    Sums<A, Tokens, Vectors> sums(tile);
    Sums<A, Tokens, Vectors> second;
    Sums<A, Tokens, Vectors>& odd = Small ? second : sums;
    const Inputs<A, Tokens> inputs(tile);
    const auto* pair =
        reinterpret_cast<const Element*>(tile.panel) + (std::is_same_v<Element, Bf16> ? 2 : 1) * tile.first_row;
    std::size_t column = 0;
    for (; column + 2 <= tile.columns; column += 2, pair += 2 * panel_rows) {
      add_column<false>(sums, inputs, prefetcher, pair, column);
      add_column<true>(odd, inputs, prefetcher, pair, column + 1);
    }
    if (column < tile.columns) add_column<false>(sums, inputs, prefetcher, pair, column);
#pragma GCC unroll 8
    for (std::size_t i = 0; i != (Small ? Tokens * Vectors : 0); ++i) {
      sums.of[i / Vectors][i % Vectors] += second.of[i / Vectors][i % Vectors];
    }
    sums.store(tile);
    return prefetcher;
  }
};

}  // namespace gatefold::detail::simd
