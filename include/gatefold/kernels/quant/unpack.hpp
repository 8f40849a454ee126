// Reads the formats with blocks: for one token straight into its sums, and for several into a byte a weight.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../gemm/tiles.hpp"
#include "block_codes.hpp"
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

  /// Adds one token's product with a panel to `sums`. The result is that of the tiles, bit for bit. `once` is
  /// `Workspace::read_once`.
  void (*stream)(const std::byte* panel, const InputBlock* inputs, std::size_t blocks, bool once, float* sums);
};

template <class A, std::size_t Index>
class ReaderOf {
  static constexpr Coding coding = codings[Index];
  static constexpr bool looked_up = coding.table != nullptr;
  static constexpr std::size_t groups = block_columns / coding.group;
  static constexpr bool below_32 = !coding.minimums && coding.zero <= 16;
  static constexpr bool centred = groups == 1 && !coding.minimums && !(below_32 && Isa<A>::short_sums);

  using Codes = BlockCodes<A, Index>;

  [[gnu::always_inline]] static Ints<A> levels(const Codes& block, std::size_t quad) {
    if constexpr (looked_up) return Isa<A>::look_up(coding.table, block.codes(quad));
    return block.codes(quad);
  }

  /// `kind` is 0 for the scales and 1 for the minimums, which for a format without any stand for its zero.
  [[gnu::always_inline]] static Floats<A> factors(const Codes& block, std::size_t group, std::size_t kind) {
    if (coding.minimums || kind == 0) return block.factors(group, kind);
    return block.factors(group, 0) * static_cast<float>(-coding.zero);
  }

  static Prefetcher<A> unpack(const std::byte* span, std::size_t count, UnpackedBlock* out, Prefetcher<A> prefetcher) {
    const std::byte* stored = span + coding.steps_bytes;
    for (std::size_t index = 0; index < count; ++index, ++out, stored += coding.block_bytes) {
      for (std::size_t row = 0; row < panel_rows; row += lanes<A>) {
        const Codes block({span, stored, index, row});
#pragma GCC unroll 8
        for (std::size_t quad = 0; quad < block_quads; ++quad) {
          store_bits<A>(levels(block, quad) + (centred ? (128 - coding.zero) * 0x01010101 : 0), out->levels[quad][row]);
          if (quad * panel_rows < unpack_prefetches * lanes<A>) prefetcher.next();
        }
#pragma GCC unroll 4
        for (std::size_t i = 0; i < (centred ? 1 : 2 * groups); ++i) {
          factors(block, i / 2, i % 2).store_aligned(out->factors[i / 2][i % 2] + row);
        }
      }
    }
    return prefetcher;
  }

  /// Levels that need all of a byte must be signed for some CPUs.
  static constexpr bool flipped = (looked_up || coding.bits == 8) && centred && Isa<A>::signed_weights;

  [[gnu::always_inline]] static Ints<A> dot(const Codes& block, std::size_t group, const Ints<A> (&x)[block_quads]) {
    constexpr bool in_shorts = Isa<A>::short_sums && coding.zero <= 32;
    constexpr std::size_t run = groups == 1 && in_shorts && coding.bits < 6 ? block_quads : block_quads / 2;
    Ints<A> whole(0);
    Ints<A> part(0);
#pragma GCC unroll 8
    for (std::size_t step = 0; step < block_quads / groups; ++step) {
      const std::size_t quad = group * block_quads / groups + step;
      const Ints<A> w = levels(block, quad) ^ (flipped ? ~0x7f7f7f7f : 0);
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

  static void stream(const std::byte* block, const InputBlock* inputs, std::size_t blocks, bool once, float* sums) {
    once = once && has_read_once<A>;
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
      constexpr std::size_t fetched =
          coding.trits ? coding.span_bytes / span_blocks : coding.block_bytes + coding.steps_bytes;
      const std::byte* here = coding.trits ? span + index % span_blocks * fetched : block;
      Prefetcher<A> prefetcher{
          reinterpret_cast<std::uintptr_t>(here) + (once ? read_once_distance : prefetch_distance<A>), cache_line};
      for (std::size_t row = 0; row < panel_rows; row += lanes<A>) {
#pragma GCC unroll 8
        for (std::size_t line = 0; line * cache_line * panel_rows < fetched * lanes<A>; ++line) {
          once ? prefetcher.template next<true>() : prefetcher.next();
        }
        const Codes codes({span, block, index % span_blocks, row});
        Floats<A> sum = Floats<A>::load_aligned(sums + row);
#pragma GCC unroll 2
        for (std::size_t group = 0; group < groups; ++group) {
          if constexpr (!centred)
            sum = multiply_add<A>(factors(codes, group, 1), input.totals[groups == 1 ? 2 : group], sum);
          sum = multiply_add<A>(xsimd::to_float(dot(codes, group, x) + offset), factors(codes, group, 0) * input.scale,
                                sum);
        }
        sum.store_aligned(sums + row);
      }
    }
  }

 public:
  static constexpr Reader<A> reader = [] {
    Reader<A> own{centred, nullptr, nullptr};  // the tiles read 8 bits as they are stored, and lack only `once`
    if constexpr (coding.bits < 8) own.unpack = unpack;
    if constexpr (coding.bits < 8 || has_read_once<A>) own.stream = stream;
    return own;
  }();
};

template <class A, std::size_t Index = 0>
const Reader<A>* reader_of(std::size_t coding) {
  if constexpr (Index == std::size(codings)) {
    return nullptr;
  } else {
    return coding == Index ? &ReaderOf<A, Index>::reader : reader_of<A, Index + 1>(coding);
  }
}

}  // namespace gatefold::detail::simd
