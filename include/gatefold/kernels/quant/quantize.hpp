// Rounding inputs to bytes, and weights to our own formats.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../isa/vector.hpp"
#include "../layout.hpp"

namespace gatefold::detail::simd {

/// The bits of |x|. As integers they order like the sizes, and a NaN above all.
template <class A>
Ints<A> size_bits(Floats<A> x) {
  return bits_of<A>(x) & 0x7fffffff;
}

/// The steps of `hadamard` between the lanes of one vector.
template <class A>
struct LaneSteps {
  static constexpr auto count = static_cast<std::size_t>(std::countr_zero(lanes<A>));
  std::uint32_t partners[count][lanes<A>]{};
  float signs[count][lanes<A>]{};

  constexpr LaneSteps() {
    for (std::size_t step = 0; step < count; ++step) {
      for (std::uint32_t lane = 0; lane < lanes<A>; ++lane) {
        partners[step][lane] = lane ^ 1U << step;
        signs[step][lane] = (lane >> step & 1U) == 0 ? 1.0F : -1.0F;
      }
    }
  }
};

template <class A>
inline constexpr LaneSteps<A> lane_steps;

/// Each lane gets the value of the one whose index differs in bit `Step`.
template <class A, std::size_t Step>
[[gnu::always_inline]] inline Floats<A> partners(Floats<A> x) {
  if constexpr (requires { Isa<A>::template partners<Step>(x); })
    return Isa<A>::template partners<Step>(x);
  else
    return xsimd::swizzle(x, Batch<std::uint32_t, A>::load_unaligned(lane_steps<A>.partners[Step]));
}

template <class A, std::size_t Step = 0>
[[gnu::always_inline]] inline Floats<A> hadamard_of_lanes(Floats<A> x) {
  if constexpr (Step == LaneSteps<A>::count) {
    return x;
  } else {
    const auto signs = Floats<A>::load_unaligned(lane_steps<A>.signs[Step]);
    return hadamard_of_lanes<A, Step + 1>(multiply_add<A>(x, signs, partners<A, Step>(x)));
  }
}

/// An infinity or a NaN goes into the block's scale, so that it shows in the product.
template <class A>
void quantize(const float* row, std::size_t size, bool rotated, InputBlock* out) {
  constexpr std::size_t vectors = block_columns / lanes<A>;
  for (std::size_t start = 0; start < size; start += block_columns, ++out) {
    Floats<A> x[vectors];
#pragma GCC unroll 8
    for (std::size_t v = 0; v < vectors; ++v) {
      const std::size_t at = start + v * lanes<A>;
      x[v] = at < size ? load<A>(row + at, size - at) : Floats<A>(0.0F);
      if (rotated) x[v] = hadamard_of_lanes<A>(x[v] * Floats<A>::load_unaligned(rotation_signs + v * lanes<A>));
    }
    if (rotated) hadamard(x);
    Ints<A> largest = bits_of<A>(1e-30F);  // keeps the inverse finite
#pragma GCC unroll 8
    for (std::size_t v = 0; v < vectors; ++v) {
      const auto neighbours = xsimd::bitwise_cast<float>(xsimd::bitwise_cast<std::uint64_t>(x[v]) >> 32);
      largest = xsimd::max(largest, xsimd::max(size_bits<A>(x[v]), size_bits<A>(x[v] + neighbours)));
    }
    const std::int32_t bound_bits = xsimd::reduce_max(largest);
    float bound = 0;
    std::memcpy(&bound, &bound_bits, sizeof bound);
    const Floats<A> inverse(127.0F / bound);
    Ints<A> halves(0);  // the first half's sum in the low 16 bits, and the second's above
#pragma GCC unroll 8
    for (std::size_t v = 0; v < vectors; ++v) {
      const Ints<A> rounded = xsimd::nearbyint_as_int(x[v] * inverse);
      Isa<A>::store_bytes(rounded, out->values + v * lanes<A>);
      halves += 2 * v < vectors ? rounded : rounded << 16;
    }
    const std::int32_t both = bound_bits < 0x7f800000 ? xsimd::reduce_add(halves) : 0;
    const std::int32_t first = static_cast<std::int16_t>(both);
    const std::int32_t second = (both - first) >> 16;
    const float scale = bound * (rotated ? 1.0F / 127 / float{block_columns} : 1.0F / 127);
    out->scale = scale;
    out->offset = -128 * (first + second);
    out->totals[0] = scale * static_cast<float>(first);
    out->totals[1] = scale * static_cast<float>(second);
    out->totals[2] = scale * static_cast<float>(first + second);
  }
}

/// Rounds `weights / scales` to the levels from `-zero` to `zero - 1`.
template <class A>
Ints<A> to_levels(Floats<A> weights, Floats<A> inverses, float zero) {
  return xsimd::nearbyint_as_int(xsimd::min(xsimd::max(weights * inverses, Floats<A>(-zero)), Floats<A>(zero - 1)));
}

template <class A>
Floats<A> inverse_or_zero(Floats<A> x) {
  return xsimd::select(xsimd::abs(x) < 1e-30F, Floats<A>(0.0F), 1.0F / x);
}

/// For each row, the best of several scales: each puts the largest weight near the lowest level, and is then fitted to
/// the levels that it gives. Their errors are as good as independent, so the least is well below their mean.
template <class A>
Floats<A> best_scales(const Floats<A> (&mixed)[block_columns], Floats<A> extreme, float zero) {
  constexpr int candidates = 8;
  // Clipping the largest weight pays only where the levels are few.
  const float step = zero < 16 ? 0.3F : 0.6F;
  const float furthest = zero + (zero < 16 ? 1.0F : 0.4F);
  Floats<A> best(0.0F);
  Floats<A> least(0x1p127F);
  for (int candidate = 0; candidate < candidates; ++candidate) {
    const Floats<A> scales = extreme / (step * static_cast<float>(candidate) - furthest);
    const Floats<A> inverses = inverse_or_zero<A>(scales);
    Floats<A> error(0.0F);
    Floats<A> slope(0.0F);
    Floats<A> squares(1e-6F);
    for (const Floats<A>& column : mixed) {
      const Floats<A> level = xsimd::to_float(to_levels<A>(column, inverses, zero));
      const Floats<A> miss = multiply_add<A>(level, scales, -column);
      error = multiply_add<A>(miss, miss, error);
      slope = multiply_add<A>(miss, level, slope);
      squares = multiply_add<A>(level, level, squares);
    }
    const Floats<A> shift = slope / squares;
    error -= shift * slope;
    best = xsimd::select(error < least, scales - shift, best);
    least = xsimd::min(error, least);
  }
  return best;
}

/// One vector of rows of a block, `weights[column][row]`.
template <class A>
bool pack_rows(const Coding& coding, const float (&weights)[block_columns][panel_rows], std::size_t row,
               std::byte* block) {
  Floats<A> mixed[block_columns];
  for (std::size_t c = 0; c < block_columns; ++c)
    mixed[c] = Floats<A>::load_unaligned(weights[c] + row) * rotation_signs[c];
  hadamard(mixed);

  const auto zero = static_cast<float>(coding.zero);
  Floats<A> extreme(0.0F);
  for (const Floats<A>& column : mixed) {
    const auto larger = xsimd::batch_bool_cast<float>(size_bits<A>(column) > size_bits<A>(extreme));
    extreme = xsimd::select(larger, column, extreme);
  }
  if (xsimd::any(size_bits<A>(extreme) > bits_of<A>(F16::largest * 0.75F * zero))) return false;

  F16* scales = reinterpret_cast<F16*>(block) + row;
  Isa<A>::store_f16(best_scales<A>(mixed, extreme, zero), scales);
  const Floats<A> inverses = inverse_or_zero<A>(Isa<A>::load_f16(scales));
  const auto low = static_cast<int>(coding.low_bits);
  const int high = static_cast<int>(coding.bits) - low;
  Ints<A> words[block_quads + 1];
  for (Ints<A>& word : words) word = 0;
  for (int c = 0; c < int{block_columns}; ++c) {
    const Ints<A> level = to_levels<A>(mixed[c], inverses, zero) + coding.zero;
    words[c / 4 * low / 8] |= (level & ((1 << low) - 1)) << (c / 4 * low % 8 + c % 4 * 8);
    words[low + c / 4 * high / 8] |= level >> low << (c / 4 * high % 8 + c % 4 * 8);
  }
  for (std::size_t word = 0; word < coding.bits; ++word) {
    store_bits<A>(words[word], block + coding.planes_offset + 4 * (word * panel_rows + row));
  }
  return true;
}

template <class A>
bool pack(const Coding& coding, const float* rows, std::size_t count, std::size_t columns, std::byte* panel) {
  for (std::size_t start = 0; start < columns; start += block_columns, panel += coding.block_bytes) {
    const std::size_t width = columns - start < block_columns ? columns - start : block_columns;
    float weights[block_columns][panel_rows];
    if (count < panel_rows || width < block_columns) std::memset(weights, 0, sizeof weights);
    for (std::size_t r = 0; r < count; ++r) {
#pragma GCC unroll 8
      for (std::size_t c = 0; c < width; ++c) weights[c][r] = rows[r * columns + start + c];
    }
    for (std::size_t row = 0; row < panel_rows; row += lanes<A>) {
      if (!pack_rows<A>(coding, weights, row, panel)) return false;
    }
  }
  return true;
}

}  // namespace gatefold::detail::simd
