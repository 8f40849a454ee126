// Kernels whose sizes are known while compiling. They give the bits of the table's kernels on the same arithmetic.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "../core/finite.hpp"
#include "isa/vector.hpp"
#include "layout.hpp"

namespace gatefold::detail::simd {

/// `Count` values, at most a vector of them, followed by zeros. Nothing goes through memory in pieces, which would
/// stall the load that follows.
template <class A, std::size_t Count>
Floats<A> load_first(const float* at) {
  if constexpr (Count >= lanes<A>) {
    return Floats<A>::load_unaligned(at);
  } else if constexpr (Count == 4 && requires { Isa<A>::load_four(at); }) {
    return Isa<A>::load_four(at);
  } else {
    return [at]<std::size_t... Lane>(std::index_sequence<Lane...>) {
      return Floats<A>((Lane < Count ? at[Lane] : 0.0F)...);
    }(std::make_index_sequence<lanes<A>>());
  }
}

template <class A, std::size_t Count>
void store_first(Floats<A> values, float* at) {
  if constexpr (Count >= lanes<A>) {
    values.store_unaligned(at);
  } else {
    std::memcpy(at, &values, Count * sizeof(float));
  }
}

/// The lanes from `First` on, of two vectors that follow each other.
template <class A, std::size_t First, std::size_t... Lane>
Floats<A> lanes_from(Floats<A> low, Floats<A> high, std::index_sequence<Lane...> /*lanes*/) {
  using Indices = xsimd::batch_constant<std::uint32_t, typename ArchOf<A>::type, (First + Lane)...>;
  return xsimd::shuffle(low, high, Indices());
}

/// 0 in place of each value that is nearer to 0 than `least`. No CPU is slow to compare subnormal values.
template <class A>
Floats<A> flush_below(Floats<A> x, float least) {
  return xsimd::bitwise_andnot(x, xsimd::bitwise_cast(xsimd::abs(x) < least));
}

/// A true division, under -ffast-math too.
template <class A>
Floats<A> quotient(Floats<A> a, Floats<A> b) {
  return a / b;
}

template <class A, std::size_t... Lane>
Floats<A> lane_numbers(std::index_sequence<Lane...> /*lanes*/) {
  return Floats<A>(static_cast<float>(Lane)...);
}

/// The first `Count` lanes, and minus infinity in the others.
template <class A, std::size_t Count>
Floats<A> only_first(Floats<A> x) {
  const Floats<A> lane = lane_numbers<A>(std::make_index_sequence<lanes<A>>());
  return Count >= lanes<A> ? x : xsimd::select(lane < static_cast<float>(Count), x, Floats<A>(minus_infinity));
}

/// Writes the `K` largest of `Count` scores and their indices, largest first, with no branch that depends on their
/// order. Returns false if one of those is tied, or if a score is not finite.
template <class A, std::size_t Count, std::size_t K>
bool select_distinct(const Floats<A>* scores, std::uint32_t* indices, float* values) {
  constexpr std::size_t vectors = (Count + lanes<A> - 1) / lanes<A>;
  constexpr std::size_t in_last = Count - (vectors - 1) * lanes<A>;
  Floats<A> left[vectors];
  std::size_t finite = 0;
  for (std::size_t v = 0; v < vectors; ++v) {
    left[v] = v + 1 == vectors ? only_first<A, in_last>(scores[v]) : scores[v];
    finite += static_cast<std::size_t>(std::popcount((xsimd::abs(left[v]) < -minus_infinity).mask()));
  }
  if (finite != Count) return false;
#pragma GCC unroll 4
  for (std::size_t slot = 0; slot < K; ++slot) {
    Floats<A> largest = left[0];
    for (std::size_t v = 1; v < vectors; ++v) largest = xsimd::max(largest, left[v]);
    largest = Isa<A>::largest(largest);
    int found = 0;
    std::size_t index = 0;
    for (std::size_t v = 0; v < vectors; ++v) {
      const auto equal = left[v] == largest;
      found += std::popcount(equal.mask());
      if (vectors == 1 || equal.mask() != 0)
        index = v * lanes<A> + static_cast<std::size_t>(std::countr_zero(equal.mask()));
      left[v] = xsimd::select(equal, Floats<A>(minus_infinity), left[v]);
    }
    if (found != 1) return false;
    indices[slot] = static_cast<std::uint32_t>(index);
    values[slot] = reinterpret_cast<const float*>(scores)[index];
  }
  return true;
}

/// An input of `channels * taps` columns, where column `channel * taps + tap` is `x[channel + tap * stride]`.
struct FixedInput {
  std::size_t channels;
  std::size_t taps = 1;
  std::size_t stride = 0;
};

/// Adds the products of some columns to the sums of `Vectors` vectors of an f32 matrix's rows: the even columns to
/// `even`, and the odd ones to `odd`. Either may be null, which leaves those out. Prefetching the weights gains
/// 2% on Zen 3 where they come from the L3 cache, and loses 5% where they come from L2.
template <class A, std::size_t Vectors, FixedInput In>
void add_columns(const float* panel, const float* x, auto even, auto odd) {
  constexpr std::size_t columns = In.channels * In.taps;
  const auto add = [&](auto sums, const float* weights, const float* input) {
    if constexpr (!std::is_null_pointer_v<decltype(sums)>) {
      const Floats<A> value(*input);
#pragma GCC unroll 12
      for (std::size_t v = 0; v < Vectors; ++v) {
        const std::size_t row = v * lanes<A>;
        const float* w = weights + row / panel_rows * panel_rows * columns + row % panel_rows;
        sums[v] = multiply_add<A>(Floats<A>::load_unaligned(w), value, sums[v]);
      }
    }
  };
  const auto add_channels = [&]<std::size_t Count>(const float* weights, const float* channels) {
#pragma GCC unroll 32
    for (std::size_t column = 0; column < Count * In.taps; ++column) {
      const float* input = channels + column / In.taps + column % In.taps * In.stride;
      column % 2 == 0 ? add(even, weights + column * panel_rows, input)
                      : add(odd, weights + column * panel_rows, input);
    }
  };
  constexpr std::size_t unrolled = columns * Vectors <= 64 ? 16 : 8;
  constexpr std::size_t step = In.taps > 1 ? 2 : unrolled;  // even, so a column's turn is known
  constexpr std::size_t whole = In.channels / step * step;
#pragma GCC unroll 1
  for (std::size_t channel = 0; channel != whole; channel += step)
    add_channels.template operator()<step>(panel + channel * In.taps * panel_rows, x + channel);
  if constexpr (whole != In.channels)
    add_channels.template operator()<In.channels - whole>(panel + whole * In.taps * panel_rows, x + whole);
}

/// Up to 12 vectors of an f32 matrix's rows, from the one at `panel` on, times one input. It sums as `FloatTiles` does.
template <class A, std::size_t Vectors, FixedInput In>
void multiply_vectors(const float* panel, const float* x, Floats<A>* out) {
  constexpr bool apart = In.channels * In.taps <= short_columns;
  Floats<A> even[Vectors];
  Floats<A> odd[Vectors];
#pragma GCC unroll 12
  for (std::size_t v = 0; v < Vectors; ++v) even[v] = odd[v] = 0.0F;
  if constexpr (apart && 2 * Vectors + 2 > Isa<A>::registers) {
    add_columns<A, Vectors, In>(panel, x, +even, nullptr);
    add_columns<A, Vectors, In>(panel, x, nullptr, +odd);
  } else {
    add_columns<A, Vectors, In>(panel, x, +even, apart ? odd : even);
  }
#pragma GCC unroll 12
  for (std::size_t v = 0; v < Vectors; ++v) out[v] = apart ? even[v] + odd[v] : even[v];
}

/// The same for any number.
template <class A, std::size_t Vectors, FixedInput In>
void multiply_fixed(const float* panels, const float* x, Floats<A>* out) {
#ifdef __GNUC__
  __asm__("" : "+r"(x));  // so that g++ broadcasts each input with a load, and not with two shuffles
#endif
  constexpr std::size_t group = Vectors <= 12 ? Vectors : 4;
  constexpr std::size_t whole = Vectors / group * group;
  const auto rows_of = [panels](std::size_t vector) {
    const std::size_t row = vector * lanes<A>;
    return panels + row / panel_rows * panel_rows * In.channels * In.taps + row % panel_rows;
  };
#pragma GCC unroll 1
  for (std::size_t at = 0; at < whole; at += group) multiply_vectors<A, group, In>(rows_of(at), x, out + at);
  if constexpr (whole != Vectors) multiply_vectors<A, Vectors - whole, In>(rows_of(whole), x, out + whole);
}

}  // namespace gatefold::detail::simd
