# gatefold_add_kernels(<name> [NATIVE])
#
# Adds the static library <name>, which holds gatefold's SIMD kernels. Code that links it no longer compiles them itself,
# and runs at full speed whatever its own flags. Every file of a program that includes gatefold must link it.
#
# On x86-64 it holds each path from SSE2 to AVX-512 with VNNI, and the program takes the best that its CPU has. With
# NATIVE, and on other processors, it holds the one path of the machine that builds it.
function(gatefold_add_kernels name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NATIVE" "" "")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "gatefold_add_kernels: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  set(sse2_flags "")
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx_vnni_flags ${avx2_flags} -mavxvnni)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
  set(avx512_vnni_flags ${avx512_flags} -mavx512vnni)
  if(CMAKE_CROSSCOMPILING OR MSVC)
    set(native_flags "")
  else()
    set(native_flags -march=native)
  endif()

  if(NOT arg_NATIVE AND NOT MSVC AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    set(paths sse2 avx2 avx_vnni avx512 avx512_vnni)
    set(baseline -march=x86-64)  # overrides any -march of the project's
    set(chooser [[
#include <gatefold/kernels/paths.hpp>
#include <gatefold/kernels/simd/dispatch.hpp>

std::span<const gatefold::detail::Kernels* const> gatefold::detail::compiled_kernels() { return simd::dispatch(); }
]])
  else()
    set(paths native)
    set(baseline "")
    set(chooser [[
#include <gatefold/kernels/paths.hpp>

namespace gatefold::detail::simd {
extern const Kernels native_kernels;
}

std::span<const gatefold::detail::Kernels* const> gatefold::detail::compiled_kernels() {
  static const Kernels* const tables[] = {&simd::native_kernels};
  return tables;
}
]])
  endif()

  file(CONFIGURE OUTPUT "${folder}/dispatch.cpp" CONTENT "${chooser}")
  add_library(${name} STATIC "${folder}/dispatch.cpp")
  foreach(path IN LISTS paths)
    file(CONFIGURE OUTPUT "${folder}/${path}.cpp" @ONLY CONTENT [[
#include <gatefold/kernels/simd/kernels.hpp>

namespace gatefold::detail::simd {
extern const Kernels @path@_kernels;
constinit const Kernels @path@_kernels = kernels_for<Native>(native_name);
}  // namespace gatefold::detail::simd
]])
    target_sources(${name} PRIVATE "${folder}/${path}.cpp")
    # Optimised in every build type: then the units share no function, of which the linker could keep the wrong copy.
    set(flags ${baseline} ${${path}_flags})
    if(NOT MSVC)
      list(APPEND flags -O2)
    endif()
    set_source_files_properties("${folder}/${path}.cpp" PROPERTIES COMPILE_OPTIONS "${flags}")
  endforeach()
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(${name} PUBLIC GATEFOLD_COMPILED_KERNELS)
  target_link_libraries(${name} PUBLIC gatefold::gatefold)
endfunction()
