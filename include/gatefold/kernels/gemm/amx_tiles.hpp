// Tiles on Intel's matrix unit. A panel's blocks already lie as its instructions want them. An expert's tokens lie
// anywhere, and a register wants one stride, so the inputs are gathered, a block before the unit reads them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../isa/amx.hpp"
#include "byte_tiles.hpp"

namespace gatefold::detail::simd {

/// Has the results of `Plain` bit for bit, and leaves the last few tokens to it. Groups must be whole blocks.
///
/// Each block's sums must leave the unit to be scaled, and that work of the vectors sets the pace.
template <class A, class Unit, class Plain>
class AmxByteTiles {
 public:
  static constexpr std::size_t prefetches = Plain::prefetches;
  static constexpr std::size_t max_tokens = 12;  // as many as keep their sums in vector registers
  static constexpr std::size_t least_tokens = 5;
  static constexpr std::size_t max_sums(std::size_t /*tokens*/) { return 2 * max_tokens; }

  /// For two blocks in flight, registers 0 to 3 hold the sums of 16 rows each, and 4 and 5 the inputs. 6 and 7 hold
  /// levels.
  static constexpr TileShapes shapes{.palette = 1,
                                     .reserved = {},
                                     .row_bytes = {64, 64, 64, 64, block_columns, block_columns, 64, 64},
                                     .rows = {12, 12, 12, 12, 12, 12, block_quads, block_quads}};

  template <std::size_t Tokens, std::size_t Vectors>
  static Prefetcher<A> run(const Tile<A>& tile, Prefetcher<A> prefetcher) {
    if constexpr (Tokens < least_tokens) {
      return Plain::template run<Tokens, Vectors>(tile, prefetcher);
    } else {
      return run_on_unit(tile, prefetcher);
    }
  }

 private:
  using AllSums = Sums<A, max_tokens, 2>;
  using AllInputs = const InputBlock* [max_tokens];

  struct alignas(64) Stage {
    std::int8_t values[max_tokens][block_columns];
    std::int32_t dots[max_tokens][panel_rows];
  };

  /// `tile` is a copy, which the unit's stores cannot change for all that the compiler knows.
  static Prefetcher<A> run_on_unit(const Tile<A> tile, Prefetcher<A> prefetcher) {
    AllSums sums;
    AllInputs inputs;
#pragma GCC unroll 24
    for (std::size_t i = 0; i < 2 * max_tokens; ++i) {
      const bool used = i / 2 < tile.tokens;
      inputs[i / 2] = reinterpret_cast<const InputBlock*>(tile.inputs[used ? i / 2 : 0]);
      if (used && tile.accumulate) sums.of[i / 2][i % 2] = Floats<A>::load_unaligned(AllSums::place(tile, i));
    }
    Stage stages[2];
    const std::size_t blocks = (tile.columns + block_columns - 1) / block_columns;
    for (std::size_t at = 0; at < blocks + 3; at += 2) {
      step<0>(tile, inputs, at, blocks, stages, sums, prefetcher);
      step<1>(tile, inputs, at + 1, blocks, stages, sums, prefetcher);
    }
#pragma GCC unroll 24
    for (std::size_t i = 0; i < 2 * max_tokens; ++i) {
      if (i / 2 < tile.tokens) sums.of[i / 2][i % 2].store_unaligned(AllSums::place(tile, i));
    }
    return prefetcher;
  }

  /// Gathers block `at`, multiplies the one before, stores the second before and scales the third. An index before the
  /// first wraps around, and is left out like one after the last.
  template <int Odd>
  [[gnu::always_inline]] static void step(const Tile<A>& tile, const AllInputs& inputs, std::size_t at,
                                          std::size_t blocks, Stage (&stages)[2], AllSums& sums,
                                          Prefetcher<A>& prefetcher) {
    if (at < blocks) {
#pragma GCC unroll 12
      for (std::size_t t = 0; t < max_tokens; ++t)
        std::memcpy(stages[Odd].values[t], inputs[t][at].values, block_columns);
    }
    if (at - 1 < blocks) {
      const std::byte* levels = CentredBlock<A>(tile, at - 1).levels;
      Unit::template load<4 + Odd>(stages[1 - Odd].values, block_columns);
      Unit::template load<6>(levels, 4 * panel_rows);
      Unit::template zero<2 * Odd>();
      Unit::template dot_bytes<2 * Odd, 4 + Odd, 6>();
      Unit::template load<7>(levels + 2 * panel_rows, 4 * panel_rows);
      Unit::template zero<2 * Odd + 1>();
      Unit::template dot_bytes<2 * Odd + 1, 4 + Odd, 7>();
    }
    if (at - 2 < blocks) {
      Unit::template store<2 - 2 * Odd>(&stages[Odd].dots[0][0], 4 * panel_rows);
      Unit::template store<3 - 2 * Odd>(&stages[Odd].dots[0][lanes<A>], 4 * panel_rows);
    }
    if (at - 3 < blocks) {
#pragma GCC unroll 32
      for (std::size_t line = 0; line < prefetches; ++line) prefetcher.next();
      add_block(CentredBlock<A>(tile, at - 3), inputs, at - 3, stages[1 - Odd], sums);
    }
  }

  [[gnu::always_inline]] static void add_block(const CentredBlock<A>& block, const AllInputs& inputs, std::size_t at,
                                               const Stage& stage, AllSums& sums) {
    const Floats<A> scales[2] = {block.scales(0), block.scales(lanes<A>)};
#pragma GCC unroll 24
    for (std::size_t i = 0; i < 2 * max_tokens; ++i) {
      const InputBlock& input = inputs[i / 2][at];
      const std::size_t row = i % 2 * lanes<A>;
      Floats<A>& sum = sums.of[i / 2][i % 2];
      if constexpr (!Plain::centred) {
        const float* minimums = reinterpret_cast<const UnpackedBlock*>(block.start)->factors[0][1];
        sum = multiply_add<A>(Floats<A>::load_aligned(minimums + row), input.totals[2], sum);
      }
      const Ints<A> dot = Ints<A>::load_aligned(stage.dots[i / 2] + row) + (Plain::centred ? input.offset : 0);
      sum =
          from_bits<A>(pinned<A>(bits_of<A>(multiply_add<A>(xsimd::to_float(dot), scales[i % 2] * input.scale, sum))));
    }
  }
};

/// For bf16 weights and inputs. The unit rounds unlike the vectors, so it takes even a lone token.
template <class A, class Unit>
class AmxBf16Tiles {
 public:
  static constexpr std::size_t max_tokens = 16;
  static constexpr std::size_t least_tokens = 1;
  static constexpr std::size_t max_sums(std::size_t /*tokens*/) { return 2 * max_tokens; }

  /// Registers 0 and 1 hold the sums of 16 rows each, 2 the inputs, and 3 and 4 those rows' weights.
  static constexpr TileShapes shapes{
      .palette = 1, .reserved = {}, .row_bytes = {64, 64, 64, 64, 64}, .rows = {16, 16, 16, 16, 16}};

  template <std::size_t, std::size_t>
  static Prefetcher<A> run(const Tile<A>& tile, Prefetcher<A> prefetcher) {
    const std::size_t blocks = (tile.columns + block_columns - 1) / block_columns;
    alignas(64) Gathered inputs[2];
    for (std::size_t t = tile.tokens; t < max_tokens; ++t) {
      for (Gathered& each : inputs) store_bits<A>(Ints<A>(0), each[t]);
    }
    Unit::template zero<0>();
    Unit::template zero<1>();
    gather(tile, 0, inputs[0]);
    for (std::size_t b = 0; b < tile.columns / block_columns; ++b) {
      if (b + 1 < blocks) gather(tile, b + 1, inputs[(b + 1) % 2]);
#pragma GCC unroll 32
      for (std::size_t line = 0; line < block_bytes / cache_line; ++line) prefetcher.next();
      add_block(inputs[b % 2], tile.panel + b * block_bytes);
    }
    if (const std::size_t rest = tile.columns % block_columns; rest != 0) {
      alignas(64) std::byte padded[block_bytes] = {};
      std::memcpy(padded, tile.panel + (blocks - 1) * block_bytes, (rest + 1) / 2 * pair_bytes);
      add_block(inputs[(blocks - 1) % 2], padded);
    }
    alignas(64) float sums[max_tokens][panel_rows];
    Unit::template store<0>(&sums[0][0], sizeof sums[0]);
    Unit::template store<1>(&sums[0][panel_rows / 2], sizeof sums[0]);
    for (std::size_t t = 0; t < tile.tokens; ++t) std::memcpy(tile.out + t * tile.out_stride, sums[t], sizeof sums[t]);
    return prefetcher;
  }

 private:
  static constexpr std::size_t row_bytes = block_columns * sizeof(Bf16);
  static constexpr std::size_t pair_bytes = 2 * panel_rows * sizeof(Bf16);
  static constexpr std::size_t block_bytes = panel_rows * row_bytes;

  using Gathered = std::byte[max_tokens][row_bytes];

  static void gather(const Tile<A>& tile, std::size_t block, Gathered& out) {
    const std::byte* const* inputs = tile.inputs;
    const std::size_t tokens = tile.tokens;
#pragma GCC unroll 4
    for (std::size_t t = 0; t < tokens; ++t) store_bits<A>(load_bits<A>(inputs[t] + block * row_bytes), out[t]);
  }

  static void add_block(const Gathered& inputs, const std::byte* weights) {
    Unit::template load<2>(inputs, row_bytes);
    Unit::template load<3>(weights, pair_bytes);
    Unit::template dot_bf16<0, 2, 3>();
    Unit::template load<4>(weights + pair_bytes / 2, pair_bytes);
    Unit::template dot_bf16<1, 2, 4>();
  }
};

}  // namespace gatefold::detail::simd
