// The recurrence of the gated delta rule and of Mamba-2, one token after the other.
//
// The usual chunked form trades this loop for matrix products, but then a token's bits depend on where its chunk
// begins. The loop takes four operations for each value of the state, which is a tenth of such a layer's time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../isa/vector.hpp"
#include "../layout.hpp"
#include "../table.hpp"

namespace gatefold::detail::simd {

/// Two vectors of a state's columns, which never meet the others. With four sums in flight, both multipliers are busy.
template <class A, bool Delta>
class ScanColumns {
 public:
  ScanColumns(const ScanTile& tile, std::size_t first) : tile_(tile), first_(first) {}

  void run() const {
    Floats<A> recalled[2] = {0.0F, 0.0F};  // Sᵀk, for the next token's key
    if constexpr (Delta) recall(recalled);
    for (std::size_t token = 0; token < tile_.tokens; ++token) step(token, recalled);
  }

 private:
  void recall(Floats<A> (&recalled)[2]) const {
    const float* state = tile_.state + first_;
    for (std::size_t row = 0; row < tile_.key_width; ++row, state += panel_rows) {
      const Floats<A> key(tile_.keys[row]);
      recalled[0] = multiply_add<A>(Floats<A>::load_aligned(state), key, recalled[0]);
      recalled[1] = multiply_add<A>(Floats<A>::load_aligned(state + lanes<A>), key, recalled[1]);
    }
  }

  /// The columns that are left from a vector on.
  [[nodiscard]] std::size_t left(std::size_t vector) const {
    const std::size_t column = first_ + vector * lanes<A>;
    return column < tile_.columns ? tile_.columns - column : 0;
  }

  /// One sweep over the state writes the token into it, reads the token's result, and recalls for the next token.
  [[gnu::always_inline]] void step(std::size_t token, Floats<A> (&recalled)[2]) const {
    const Floats<A> decay(tile_.decays[token * tile_.gate_stride]);
    const float strength = tile_.strengths[token * tile_.gate_stride];
    const std::size_t at = token * tile_.value_stride + first_;
    Floats<A> written[2];
    Floats<A> results[2];
#pragma GCC unroll 2
    for (std::size_t v = 0; v < 2; ++v) {
      written[v] = left(v) != 0 ? load<A>(tile_.values + at + v * lanes<A>, left(v)) : Floats<A>(0.0F);
      if constexpr (Delta) written[v] = multiply_add<A>(-decay, recalled[v], written[v]);
      written[v] *= strength;
      results[v] = recalled[v] = 0.0F;
    }
    const float* queries = tile_.queries + token * tile_.key_stride;
    const float* keys = tile_.keys + token * tile_.key_stride;
    const float* next_keys = token + 1 < tile_.tokens ? keys + tile_.key_stride : keys;
    fetch_ahead(queries, keys, at);
    // A lone token waits for memory, so it starts on the next panel.
    Prefetcher<A> later{reinterpret_cast<std::uintptr_t>(tile_.state + first_), panel_rows * sizeof(float)};
    if (tile_.tokens == 1) later.address += tile_.key_width * later.step;
    float* state = tile_.state + first_;
    for (std::size_t row = 0, rows = tile_.key_width; row < rows; ++row, state += panel_rows) {
      const Floats<A> key(keys[row]);
      const Floats<A> query(queries[row]);
      const Floats<A> next_key(next_keys[row]);
      later.next();
#pragma GCC unroll 2
      for (std::size_t v = 0; v < 2; ++v) {
        const Floats<A> s = multiply_add<A>(Floats<A>::load_aligned(state + v * lanes<A>), decay, key * written[v]);
        s.store_aligned(state + v * lanes<A>);
        results[v] = multiply_add<A>(s, query, results[v]);
        if constexpr (Delta) recalled[v] = multiply_add<A>(s, next_key, recalled[v]);
      }
    }
#pragma GCC unroll 2
    for (std::size_t v = 0; v < 2; ++v) {
      if (left(v) != 0) store<A>(results[v], tile_.out + at + v * lanes<A>, left(v));
    }
  }

  /// Rows lie too far apart for the CPU's own prefetcher.
  [[gnu::always_inline]] void fetch_ahead(const float* queries, const float* keys, std::size_t at) const {
    const auto fetch = [](const float* row, std::size_t stride, std::size_t count) {
      Prefetcher<A> lines{reinterpret_cast<std::uintptr_t>(row) + 2 * stride * sizeof(float), cache_line};
      for (std::size_t done = 0; done < count * sizeof(float); done += cache_line) lines.next();
    };
    fetch(queries, tile_.key_stride, tile_.key_width);
    fetch(keys, tile_.key_stride, tile_.key_width);
    fetch(tile_.values + at, tile_.value_stride, 2 * lanes<A>);
  }

  const ScanTile& tile_;
  std::size_t first_;
};

template <class A>
void scan(const ScanTile& tile) {
  for (std::size_t first = 0; first < tile.columns; first += 2 * lanes<A>) {
    tile.delta ? ScanColumns<A, true>(tile, first).run() : ScanColumns<A, false>(tile, first).run();
  }
}

}  // namespace gatefold::detail::simd
