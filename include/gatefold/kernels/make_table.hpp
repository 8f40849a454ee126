// Fills the table of kernels for the best architecture that this translation unit's flags allow.
#pragma once

// g++ 12 warns about the deliberately undefined vectors inside its own AVX-512 intrinsics.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

// Under -ffast-math g++ would reorder sums, each tile's in another way. core/begin_headers.inc sees to clang.
#if defined(__GNUC__) && !defined(__clang__) && (defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__)
#define GATEFOLD_RESTORES_FAST_MATH
#pragma GCC push_options
#pragma GCC optimize("no-fast-math")
#endif

#include "attention/online_softmax.hpp"
#include "gemm/bf16_tiles.hpp"
#include "gemm/product.hpp"
#include "quant/quantize.hpp"
#include "rows.hpp"
#include "table.hpp"

namespace gatefold::detail::simd {

template <class A>
constexpr Kernels plain_kernels(const char* name) {
  return {.name = name,
          .with_bf16 = nullptr,
          .with_amx = nullptr,
          .with_amx_int8 = nullptr,
          .product = {multiply_f32<A>, multiply<A, FloatTiles<A, F16>>, multiply<A, FloatTiles<A, Bf16>>,
                      multiply_quantized<A>},
          .bf16_product = nullptr,
          .round_to_bf16 = nullptr,
          .pack = pack<A>,
          .quantize = quantize<A>,
          .activate = activate<A>,
          .clamped_swiglu = clamped_swiglu<A>,
          .add_scaled = add_scaled<A>,
          .rms_norm = rms_norm<A>,
          .layer_norm = layer_norm<A>,
          .softmax = softmax<A>,
          .cos_sin = cos_sin<A>,
          .rotate = rotate<A>,
          .append_kv = append_kv<A>,
          .attend = attend<A>};
}

#if defined(__AVX512BF16__) && defined(__AVX512VNNI__) && defined(__GNUC__)
template <class A>
constexpr Kernels bf16_table = [] {
  Kernels table = plain_kernels<A>("avx512-bf16");
  table.bf16_product = multiply<A, Bf16Tiles<A>>;
  table.round_to_bf16 = round_to_bf16<A>;
  return table;
}();

#ifdef __AMX_INT8__
/// Uses AMX for bf16 only, and leaves quantised weights to VNNI. With a scale for every 32 weights, each sum must leave
/// the AMX tile after one instruction, and scaling it with vector instructions is the bottleneck. On an Emerald Rapids,
/// `amx_int8_table` multiplies at best 1.2 times as fast, and is slower when the host is busy.
template <class A>
constexpr Kernels amx_table = [] {
  Kernels table = bf16_table<A>;
  table.name = "amx";
  table.bf16_product = multiply_bf16_on_amx<A, AmxUnit<A>>;
  return table;
}();

template <class A>
constexpr Kernels amx_int8_table = [] {
  Kernels table = amx_table<A>;
  table.name = "amx-int8";
  table.product[static_cast<std::size_t>(Format::q8)] = multiply_bytes_on_amx<A, AmxUnit<A>>;
  return table;
}();
#endif
#endif

template <class A>
constexpr Kernels kernels_for(const char* name) {
  Kernels table = plain_kernels<A>(name);  // NOLINT(misc-const-correctness): it depends on the flags
#if defined(__AVX512BF16__) && defined(__AVX512VNNI__) && defined(__GNUC__)
  table.with_bf16 = &bf16_table<A>;
#ifdef __AMX_INT8__
  table.with_amx = &amx_table<A>;
  table.with_amx_int8 = &amx_int8_table<A>;
#endif
#endif
  return table;
}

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

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

#ifdef GATEFOLD_RESTORES_FAST_MATH
#pragma GCC pop_options
#undef GATEFOLD_RESTORES_FAST_MATH
#endif
