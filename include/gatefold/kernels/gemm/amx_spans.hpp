// Spans of bytes on Intel's matrix unit. A panel's blocks already lie as its instructions want them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../isa/amx.hpp"
#include "span_product.hpp"

namespace gatefold::detail::simd {

/// Has the results of `VectorSpans` bit for bit, and leaves to it the last few tokens and a span with an odd number of
/// blocks.
template <class A, class Unit>
class AmxSpans {
 public:
  static constexpr std::size_t max_tokens = 16;
  static constexpr std::size_t least_tokens = 5;

  /// Registers 0 and 1 hold the sums of 16 rows each, 2 the inputs of two blocks, and 3 and 4 those rows' levels.
  static constexpr TileShapes shapes{
      .palette = 1, .reserved = {}, .row_bytes = {64, 64, 64, 64, 64}, .rows = {16, 16, 16, 16, 16}};

  static std::size_t passes(std::size_t tokens) {
    return (on_unit(tokens) + max_tokens - 1) / max_tokens + VectorSpans<A>::passes(tokens - on_unit(tokens));
  }

  /// While the unit multiplies some tokens, the vectors gather the next ones and scale the previous ones.
  static Prefetcher<A> run(const SpanTile<A>& tile, std::size_t tokens, Prefetcher<A> prefetcher) {
    const std::size_t end = tile.blocks % 2 == 0 ? on_unit(tokens) : 0;
    alignas(64) Gathered inputs[2];
    alignas(64) Dots dots;
    if (end != 0) gather(tile, 0, end, inputs[0]);
    for (std::size_t first = 0; first < end; first += max_tokens) {
      const std::size_t turn = first / max_tokens % 2;
      multiply(tile, inputs[turn]);
      for (std::size_t line = tile.prefetches * tile.blocks; line > 0; --line) prefetcher.next();
      if (first + max_tokens < end) gather(tile, first + max_tokens, end, inputs[1 - turn]);
      if (first != 0) scale(tile, first - max_tokens, end, dots);
      Unit::template store<0>(&dots[0][0], sizeof dots[0]);
      Unit::template store<1>(&dots[0][panel_rows / 2], sizeof dots[0]);
    }
    if (end != 0) scale(tile, (end - 1) / max_tokens * max_tokens, end, dots);
    return VectorSpans<A>::run(tile, tokens, prefetcher, end);
  }

 private:
  using Gathered = std::int8_t[max_tokens][span_columns];
  using Dots = std::int32_t[max_tokens][panel_rows];

  static std::size_t on_unit(std::size_t tokens) {
    return tokens % max_tokens < least_tokens ? tokens - tokens % max_tokens : tokens;
  }

  /// An expert's tokens lie anywhere, and a register wants one stride. The last token fills the rows that are left.
  static void gather(const SpanTile<A>& tile, std::size_t first, std::size_t end, Gathered& out) {
    for (std::size_t t = 0; t < max_tokens; ++t) {
      const InputSpan& input = tile.inputs[first + t < end ? first + t : end - 1][tile.span];
      for (std::size_t b = 0; b < tile.blocks; ++b)
        std::memcpy(out[t] + b * block_columns, input.blocks[b].values, block_columns);
    }
  }

  static void multiply(const SpanTile<A>& tile, const Gathered& inputs) {
    Unit::template zero<0>();
    Unit::template zero<1>();
    for (std::size_t b = 0; b < tile.blocks; b += 2) {
      const std::byte* levels = tile.codes + b * span_codings[0].block_bytes;
      Unit::template load<2>(inputs[0] + b * block_columns, span_columns);
      Unit::template load<3>(levels, 4 * panel_rows);
      Unit::template dot_bytes<0, 2, 3>();
      Unit::template load<4>(levels + 2 * panel_rows, 4 * panel_rows);
      Unit::template dot_bytes<1, 2, 4>();
    }
  }

  static void scale(const SpanTile<A>& tile, std::size_t first, std::size_t end, const Dots& dots) {
    for (std::size_t t = 0; t < max_tokens && first + t < end; ++t) {
      const InputSpan& input = tile.inputs[first + t][tile.span];
      for (std::size_t row = 0; row < panel_rows; row += lanes<A>) {
        tile.finish(first + t, row, Ints<A>::load_aligned(dots[t] + row) + input.offset, input.scale);
      }
    }
  }
};

template <class A, class Unit>
void multiply_spans_on_amx(const Product& product) {
  using Spans = AmxSpans<A, Unit>;
  if (product.tokens < Spans::least_tokens) return multiply_spans<A>(product);
  Unit::configure(Spans::shapes);
  multiply_spans<A, Spans>(product);
  Unit::release();
}

}  // namespace gatefold::detail::simd
