// Register tiles for q8, q6, q4 and q3. A span is summed exactly, in integers, and then scaled.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/memory.hpp"
#include "../isa/vector.hpp"
#include "../quant/span_coding.hpp"
#include "../table.hpp"

namespace gatefold::detail::simd {

/// One span of a panel, and the tokens that meet it.
template <class A>
struct SpanTile {
  const std::byte* codes;  ///< of the first block
  std::size_t blocks;
  const float* scales;             ///< [row]
  const InputSpan* const* inputs;  ///< each token's first span
  std::size_t span;
  std::size_t prefetches;  ///< for each block and pass
  const float* before;     ///< the sums of the spans before, [token][row]; null for the first span
  float* after;            ///< where they go with this span's share
  std::size_t after_stride;

  /// Every kind of tile ends with this, so that all give the same bits.
  [[gnu::always_inline]] void finish(std::size_t token, std::size_t row, Ints<A> dots, float input_scale) const {
    const auto sums = before != nullptr ? Floats<A>::load_aligned(before + token * panel_rows + row) : Floats<A>(0.0F);
    multiply_add<A>(xsimd::to_float(dots), Floats<A>::load_aligned(scales + row) * input_scale, sums)
        .store_unaligned(after + token * after_stride + row);
  }
};

template <class A>
[[gnu::always_inline]] inline void read_scales(const std::byte* span, float (&scales)[panel_rows]) {
#pragma GCC unroll 8
  for (std::size_t row = 0; row < panel_rows; row += lanes<A>) {
    const Ints<A> both = load_bits<A>(span + 4 * (row % 16));
    from_bits<A>(row < 16 ? both << 16 : both & ~0xffff).store_aligned(scales + row);
  }
}

/// Copies the sums of the panel that begins at `row` to the product's results.
template <class A>
void write_panel(const Product& product, std::size_t row, const float (*sums)[panel_rows]) {
  const std::size_t left = product.rows - row;
  for (std::size_t t = 0; t < product.tokens; ++t) {
    float* out = product.out + t * product.out_stride + row;
    for (std::size_t at = 0; at < panel_rows && at < left; at += lanes<A>)
      store<A>(Floats<A>::load_aligned(sums[t] + at), out + at, left - at);
  }
}

/// Reads the levels of `span_codings[Index]`, each plus 128.
template <class A, std::size_t Index>
struct SpanLevels {
  static constexpr SpanCoding coding = span_codings[Index];

  /// `block` points at the vector's first row. Bits outside the codes may be set.
  [[gnu::always_inline]] static Ints<A> word(const std::byte* block, std::size_t index) {
    const auto stored = [&](std::size_t at) { return load_bits<A>(block + 4 * panel_rows * at); };
    if constexpr (coding.bits == coding.slot) {
      return stored(index);
    } else {
      constexpr int quarter = coding.slot / 4;
      constexpr int mask = coding.quarter_mask;
      const std::size_t first = index / 4 * 3;
      if (index % 4 != 3) return stored(first + index % 4);
      return (stored(first) >> 3 * quarter & mask) | (stored(first + 1) >> 2 * quarter & mask << quarter) |
             (stored(first + 2) >> quarter & mask << 2 * quarter);
    }
  }

  [[gnu::always_inline]] static Ints<A> of(const std::byte* block, std::size_t quad) {
    if constexpr (coding.bits == 8) {
      return word(block, quad);
    } else if constexpr (coding.bits == 6) {
      return (quad % 4 == 3 ? word(block, quad) : word(block, quad) & int{coding.code_mask}) + 96 * 0x01010101;
    } else {
      const Ints<A> both = word(block, quad / 2);
      return Isa<A>::look_up(coding.table, (quad % 2 == 0 ? both : both >> 4) & 0x0f0f0f0f);
    }
  }

  /// Writes the blocks as those of q8.
  static Prefetcher<A> unpack(const SpanTile<A>& tile, std::byte* out, Prefetcher<A> prefetcher) {
    const std::byte* block = tile.codes;
    for (std::size_t left = tile.blocks; left > 0;
         --left, block += coding.block_bytes, out += span_codings[0].block_bytes) {
      for (std::size_t line = tile.prefetches; line > 0; --line) prefetcher.next();
      for (std::size_t row = 0; row < panel_rows; row += lanes<A>) {
        Ints<A> levels[block_quads];
#pragma GCC unroll 8
        for (std::size_t quad = 0; quad < block_quads; ++quad) levels[quad] = of(block + 4 * row, quad);
#pragma GCC unroll 8
        for (std::size_t quad = 0; quad < block_quads; ++quad)
          store_bits<A>(levels[quad], out + 4 * (quad * panel_rows + row));
      }
    }
    return prefetcher;
  }
};

/// `Tokens` tokens by all rows of the panel, in passes of as many rows as the registers hold sums for.
template <class A, std::size_t Index, std::size_t Tokens>
class SpanTiles {
  using Levels = SpanLevels<A, Index>;

  static constexpr std::size_t vectors = [] {
    std::size_t count = panel_rows / lanes<A>;
    while (count * (Tokens + 1) + 2 > Isa<A>::registers) count /= 2;
    return count;
  }();

  static constexpr std::size_t count = Tokens * vectors;

 public:
  static constexpr std::size_t rows = vectors * lanes<A>;  ///< in a pass
  static constexpr std::size_t passes = panel_rows / rows;

  using Dots = Ints<A>[Tokens][vectors];
  using Spans = const InputSpan* [Tokens];
  using Blocks = const InputSpan::Block* [Tokens];

  [[gnu::always_inline]] static void begin(const Spans& spans, Blocks& inputs, Dots& dots) {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < count; ++i) {
      inputs[i / vectors] = spans[i / vectors]->blocks;
      dots[i / vectors][i % vectors] = Isa<A>::short_sums || Isa<A>::signed_weights ? 0 : spans[i / vectors]->offset;
    }
  }

  /// Adds a block. `codes` points at the first row of the pass. Unless `Lead` is 0, it prefetches the block that lies
  /// so many bytes on, a line at a time. `Once` is as in `Prefetcher`.
  template <std::size_t Lead = 0, bool Once = false>
  [[gnu::always_inline]] static void add(const std::byte* codes, const Blocks& inputs, Dots& dots) {
    if constexpr (Isa<A>::short_sums)
      add_block_in_shorts<Lead, Once>(codes, inputs, dots);
    else
      add_block<Lead, Once>(codes, inputs, dots);
  }

  /// `tile` is a copy, which the stores cannot change for all that the compiler knows.
  [[gnu::always_inline]] static void finish(const SpanTile<A> tile, std::size_t first_token, std::size_t row,
                                            const Spans& spans, const Dots& dots) {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t t = i / vectors;
      tile.finish(first_token + t, row + i % vectors * lanes<A>, dots[t][i % vectors], spans[t]->scale);
    }
  }

  static Prefetcher<A> run(const SpanTile<A>& tile, std::size_t first_token, Prefetcher<A> prefetcher) {
    Spans spans;
#pragma GCC unroll 8
    for (std::size_t t = 0; t < Tokens; ++t) {
      spans[t] = tile.inputs[first_token + t] + tile.span;
      Prefetcher<A> results{reinterpret_cast<std::uintptr_t>(tile.after + (first_token + t) * tile.after_stride),
                            cache_line};
      results.next();
      results.next();
    }
    const std::size_t prefetches = tile.prefetches;
#pragma GCC unroll 1
    for (std::size_t row = 0; row < panel_rows; row += rows) {
      Dots dots;
      Blocks inputs;
      begin(spans, inputs, dots);
      const std::byte* codes = tile.codes + 4 * row;
      for (std::size_t left = tile.blocks; left > 0; --left, codes += Levels::coding.block_bytes) {
        for (std::size_t line = prefetches; line > 0; --line) prefetcher.next();
        add(codes, inputs, dots);
#pragma GCC unroll 8
        for (const InputSpan::Block*& block : inputs) block = in_register<A>(block + 1);
      }
      finish(tile, first_token, row, spans, dots);
    }
    return prefetcher;
  }

 private:
  /// Where the CPU has `add_pairs`, each lane of `dots` is two sums of 16 bits.
  template <std::size_t Lead, bool Once>
  [[gnu::always_inline]] static void add_block(const std::byte* codes, const Blocks& inputs, Dots& dots) {
    constexpr std::size_t lines = Lead != 0 ? Levels::coding.block_bytes / cache_line : 0;
    Prefetcher<A> prefetcher{reinterpret_cast<std::uintptr_t>(codes) + Lead, cache_line};
#pragma GCC unroll 8
    for (std::size_t quad = 0; quad < block_quads; ++quad) {
#pragma GCC unroll 2
      for (std::size_t line = quad * lines / block_quads; line != (quad + 1) * lines / block_quads; ++line)
        prefetcher.template next<Once>();
      Ints<A> w[vectors];
#pragma GCC unroll 8
      for (std::size_t v = 0; v < vectors; ++v)
        w[v] = Levels::of(codes + 4 * v * lanes<A>, quad) ^ (Isa<A>::signed_weights ? ~0x7f7f7f7f : 0);
#pragma GCC unroll 8
      for (std::size_t t = 0; t < Tokens; ++t) {
        const Ints<A> x = Isa<A>::broadcast_bits(inputs[t]->values + 4 * quad);
#pragma GCC unroll 8
        for (std::size_t v = 0; v < vectors; ++v) {
          if constexpr (Isa<A>::short_sums)
            dots[t][v] = pinned<A>(Isa<A>::add_pairs(dots[t][v], w[v], x));
          else
            dots[t][v] = pinned<A>(Isa<A>::dot_bytes(dots[t][v], w[v], x));
        }
      }
    }
  }

  /// The registers are full of the short sums, so `dots` stays in memory.
  template <std::size_t Lead, bool Once>
  [[gnu::always_inline]] static void add_block_in_shorts(const std::byte* codes, const Blocks& inputs, Dots& dots) {
    Dots halves;
#pragma GCC unroll 32
    for (std::size_t i = 0; i < count; ++i)
      halves[i / vectors][i % vectors] = Isa<A>::broadcast_bits(inputs[i / vectors]->offsets);
    add_block<Lead, Once>(codes, inputs, halves);
#pragma GCC unroll 32
    for (std::size_t i = 0; i < count; ++i) {
      const Ints<A> multipliers = Isa<A>::broadcast_bits(inputs[i / vectors]->multipliers);
      dots[i / vectors][i % vectors] += Isa<A>::join_pairs(halves[i / vectors][i % vectors], multipliers);
    }
    if constexpr (2 * count + 4 > Isa<A>::registers) keep_in_memory<A>(dots);
  }
};

}  // namespace gatefold::detail::simd
