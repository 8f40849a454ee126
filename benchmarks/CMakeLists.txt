add_compile_options(${quick})

add_joined_programs(joined_benchmarks text_models long_context short_sessions schema_filter streaming large_model scaling
  own_layers layers_benchmark limits sampling speculation decoding mixers serving)
include("${PROJECT_SOURCE_DIR}/cmake/copied-layers.cmake")
copy_layers(joined_benchmarks)
target_link_libraries(joined_benchmarks PRIVATE gatefold_compiled gatefold_warnings gatefold::benchmark)

# The next two are compiled for the machine that builds them. That takes long, so they are built only when named.
if(MSVC OR CMAKE_CROSSCOMPILING OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  return()
endif()

add_executable(small_networks EXCLUDE_FROM_ALL small_networks.cpp)
target_link_libraries(small_networks PRIVATE gatefold_compiled gatefold_warnings)
target_compile_options(small_networks PRIVATE -march=native)

find_package(Eigen3 3.4 CONFIG QUIET)
if(Eigen3_FOUND)
  add_executable(small_layer EXCLUDE_FROM_ALL small_layer.cpp)
  target_link_libraries(small_layer PRIVATE gatefold_compiled gatefold_warnings Eigen3::Eigen)
  # g++ 12 warns about Eigen's loops, and about the deliberately undefined vectors inside its own AVX-512 intrinsics.
  target_compile_options(small_layer PRIVATE -march=native
    $<$<CXX_COMPILER_ID:GNU>:-Wno-aggressive-loop-optimizations -Wno-maybe-uninitialized -Wno-uninitialized>)
else()
  message(STATUS "The benchmark small_layer is left out: it needs Eigen 3.4")
endif()
