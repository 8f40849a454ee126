// Covers one panel and the tokens of a product with register tiles.
#pragma once

#include <cstddef>

#include "../table.hpp"
#include "tiles.hpp"

namespace gatefold::detail::simd {

/// A size of tile, and through `smaller` those that take the tokens it leaves.
template <class A>
struct TileSize {
  static constexpr std::size_t max_tokens = 16;

  std::size_t tokens;
  std::size_t least;  ///< the fewest tokens that it takes
  std::size_t rows;
  Prefetcher<A> (*run_tile)(const Tile<A>&, Prefetcher<A>);
  const TileSize* smaller;

  /// How often the tiles for `count` tokens run along a panel.
  [[nodiscard]] std::size_t passes(std::size_t count) const {
    std::size_t found = 0;
    for (const TileSize* size = this; count > 0; size = size->smaller) {
      for (; count >= size->least; count -= size->taken_of(count)) {
        for (std::size_t row = 0; row < panel_rows; row += size->rows) ++found;
      }
    }
    return found;
  }

  /// The tile's panel, whose first row is the product's `row`.
  [[gnu::noinline]] void run(const Product& product, std::size_t row, Tile<A>& tile, Prefetcher<A>& prefetcher) const {
    const std::byte* inputs[max_tokens];
    float padded[max_tokens][panel_rows];
    const std::size_t left = product.rows - row;
    const bool whole = left >= panel_rows;
    tile.inputs = inputs;
    tile.out_stride = whole ? product.out_stride : panel_rows;
    const TileSize* size = this;
    for (std::size_t token = 0; token < product.tokens; token += tile.tokens) {
      while (token + size->least > product.tokens) size = size->smaller;
      tile.tokens = size->taken_of(product.tokens - token);
      float* out = product.out + token * product.out_stride + row;
      for (std::size_t t = 0; t < tile.tokens; ++t) {
        inputs[t] = input_of(product, token + t);
        if (!whole && tile.accumulate) copy(out + t * product.out_stride, left, padded[t], panel_rows);
      }
      tile.out = whole ? out : padded[0];
      for (tile.first_row = 0; tile.first_row < panel_rows && tile.first_row < left; tile.first_row += size->rows) {
        prefetcher.address = size->run_tile(tile, prefetcher).address;
      }
      for (std::size_t t = 0; !whole && t < tile.tokens; ++t) copy(padded[t], left, out + t * product.out_stride, left);
    }
    tile.inputs = nullptr;
    tile.out = nullptr;
  }

  static const std::byte* input_of(const Product& product, std::size_t token) {
    return product.inputs +
           (product.row_indices != nullptr ? product.row_indices[token] : token) * product.input_stride;
  }

 private:
  [[nodiscard]] std::size_t taken_of(std::size_t count) const { return count < tokens ? count : tokens; }

  /// `count` values, and zeros up to `room`.
  static void copy(const float* from, std::size_t count, float* to, std::size_t room) {
    for (std::size_t at = 0; at < room; at += lanes<A>) {
      store<A>(at < count ? load<A>(from + at, count - at) : Floats<A>(0.0F), to + at, room - at);
    }
  }
};

template <class A, class Tiles, std::size_t Tokens = Tiles::max_tokens>
struct TileSizesFor {
  static_assert(Tokens <= TileSize<A>::max_tokens);

  static constexpr std::size_t vectors = [] {
    std::size_t count = panel_rows / lanes<A>;
    while (count * Tokens > Tiles::max_sums(Tokens)) count /= 2;
    return count;
  }();

  /// Tiles that name `least_tokens` can also run partly filled.
  static constexpr std::size_t least = [] {
    if constexpr (requires { Tiles::least_tokens; }) {
      return Tokens < Tiles::least_tokens ? Tokens : Tiles::least_tokens;
    } else {
      return Tokens;
    }
  }();

  static constexpr const TileSize<A>* smaller = [] {
    if constexpr (least == 1) {
      return nullptr;
    } else {
      return &TileSizesFor<A, Tiles, (least + 1) / 2>::largest;
    }
  }();

  static constexpr TileSize<A> largest{Tokens, least, vectors* lanes<A>, Tiles::template run<Tokens, vectors>, smaller};
};

}  // namespace gatefold::detail::simd
