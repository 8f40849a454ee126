// The primitives of portable.hpp for AArch64, with and without the dot-product instructions.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "portable.hpp"

#if XSIMD_WITH_NEON64
#include <arm_neon.h>

namespace gatefold::detail::simd {

struct NeonDot : xsimd::neon64 {
  using Base = xsimd::neon64;
};

template <std::derived_from<xsimd::neon64> A>
struct Isa<A> : Portable<A> {
  static constexpr std::size_t registers = 32;
  static constexpr bool signed_weights = true;
  static constexpr bool limits_pairs = false;  // two products of signed bytes fit 16 bits, as no input is -128

  static Ints<A> dot_bytes(Ints<A> sums, Ints<A> weights, Ints<A> inputs) {
    const int8x16_t w = vreinterpretq_s8_s32(weights);
    const int8x16_t x = vreinterpretq_s8_s32(inputs);
#ifdef __ARM_FEATURE_DOTPROD
    if constexpr (std::derived_from<A, NeonDot>) return vdotq_s32(sums, w, x);
#endif
    return vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x)), vmull_high_s8(w, x)));
  }

  static Ints<A> look_up(const std::uint8_t* table, Ints<A> indices) {
    return vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table), vreinterpretq_u8_s32(indices)));
  }

  static Floats<A> load_f16(const F16* at) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&at->bits))); }

  static void store_f16(Floats<A> values, F16* at) { vst1_u16(&at->bits, vreinterpret_u16_f16(vcvt_f16_f32(values))); }
};

}  // namespace gatefold::detail::simd
#endif
