# An overlay port: it installs the checkout that it lies in. A feature only brings its dependencies.
get_filename_component(SOURCE_PATH "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(VCPKG_BUILD_TYPE release)

vcpkg_cmake_configure(SOURCE_PATH "${SOURCE_PATH}"
  OPTIONS -DGATEFOLD_BUILD_TESTS=OFF -DGATEFOLD_BUILD_EXAMPLES=OFF -DGATEFOLD_BUILD_BENCHMARKS=OFF)
vcpkg_cmake_install()

file(RENAME "${CURRENT_PACKAGES_DIR}/share/${PORT}/LICENSE" "${CURRENT_PACKAGES_DIR}/share/${PORT}/copyright")
file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/usage" DESTINATION "${CURRENT_PACKAGES_DIR}/share/${PORT}")
