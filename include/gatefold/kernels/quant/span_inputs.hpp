// Rotates inputs, and rounds them to `InputSpan`s.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "quantize.hpp"
#include "span_coding.hpp"

namespace gatefold::detail::simd {

/// `partners`, for floats or integers.
template <class A, std::size_t Step, class Vector>
[[gnu::always_inline]] inline Vector partners_of(Vector x) {
  return xsimd::bitwise_cast<typename Vector::value_type>(partners<A, Step>(xsimd::bitwise_cast<float>(x)));
}

/// Gives each lane the result of `join` over the lanes of its half block.
template <class A, class Vector, class Join>
[[gnu::always_inline]] inline Vector over_half_block(Vector x, Join join) {
  x = join(x, partners_of<A, 0>(x));
  if constexpr (lanes<A> > 4) x = join(x, partners_of<A, 2>(x));
  if constexpr (lanes<A> > 8) x = join(x, partners_of<A, 3>(x));
  return x;
}

template <class A>
class InputRounding {
  static constexpr std::size_t vectors = block_columns / lanes<A>;
  using Span = Floats<A>[span_blocks][vectors];

  static void rotate(const float* row, std::size_t size, std::size_t blocks, Span& out) {
    for (std::size_t b = 0; b < blocks; ++b) {
      const Floats<A> gain(span_rotation.gains[blocks][b]);
      Floats<A> x[vectors];
#pragma GCC unroll 8
      for (std::size_t v = 0; v < vectors; ++v) {
        const std::size_t at = b * block_columns + v * lanes<A>;
        x[v] = at < size ? load<A>(row + at, size - at) : Floats<A>(0.0F);
        x[v] = hadamard_of_lanes<A>(x[v] * (gain * Floats<A>::load_unaligned(span_rotation.signs + at)));
      }
      hadamard(x);
#pragma GCC unroll 8
      for (std::size_t v = 0; v < vectors; ++v) out[b][v] = x[v];
    }
    if (blocks < span_blocks) return hadamard_of_blocks(out, blocks);
#pragma GCC unroll 1
    for (std::size_t v = 0; v < vectors; ++v) {  // the same, in registers
      Floats<A> x[span_blocks];
#pragma GCC unroll 8
      for (std::size_t b = 0; b < span_blocks; ++b) x[b] = out[b][v];
      hadamard(x);
#pragma GCC unroll 8
      for (std::size_t b = 0; b < span_blocks; ++b) out[b][v] = x[b];
    }
  }

  /// The bits of each value's size, or of its sum with its neighbour if that counts and is larger.
  [[gnu::always_inline]] static Ints<A> sizes(Floats<A> x, bool pairs) {
    return pairs ? xsimd::max(size_bits<A>(x), size_bits<A>(x + partners<A, 0>(x))) : size_bits<A>(x);
  }

  /// The least multipliers that keep each half block within its limits, for values of at most `range`.
  static Ints<A> multipliers_of(const Floats<A> (&x)[vectors]) {
    Floats<A> squares(0.0F);
    Ints<A> largest(0);
#pragma GCC unroll 8
    for (const Floats<A>& each : x) {
      squares = multiply_add<A>(each, each, squares);
      largest = xsimd::max(largest, sizes(each, true));
    }
    squares = over_half_block<A>(squares, [](Floats<A> a, Floats<A> b) { return a + b; });
    largest = over_half_block<A>(largest, [](Ints<A> a, Ints<A> b) { return xsimd::max(a, b); });
    constexpr float room = max_input_norm - 2;  // rounding 16 values adds at most 2
    return xsimd::to_int(xsimd::max(xsimd::sqrt(squares) * (1 / room), from_bits<A>(largest) * (1.0F / 127))) + 1;
  }

  /// Returns a vector whose lanes add up to the sum of the values.
  [[gnu::always_inline]] static Ints<A> write(Floats<A> (&x)[vectors], InputSpan::Block& block) {
    std::int32_t found[2][lanes<A>];
    if constexpr (Isa<A>::short_sums) {
      const Ints<A> multipliers = multipliers_of(x);
      multipliers.store_unaligned(found[0]);
      const Floats<A> inverses = 1.0F / xsimd::to_float(multipliers);
#pragma GCC unroll 8
      for (Floats<A>& each : x) each *= inverses;
    }
    Ints<A> sums(0);
#pragma GCC unroll 8
    for (std::size_t v = 0; v < vectors; ++v) {
      const Ints<A> rounded = xsimd::nearbyint_as_int(x[v]);
      Isa<A>::store_bytes(rounded, block.values + v * lanes<A>);
      sums += rounded;
    }
    if constexpr (Isa<A>::short_sums) {
      over_half_block<A>(sums, [](Ints<A> a, Ints<A> b) { return a + b; }).store_unaligned(found[1]);
      for (std::size_t half = 0; half < 2; ++half) {
        block.multipliers[half] = static_cast<std::int16_t>(found[0][2 * half]);
        block.offsets[half] = static_cast<std::uint16_t>(-128 * found[1][2 * half]);
      }
    }
    return sums;
  }

  /// What a span's largest input is scaled to. With multipliers it keeps them below 4096, so a span's sum fits 32 bits.
  static constexpr float range = Isa<A>::short_sums ? 160'000 : 127;

 public:
  /// An infinity or a NaN goes into the span's scale, so that it shows in the product.
  static void run(const float* row, std::size_t size, InputSpan* out) {
    for (std::size_t start = 0; start < size; start += span_columns, ++out) {
      const std::size_t left = (size - start + block_columns - 1) / block_columns;
      const std::size_t blocks = left < span_blocks ? left : span_blocks;
      Span x;
      rotate(row + start, size - start, blocks, x);

      Ints<A> largest = bits_of<A>(1e-25F);  // keeps the inverse finite
      for (std::size_t b = 0; b < blocks; ++b) {
#pragma GCC unroll 8
        for (const Floats<A>& each : x[b])
          largest = xsimd::max(largest, sizes(each, Isa<A>::limits_pairs && !Isa<A>::short_sums));
      }
      const std::int32_t bound_bits = xsimd::reduce_max(largest);
      float bound = 0;
      std::memcpy(&bound, &bound_bits, sizeof bound);
      const Floats<A> inverse(range / bound);
      Ints<A> total(0);
      for (std::size_t b = 0; b < blocks; ++b) {
        Floats<A> scaled[vectors];
#pragma GCC unroll 8
        for (std::size_t v = 0; v < vectors; ++v)
          scaled[v] = bound_bits < 0x7f800000 ? x[b][v] * inverse : Floats<A>(0.0F);
        total += write(scaled, out->blocks[b]);
      }
      out->scale = bound / range;
      out->offset = -128 * xsimd::reduce_add(total);
    }
  }
};

}  // namespace gatefold::detail::simd
