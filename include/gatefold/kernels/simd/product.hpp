// A matrix product on one thread: covers panels and tokens with register tiles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../table.hpp"
#include "amx.hpp"
#include "byte_tiles.hpp"
#include "tiles.hpp"

namespace gatefold::detail::simd {

/// The tile of `Tokens` tokens, and through `Smaller` those that take the tokens it leaves.
template <class A, class Tiles, std::size_t Tokens = Tiles::max_tokens>
struct Cover {
  using Smaller = Cover<A, Tiles, (Tokens > 2 ? (Tokens + 1) / 2 : 1)>;

  static constexpr std::size_t vectors = [] {
    std::size_t count = panel_rows / lanes<A>;
    while (count * Tokens > Tiles::max_sums(Tokens)) count /= 2;
    return count;
  }();

  /// How often the tiles for `tokens` tokens run along a panel.
  static std::size_t passes(std::size_t tokens) {
    const std::size_t own = tokens / Tokens * (panel_rows / (vectors * lanes<A>));
    if constexpr (Tokens > 1) return own + Smaller::passes(tokens % Tokens);
    return own;
  }

  /// The `rows` rows of the tile's panel that start at `row`, for the tokens from `token` on.
  static void run(const Product& product, std::size_t row, std::size_t rows, std::size_t token, Tile<A>& tile,
                  Prefetcher<A>& prefetcher) {
    for (; token + Tokens <= product.tokens; token += Tokens) {
      const std::byte* inputs[Tokens];
      for (std::size_t t = 0; t < Tokens; ++t) {
        inputs[t] =
            product.inputs + (product.picks != nullptr ? product.picks[token + t] : token + t) * product.input_stride;
      }
      float* out = product.out + token * product.out_stride + row;
      float padded[Tokens][panel_rows];
      for (std::size_t t = 0; tile.accumulate && rows < panel_rows && t < Tokens; ++t) {
        std::memset(padded[t], 0, sizeof padded[t]);
        std::memcpy(padded[t], out + t * product.out_stride, rows * sizeof(float));
      }
      tile.inputs = inputs;
      tile.out = rows == panel_rows ? out : padded[0];
      tile.out_stride = rows == panel_rows ? product.out_stride : panel_rows;
      for (tile.first_row = 0; tile.first_row < rows; tile.first_row += vectors * lanes<A>) {
        prefetcher = Tiles::template run<Tokens, vectors>(tile, prefetcher);
      }
      for (std::size_t t = 0; rows < panel_rows && t < Tokens; ++t) {
        std::memcpy(out + t * product.out_stride, padded[t], rows * sizeof(float));
      }
    }
    if constexpr (Tokens > 1) Smaller::run(product, row, rows, token, tile, prefetcher);
  }
};

/// For panels that the tiles read as they are stored.
template <class A, class Tiles>
void multiply(const Product& product) {
  const std::size_t passes = Cover<A, Tiles>::passes(product.tokens);
  if (passes == 0) return;
  Tile<A> tile{};
  tile.panel = product.panels;
  tile.columns = product.columns;
  tile.accumulate = product.accumulate;
  Prefetcher<A> prefetcher{0, (cache_line + passes - 1) / passes};
  for (std::size_t row = 0; row < product.rows; row += panel_rows, tile.panel += product.panel_stride) {
    const std::size_t left = product.rows - row;
    // Several passes share the fetching of the next panel, so that memory is busy all the time and no pass waits.
    std::size_t lead = passes == 1 ? prefetch_distance<A> : product.panel_stride;
    if (product.lead != 0) lead = static_cast<std::size_t>(product.lead);
    prefetcher.address = reinterpret_cast<std::uintptr_t>(tile.panel) + lead;
    if (passes > 1 && left <= panel_rows && product.next != nullptr) {
      prefetcher.address = reinterpret_cast<std::uintptr_t>(product.next);
    }
    Cover<A, Tiles>::run(product, row, left < panel_rows ? left : panel_rows, 0, tile, prefetcher);
  }
}

/// Unpacks one span after another into the L1 cache, where all the tokens then meet it.
template <class A, class Tiles>
void multiply_unpacked(const Product& product, const Reader<A>& reader) {
  constexpr std::size_t span_columns = span_blocks * block_columns;
  const Coding& coding = *product.coding;
  const std::size_t prefetches = unpack_prefetches + Cover<A, Tiles>::passes(product.tokens) * Tiles::prefetches;
  UnpackedBlock blocks[span_blocks];
  Tile<A> tile{};
  tile.panel = reinterpret_cast<const std::byte*>(blocks);
  tile.unpacked = true;
  Prefetcher<A> prefetcher{0, (coding.span_bytes / span_blocks + prefetches - 1) / prefetches};
  Product part = product;
  for (std::size_t row = 0; row < product.rows; row += panel_rows) {
    const std::size_t rows = product.rows - row < panel_rows ? product.rows - row : panel_rows;
    const std::byte* span = product.panels + row / panel_rows * product.panel_stride;
    for (std::size_t column = 0; column < product.columns; column += span_columns, span += coding.span_bytes) {
      const std::size_t left = (product.columns - column + block_columns - 1) / block_columns;
      const std::size_t count = left < span_blocks ? left : span_blocks;
      tile.columns = count * block_columns;
      tile.accumulate = column > 0;
      prefetcher.address = reinterpret_cast<std::uintptr_t>(span) + coding.span_bytes + prefetch_distance<A>;
      prefetcher = reader.unpack(span, count, blocks, prefetcher);
      part.inputs = product.inputs + column / block_columns * sizeof(InputBlock);
      Cover<A, Tiles>::run(part, row, rows, 0, tile, prefetcher);
    }
  }
}

template <class A>
void multiply_streamed(const Product& product, const Reader<A>& reader) {
  const std::byte* inputs = product.inputs + (product.picks != nullptr ? product.picks[0] : 0) * product.input_stride;
  for (std::size_t row = 0; row < product.rows; row += panel_rows) {
    alignas(64) float sums[panel_rows] = {};
    reader.stream(product.panels + row / panel_rows * product.panel_stride, reinterpret_cast<const InputBlock*>(inputs),
                  (product.columns + block_columns - 1) / block_columns, sums);
    std::memcpy(product.out + row, sums,
                (product.rows - row < panel_rows ? product.rows - row : panel_rows) * sizeof(float));
  }
}

template <class A, class Wide = WideTiles<A>, class Narrow = NarrowTiles<A>>
void multiply_quantized(const Product& product) {
  const Coding& coding = *product.coding;
  if (coding.bits == 8) return multiply<A, Wide>(product);
  const Reader<A>& reader = *reader_of<A>(coding);
  if (product.tokens == 1) return multiply_streamed<A>(product, reader);
  if (coding.group < block_columns) return multiply_unpacked<A, NarrowTiles<A, true>>(product, reader);
  (reader.centred ? multiply_unpacked<A, Wide> : multiply_unpacked<A, Narrow>)(product, reader);
}

template <class A, class Unit>
void multiply_on_amx(const Product& product) {
  using Wide = AmxTiles<A, Unit, WideTiles<A>>;
  if (product.tokens < Wide::least_tokens) return multiply_quantized<A>(product);
  Unit::configure(tile_shapes);
  multiply_quantized<A, Wide, AmxTiles<A, Unit, NarrowTiles<A>>>(product);
  Unit::release();
}

}  // namespace gatefold::detail::simd
