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

/// The vector whose lane `i` is lane `(i & Kept) + Added` of `x`. With xsimd's `swizzle`, g++ would not choose the
/// fastest instruction.
template <class A, std::size_t Kept, std::size_t Added>
Floats<A> permute(Floats<A> x) {
  return [x]<std::size_t... Lane>(std::index_sequence<Lane...>) {
#if defined(__GNUC__) && (defined(__clang__) || __GNUC__ >= 12) && (defined(__x86_64__) || defined(__aarch64__))
    if constexpr (requires { x.data + x.data; })  // xsimd's emulated vectors are arrays
      return rounded<A>(__builtin_shufflevector(x.data, x.data, ((Lane & Kept) + Added)...));
#endif
    return Floats<A>(x.get((Lane & Kept) + Added)...);
  }(std::make_index_sequence<lanes<A>>());
}

/// Fills each group of four lanes with its own lane `Index`.
template <class A, std::size_t Index>
Floats<A> broadcast_near(Floats<A> x) {
  return permute<A, lanes<A> - 4, Index>(x);
}

/// Fills each group of four lanes with the group `Index`.
template <class A, std::size_t Index>
Floats<A> broadcast_group(Floats<A> x) {
  return permute<A, 3, 4 * Index>(x);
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

/// The first `Count` lanes, and minus infinity in the others.
template <class A, std::size_t Count>
Floats<A> only_first(Floats<A> x) {
  const Floats<A> lane = lane_numbers<A>(std::make_index_sequence<lanes<A>>());
  return Count >= lanes<A> ? x : xsimd::select(lane < static_cast<float>(Count), x, Floats<A>(minus_infinity));
}

/// `softmax_of_lanes` for the first two lanes, with one shuffle in place of each reduction.
template <class A>
Floats<A> softmax_of_two(Floats<A> x) {
  const Floats<A> powers = rounded<A>(exp<A>(x - xsimd::max(broadcast_near<A, 0>(x), broadcast_near<A, 1>(x))));
  return powers * (1.0F / (broadcast_near<A, 0>(powers) + broadcast_near<A, 1>(powers)));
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

/// An input of `channels * taps` columns, where column `channel * taps + tap` is that channel of the row `tap *
/// dilation`. The last of those rows lies apart from the `past` ones.
struct FixedInput {
  std::size_t channels;
  std::size_t taps = 1;
  std::size_t dilation = 1;
};

/// Adds one column of an f32 matrix of so many `Columns`, times `value`, to the sums of `Vectors` vectors of its rows.
template <class A, std::size_t Vectors, std::size_t Columns>
void add_column(const float* weights, Floats<A> value, Floats<A>* sums) {
#pragma GCC unroll 12
  for (std::size_t v = 0; v < Vectors; ++v) {
    const std::size_t row = v * lanes<A>;
    const float* w = weights + row / panel_rows * panel_rows * Columns + row % panel_rows;
    sums[v] = multiply_add<A>(Floats<A>::load_unaligned(w), value, sums[v]);
  }
}

/// Adds the products of some columns to the sums of `Vectors` vectors of an f32 matrix's rows: the even columns to
/// `even`, and the odd ones to `odd`. Either may be null, which leaves those out. Prefetching the weights gains
/// 2% on Zen 3 where they come from the L3 cache, and loses 5% where they come from L2.
template <class A, std::size_t Vectors, FixedInput In>
void add_columns(const float* panel, const float* past, const float* x, auto even, auto odd) {
  constexpr std::size_t columns = In.channels * In.taps;
  const auto add = [&](auto sums, const float* weights, const float* input) {
    if constexpr (!std::is_null_pointer_v<decltype(sums)>) add_column<A, Vectors, columns>(weights, *input, sums);
  };
  const auto add_channels = [&]<std::size_t Count>(std::size_t first) {
    const float* weights = panel + first * In.taps * panel_rows;
#pragma GCC unroll 32
    for (std::size_t column = 0; column < Count * In.taps; ++column) {
      const std::size_t tap = column % In.taps;
      const float* input = (tap + 1 == In.taps ? x : past + tap * In.dilation * In.channels) + first + column / In.taps;
      column % 2 == 0 ? add(even, weights + column * panel_rows, input)
                      : add(odd, weights + column * panel_rows, input);
    }
  };
  constexpr std::size_t unrolled = columns * Vectors <= 64 ? 16 : 8;
  constexpr std::size_t step = In.taps > 1 ? 2 : unrolled;  // even, so a column's turn is known
  constexpr std::size_t whole = In.channels / step * step;
#pragma GCC unroll 1
  for (std::size_t channel = 0; channel != whole; channel += step) add_channels.template operator()<step>(channel);
  if constexpr (whole != In.channels) add_channels.template operator()<In.channels - whole>(whole);
}

/// Up to 12 vectors of an f32 matrix's rows, from the one at `panel` on, times one input. It sums as `FloatTiles` does.
template <class A, std::size_t Vectors, FixedInput In>
void multiply_vectors(const float* panel, const float* past, const float* x, Floats<A>* out) {
  constexpr bool apart = In.channels * In.taps <= short_columns;
  Floats<A> even[Vectors];
  Floats<A> odd[Vectors];
#pragma GCC unroll 12
  for (std::size_t v = 0; v < Vectors; ++v) even[v] = odd[v] = 0.0F;
  if constexpr (apart && 2 * Vectors + 2 > Isa<A>::registers) {
    add_columns<A, Vectors, In>(panel, past, x, +even, nullptr);
    add_columns<A, Vectors, In>(panel, past, x, nullptr, +odd);
  } else {
    add_columns<A, Vectors, In>(panel, past, x, +even, apart ? odd : even);
  }
#pragma GCC unroll 12
  for (std::size_t v = 0; v < Vectors; ++v) out[v] = apart ? even[v] + odd[v] : even[v];
}

/// One column's input, in every lane.
template <class A, FixedInput In, std::size_t Column>
Floats<A> input_of(const float* past, const Floats<A>* x) {
  constexpr std::size_t channel = Column / In.taps;
  if constexpr (Column % In.taps + 1 == In.taps) {
    return broadcast_near<A, channel % 4>(broadcast_group<A, channel % lanes<A> / 4>(x[channel / lanes<A>]));
  } else {
    return past[Column % In.taps * In.dilation * In.channels + channel];
  }
}

/// `multiply_vectors` without a loop, and with `x` in registers. On Zen a value reaches all lanes in 4 cycles that way,
/// and in more than 10 through a store and a load, which a chain of tiny layers waits for.
template <class A, std::size_t Vectors, FixedInput In, std::size_t... Columns>
void multiply_unrolled(const float* panel, const float* past, const Floats<A>* x, Floats<A>* out,
                       std::index_sequence<Columns...> /*columns*/) {
  static_assert(sizeof...(Columns) <= short_columns);
  Floats<A> sums[2][Vectors];
#pragma GCC unroll 12
  for (std::size_t v = 0; v < Vectors; ++v) sums[0][v] = sums[1][v] = 0.0F;
  (add_column<A, Vectors, sizeof...(Columns)>(panel + Columns * panel_rows, input_of<A, In, Columns>(past, x),
                                              sums[Columns % 2]),
   ...);
#pragma GCC unroll 12
  for (std::size_t v = 0; v < Vectors; ++v) out[v] = sums[0][v] + sums[1][v];
}

/// As `multiply_vectors`, for any number.
template <class A, std::size_t Vectors, FixedInput In>
void multiply_in_groups(const float* panels, const float* past, const float* x, Floats<A>* out) {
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
  for (std::size_t at = 0; at < whole; at += group) multiply_vectors<A, group, In>(rows_of(at), past, x, out + at);
  if constexpr (whole != Vectors) multiply_vectors<A, Vectors - whole, In>(rows_of(whole), past, x, out + whole);
}

/// `Vectors` vectors of an f32 matrix's rows, times one input. The limits were tuned on Zen 3.
template <class A, std::size_t Vectors, FixedInput In>
void multiply_fixed(const float* panels, const float* past, const Floats<A>* x, Floats<A>* out) {
  constexpr std::size_t columns = In.channels * In.taps;
  if constexpr (In.channels <= 32 && Vectors <= 4 && columns <= 64) {
    multiply_unrolled<A, Vectors, In>(panels, past, x, out, std::make_index_sequence<columns>());
  } else {
    multiply_in_groups<A, Vectors, In>(panels, past, reinterpret_cast<const float*>(x), out);
  }
}

/// A panel of each of two f32 matrices, times an input for each, with the sums of `multiply_vectors`. It reads the two
/// side by side, so that one arrives from the L2 cache while the other waits for L3.
template <class A, std::size_t Columns>
[[gnu::noinline, gnu::flatten]] void multiply_two_panels(const float* first, const float* first_x, float* first_out,
                                                         const float* second, const float* second_x,
                                                         float* second_out) {
  constexpr std::size_t vectors = panel_rows / lanes<A>;
  constexpr std::size_t odd = Columns <= short_columns ? 1 : 0;
  Floats<A> sums[2][2][vectors];  // of each panel's even and odd columns
#pragma GCC unroll 8
  for (std::size_t v = 0; v < vectors; ++v) sums[0][0][v] = sums[0][1][v] = sums[1][0][v] = sums[1][1][v] = 0.0F;
  const auto add = [&](std::size_t column, std::size_t turn) {
    add_column<A, vectors, Columns>(first + column * panel_rows, first_x[column], sums[0][turn]);
    add_column<A, vectors, Columns>(second + column * panel_rows, second_x[column], sums[1][turn]);
  };
#pragma GCC unroll 1
  for (std::size_t column = 0; column + 1 < Columns; column += 2) {
    add(column, 0);
    add(column + 1, odd);
  }
  if constexpr (Columns % 2 != 0) add(Columns - 1, 0);
#pragma GCC unroll 8
  for (std::size_t v = 0; v < vectors; ++v) {
    (odd != 0 ? sums[0][0][v] + sums[0][1][v] : sums[0][0][v]).store_unaligned(first_out + v * lanes<A>);
    (odd != 0 ? sums[1][0][v] + sums[1][1][v] : sums[1][0][v]).store_unaligned(second_out + v * lanes<A>);
  }
}

}  // namespace gatefold::detail::simd
