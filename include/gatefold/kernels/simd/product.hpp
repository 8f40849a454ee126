// A matrix product on one thread: covers panels and tokens with register tiles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../table.hpp"
#include "tiles.hpp"

namespace gatefold::detail::simd {

/// The tile of `Tokens` tokens, and through `Smaller` those that take the tokens it leaves.
template <class A, class Tiles, std::size_t Tokens = Tiles::max_tokens>
struct Cover {
  using Smaller = Cover<A, Tiles, (Tokens > 2 ? (Tokens + 1) / 2 : 1)>;

  static constexpr std::size_t vectors = [] {
    std::size_t count = panel_rows / lanes<A>;
    while (count * Tokens > Tiles::max_sums) count /= 2;
    return count;
  }();

  /// How often the tiles for `tokens` tokens run along a panel.
  static std::size_t passes(std::size_t tokens) {
    const std::size_t own = tokens / Tokens * (panel_rows / (vectors * lanes<A>));
    if constexpr (Tokens > 1) return own + Smaller::passes(tokens % Tokens);
    return own;
  }

  /// The `rows` rows of the tile's panel that start at `row`, for the tokens from `token` on.
  static void run(const Product& product, std::size_t row, std::size_t rows, std::size_t token, Tile& tile) {
    for (; token + Tokens <= product.tokens; token += Tokens) {
      const std::byte* inputs[Tokens];
      for (std::size_t t = 0; t < Tokens; ++t) {
        inputs[t] =
            product.inputs + (product.picks != nullptr ? product.picks[token + t] : token + t) * product.input_stride;
      }
      float* out = product.out + token * product.out_stride + row;
      float padded[Tokens][panel_rows];
      Tile own = tile;
      own.inputs = inputs;
      own.out = rows == panel_rows ? out : padded[0];
      own.out_stride = rows == panel_rows ? product.out_stride : panel_rows;
      for (own.first_row = 0; own.first_row < rows; own.first_row += vectors * lanes<A>) {
        own.ahead = Tiles::template run<Tokens, vectors>(own);
      }
      tile.ahead = own.ahead;
      for (std::size_t t = 0; rows < panel_rows && t < Tokens; ++t) {
        std::memcpy(out + t * product.out_stride, padded[t], rows * sizeof(float));
      }
    }
    if constexpr (Tokens > 1) Smaller::run(product, row, rows, token, tile);
  }
};

template <class A, class Tiles>
void multiply(const Product& product) {
  // How far a single pass reads ahead of itself. Tuned for decoding from main memory on Skylake-SP.
  constexpr std::size_t distance = 4096;

  const std::size_t passes = Cover<A, Tiles>::passes(product.tokens);
  if (passes == 0) return;
  Tile tile{};
  tile.panel = product.panels;
  tile.columns = product.columns;
  tile.accumulate = product.accumulate;
  tile.ahead_step = (cache_line + passes - 1) / passes;
  for (std::size_t row = 0; row < product.rows; row += panel_rows, tile.panel += product.panel_stride) {
    const std::size_t left = product.rows - row;
    // Several passes share the fetching of the next panel, so that memory is busy all the time and no pass waits.
    tile.ahead = reinterpret_cast<std::uintptr_t>(tile.panel) + (passes == 1 ? distance : product.panel_stride);
    if (passes > 1 && left <= panel_rows && product.next != nullptr) {
      tile.ahead = reinterpret_cast<std::uintptr_t>(product.next);
    }
    Cover<A, Tiles>::run(product, row, left < panel_rows ? left : panel_rows, 0, tile);
  }
}

}  // namespace gatefold::detail::simd
