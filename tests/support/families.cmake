# Gives a target what families.cpp needs: the type that the generator writes for each checkpoint in fixtures/families.
function(add_tiny_families target)
  set(here "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  file(GLOB folders LIST_DIRECTORIES true "${here}/../fixtures/families/*")
  set(includes "")
  set(names "")
  foreach(folder IN LISTS folders)
    cmake_path(GET folder FILENAME name)
    string(REPLACE "_" "" type "Tiny${name}")
    gatefold_model_type(${target} CHECKPOINT "${folder}" NAME ${type} HEADER ${name}_type.hpp)
    string(APPEND includes "#include \"${name}_type.hpp\"\n")
    list(APPEND types ${type})
    string(APPEND names "\"${name}\", ")
  endforeach()
  list(JOIN types ", " types)
  file(CONFIGURE OUTPUT "${target}_model_types/family_types.hpp" @ONLY CONTENT [[
#pragma once
#include <tuple>
@includes@
using FamilyTypes = std::tuple<@types@>;
inline constexpr const char* family_names[] = {@names@};
]])
endfunction()
