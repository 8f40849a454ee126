// Rounding weights and inputs to q8.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../layout.hpp"
#include "vector.hpp"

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
Floats<A> hadamard_of_lanes(Floats<A> x) {
  static constexpr LaneSteps<A> steps;
#pragma GCC unroll 4
  for (std::size_t step = 0; step < LaneSteps<A>::count; ++step) {
    const auto partners = Batch<std::uint32_t, A>::load_unaligned(steps.partners[step]);
    x = multiply_add<A>(x, Floats<A>::load_unaligned(steps.signs[step]), xsimd::swizzle(x, partners));
  }
  return x;
}

/// An infinity or a NaN goes into the block's scale, so that it shows in the product.
template <class A>
void quantize(const float* row, std::size_t size, Q8Inputs* out) {
  constexpr std::size_t vectors = q8_block / lanes<A>;
  for (std::size_t start = 0; start < size; start += q8_block, ++out) {
    Floats<A> x[vectors];
#pragma GCC unroll 8
    for (std::size_t v = 0; v < vectors; ++v) {
      const std::size_t at = start + v * lanes<A>;
      x[v] = at < size ? load<A>(row + at, size - at) : Floats<A>(0.0F);
      x[v] = hadamard_of_lanes<A>(x[v] * Floats<A>::load_unaligned(q8_signs + v * lanes<A>));
    }
    hadamard(x);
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
    Ints<A> total(0);
#pragma GCC unroll 8
    for (std::size_t v = 0; v < vectors; ++v) {
      const Ints<A> rounded = xsimd::nearbyint_as_int(x[v] * inverse);
      Isa<A>::store_bytes(rounded, out->values + v * lanes<A>);
      total += rounded;
    }
    out->scale = bound * (1.0F / 127 / float{q8_block});
    out->offset = bound_bits < 0x7f800000 ? -128 * xsimd::reduce_add(total) : 0;
  }
}

/// Rounds `weights / scales` to the range of a signed byte.
template <class A>
Ints<A> to_levels(Floats<A> weights, Floats<A> inverses) {
  return xsimd::nearbyint_as_int(xsimd::min(xsimd::max(weights * inverses, Floats<A>(-128.0F)), Floats<A>(127.0F)));
}

/// One vector of rows of a block, `weights[column][row]`. Of several scales near the natural one it keeps, for each
/// row, that with the least squared error: the errors are as good as independent, so the best is well below their mean.
template <class A>
bool pack_rows(const float (&weights)[q8_block][panel_rows], std::size_t row, Q8Weights& out) {
  constexpr int candidates = 8;
  Floats<A> mixed[q8_block];
  for (std::size_t c = 0; c < q8_block; ++c) mixed[c] = Floats<A>::load_unaligned(weights[c] + row) * q8_signs[c];
  hadamard(mixed);

  Floats<A> extreme(0.0F);
  for (const Floats<A>& column : mixed) {
    const auto larger = xsimd::batch_bool_cast<float>(size_bits<A>(column) > size_bits<A>(extreme));
    extreme = xsimd::select(larger, column, extreme);
  }
  if (xsimd::any(size_bits<A>(extreme) > bits_of<A>(F16::largest * (128 - candidates)))) return false;

  Floats<A> best(0.0F);
  Floats<A> least(0x1p127F);
  for (int level = -128; level < candidates - 128; ++level) {
    F16 rounded[lanes<A>];
    Isa<A>::store_f16(extreme / static_cast<float>(level), rounded);
    const Floats<A> scales = Isa<A>::load_f16(rounded);
    const Floats<A> inverses = xsimd::select(scales == 0.0F, scales, 1.0F / scales);
    Floats<A> error(0.0F);
    for (const Floats<A>& column : mixed) {
      const Floats<A> miss = multiply_add<A>(xsimd::to_float(to_levels<A>(column, inverses)), scales, -column);
      error = multiply_add<A>(miss, miss, error);
    }
    best = xsimd::select(error < least, scales, best);
    least = xsimd::min(error, least);
  }

  Isa<A>::store_f16(best, out.scales + row);
  const Floats<A> inverses = xsimd::select(best == 0.0F, best, 1.0F / best);
  for (std::size_t quad = 0; quad < q8_block / 4; ++quad) {
    Ints<A> bytes(0);
    for (std::size_t c = 4; c-- > 0;) bytes = bytes << 8 | (to_levels<A>(mixed[4 * quad + c], inverses) + 128);
    xsimd::bitwise_cast<std::uint8_t>(bytes).store_unaligned(out.values[quad][row]);
  }
  return true;
}

template <class A>
bool pack_q8(const float* rows, std::size_t count, std::size_t columns, Q8Weights* panel) {
  for (std::size_t start = 0; start < columns; start += q8_block, ++panel) {
    const std::size_t width = columns - start < q8_block ? columns - start : q8_block;
    float weights[q8_block][panel_rows];
    if (count < panel_rows || width < q8_block) std::memset(weights, 0, sizeof weights);
    for (std::size_t r = 0; r < count; ++r) {
#pragma GCC unroll 8
      for (std::size_t c = 0; c < width; ++c) weights[c][r] = rows[r * columns + start + c];
    }
    for (std::size_t row = 0; row < panel_rows; row += lanes<A>) {
      if (!pack_rows<A>(weights, row, *panel)) return false;
    }
  }
  return true;
}

}  // namespace gatefold::detail::simd
