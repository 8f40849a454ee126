// The part of gatefold_add_library that lists the SIMD paths.
#include <gatefold/kernels/paths.hpp>

#ifdef GATEFOLD_ONE_PATH
namespace gatefold::detail::simd {
extern const Kernels native_kernels;
}

std::span<const gatefold::detail::Kernels* const> gatefold::detail::compiled_kernels() {
  static const Kernels* const tables[] = {&simd::native_kernels};
  return tables;
}
#else
#include <gatefold/kernels/isa/dispatch.hpp>

std::span<const gatefold::detail::Kernels* const> gatefold::detail::compiled_kernels() {
  static const std::vector<const Kernels*> tables = simd::dispatch();
  return tables;
}
#endif
