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

if(TARGET nlohmann_json::nlohmann_json)
  add_library(gatefold_io INTERFACE)
  add_library(gatefold::io ALIAS gatefold_io)
  target_link_libraries(gatefold_io INTERFACE gatefold::gatefold nlohmann_json::nlohmann_json)
else()
  message(STATUS "gatefold::io is left out: it needs nlohmann_json 3.11")
endif()

if(TARGET gatefold::io AND TARGET PCRE2::8BIT AND TARGET utf8proc::utf8proc)
  add_library(gatefold_text INTERFACE)
  add_library(gatefold::text ALIAS gatefold_text)
  target_link_libraries(gatefold_text INTERFACE gatefold::io PCRE2::8BIT utf8proc::utf8proc)
else()
  message(STATUS "gatefold::text is left out: it needs gatefold::io, PCRE2 10.42 and utf8proc 2.8")
endif()

include(cmake/gatefold-library.cmake)
include(cmake/gatefold-model-type.cmake)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

add_library(gatefold_warnings INTERFACE)
if(MSVC)
  target_compile_options(gatefold_warnings INTERFACE /W4 /bigobj /utf-8 /wd4068 /wd5030 $<$<BOOL:${GATEFOLD_WERROR}>:/WX>)
else()
  target_compile_options(gatefold_warnings INTERFACE
    -Wall -Wextra -Wpedantic -Wconversion -Wshadow $<$<BOOL:${GATEFOLD_WERROR}>:-Werror>)
endif()

gatefold_add_library(gatefold_compiled TEXT)
target_link_libraries(gatefold_compiled PRIVATE gatefold_warnings)

enable_testing()
foreach(folder IN ITEMS examples benchmarks tests)
  string(TOUPPER "GATEFOLD_BUILD_${folder}" wanted)
  if(${wanted})
    add_subdirectory(${folder})
  endif()
endforeach()
