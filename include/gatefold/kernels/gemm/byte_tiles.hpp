// Register tiles for quantised weights. A group of columns is summed exactly, in integers, and then scaled.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../quant/unpack.hpp"
#include "tiles.hpp"

namespace gatefold::detail::simd {

/// A centred block: an `UnpackedBlock`, or one of 8 bits as it is stored.
template <class A>
struct CentredBlock {
  static constexpr std::size_t stored_bytes = codings[0].block_bytes;
  static constexpr std::size_t stored_scales = codings[0].planes_offset;

  const std::byte* levels;  ///< of the tile's first row
  const std::byte* start;
  bool unpacked;

  CentredBlock(const Tile<A>& tile, std::size_t index)
      : start(tile.panel + index * (tile.unpacked ? sizeof(UnpackedBlock) : stored_bytes)), unpacked(tile.unpacked) {
    levels = start + (unpacked ? 0 : stored_scales) + 4 * tile.first_row;
  }

  [[nodiscard]] Floats<A> scales(std::size_t row) const {
    if (unpacked) return Floats<A>::load_aligned(reinterpret_cast<const UnpackedBlock*>(start)->factors[0][0] + row);
    return Isa<A>::load_f16(reinterpret_cast<const F16*>(start) + row);
  }
};

/// For centred blocks.
template <class A>
struct WideTiles {
  static constexpr bool centred = true;
  static constexpr std::size_t prefetches = 2 * block_quads + 1;  // in a block; enough for one that is stored

  // With 32 registers both kinds of sum fit. With 16 the f32 sums, touched once a block, live on the stack.
  static constexpr std::size_t max_tokens = Isa<A>::registers == 32 ? 6 : 4;
  static constexpr std::size_t max_sums(std::size_t /*tokens*/) { return 2 * max_tokens; }

  template <std::size_t Tokens, std::size_t Vectors>
  static Prefetcher<A> run(const Tile<A>& tile, Prefetcher<A> prefetcher) {
    Sums<A, Tokens, Vectors> sums(tile);
    for (std::size_t b = 0; b * block_columns < tile.columns; ++b) {
      // With this worked out first, every load below has a constant offset and needs no register of its own.
      const CentredBlock<A> block(tile, b);
      const auto input = [&](std::size_t t) { return reinterpret_cast<const InputBlock*>(tile.inputs[t]) + b; };
      Ints<A> dots[Tokens][Vectors];
#pragma GCC unroll 32
      for (std::size_t i = 0; i < Tokens * Vectors; ++i) {
        dots[i / Vectors][i % Vectors] = Isa<A>::signed_weights ? 0 : input(i / Vectors)->offset;
      }

#pragma GCC unroll 8
      for (std::size_t quad = 0; quad < block_quads; ++quad) {
        Ints<A> w[Vectors];
#pragma GCC unroll 8
        for (std::size_t v = 0; v < Vectors; ++v) {
          w[v] = load_bits<A>(block.levels + 4 * (quad * panel_rows + v * lanes<A>)) ^
                 (Isa<A>::signed_weights ? ~0x7f7f7f7f : 0);
        }
        prefetcher.next();
        prefetcher.next();
#pragma GCC unroll 8
        for (std::size_t t = 0; t < Tokens; ++t) {
          const Ints<A> x = Isa<A>::broadcast_bits(input(t)->values + 4 * quad);
#pragma GCC unroll 8
          for (std::size_t v = 0; v < Vectors; ++v) dots[t][v] = pinned<A>(Isa<A>::dot_bytes(dots[t][v], w[v], x));
        }
      }

      prefetcher.next();
#pragma GCC unroll 8
      for (std::size_t v = 0; v < Vectors; ++v) {
        const Floats<A> scales = block.scales(tile.first_row + v * lanes<A>);
#pragma GCC unroll 8
        for (std::size_t t = 0; t < Tokens; ++t) {
          sums.of[t][v] = multiply_add<A>(xsimd::to_float(dots[t][v]), scales * input(t)->scale, sums.of[t][v]);
        }
      }
    }
    sums.store(tile);
    return prefetcher;
  }
};

/// For unpacked blocks with minimums, whose levels are below 128. With `Halves` a block has two groups. `InShorts`
/// needs levels so small that a group's sums fit 16 bits.
template <class A, bool Halves = false, bool InShorts = Isa<A>::short_sums>
struct NarrowTiles {
  static constexpr bool centred = false;
  static constexpr std::size_t prefetches = block_quads;
  static constexpr std::size_t max_tokens = WideTiles<A>::max_tokens;
  static constexpr std::size_t max_sums(std::size_t /*tokens*/) { return 2 * max_tokens; }

  [[gnu::always_inline]] static Ints<A> add(Ints<A> sums, Ints<A> weights, Ints<A> inputs) {
    if constexpr (InShorts)
      return Isa<A>::add_pairs(sums, weights, inputs);
    else
      return Isa<A>::dot_bytes(sums, weights, inputs);
  }

  template <std::size_t Tokens, std::size_t Vectors>
  static Prefetcher<A> run(const Tile<A>& tile, Prefetcher<A> prefetcher) {
    constexpr std::size_t groups = Halves ? 2 : 1;
    Sums<A, Tokens, Vectors> sums(tile);
    const std::byte* block = tile.panel + 4 * tile.first_row;  // levels and factors both take 4 bytes a row
    const std::size_t end = tile.columns / block_columns * sizeof(InputBlock);
    for (std::size_t at = 0; at < end; at += sizeof(InputBlock), block += sizeof(UnpackedBlock)) {
      const auto input = [&](std::size_t t) { return reinterpret_cast<const InputBlock*>(tile.inputs[t] + at); };
      for (std::size_t group = 0; group < groups; ++group) {
        Ints<A> dots[Tokens][Vectors];
#pragma GCC unroll 8
        for (std::size_t step = 0; step < block_quads / groups; ++step) {
          const std::size_t quad = group * block_quads / groups + step;
          Ints<A> w[Vectors];
#pragma GCC unroll 8
          for (std::size_t v = 0; v < Vectors; ++v) w[v] = load_bits<A>(block + 4 * (quad * panel_rows + v * lanes<A>));
          prefetcher.next();
#pragma GCC unroll 8
          for (std::size_t t = 0; t < Tokens; ++t) {
            const Ints<A> x = Isa<A>::broadcast_bits(input(t)->values + 4 * quad);
#pragma GCC unroll 8
            for (std::size_t v = 0; v < Vectors; ++v) dots[t][v] = pinned<A>(add(step == 0 ? 0 : dots[t][v], w[v], x));
          }
        }

        const float* factors =
            reinterpret_cast<const float*>(block + offsetof(UnpackedBlock, factors)) + group * 2 * panel_rows;
#pragma GCC unroll 8
        for (std::size_t t = 0; t < Tokens; ++t) {
          const Floats<A> scale(input(t)->scale);
          const Floats<A> total(input(t)->totals[Halves ? group : 2]);
#pragma GCC unroll 8
          for (std::size_t v = 0; v < Vectors; ++v) {
            if constexpr (InShorts) dots[t][v] = Isa<A>::join_pairs(dots[t][v]);
            Floats<A>& sum = sums.of[t][v];
            sum = multiply_add<A>(Floats<A>::load_aligned(factors + panel_rows + v * lanes<A>), total, sum);
            sum = multiply_add<A>(xsimd::to_float(dots[t][v]), Floats<A>::load_aligned(factors + v * lanes<A>) * scale,
                                  sum);
          }
        }
      }
    }
    sums.store(tile);
    return prefetcher;
  }
};

}  // namespace gatefold::detail::simd
