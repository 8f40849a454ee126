// The primitives of portable.hpp for AVX2 with FMA and F16C, and for AVX-VNNI.
#pragma once

#include <concepts>
#include <cstdint>

#include "portable.hpp"

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#include <immintrin.h>

namespace gatefold::detail::simd {

template <std::derived_from<xsimd::avx2> A>
struct Isa<A> : Portable<A> {
  static constexpr bool short_sums = !std::derived_from<A, xsimd::avxvnni>;
  static constexpr bool limits_pairs = short_sums;

  // xsimd's own is not fused for `avxvnni`, which derives from plain `avx2`.
  static Floats<A> multiply_add(Floats<A> a, Floats<A> b, Floats<A> c) { return _mm256_fmadd_ps(a, b, c); }

  // xsimd's swizzle takes an instruction that can cross the halves, which is slow on Zen.
  template <std::size_t Step>
  static Floats<A> partners(Floats<A> x) {
    if constexpr (Step == 2) return _mm256_permute2f128_ps(x, x, 1);
    return _mm256_permute_ps(x, Step == 0 ? 0b10'11'00'01 : 0b01'00'11'10);
  }

  // xsimd's crosses the halves three times, at 8 cycles each on Zen.
  static Floats<A> largest(Floats<A> x) {
    x = _mm256_max_ps(x, partners<0>(x));
    x = _mm256_max_ps(x, partners<1>(x));
    return _mm256_max_ps(x, partners<2>(x));
  }

  /// Four values, followed by zeros.
  static Floats<A> load_four(const float* at) { return _mm256_zextps128_ps256(_mm_loadu_ps(at)); }

  static Ints<A> dot_bytes(Ints<A> sums, Ints<A> weights, Ints<A> inputs) {
#ifdef __AVXVNNI__
    if constexpr (std::derived_from<A, xsimd::avxvnni>) return _mm256_dpbusd_avx_epi32(sums, weights, inputs);
#endif
    return _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(weights, inputs), _mm256_set1_epi16(1)));
  }

  // On Zen the integer form takes a vector pipe, and this one only a load.
  static Ints<A> broadcast_bits(const void* at) {
    return _mm256_castps_si256(_mm256_broadcast_ss(static_cast<const float*>(at)));
  }

  static Ints<A> add_pairs(Ints<A> sums, Ints<A> weights, Ints<A> inputs) {
    return _mm256_add_epi16(sums, _mm256_maddubs_epi16(weights, inputs));
  }

  static Ints<A> join_pairs(Ints<A> sums, Ints<A> multipliers = 0x00010001) {
    return _mm256_madd_epi16(sums, multipliers);
  }

  static Ints<A> look_up(const std::uint8_t* table, Ints<A> indices) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table))),
                               indices);
  }

  template <std::size_t Size>
  static Ints<A> look_up_pairs(const std::uint16_t* table, Ints<A> indices) {
    const auto* words = reinterpret_cast<const int*>(table);
    const Ints<A> low = _mm256_i32gather_epi32(words, indices & 0xffff, 2);
    const Ints<A> high = _mm256_i32gather_epi32(words, indices >> 16, 2);
    return (low & 0xffff) | high << 16;
  }

  static Ints<A> load_bytes(const std::int8_t* at) {
    return _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(at)));
  }

  static Floats<A> load_f16(const F16* at) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
  }

  static void store_f16(Floats<A> values, F16* at) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(at), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  static void store_bytes(Ints<A> values, std::int8_t* at) {
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(at), _mm_packs_epi16(shorts, shorts));
  }
};

}  // namespace gatefold::detail::simd
#endif
