# Stands in for a port of vcpkg's registry: copies what `patterns` match in `prefix`.
set(VCPKG_POLICY_EMPTY_PACKAGE enabled)
list(TRANSFORM patterns PREPEND "${prefix}/")
file(GLOB found RELATIVE "${prefix}" ${patterns})
foreach(path IN LISTS found)
  cmake_path(GET path PARENT_PATH folder)
  file(COPY "${prefix}/${path}" DESTINATION "${CURRENT_PACKAGES_DIR}/${folder}")
endforeach()
