// A matrix product in q8, q6, q4 or q3 on one thread. Each span stays in the L1 cache while all the tokens meet it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../table.hpp"
#include "span_streams.hpp"
#include "span_tiles.hpp"
#include "tile_sizes.hpp"

namespace gatefold::detail::simd {

template <class A>
struct SpanTileSize {
  Prefetcher<A> (*run)(const SpanTile<A>& tile, std::size_t first_token, Prefetcher<A> prefetcher);
  std::size_t passes;
};

template <class A, std::size_t Tokens>
inline constexpr SpanTileSize<A> span_tile{SpanTiles<A, 0, Tokens>::run, SpanTiles<A, 0, Tokens>::passes};

/// Runs any number of tokens through a span of bytes.
template <class A>
struct VectorSpans {
  static constexpr std::size_t max_tokens = 6;  // 8 are no faster with the 32 registers of Zen 5
  static constexpr SpanTileSize<A> sizes[max_tokens] = {span_tile<A, 1>, span_tile<A, 2>, span_tile<A, 3>,
                                                        span_tile<A, 4>, span_tile<A, 5>, span_tile<A, 6>};

  /// The last two tiles share their tokens, as a small one does less work for each load.
  static std::size_t next_tokens(std::size_t left) {
    if (left <= max_tokens) return left;
    return left < max_tokens + 4 ? left - 4 : max_tokens;
  }

  static std::size_t passes(std::size_t tokens) {
    std::size_t found = 0;
    for (; tokens > 0; tokens -= next_tokens(tokens)) found += sizes[next_tokens(tokens) - 1].passes;
    return found;
  }

  /// For the tokens from `first` on.
  static Prefetcher<A> run(const SpanTile<A>& tile, std::size_t tokens, Prefetcher<A> prefetcher,
                           std::size_t first = 0) {
    for (std::size_t count = 0; first < tokens; first += count) {
      count = next_tokens(tokens - first);
      // g++ would copy the whole result through memory, with a load that waits for all the tile's stores.
      prefetcher.address = sizes[count - 1].run(tile, first, prefetcher).address;
    }
    return prefetcher;
  }
};

/// How a format is read.
template <class A>
struct SpanReader {
  void (*streamed[2])(const Product&);  ///< for one token, and for two

  /// For more tokens. It is null for q8, whose codes are bytes already.
  Prefetcher<A> (*unpack)(const SpanTile<A>& tile, std::byte* out, Prefetcher<A> prefetcher) = nullptr;

  template <std::size_t Index>
  static constexpr SpanReader of() {
    SpanReader reader{{SpanStreams<A, Index, 1>::run, SpanStreams<A, Index, 2>::run}};
    if constexpr (span_codings[Index].bits < 8) reader.unpack = SpanLevels<A, Index>::unpack;
    return reader;
  }
};

/// `Bytes` is like `VectorSpans`.
template <class A, class Bytes = VectorSpans<A>>
void multiply_spans(const Product& product) {
  using Reader = SpanReader<A>;
  static constexpr Reader readers[] = {Reader::template of<0>(), Reader::template of<1>(), Reader::template of<2>(),
                                       Reader::template of<3>()};
  const SpanCoding& coding = span_codings[product.coding];
  const Reader& reader = readers[product.coding];
  const std::size_t tokens = product.tokens;
  if (tokens == 0) return;
  if (tokens <= 2) return reader.streamed[tokens - 1](product);

  const InputSpan* inputs[Product::max_tokens];
  for (std::size_t t = 0; t < tokens; ++t)
    inputs[t] = reinterpret_cast<const InputSpan*>(TileSize<A>::input_of(product, t));
  alignas(64) float sums[Product::max_tokens][panel_rows];
  alignas(64) float scales[panel_rows];
  alignas(64) std::byte bytes[span_blocks * span_codings[0].block_bytes];

  // All passes share the fetching of what follows, so that memory is busy all the time and no pass waits.
  const std::size_t passes = Bytes::passes(tokens) + (reader.unpack != nullptr ? 1 : 0);
  const std::size_t share = (coding.span_bytes + passes * span_blocks - 1) / (passes * span_blocks);
  const std::size_t prefetches = (share + cache_line - 1) / cache_line;
  const std::size_t lead = prefetch_distance<A> + (passes > 1 ? coding.span_bytes : 0);
  Prefetcher<A> prefetcher{0, (share + prefetches - 1) / prefetches};

  const std::size_t blocks = (product.columns + block_columns - 1) / block_columns;
  for (std::size_t row = 0; row < product.rows; row += panel_rows) {
    const std::size_t left = product.rows - row;
    const std::byte* span = product.panels + row / panel_rows * product.panel_stride;
    for (std::size_t first = 0; first < blocks; first += span_blocks, span += coding.span_bytes) {
      read_scales<A>(span, scales);
      const bool last = first + span_blocks >= blocks;
      const bool delivers = last && left >= panel_rows;
      SpanTile<A> tile{.codes = span + SpanCoding::scales_bytes,
                       .blocks = blocks - first < span_blocks ? blocks - first : span_blocks,
                       .scales = scales,
                       .inputs = inputs,
                       .span = first / span_blocks,
                       .prefetches = prefetches,
                       .before = first == 0 ? nullptr : sums[0],
                       .after = delivers ? product.out + row : sums[0],
                       .after_stride = delivers ? product.out_stride : panel_rows};
      prefetcher.address = reinterpret_cast<std::uintptr_t>(span) + lead;
      if (passes > 1 && left <= panel_rows && last && product.next != nullptr)
        prefetcher.address = reinterpret_cast<std::uintptr_t>(product.next);
      if (reader.unpack != nullptr) {
        prefetcher.address = reader.unpack(tile, bytes, prefetcher).address;
        tile.codes = bytes;
      }
      Bytes::run(tile, tokens, prefetcher);
    }
    if (left < panel_rows) write_panel<A>(product, row, sums);
  }
}

}  // namespace gatefold::detail::simd
