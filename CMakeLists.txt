cmake_minimum_required(VERSION 3.25)
project(gatefold VERSION 0.1.0 DESCRIPTION "Transformers and Mixture-of-Experts models, composed by type" LANGUAGES CXX)

option(GATEFOLD_INSTALL "Install the headers and the CMake package" ${PROJECT_IS_TOP_LEVEL})
if(GATEFOLD_INSTALL)
  include(cmake/install.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL)
  option(GATEFOLD_BUILD_TESTS "Build the tests" ON)
  option(GATEFOLD_BUILD_EXAMPLES "Build the example programs" ON)
  option(GATEFOLD_BUILD_BENCHMARKS "Build the benchmarks" ON)
  option(GATEFOLD_WERROR "Treat warnings in the tests, examples and benchmarks as errors" OFF)
  option(GATEFOLD_QUICK "Compile in less time and with less optimisation, only to check the code" OFF)
  option(GATEFOLD_SANITIZE "Build with AddressSanitizer and UBSan, for this CPU's path alone; needs clang" OFF)
  option(GATEFOLD_FUZZ "The same, and add the program fuzz" OFF)
  if(NOT GATEFOLD_BUILD_TESTS AND NOT GATEFOLD_BUILD_EXAMPLES AND NOT GATEFOLD_BUILD_BENCHMARKS)
    return()  # installing takes no dependency
  endif()

  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
  if(NOT CMAKE_CXX_STANDARD)
    set(CMAKE_CXX_STANDARD 20)
  endif()
  set(CMAKE_CXX_EXTENSIONS OFF)
endif()

include(cmake/dependencies.cmake)

add_library(gatefold INTERFACE)
add_library(gatefold::gatefold ALIAS gatefold)
target_include_directories(gatefold INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_features(gatefold INTERFACE cxx_std_20)
target_link_libraries(gatefold INTERFACE xsimd xtensor Threads::Threads)

if(TARGET nlohmann_json::nlohmann_json AND TARGET gatefold::xxhash)
  add_library(gatefold_io INTERFACE)
  add_library(gatefold::io ALIAS gatefold_io)
  target_link_libraries(gatefold_io INTERFACE gatefold::gatefold nlohmann_json::nlohmann_json gatefold::xxhash)
else()
  message(STATUS "gatefold::io is left out: it needs nlohmann_json 3.11.3 and xxHash 0.8")
endif()

if(TARGET gatefold::io AND TARGET PCRE2::8BIT AND TARGET utf8proc::utf8proc)
  add_library(gatefold_text INTERFACE)
  add_library(gatefold::text ALIAS gatefold_text)
  target_link_libraries(gatefold_text INTERFACE gatefold::io PCRE2::8BIT utf8proc::utf8proc)
else()
  message(STATUS "gatefold::text is left out: it needs gatefold::io, PCRE2 10.42 and utf8proc 2.8")
endif()

if(TARGET benchmark::benchmark AND (GATEFOLD_BUILD_BENCHMARKS OR NOT PROJECT_IS_TOP_LEVEL))
  add_library(gatefold_benchmark INTERFACE)
  add_library(gatefold::benchmark ALIAS gatefold_benchmark)
  target_link_libraries(gatefold_benchmark INTERFACE gatefold::gatefold benchmark::benchmark)
elseif(NOT PROJECT_IS_TOP_LEVEL)
  message(STATUS "gatefold::benchmark is left out: it needs Google Benchmark 1.7")
endif()

option(GATEFOLD_MPI "Add gatefold::mpi, which needs MPI" OFF)
if(GATEFOLD_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  add_library(gatefold_mpi INTERFACE)
  add_library(gatefold::mpi ALIAS gatefold_mpi)
  target_link_libraries(gatefold_mpi INTERFACE gatefold::io MPI::MPI_CXX)
endif()

set(GATEFOLD_HWLOC AUTO CACHE STRING "Add gatefold::hwloc, which needs hwloc: ON, OFF, or AUTO for if it is found")
if(GATEFOLD_HWLOC)
  include(cmake/gatefold-hwloc.cmake)
  _gatefold_add_hwloc(gatefold_hwloc)
endif()
if(TARGET gatefold_hwloc)
  add_library(gatefold::hwloc ALIAS gatefold_hwloc)
elseif(GATEFOLD_HWLOC STREQUAL "AUTO")
  message(STATUS "gatefold::hwloc is left out: it needs hwloc 2.4")
elseif(GATEFOLD_HWLOC)
  message(FATAL_ERROR "GATEFOLD_HWLOC needs hwloc 2.4. Install it, as Debian's libhwloc-dev, or name its folder in CMAKE_PREFIX_PATH.")
endif()

include(cmake/gatefold-library.cmake)
include(cmake/gatefold-model-type.cmake)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)  # a static library compiles without waiting for those that it links
set(CMAKE_PCH_PROLOGUE "")           # CMake's own makes all precompiled headers system headers, which give no warnings
include(cmake/joined-sources.cmake)

add_library(gatefold_warnings INTERFACE)
if(MSVC)
  target_compile_options(gatefold_warnings INTERFACE /W4 /bigobj /utf-8 /wd4068 /wd5030 $<$<BOOL:${GATEFOLD_WERROR}>:/WX>)
else()
  target_compile_options(gatefold_warnings INTERFACE
    -Wall -Wextra -Wpedantic -Wconversion -Wshadow $<$<BOOL:${GATEFOLD_WERROR}>:-Werror>)
endif()

if(GATEFOLD_SANITIZE OR GATEFOLD_FUZZ)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
    "-fsanitize-ignorelist=${PROJECT_SOURCE_DIR}/tests/support/not-ours.txt")
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
  set(one_path NATIVE)
endif()
if(GATEFOLD_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link "-fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/uncovered.txt")
endif()

# For code that leaves its heavy work to the library. g++ takes twice as long to optimise it in full.
set(light_optimisation $<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:-O1>)

# g++ would otherwise compile a function for each type that is given to `std::move` or `std::forward`.
set(no_optimisation -O0 $<$<AND:$<CXX_COMPILER_ID:GNU>,$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,12>>:-ffold-simple-inlines>)
if(GATEFOLD_QUICK)
  set(quick ${no_optimisation})
endif()

gatefold_add_library(gatefold_compiled TEXT ${one_path})
target_link_libraries(gatefold_compiled PRIVATE gatefold_warnings)
if(GATEFOLD_QUICK)
  set_source_files_properties(cmake/sources/io.cpp cmake/sources/text.cpp PROPERTIES COMPILE_OPTIONS "${light_optimisation}")
endif()
set(CMAKE_UNITY_BUILD OFF)  # the other targets join their sources themselves

enable_testing()
foreach(folder IN ITEMS examples benchmarks tests)
  string(TOUPPER "GATEFOLD_BUILD_${folder}" wanted)
  if(${wanted})
    add_subdirectory(${folder})
  endif()
endforeach()
