// A matrix product on one thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../table.hpp"
#include "amx_tiles.hpp"
#include "byte_tiles.hpp"
#include "tile_sizes.hpp"

namespace gatefold::detail::simd {

/// For panels that the tiles read as they are stored.
template <class A>
[[gnu::noinline]] void multiply_stored(const Product& product, const TileSize<A>& largest) {
  const std::size_t passes = largest.passes(product.tokens);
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
    largest.run(product, row, tile, prefetcher);
  }
}

template <class A, class Tiles>
void multiply(const Product& product) {
  multiply_stored<A>(product, TileSizesFor<A, Tiles>::largest);
}

/// The choice must not depend on the tokens, since the tiles sum in different orders.
template <class A>
void multiply_f32(const Product& product) {
  (product.columns <= short_columns ? multiply<A, FloatTiles<A, float, true>>
                                    : multiply<A, FloatTiles<A, float>>)(product);
}

/// Unpacks one span after another into the L1 cache, where all the tokens then meet it.
template <class A, class Tiles>
void multiply_unpacked(const Product& product, const Reader<A>& reader) {
  const Coding& coding = codings[product.coding];
  const TileSize<A>& largest = TileSizesFor<A, Tiles>::largest;
  const std::size_t prefetches = unpack_prefetches + largest.passes(product.tokens) * Tiles::prefetches;
  UnpackedBlock blocks[span_blocks];
  Tile<A> tile{};
  tile.panel = reinterpret_cast<const std::byte*>(blocks);
  tile.unpacked = true;
  Prefetcher<A> prefetcher{0, (coding.span_bytes / span_blocks + prefetches - 1) / prefetches};
  Product part = product;
  for (std::size_t row = 0; row < product.rows; row += panel_rows) {
    const std::byte* span = product.panels + row / panel_rows * product.panel_stride;
    for (std::size_t column = 0; column < product.columns; column += span_columns, span += coding.span_bytes) {
      const std::size_t left = (product.columns - column + block_columns - 1) / block_columns;
      const std::size_t count = left < span_blocks ? left : span_blocks;
      tile.columns = count * block_columns;
      tile.accumulate = column > 0;
      prefetcher.address = reinterpret_cast<std::uintptr_t>(span) + coding.span_bytes + prefetch_distance<A>;
      prefetcher.address = reader.unpack(span, count, blocks, prefetcher).address;
      part.inputs = product.inputs + column / block_columns * sizeof(InputBlock);
      largest.run(part, row, tile, prefetcher);
    }
  }
}

template <class A>
void multiply_streamed(const Product& product, const Reader<A>& reader) {
  const std::byte* inputs = TileSize<A>::input_of(product, 0);
  for (std::size_t row = 0; row < product.rows; row += panel_rows) {
    alignas(64) float sums[panel_rows] = {};
    reader.stream(product.panels + row / panel_rows * product.panel_stride, reinterpret_cast<const InputBlock*>(inputs),
                  (product.columns + block_columns - 1) / block_columns, product.read_once, sums);
    std::memcpy(product.out + row, sums,
                (product.rows - row < panel_rows ? product.rows - row : panel_rows) * sizeof(float));
  }
}

template <class A, class Wide = WideTiles<A>, class Narrow = NarrowTiles<A>>
void multiply_quantized(const Product& product) {
  const Coding& coding = codings[product.coding];
  const Reader<A>& reader = *reader_of<A>(product.coding);
  if (product.tokens == 1 && reader.stream != nullptr) return multiply_streamed<A>(product, reader);
  if (coding.bits == 8) return multiply<A, Wide>(product);
  if (coding.group < block_columns) {
    return (coding.zero <= 32 ? multiply_unpacked<A, NarrowTiles<A, true>>
                              : multiply_unpacked<A, NarrowTiles<A, true, false>>)(product, reader);
  }
  (reader.centred ? multiply_unpacked<A, Wide> : multiply_unpacked<A, Narrow>)(product, reader);
}

template <class A, class Unit>
void multiply_bytes_on_amx(const Product& product) {
  using Wide = AmxByteTiles<A, Unit, WideTiles<A>>;
  if (product.tokens < 2 * Wide::max_tokens) return multiply_quantized<A>(product);
  Unit::configure(Wide::shapes);
  multiply_quantized<A, Wide, AmxByteTiles<A, Unit, NarrowTiles<A>>>(product);
  Unit::release();
}

template <class A, class Unit>
void multiply_bf16_on_amx(const Product& product) {
  Unit::configure(AmxBf16Tiles<A, Unit>::shapes);
  multiply<A, AmxBf16Tiles<A, Unit>>(product);
  Unit::release();
}

}  // namespace gatefold::detail::simd
