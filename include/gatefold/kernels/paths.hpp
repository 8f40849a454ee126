// The SIMD paths that this program holds and this CPU can run.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../core/error.hpp"
#include "../core/system.hpp"
#include "table.hpp"

#ifndef GATEFOLD_COMPILED_KERNELS
#include "make_table.hpp"
#endif

namespace gatefold {
namespace detail {

/// The tables of `gatefold_add_library` that this CPU can run, fastest first.
std::span<const Kernels* const> compiled_kernels();

/// Those tables, and the variants of the widest that this CPU can run.
[[gnu::cold]] inline std::vector<const Kernels*> with_variants(std::span<const Kernels* const> plain) {
  std::vector<const Kernels*> all(plain.begin(), plain.end());
  const Kernels& widest = *plain[0];
  if (widest.with_bf16 != nullptr && has_avx512_bf16()) {
    all.insert(all.begin() + (is_intel() ? 1 : 0), widest.with_bf16);  // Intel's vectors are faster in f32
    if (widest.with_amx != nullptr && request_amx()) all.insert(all.begin(), {widest.with_amx, widest.with_amx_int8});
  }
  if (widest.with_i8mm != nullptr && has_arm_i8mm()) all.insert(all.begin() + 1, widest.with_i8mm);
  return all;
}

/// With the headers alone, a session's table has only the kernels for f32, so that a program compiles no others unless
/// it can reach them. A matrix in another format brings `usable_kernels<true>`, and attention its own two kernels.
template <bool AllFormats = false>
std::span<const Kernels* const> usable_kernels() {
#ifdef GATEFOLD_COMPILED_KERNELS
  static const std::vector<const Kernels*> tables = with_variants(compiled_kernels());
#else
  constexpr simd::Holding holding = AllFormats ? simd::Holding::all_formats : simd::Holding::f32;
  static constexpr Kernels native = simd::kernels_for<simd::Native, holding>(simd::native_name);
  static const std::vector<const Kernels*> tables = with_variants(std::array{&native});
#endif
  return tables;
}

/// A `KernelFinder`.
template <bool AllFormats = false>
const Kernels& find_kernels(std::string_view name = {}) {
  for (const Kernels* table : usable_kernels<AllFormats>()) {
    if (name.empty() || name == table->name) return *table;
  }
  std::string known;
  for (const Kernels* table : usable_kernels()) known += concat(known.empty() ? "" : ", ", table->name);
  fail<InputError>("no SIMD path \"", name, "\" in this program on this CPU: it has ", known);
}

/// That table with `append_kv` and `attend`.
inline Kernels with_attention(Kernels table) {
#ifndef GATEFOLD_COMPILED_KERNELS
  table.append_kv = simd::append_kv<simd::Native>;
  table.attend = simd::attend<simd::Native>;
#endif
  return table;
}

/// That table with `scan` and `convolve_depthwise`.
inline Kernels with_recurrence(Kernels table) {
#ifndef GATEFOLD_COMPILED_KERNELS
  table.scan = simd::scan<simd::Native>;
  table.convolve_depthwise = simd::convolve_depthwise<simd::Native>;
#endif
  return table;
}

}  // namespace detail

/// The names of the paths that a session can take: some of "amx", "amx-int8", "avx512-bf16", "avx512-vnni",
/// "avx512", "avx-vnni", "avx2", "sse2", "neon-dot", "neon-i8mm", "neon" and "generic". The first is the default.
inline std::vector<std::string_view> simd_paths() {
  std::vector<std::string_view> names;
  for (const detail::Kernels* table : detail::usable_kernels()) names.emplace_back(table->name);
  return names;
}

}  // namespace gatefold
