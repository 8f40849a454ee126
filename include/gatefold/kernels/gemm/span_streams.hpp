// A product of spans with one token or two, whose cost is that of reading the weights.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../table.hpp"
#include "span_tiles.hpp"
#include "tile_sizes.hpp"

namespace gatefold::detail::simd {

/// Reads the stored codes straight into the sums. It takes a block from each of some distant panels in turn, since a
/// core keeps more loads from memory under way for several streams than for one.
template <class A, std::size_t Index, std::size_t Tokens>
class SpanStreams {
  using Tiles = SpanTiles<A, Index, Tokens>;
  static constexpr SpanCoding coding = span_codings[Index];

  /// On Zen 3, four streams left to the hardware's prefetcher decode 10 to 30% faster than one that we prefetch. On Zen
  /// 5, which has AVX-512, that one is the fastest.
  static constexpr std::size_t max_streams = lanes<A> == 16 ? 1 : 4;

  /// For the panels that begin at `rows`.
  template <bool Once>
  static void run_panels(const Product& product, const std::size_t* rows, std::size_t count) {
    constexpr std::size_t distance = Once ? read_once_distance : prefetch_distance<A>;
    constexpr std::size_t lead = max_streams == 1 ? distance : 0;
    const std::size_t streams = max_streams == 1 ? 1 : count;  // a constant lets the sums stay in registers
    const InputSpan* inputs[Tokens];
    for (std::size_t t = 0; t < Tokens; ++t)
      inputs[t] = reinterpret_cast<const InputSpan*>(TileSize<A>::input_of(product, t));
    const std::byte* places[max_streams];
    for (std::size_t s = 0; s < streams; ++s) places[s] = product.panels + rows[s] / panel_rows * product.panel_stride;
    alignas(64) float sums[max_streams][Tokens][panel_rows];
    alignas(64) float scales[max_streams][panel_rows];

    const std::size_t blocks = (product.columns + block_columns - 1) / block_columns;
    for (std::size_t first = 0; first < blocks; first += span_blocks) {
      typename Tiles::Spans spans;
      for (std::size_t t = 0; t < Tokens; ++t) spans[t] = inputs[t] + first / span_blocks;
      typename Tiles::Dots dots[max_streams][Tiles::passes];
      typename Tiles::Blocks values;
      for (std::size_t s = 0; s < streams; ++s) {
        if constexpr (lead != 0)
          Prefetcher<A>{reinterpret_cast<std::uintptr_t>(places[s]) + lead, 0}.template next<Once>();
        read_scales<A>(places[s], scales[s]);
        places[s] += SpanCoding::scales_bytes;
        for (auto& each : dots[s]) Tiles::begin(spans, values, each);
      }
      for (std::size_t b = first; b < first + span_blocks && b < blocks; ++b) {
        for (std::size_t s = 0; s < streams; places[s++] += coding.block_bytes) {
#pragma GCC unroll 1
          for (std::size_t pass = 0; pass < Tiles::passes; ++pass)
            Tiles::template add<lead, Once>(places[s] + 4 * pass * Tiles::rows, values, dots[s][pass]);
        }
        for (const InputSpan::Block*& block : values) ++block;
      }
      for (std::size_t s = 0; s < streams; ++s) {
        SpanTile<A> tile{};
        tile.scales = scales[s];
        tile.before = first == 0 ? nullptr : sums[s][0];
        tile.after = sums[s][0];
        tile.after_stride = panel_rows;
        for (std::size_t pass = 0; pass < Tiles::passes; ++pass)
          Tiles::finish(tile, 0, pass * Tiles::rows, spans, dots[s][pass]);
      }
    }
    for (std::size_t s = 0; s < streams; ++s) write_panel<A>(product, rows[s], sums[s]);
  }

 public:
  static void run(const Product& product) {
    const std::size_t panels = (product.rows + panel_rows - 1) / panel_rows;
    const std::size_t apart = (panels + max_streams - 1) / max_streams;
    for (std::size_t first = 0; first < apart; ++first) {
      std::size_t rows[max_streams];
      std::size_t streams = 0;
      for (std::size_t panel = first; panel < panels; panel += apart) rows[streams++] = panel * panel_rows;
      (product.read_once ? run_panels<has_read_once<A>> : run_panels<false>)(product, rows, streams);
    }
  }
};

}  // namespace gatefold::detail::simd
