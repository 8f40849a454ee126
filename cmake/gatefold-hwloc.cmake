# Adds <target>, for <gatefold/hwloc.hpp>, if hwloc is there. Most systems install no CMake package for it.
# Further arguments go to add_library.
function(_gatefold_add_hwloc target)
  if(TARGET hwloc::hwloc)
    add_library(${target} INTERFACE ${ARGN})
    target_link_libraries(${target} INTERFACE gatefold::gatefold hwloc::hwloc)
    return()
  endif()
  find_path(GATEFOLD_HWLOC_INCLUDE hwloc/cpukinds.h DOC "The folder that holds hwloc.h")  # that header came with 2.4
  find_library(GATEFOLD_HWLOC_LIBRARY NAMES hwloc libhwloc DOC "The library of hwloc")
  if(GATEFOLD_HWLOC_INCLUDE AND GATEFOLD_HWLOC_LIBRARY)
    add_library(${target} INTERFACE ${ARGN})
    target_include_directories(${target} SYSTEM INTERFACE "${GATEFOLD_HWLOC_INCLUDE}")
    target_link_libraries(${target} INTERFACE gatefold::gatefold "${GATEFOLD_HWLOC_LIBRARY}")
  endif()
endfunction()
