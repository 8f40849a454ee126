// Fills the table of kernels for the best architecture that this translation unit's flags allow.
#pragma once

#include "native.hpp"
//
#include "begin_kernels.inc"
//
#include "attention/online_softmax.hpp"
#include "gemm/amx_spans.hpp"
#include "gemm/bf16_tiles.hpp"
#include "gemm/i8mm_spans.hpp"
#include "gemm/product.hpp"
#include "gemm/span_product.hpp"
#include "quant/quantize.hpp"
#include "quant/span_inputs.hpp"
#include "quant/span_weights.hpp"
#include "recurrent/depthwise.hpp"
#include "recurrent/scan.hpp"
#include "rows.hpp"
#include "table.hpp"

namespace gatefold::detail::simd {

/// What a table holds. A program with the headers alone compiles only the tables that it can reach.
enum class Holding : std::uint8_t { f32, all_formats, everything };

template <class A, Holding H>
constexpr Kernels plain_kernels(const char* name) {
  Kernels table{.name = name,
                .arithmetic = arithmetic<A>,
                .product = {multiply_f32<A>},
                .activate = activate<A>,
                .clamped_swiglu = clamped_swiglu<A>,
                .add_scaled = add_scaled<A>,
                .multiply = multiply_values<A>,
                .rms_norm = rms_norm<A>,
                .layer_norm = layer_norm<A>,
                .l2_norm = l2_norm<A>,
                .softmax = softmax<A>,
                .cos_sin = cos_sin<A>,
                .rotate = rotate<A>};
  if constexpr (H != Holding::f32) {
    table.product[static_cast<std::size_t>(Format::f16)] = multiply<A, FloatTiles<A, F16>>;
    table.product[static_cast<std::size_t>(Format::bf16)] = multiply<A, FloatTiles<A, Bf16>>;
    table.block_product = multiply_quantized<A>;
    table.span_product = multiply_spans<A>;
    table.pack = pack<A>;
    table.pack_spans = WeightRounding<A>::pack;
    table.quantize = quantize<A>;
    table.quantize_spans = InputRounding<A>::run;
  }
  if constexpr (H == Holding::everything) {
    table.append_kv = append_kv<A>;
    table.attend = attend<A>;
    table.scan = scan<A>;
    table.convolve_depthwise = convolve_depthwise<A>;
  }
  return table;
}

#if defined(__AVX512BF16__) && defined(__AVX512VNNI__) && defined(__GNUC__)
template <class A, Holding H>
constexpr Kernels bf16_table = [] {
  Kernels table = plain_kernels<A, H>("avx512-bf16");
  if constexpr (H != Holding::f32) {
    table.bf16_product = multiply<A, Bf16Tiles<A>>;
    table.round_to_bf16 = round_to_bf16<A>;
  }
  return table;
}();

#ifdef __AMX_INT8__
/// Uses AMX for bf16 only, and leaves quantised weights to VNNI. With a scale for every 32 weights, each sum must leave
/// the AMX tile after one instruction, and scaling it with vector instructions is the bottleneck. On an Emerald Rapids,
/// `amx_int8_table` multiplies at best 1.2 times as fast, and is slower when the host is busy. Its product
/// for spans has not yet run on real hardware.
template <class A, Holding H>
constexpr Kernels amx_table = [] {
  Kernels table = bf16_table<A, H>;
  table.name = "amx";
  if constexpr (H != Holding::f32) table.bf16_product = multiply_bf16_on_amx<A, AmxUnit<A>>;
  return table;
}();

template <class A, Holding H>
constexpr Kernels amx_int8_table = [] {
  Kernels table = amx_table<A, H>;
  table.name = "amx-int8";
  if constexpr (H != Holding::f32) {
    table.block_product = multiply_bytes_on_amx<A, AmxUnit<A>>;
    table.span_product = multiply_spans_on_amx<A, AmxUnit<A>>;
  }
  return table;
}();
#endif
#endif

#if XSIMD_WITH_NEON64 && defined(__ARM_FEATURE_DOTPROD) && defined(__GNUC__)
/// It has run only under an emulator, so it is not the default.
template <class A, Holding H>
constexpr Kernels i8mm_table = [] {
  Kernels table = plain_kernels<A, H>("neon-i8mm");
  if constexpr (H != Holding::f32) table.span_product = multiply_spans<A, I8mmSpans<A>>;
  return table;
}();
#endif

template <class A, Holding H = Holding::everything>
constexpr Kernels kernels_for(const char* name) {
  Kernels table = plain_kernels<A, H>(name);  // NOLINT(misc-const-correctness): it depends on the flags
#if defined(__AVX512BF16__) && defined(__AVX512VNNI__) && defined(__GNUC__)
  table.with_bf16 = &bf16_table<A, H>;
#ifdef __AMX_INT8__
  table.with_amx = &amx_table<A, H>;
  table.with_amx_int8 = &amx_int8_table<A, H>;
#endif
#elif XSIMD_WITH_NEON64 && defined(__ARM_FEATURE_DOTPROD) && defined(__GNUC__)
  table.with_i8mm = &i8mm_table<A, H>;
#endif
  return table;
}

}  // namespace gatefold::detail::simd

#include "end_kernels.inc"
