# install_programs(<target>...) installs those of the programs that have been built, so that they run from the prefix.
function(install_programs)
  install(TARGETS ${ARGN} COMPONENT programs OPTIONAL)

  # A shared library that we put into the build folder goes along, since the user may delete that folder.
  set(own_libraries "${CMAKE_INSTALL_LIBDIR}/gatefold")
  set(packages PCRE2 utf8proc)
  set(targets PCRE2::8BIT utf8proc::utf8proc)
  foreach(package target IN ZIP_LISTS packages targets)
    get_target_property(type ${target} TYPE)
    get_target_property(aliased ${target} ALIASED_TARGET)
    if(aliased)
      set(target ${aliased})
    endif()
    cmake_path(IS_PREFIX PROJECT_BINARY_DIR "${${package}_DIR}" NORMALIZE in_build)
    cmake_path(IS_PREFIX PROJECT_SOURCE_DIR "${${package}_DIR}" NORMALIZE in_checkout)
    if(type STREQUAL "SHARED_LIBRARY" AND (in_build OR in_checkout))
      install(IMPORTED_RUNTIME_ARTIFACTS ${target} LIBRARY DESTINATION "${own_libraries}" COMPONENT programs
              RUNTIME COMPONENT programs)
    endif()
  endforeach()

  set(origin "$ORIGIN")
  if(APPLE)
    set(origin @loader_path)
  endif()
  file(RELATIVE_PATH way "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}/gatefold")
  set_target_properties(${ARGN} PROPERTIES INSTALL_RPATH "${origin}/${way}" INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()
