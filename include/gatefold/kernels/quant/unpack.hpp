// Reads the formats of fewer than 8 bits: for one token straight into its sums, and for several into a byte a weight.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../gemm/tiles.hpp"
#include "coding.hpp"

namespace gatefold::detail::simd {

/// A weight is `scale * level + minimum` or, if the block is centred, `scale * (level - 128)`.
struct alignas(64) UnpackedBlock {
  std::uint8_t levels[block_quads][panel_rows][4];
  float factors[2][2][panel_rows];  ///< [group][scale, minimum]
};

/// The prefetches that unpacking a block starts.
inline constexpr std::size_t unpack_prefetches = block_quads;

template <class A>
struct Reader {
  /// Otherwise the format goes to the tiles for small levels.
  bool centred;

  /// The first `count` blocks of a span.
  Prefetcher<A> (*unpack)(const std::byte* span, std::size_t count, UnpackedBlock* out, Prefetcher<A> prefetcher);

  /// Adds one token's product with a panel to `sums`. The result is that of the tiles, bit for bit.
  void (*stream)(const std::byte* panel, const InputBlock* inputs, std::size_t blocks, float* sums);
};

template <class A, std::size_t Index>
class ReaderOf {
  static constexpr Coding coding = codings[Index];
  static constexpr bool looked_up = coding.table != nullptr;
  static constexpr std::size_t groups = block_columns / coding.group;
  static constexpr bool below_32 = !coding.minimums && coding.zero <= 16;
  static constexpr bool centred = groups == 1 && !coding.minimums && !(below_32 && Isa<A>::short_sums);

  /// The bits of a quad in one plane, from bit `To` on.
  template <std::size_t Bits, int To>
  [[gnu::always_inline]] static Ints<A> part(const std::byte* plane, std::size_t quad) {
    const Ints<A> entry = load_bits<A>(plane + quad * Bits / 8 * 4 * panel_rows);
    const auto from = static_cast<int>(quad * Bits % 8);
    return (from >= To ? entry >> (from - To) : entry << (To - from)) & (((1 << Bits) - 1) << To) * 0x01010101;
  }

  [[gnu::always_inline]] static Ints<A> levels(const std::byte* block, std::size_t row, std::size_t quad) {
    constexpr std::size_t low = coding.low_bits;
    const std::byte* planes = block + coding.planes_offset + 4 * row;
    Ints<A> result = part<low, 0>(planes, quad);
    if constexpr (coding.bits > low) result |= part<coding.bits - low, int{low}>(planes + 4 * low * panel_rows, quad);
    if constexpr (looked_up) result = Isa<A>::look_up(coding.table, result);
    return result;
  }

  /// `kind` is 0 for the scales and 1 for the minimums, which for a format without any stand for its zero.
  [[gnu::always_inline]] static Floats<A> factors(const std::byte* span, const std::byte* block, std::size_t group,
                                                  std::size_t kind, std::size_t row) {
    const std::size_t own = coding.minimums ? kind : 0;
    const std::byte* stored = block + (coding.minimums ? 2 * group + kind : group) * coding.scale_bytes;
    Floats<A> result;
    if constexpr (coding.scales == Scales::f16) {
      result = Isa<A>::load_f16(reinterpret_cast<const F16*>(stored) + row);
    } else if constexpr (coding.scales == Scales::stepped) {
      result = xsimd::to_float(Isa<A>::load_bytes(reinterpret_cast<const std::int8_t*>(stored) + row)) *
               Isa<A>::load_f16(reinterpret_cast<const F16*>(span) + own * panel_rows + row);
    } else {
      const Ints<A> exponents = Isa<A>::load_bytes(reinterpret_cast<const std::int8_t*>(stored) + row) & 0xff;
      result = from_bits<A>(xsimd::select(exponents < 2, (exponents + 1) << 21, (exponents - 1) << 23));
    }
    return own == kind ? result : result * static_cast<float>(-coding.zero);
  }

  static Prefetcher<A> unpack(const std::byte* span, std::size_t count, UnpackedBlock* out, Prefetcher<A> prefetcher) {
    for (const std::byte* block = span + coding.steps_bytes; count > 0; --count, ++out, block += coding.block_bytes) {
      for (std::size_t row = 0; row < panel_rows; row += lanes<A>) {
#pragma GCC unroll 8
        for (std::size_t quad = 0; quad < block_quads; ++quad) {
          store_bits<A>(levels(block, row, quad) + (centred ? (128 - coding.zero) * 0x01010101 : 0),
                        out->levels[quad][row]);
          if (quad * panel_rows < unpack_prefetches * lanes<A>) prefetcher.next();
        }
#pragma GCC unroll 4
        for (std::size_t i = 0; i < (centred ? 1 : 2 * groups); ++i) {
          factors(span, block, i / 2, i % 2, row).store_aligned(out->factors[i / 2][i % 2] + row);
        }
      }
    }
    return prefetcher;
  }

  /// Levels that need all of a byte must be signed for some CPUs.
  static constexpr bool flipped = looked_up && Isa<A>::signed_weights;

  [[gnu::always_inline]] static Ints<A> dot(const std::byte* block, std::size_t row, std::size_t group,
                                            const Ints<A> (&x)[block_quads]) {
    constexpr bool in_shorts = Isa<A>::short_sums && coding.zero <= 32;
    constexpr std::size_t run = groups == 1 && in_shorts && coding.bits < 6 ? block_quads : block_quads / 2;
    Ints<A> whole(0);
    Ints<A> part(0);
#pragma GCC unroll 8
    for (std::size_t step = 0; step < block_quads / groups; ++step) {
      const std::size_t quad = group * block_quads / groups + step;
      const Ints<A> w = levels(block, row, quad) ^ (flipped ? ~0x7f7f7f7f : 0);
      if constexpr (in_shorts)
        part = Isa<A>::add_pairs(part, w, x[quad]);
      else
        part = Isa<A>::dot_bytes(part, w, x[quad]);
      if ((step + 1) % run != 0) continue;
      if constexpr (in_shorts) part = Isa<A>::join_pairs(part);
      whole += part;
      part = 0;
    }
    return whole;
  }

  static void stream(const std::byte* block, const InputBlock* inputs, std::size_t blocks, float* sums) {
    const std::byte* span = block;
    for (std::size_t index = 0; index < blocks; ++index, block += coding.block_bytes) {
      if (coding.steps_bytes != 0 && index % span_blocks == 0) {
        span = block;
        block += coding.steps_bytes;
      }
      const InputBlock& input = inputs[index];
      Ints<A> x[block_quads];
#pragma GCC unroll 8
      for (std::size_t quad = 0; quad < block_quads; ++quad) x[quad] = Isa<A>::broadcast_bits(input.values + 4 * quad);
      const Ints<A> offset(centred ? (input.offset >> 7) * (coding.zero - (flipped ? 128 : 0)) : 0);
      Prefetcher<A> prefetcher{reinterpret_cast<std::uintptr_t>(block) + prefetch_distance<A>, cache_line};
      for (std::size_t row = 0; row < panel_rows; row += lanes<A>) {
#pragma GCC unroll 8
        for (std::size_t line = 0;
             line * cache_line * panel_rows < (coding.block_bytes + coding.steps_bytes) * lanes<A>; ++line) {
          prefetcher.next();
        }
        Floats<A> sum = Floats<A>::load_aligned(sums + row);
#pragma GCC unroll 2
        for (std::size_t group = 0; group < groups; ++group) {
          if constexpr (!centred)
            sum = multiply_add<A>(factors(span, block, group, 1, row), input.totals[groups == 1 ? 2 : group], sum);
          sum = multiply_add<A>(xsimd::to_float(dot(block, row, group, x) + offset),
                                factors(span, block, group, 0, row) * input.scale, sum);
        }
        sum.store_aligned(sums + row);
      }
    }
  }

 public:
  static constexpr Reader<A> reader{centred, unpack, stream};
};

/// For a format of fewer than 8 bits.
template <class A, std::size_t Index = 0>
const Reader<A>* reader_of(std::size_t coding) {
  if constexpr (Index == std::size(codings)) {
    return nullptr;
  } else {
    if constexpr (codings[Index].bits < 8) {
      if (coding == Index) return &ReaderOf<A, Index>::reader;
    }
    return reader_of<A, Index + 1>(coding);
  }
}

}  // namespace gatefold::detail::simd
