# Third-party packages. Inside another project this only calls find_package. As the top-level project it also gets
# what is missing, into the build folder: from conda-forge if a client is on the PATH, otherwise from GitHub.

include("${CMAKE_CURRENT_LIST_DIR}/gatefold-xxhash.cmake")

# Describes a package: find_package's name and the versions to ask it for, then where else to get it.
# HEADERS is the include folder of a header-only package; its own CMakeLists.txt is then not run.
macro(_gatefold_package name)
  cmake_parse_arguments(_gatefold_${name} "" "TARGET;CONDA;GITHUB;TAG;HEADERS" "VERSIONS;COMPONENTS" ${ARGN})
  list(APPEND _gatefold_packages ${name})
endmacro()

set(_gatefold_packages "")
_gatefold_package(xsimd VERSIONS 14 13.2 TARGET xsimd
  CONDA xsimd=13.2.0 GITHUB xtensor-stack/xsimd TAG 13.2.0 HEADERS include)
_gatefold_package(xtensor VERSIONS 0.27 TARGET xtensor
  CONDA xtensor=0.27.1 GITHUB xtensor-stack/xtensor TAG 0.27.1 HEADERS include)
_gatefold_package(nlohmann_json VERSIONS 3.11.3 TARGET nlohmann_json::nlohmann_json
  CONDA nlohmann_json=3.12.0 GITHUB nlohmann/json TAG v3.11.3 HEADERS include)
_gatefold_package(xxHash TARGET gatefold::xxhash
  CONDA xxhash=0.8.3 GITHUB Cyan4973/xxHash TAG v0.8.3 HEADERS .)
_gatefold_package(PCRE2 VERSIONS 10.42 COMPONENTS 8BIT TARGET PCRE2::8BIT
  CONDA pcre2=10.47 GITHUB PCRE2Project/pcre2 TAG pcre2-10.47)
_gatefold_package(utf8proc VERSIONS 2.8 TARGET utf8proc::utf8proc
  CONDA libutf8proc=2.11.3 GITHUB JuliaStrings/utf8proc TAG v2.11.3)
if(PROJECT_IS_TOP_LEVEL)
  # find_package(xtensor) finds xtl by itself; it is listed for when xtensor is missing.
  _gatefold_package(xtl VERSIONS 0.8 TARGET xtl
    CONDA xtl=0.8.2 GITHUB xtensor-stack/xtl TAG 0.8.2 HEADERS include)
  if(GATEFOLD_BUILD_TESTS)
    _gatefold_package(doctest VERSIONS 2.4.11 TARGET doctest::doctest
      CONDA doctest=2.5.2 GITHUB doctest/doctest TAG v2.5.2 HEADERS .)
  endif()
  if(GATEFOLD_BUILD_EXAMPLES)
    _gatefold_package(CLI11 VERSIONS 2.4 TARGET CLI11::CLI11
      CONDA cli11=2.7.2 GITHUB CLIUtils/CLI11 TAG v2.7.2 HEADERS include)
  endif()
endif()
if(GATEFOLD_BUILD_BENCHMARKS OR NOT PROJECT_IS_TOP_LEVEL)
  _gatefold_package(benchmark VERSIONS 1.7 TARGET benchmark::benchmark
    CONDA benchmark=1.9.5 GITHUB google/benchmark TAG v1.9.5)
endif()

# Looks for every package whose target does not exist yet, and lists the rest in _gatefold_missing.
macro(_gatefold_find_packages)
  set(_gatefold_missing "")
  _gatefold_find_xxhash()
  foreach(_name IN LISTS _gatefold_packages)
    foreach(_version IN LISTS _gatefold_${_name}_VERSIONS)
      # xtensor's package file takes any xsimd that it sees, however old, so it waits until there is a good one.
      if(NOT TARGET ${_gatefold_${_name}_TARGET} AND (TARGET xsimd OR NOT _name STREQUAL "xtensor"))
        find_package(${_name} ${_version} CONFIG QUIET COMPONENTS ${_gatefold_${_name}_COMPONENTS})
      endif()
    endforeach()
    if(NOT TARGET ${_gatefold_${_name}_TARGET})
      list(APPEND _gatefold_missing ${_name})
    endif()
  endforeach()
endmacro()

find_package(Threads REQUIRED)

if(PROJECT_IS_TOP_LEVEL)
  include("${CMAKE_CURRENT_LIST_DIR}/get-dependencies.cmake")
else()
  _gatefold_find_packages()
  if(NOT TARGET xtensor OR NOT TARGET xsimd)
    message(FATAL_ERROR "gatefold needs xtensor 0.27, and xsimd 13.2 or 14. Install them and name their folder in "
                        "CMAKE_PREFIX_PATH, or define their targets before adding gatefold.")
  endif()
endif()
