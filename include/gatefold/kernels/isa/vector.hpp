// Functions of one vector that the kernels share, over the primitives of every instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numbers>
#include <utility>

#include "avx2.hpp"
#include "avx512.hpp"
#include "neon.hpp"
#include "portable.hpp"

namespace gatefold::detail::simd {

/// See `Kernels::arithmetic`. Sums depend on the lanes, and all else on whether the compiler can fuse a multiply-add.
template <class A>
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
constexpr std::uint8_t arithmetic = 2 * lanes<A> + 1;
#else
constexpr std::uint8_t arithmetic = 2 * lanes<A>;
#endif

/// The same value, rounded here: the compiler fuses or regroups nothing across this point, however much it inlines.
template <class A>
Floats<A> rounded(Floats<A> values) {
#if defined(__GNUC__) && defined(__x86_64__)
  __asm__("" : "+v"(values.data));
#elif defined(__GNUC__) && defined(__aarch64__)
  __asm__("" : "+w"(values.data));
#endif
  return values;
}

template <class A, std::size_t... Lane>
inline Floats<A> lane_numbers(std::index_sequence<Lane...> /*lanes*/) {
  return Floats<A>(static_cast<float>(Lane)...);
}

/// Loads a vector, or the `left` values that remain if they are fewer, followed by `fill`.
template <class A>
inline Floats<A> load(const float* at, std::size_t left, float fill = 0) {
  if (left >= lanes<A>) [[likely]] {
    return Floats<A>::load_unaligned(at);
  }
  return Isa<A>::load_part(at, left, fill);
}

/// Stores a vector, or its first `left` values if they are fewer.
template <class A>
inline void store(Floats<A> values, float* at, std::size_t left) {
  if (left >= lanes<A>) [[likely]] {
    values.store_unaligned(at);
    return;
  }
  Isa<A>::store_part(values, at, left);
}

/// The polynomial with these coefficients, lowest power first.
template <class A, class... Higher>
[[gnu::always_inline]] inline Floats<A> polynomial(Floats<A> x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return constant;
  } else {
    return multiply_add<A>(polynomial<A>(x, higher...), x, constant);
  }
}

/// e^x to 2e-7 for x up to 88, and e^88 beyond. Below -64 it is 0, so that products with it are not subnormal, which
/// would slow them a hundredfold.
template <class A>
inline Floats<A> exp(Floats<A> x) {
  x = xsimd::select(x > 88.0F, Floats<A>(88.0F), x);
  const Ints<A> power = xsimd::nearbyint_as_int(x * std::numbers::log2e_v<float>);
  const Floats<A> n = xsimd::to_float(power);
  const Floats<A> rest = multiply_add<A>(n, 2.12194440e-4F, multiply_add<A>(n, -355.0F / 512, x));  // ln 2 in two parts
  const Floats<A> series =
      polynomial<A>(rest, 1.0F, 1.0F, 0.5F, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040);
  return xsimd::select(x < -64.0F, Floats<A>(0.0F), series * from_bits<A>((power + 127) << 23));
}

/// 2^x to 2e-7 for x up to 0, and 0 below -92. It takes two thirds of the instructions of `exp`.
template <class A>
inline Floats<A> exp2_to_zero(Floats<A> x) {
  const Ints<A> power = xsimd::nearbyint_as_int(x);
  // NOLINTNEXTLINE(modernize-use-std-numbers): the coefficients are a fit
  const Floats<A> series = polynomial<A>(x - xsimd::to_float(power), 1.0F, 0.693146978F, 0.240222421F, 0.0555073375F,
                                         0.00967151305F, 0.00132647273F);
  return xsimd::bitwise_andnot(series * from_bits<A>((power + 127) << 23), xsimd::bitwise_cast(x < -92.0F));
}

}  // namespace gatefold::detail::simd
