# The programs. They take any checkpoint, unless GATEFOLD_MODEL or GATEFOLD_MODEL_HEADER gives them one static type.
set(GATEFOLD_MODEL "" CACHE STRING "A checkpoint's folder or file (default: the environment variable of this name)")
set(GATEFOLD_MODEL_HEADER "" CACHE FILEPATH "A header that defines the type `Model` for the programs")

set(folder "${GATEFOLD_MODEL}")
if(NOT folder)
  set(folder "$ENV{GATEFOLD_MODEL}")
endif()
if(folder)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY "${PROJECT_SOURCE_DIR}" NORMALIZE)
endif()

# As numbers, a path needs no quoting.
string(HEX "${folder}" bytes)
string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
file(CONFIGURE OUTPUT model_folder.hpp @ONLY CONTENT [[
#pragma once
inline constexpr const char* model_folder = "@bytes@";  // NOLINT(modernize-raw-string-literal)
]])

add_library(program_model STATIC model.cpp)
target_include_directories(program_model PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(program_model PRIVATE gatefold_compiled gatefold_warnings)
if(GATEFOLD_MODEL_HEADER)
  target_compile_definitions(program_model PRIVATE "GATEFOLD_MODEL_HEADER=\"${GATEFOLD_MODEL_HEADER}\"")
elseif(folder)
  gatefold_model_type(program_model CHECKPOINT "${folder}")
  target_compile_definitions(program_model PRIVATE "GATEFOLD_MODEL_HEADER=\"model_type.hpp\"")
endif()

set(programs generate tokenize score stability embed rerank bench pack trace attention_maps)
add_joined_programs(joined_programs ${programs} WITH program.cpp)
target_link_libraries(joined_programs PRIVATE program_model gatefold_compiled gatefold_warnings CLI11::CLI11)
target_compile_options(joined_programs PRIVATE ${light_optimisation} ${quick})
if(TARGET gatefold::hwloc)
  target_link_libraries(joined_programs PRIVATE gatefold::hwloc)
  target_compile_definitions(joined_programs PRIVATE WITH_HWLOC)
endif()

if(TARGET gatefold::mpi)
  add_executable(generate_mpi generate_mpi.cpp)
  target_link_libraries(generate_mpi PRIVATE joined_programs gatefold_compiled gatefold_warnings CLI11::CLI11 gatefold::mpi)
  target_compile_options(generate_mpi PRIVATE ${light_optimisation} ${quick})
  list(APPEND programs generate_mpi)
endif()

add_custom_target(programs)
add_dependencies(programs ${programs})
if(GATEFOLD_INSTALL)
  include("${PROJECT_SOURCE_DIR}/cmake/install-programs.cmake")
  install_programs(${programs})
endif()
