# vcpkg reuses a package while its hash is the same, and that covers only the files of this folder. It runs this script
# first, which so can put a list of the sources' checksums among them. Git ignores that list.
get_filename_component(checkout "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
file(GLOB_RECURSE sources RELATIVE "${checkout}" "${checkout}/include/*" "${checkout}/cmake/*")
list(FILTER sources EXCLUDE REGEX "^cmake/vcpkg/")
set(checksums "")
foreach(source IN LISTS sources ITEMS CMakeLists.txt LICENSE benchmarks/draw_roofline.py)
  file(SHA256 "${checkout}/${source}" checksum)
  string(APPEND checksums "${checksum}  ${source}\n")
endforeach()

set(list_file "${CMAKE_CURRENT_LIST_DIR}/sources.sha256")
execute_process(COMMAND "${CMAKE_COMMAND}" -E touch "${list_file}" RESULT_VARIABLE read_only ERROR_QUIET)
if(read_only)
  # This enters the hash too, but makes vcpkg install the package anew every time.
  string(SHA256 VCPKG_PUBLIC_ABI_OVERRIDE "${checksums}")
else()
  file(CONFIGURE OUTPUT "${list_file}" CONTENT "${checksums}" @ONLY)
endif()
