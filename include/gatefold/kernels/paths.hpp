// The SIMD paths that this program holds and this CPU can run.
#pragma once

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

inline std::span<const Kernels* const> usable_kernels() {
#ifdef GATEFOLD_COMPILED_KERNELS
  const std::span<const Kernels* const> plain = compiled_kernels();
#else
  static constexpr Kernels native = simd::kernels_for<simd::Native>(simd::native_name);
  static constexpr const Kernels* only = &native;
  const std::span plain(&only, 1);
#endif
  static const std::vector<const Kernels*> tables = [&] {
    std::vector<const Kernels*> all(plain.begin(), plain.end());
    const Kernels& widest = *plain[0];
    if (widest.with_bf16 != nullptr && has_avx512_bf16()) {
      all.insert(all.begin() + (is_intel() ? 1 : 0), widest.with_bf16);  // Intel's vectors are faster in f32
      if (widest.with_amx != nullptr && request_amx()) all.insert(all.begin(), {widest.with_amx, widest.with_amx_int8});
    }
    return all;
  }();
  return tables;
}

/// The table of that name, or the fastest for an empty one.
inline const Kernels& find_kernels(std::string_view name = {}) {
  std::string known;
  for (const Kernels* table : usable_kernels()) {
    if (name.empty() || name == table->name) return *table;
    known += concat(known.empty() ? "" : ", ", table->name);
  }
  fail<InputError>("no SIMD path \"", name, "\" in this program on this CPU: it has ", known);
}

}  // namespace detail

/// The names of the paths that a session can take: some of "amx", "amx-int8", "avx512-bf16", "avx512-vnni",
/// "avx512", "avx-vnni", "avx2", "sse2", "neon-dot", "neon" and "generic". The first is the fastest, and the default.
inline std::vector<std::string_view> simd_paths() {
  std::vector<std::string_view> names;
  for (const detail::Kernels* table : detail::usable_kernels()) names.emplace_back(table->name);
  return names;
}

}  // namespace gatefold
