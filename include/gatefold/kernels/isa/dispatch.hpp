// Lists, fastest first, those tables of `gatefold_add_library` that this CPU can run. It needs no special flags.
#pragma once

#include <vector>
#include <xsimd/xsimd.hpp>

#include "../../core/system.hpp"
#include "../table.hpp"

#if defined(__x86_64__) && !defined(_MSC_VER)
#include <cpuid.h>
#endif

namespace gatefold::detail::simd {

#if defined(__x86_64__) || defined(_M_X64)
extern const Kernels avx512_vnni_kernels, avx512_kernels, avx_vnni_kernels, avx2_kernels, sse2_kernels;

/// xsimd has no tag for F16C, and its tag for AVX-VNNI does not imply FMA. Its 13.2 also takes AVX for usable
/// where the system has switched XSAVE off.
inline bool has_f16c_fma_and_xsave() {
  constexpr unsigned wanted = 1U << 29U | 1U << 12U | 1U << 27U;
  unsigned answer[4] = {};
#ifdef _MSC_VER
  __cpuid(reinterpret_cast<int*>(answer), 1);
#else
  __get_cpuid(1, &answer[0], &answer[1], &answer[2], &answer[3]);
#endif
  return (answer[2] & wanted) == wanted;
}

/// Adds `table` if `xsimd::dispatch` prefers `Arch` to the baseline.
template <class Arch>
void offer(std::vector<const Kernels*>& tables, const Kernels& table) {
  xsimd::dispatch<xsimd::arch_list<Arch, xsimd::sse2>>([&]<class Chosen>(Chosen) {
    if constexpr (std::is_same_v<Chosen, Arch>) tables.push_back(&table);
  })();
}

inline std::vector<const Kernels*> dispatch() {
  std::vector<const Kernels*> tables;
  if (has_f16c_fma_and_xsave()) {
    offer<xsimd::avx512vnni<xsimd::avx512bw>>(tables, avx512_vnni_kernels);
    offer<xsimd::avx512bw>(tables, avx512_kernels);
    offer<xsimd::avxvnni>(tables, avx_vnni_kernels);
    offer<xsimd::fma3<xsimd::avx2>>(tables, avx2_kernels);
  }
  tables.push_back(&sse2_kernels);
  return tables;
}

#elif defined(__aarch64__) || defined(_M_ARM64)
extern const Kernels neon_dot_kernels, neon_kernels;

inline std::vector<const Kernels*> dispatch() {
  if (has_arm_dot_product()) return {&neon_dot_kernels, &neon_kernels};
  return {&neon_kernels};
}
#endif

}  // namespace gatefold::detail::simd
