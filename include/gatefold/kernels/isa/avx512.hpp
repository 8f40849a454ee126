// The primitives of portable.hpp for AVX-512, with and without VNNI.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "portable.hpp"

#ifdef __AVX512BW__
#include <immintrin.h>

namespace gatefold::detail::simd {

template <std::derived_from<xsimd::avx512bw> A>
struct Isa<A> : Portable<A> {
  static constexpr std::size_t registers = 32;
  static constexpr bool short_sums = !std::derived_from<A, xsimd::avx512vnni<xsimd::avx512bw>>;
  static constexpr bool limits_pairs = short_sums;

  /// Four values, followed by zeros.
  static Floats<A> load_four(const float* at) { return _mm512_zextps128_ps512(_mm_loadu_ps(at)); }

  static Ints<A> dot_bytes(Ints<A> sums, Ints<A> weights, Ints<A> inputs) {
#ifdef __AVX512VNNI__
    if constexpr (std::derived_from<A, xsimd::avx512vnni<xsimd::avx512bw>>) {
      return _mm512_dpbusd_epi32(sums, weights, inputs);
    }
#endif
    return _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(weights, inputs), _mm512_set1_epi16(1)));
  }

  static Ints<A> add_pairs(Ints<A> sums, Ints<A> weights, Ints<A> inputs) {
    return _mm512_add_epi16(sums, _mm512_maddubs_epi16(weights, inputs));
  }

  static Ints<A> join_pairs(Ints<A> sums, Ints<A> multipliers = 0x00010001) {
    return _mm512_madd_epi16(sums, multipliers);
  }

  static Ints<A> look_up(const std::uint8_t* table, Ints<A> indices) {
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table))),
                               indices);
  }

  // A permutation looks into 64 entries. Even 32 of those take less time than two gathers.
  template <std::size_t Size>
  [[gnu::always_inline]] static Ints<A> look_up_pairs(const std::uint16_t* table, Ints<A> indices) {
    if constexpr (Size == 64) {
      return _mm512_permutex2var_epi16(_mm512_loadu_si512(table), indices, _mm512_loadu_si512(table + 32));
    } else {
      return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(indices, _mm512_set1_epi16(Size / 2)),
                                     look_up_pairs<Size / 2>(table, indices),
                                     look_up_pairs<Size / 2>(table + Size / 2, indices));
    }
  }

  static Ints<A> load_bytes(const std::int8_t* at) {
    return _mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
  }

  static Floats<A> load_part(const float* at, std::size_t count, float fill) {
    return _mm512_mask_loadu_ps(_mm512_set1_ps(fill), static_cast<__mmask16>((1U << count) - 1), at);
  }

  static void store_part(Floats<A> values, float* at, std::size_t count) {
    _mm512_mask_storeu_ps(at, static_cast<__mmask16>((1U << count) - 1), values);
  }

  static Floats<A> load_f16(const F16* at) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at)));
  }

  static void store_f16(Floats<A> values, F16* at) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(at), _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  static void store_bytes(Ints<A> values, std::int8_t* at) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(at), _mm512_cvtepi32_epi8(values));
  }
};

}  // namespace gatefold::detail::simd
#endif
