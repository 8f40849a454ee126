# What `cmake --install` and CPack deliver: the headers, and a package that still works after its prefix has moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package "${CMAKE_INSTALL_DATADIR}/gatefold")
configure_package_config_file(cmake/gatefold-config.cmake.in gatefold-config.cmake
  INSTALL_DESTINATION "${package}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(gatefold-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(DIRECTORY include/gatefold TYPE INCLUDE)
install(DIRECTORY cmake/sources DESTINATION "${package}")
install(PROGRAMS benchmarks/draw_roofline.py DESTINATION "${package}")
install(FILES cmake/gatefold-library.cmake cmake/gatefold-model-type.cmake cmake/gatefold-xxhash.cmake
              cmake/gatefold-hwloc.cmake LICENSE
              "${PROJECT_BINARY_DIR}/gatefold-config.cmake" "${PROJECT_BINARY_DIR}/gatefold-config-version.cmake"
        DESTINATION "${package}")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME "gatefold-${PROJECT_VERSION}")
  set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "/build/")
  include(CPack)
endif()
