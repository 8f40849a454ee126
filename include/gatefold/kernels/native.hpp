// The best architecture that this translation unit's flags allow, and the kernels that layers inline for it.
#pragma once

#include "begin_kernels.inc"
//
#include "fixed_size.hpp"
#include "rows.hpp"
//
#include "end_kernels.inc"

namespace gatefold::detail::simd {

#if defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VNNI__)
using Native = xsimd::avx512vnni<xsimd::avx512bw>;
constexpr const char* native_name = "avx512-vnni";
#elif defined(__AVX512BW__) && defined(__AVX512DQ__)
using Native = xsimd::avx512bw;
constexpr const char* native_name = "avx512";
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && defined(__AVXVNNI__)
using Native = xsimd::avxvnni;
constexpr const char* native_name = "avx-vnni";
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
using Native = xsimd::fma3<xsimd::avx2>;
constexpr const char* native_name = "avx2";
#elif defined(__SSE2__) || defined(_M_X64)
using Native = xsimd::sse2;
constexpr const char* native_name = "sse2";
#elif XSIMD_WITH_NEON64 && defined(__ARM_FEATURE_DOTPROD)
using Native = NeonDot;
constexpr const char* native_name = "neon-dot";
#elif XSIMD_WITH_NEON64
using Native = xsimd::neon64;
constexpr const char* native_name = "neon";
#else
using Native = xsimd::default_arch;
constexpr const char* native_name = "generic";
#endif

}  // namespace gatefold::detail::simd
