# Gets the packages of dependencies.cmake that are not installed, when gatefold is the top-level project.

set(GATEFOLD_DEPENDENCIES auto CACHE STRING
  "Where missing packages come from: auto (conda-forge if a client is on the PATH, else GitHub), github or none")
set_property(CACHE GATEFOLD_DEPENDENCIES PROPERTY STRINGS auto github none)
if(NOT GATEFOLD_DEPENDENCIES MATCHES "^(auto|github|none)$")
  message(FATAL_ERROR "GATEFOLD_DEPENDENCIES is '${GATEFOLD_DEPENDENCIES}'; expected auto, github or none")
endif()

function(_gatefold_get_from_conda prefix)
  find_program(client NAMES micromamba mamba conda NO_CACHE)
  if(NOT client)
    return()
  endif()
  set(specs "")
  foreach(name IN LISTS ARGN)
    list(APPEND specs ${_gatefold_${name}_CONDA})
  endforeach()
  set(verb create)
  if(EXISTS "${prefix}/conda-meta/history")
    set(verb install)
  endif()
  list(JOIN specs " " shown)
  message(STATUS "Getting from conda-forge: ${shown}")
  # --no-deps keeps out conda's libstdc++, which programs would load in place of their own compiler's.
  execute_process(
    COMMAND "${client}" ${verb} --yes --quiet --no-deps --prefix "${prefix}" --override-channels -c conda-forge ${specs}
    RESULT_VARIABLE result OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(NOT result EQUAL 0)
    message(WARNING "${client} failed, so the packages will come from GitHub:\n${log}")
  endif()
endfunction()

function(_gatefold_get_from_github name)
  message(STATUS "Using ${_gatefold_${name}_GITHUB} ${_gatefold_${name}_TAG} from GitHub")
  set(submodules "")
  if(name STREQUAL "PCRE2")
    set(submodules deps/sljit)
  endif()
  # With a SOURCE_SUBDIR that does not exist, FetchContent only downloads.
  FetchContent_Declare(${name}
    GIT_REPOSITORY "https://github.com/${_gatefold_${name}_GITHUB}.git" GIT_TAG ${_gatefold_${name}_TAG}
    GIT_SHALLOW ON GIT_CONFIG advice.detachedHead=false GIT_SUBMODULES "${submodules}" SOURCE_SUBDIR download-only)
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR source BINARY_DIR binary)

  set(target ${_gatefold_${name}_TARGET})
  if(_gatefold_${name}_HEADERS)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE "${source}/${_gatefold_${name}_HEADERS}")
    return()
  endif()

  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
  set(BUILD_SHARED_LIBS OFF)
  set(PCRE2_SUPPORT_JIT ON)
  foreach(setting IN ITEMS PCRE2_BUILD_PCRE2GREP PCRE2_BUILD_TESTS PCRE2_SHOW_REPORT UTF8PROC_INSTALL
                           BENCHMARK_ENABLE_TESTING BENCHMARK_ENABLE_INSTALL BENCHMARK_ENABLE_WERROR)
    set(${setting} OFF)
  endforeach()
  add_subdirectory("${source}" "${binary}" EXCLUDE_FROM_ALL SYSTEM)
  if(name STREQUAL "PCRE2" AND NOT TARGET ${target})
    add_library(${target} ALIAS pcre2-8-static)
  elseif(NOT TARGET ${target})
    add_library(${target} ALIAS ${name})
  endif()
endfunction()

set(_gatefold_conda_prefix "${PROJECT_BINARY_DIR}/_deps/conda")
list(PREPEND CMAKE_PREFIX_PATH "${_gatefold_conda_prefix}" "${_gatefold_conda_prefix}/Library")
_gatefold_find_packages()

if(_gatefold_missing AND GATEFOLD_DEPENDENCIES STREQUAL "none")
  list(JOIN _gatefold_missing ", " _gatefold_missing)
  message(FATAL_ERROR "Not found, or too old: ${_gatefold_missing}. Name their folder in CMAKE_PREFIX_PATH, or set "
                      "GATEFOLD_DEPENDENCIES to auto.")
endif()

if(_gatefold_missing AND GATEFOLD_DEPENDENCIES STREQUAL "auto" AND NOT _gatefold_uses_github)
  _gatefold_get_from_conda("${_gatefold_conda_prefix}" ${_gatefold_missing})
  _gatefold_find_packages()
endif()

if(_gatefold_missing)
  include(FetchContent)
  enable_language(C)
  foreach(_name IN LISTS _gatefold_missing)
    _gatefold_get_from_github(${_name})
  endforeach()
  if("xtensor" IN_LIST _gatefold_missing)
    target_link_libraries(xtensor INTERFACE xtl)
  endif()
  set(_gatefold_uses_github ON CACHE INTERNAL "Later runs need not try conda-forge again")
endif()

# Google Benchmark is the one compiled C++ library here, so a prebuilt one may not fit this standard library.
if(GATEFOLD_BUILD_BENCHMARKS AND NOT "benchmark" IN_LIST _gatefold_missing)
  include(CheckCXXSourceCompiles)
  block()
    set(CMAKE_REQUIRED_LIBRARIES benchmark::benchmark)
    check_cxx_source_compiles([[
      #include <benchmark/benchmark.h>
      int main() { benchmark::AddCustomContext("key", "value"); }
    ]] GATEFOLD_BENCHMARK_LINKS)
  endblock()
  if(NOT GATEFOLD_BENCHMARK_LINKS)
    message(WARNING "The benchmarks are left out: the Google Benchmark in ${benchmark_DIR} does not link with this "
                    "compiler. To build it from source, configure a new build folder with "
                    "-DCMAKE_DISABLE_FIND_PACKAGE_benchmark=ON.")
    set(GATEFOLD_BUILD_BENCHMARKS OFF)
  endif()
endif()
