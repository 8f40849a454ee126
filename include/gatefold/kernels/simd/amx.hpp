// Tiles for quantised weights on Intel's matrix unit. A block's levels already lie as its instructions want them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "byte_tiles.hpp"

namespace gatefold::detail::simd {

/// The operand of LDTILECFG.
struct alignas(64) TileShapes {
  std::uint8_t palette;
  std::uint8_t reserved[15];
  std::uint16_t row_bytes[16];
  std::uint8_t rows[16];
};

/// Registers 0 and 1 hold the sums of 16 tokens by 16 rows, 2 the tokens' inputs, and 3 and 4 those rows' levels.
inline constexpr TileShapes tile_shapes{.palette = 1,
                                        .reserved = {},
                                        .row_bytes = {64, 64, block_columns, 64, 64},
                                        .rows = {16, 16, 16, block_quads, block_quads}};

#if defined(__AMX_INT8__) && defined(__GNUC__)
/// The instructions. g++ 12's intrinsics for them do not tell the compiler which memory they read.
template <class A>
struct AmxUnit {
  static void configure(const TileShapes& shapes) { __asm__ volatile("ldtilecfg %0" ::"m"(shapes)); }
  static void release() { __asm__ volatile("tilerelease"); }

  template <int To>
  static void zero() {
    __asm__ volatile("tilezero %%tmm%c0" ::"i"(To));
  }

  template <int To>
  static void load(const void* at, std::size_t stride) {
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(at), "r"(stride), "i"(To) : "memory");
  }

  template <int From>
  static void store(void* at, std::size_t stride) {
    __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(at), "r"(stride), "i"(From) : "memory");
  }

  template <int Sums, int Signed, int Unsigned>
  static void dot() {
    __asm__ volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Signed), "i"(Unsigned));
  }
};
#endif

/// Takes 8 or 16 tokens, and leaves fewer to `Plain`, whose results it has bit for bit. Groups must be whole blocks.
template <class A, class Unit, class Plain>
struct AmxTiles {
  static constexpr bool centred = Plain::centred;
  static constexpr std::size_t prefetches = Plain::prefetches;
  static constexpr std::size_t max_tokens = 16;
  static constexpr std::size_t least_tokens = 8;
  static constexpr std::size_t max_sums(std::size_t tokens) {
    return tokens >= least_tokens ? tokens * panel_rows : Plain::max_sums(tokens);
  }

  using Dots = std::int32_t[max_tokens][panel_rows];

  /// `inputs` is the first token's block. Each next token's lies a span further.
  static void multiply_block(const std::byte* levels, const InputBlock* inputs, Dots& dots) {
    Unit::template load<2>(inputs->values, span_blocks * sizeof(InputBlock));
    Unit::template load<3>(levels, 4 * panel_rows);
    Unit::template load<4>(levels + 2 * panel_rows, 4 * panel_rows);
    Unit::template zero<0>();
    Unit::template zero<1>();
    Unit::template dot<0, 2, 3>();
    Unit::template dot<1, 2, 4>();
    Unit::template store<0>(&dots[0][0], sizeof dots[0]);
    Unit::template store<1>(&dots[0][panel_rows / 2], sizeof dots[0]);
  }

  template <std::size_t Tokens, std::size_t Vectors>
  static void add_block(Sums<A, Tokens, Vectors>& sums, const CentredBlock<A>& block, const InputBlock* inputs,
                        const Dots& dots) {
#pragma GCC unroll 2
    for (std::size_t v = 0; v < Vectors; ++v) {
      const Floats<A> scales = block.scales(v * lanes<A>);
#pragma GCC unroll 16
      for (std::size_t t = 0; t < Tokens; ++t) {
        const InputBlock& input = inputs[t * span_blocks];
        Floats<A>& sum = sums.of[t][v];
        if constexpr (!centred) {
          const float* minimums = reinterpret_cast<const UnpackedBlock*>(block.start)->factors[0][1];
          sum = multiply_add<A>(Floats<A>::load_aligned(minimums + v * lanes<A>), input.totals[2], sum);
        }
        const Ints<A> dot = Ints<A>::load_aligned(dots[t] + v * lanes<A>) + (centred ? input.offset : 0);
        sum = multiply_add<A>(xsimd::to_float(dot), scales * input.scale, sum);
      }
    }
  }

  template <std::size_t Tokens, std::size_t Vectors>
  static Prefetcher<A> run(const Tile<A>& tile, Prefetcher<A> prefetcher) {
    if constexpr (Tokens < least_tokens) {
      return Plain::template run<Tokens, Vectors>(tile, prefetcher);
    } else {
      Sums<A, Tokens, Vectors> sums(tile);
      InputBlock inputs[max_tokens * span_blocks];  // an expert's tokens lie anywhere, and a register wants one stride
      std::memset(inputs + Tokens * span_blocks, 0, (max_tokens - Tokens) * span_blocks * sizeof(InputBlock));
      alignas(64) Dots dots[2];
      const std::size_t blocks = (tile.columns + block_columns - 1) / block_columns;
      for (std::size_t first = 0; first < blocks; first += span_blocks) {
        const std::size_t count = blocks - first < span_blocks ? blocks - first : span_blocks;
        for (std::size_t t = 0; t < Tokens; ++t) {
          std::memcpy(inputs + t * span_blocks, tile.inputs[t] + first * sizeof(InputBlock),
                      count * sizeof(InputBlock));
        }
        // The unit works one block ahead of the vectors.
        multiply_block(CentredBlock<A>(tile, first).levels, inputs, dots[0]);
        for (std::size_t b = 0; b < count; ++b) {
          if (b + 1 < count)
            multiply_block(CentredBlock<A>(tile, first + b + 1).levels, inputs + b + 1, dots[(b + 1) % 2]);
          for (std::size_t line = 0; line < prefetches; ++line) prefetcher.next();
          add_block(sums, CentredBlock<A>(tile, first + b), inputs + b, dots[b % 2]);
        }
      }
      sums.store(tile);
      return prefetcher;
    }
  }
};

}  // namespace gatefold::detail::simd
