// Fills the table of kernels for the best architecture that this translation unit's flags allow.
#pragma once

#include "native.hpp"
//
#include "begin_kernels.inc"
//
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
          .arithmetic = arithmetic<A>,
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

}  // namespace gatefold::detail::simd

#include "end_kernels.inc"
