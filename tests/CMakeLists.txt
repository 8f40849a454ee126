add_library(test_settings INTERFACE)
target_include_directories(test_settings INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(test_settings INTERFACE "GATEFOLD_FIXTURES=\"${CMAKE_CURRENT_SOURCE_DIR}/fixtures\""
  DOCTEST_CONFIG_VOID_CAST_EXPRESSIONS DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(test_settings INTERFACE gatefold_compiled gatefold_warnings doctest::doctest)
# The heavy code is optimised in its own library. The rest costs more to optimise than to run.
if(NOT MSVC AND NOT GATEFOLD_FUZZ)
  target_compile_options(test_settings INTERFACE ${no_optimisation})
endif()
if(GATEFOLD_SANITIZE)  # proving that some checks are needless takes longer than running them
  target_compile_options(test_settings INTERFACE "SHELL:-mllvm -asan-use-stack-safety=0")
endif()

# Parsing the library takes longer than most units' own code, so they share it as a precompiled header.
add_library(test_headers OBJECT)
file(CONFIGURE OUTPUT test_headers.cpp CONTENT "")
target_sources(test_headers PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/test_headers.cpp")
target_link_libraries(test_headers PRIVATE test_settings)
target_precompile_headers(test_headers PRIVATE
  <gatefold/analysis.hpp> <gatefold/offload.hpp> <gatefold/text.hpp> <gatefold/family.hpp> <gatefold/tensor.hpp>)

if(GATEFOLD_QUICK)  # these then have the tests' flags
  foreach(target IN ITEMS demo joined_examples joined_programs program_model generate_mpi joined_benchmarks)
    if(TARGET ${target})
      target_link_libraries(${target} PRIVATE test_settings)
      target_precompile_headers(${target} REUSE_FROM test_headers)
    endif()
  endforeach()
endif()

function(add_test_library name kind)
  add_library(${name} ${kind} ${ARGN})
  target_link_libraries(${name} PUBLIC test_settings)
  target_precompile_headers(${name} REUSE_FROM test_headers)
endfunction()

# tests_of_pages(<source> <page>...) writes a test for each of those pages of the manual.
function(tests_of_pages source)
  add_custom_command(OUTPUT "${source}"
    COMMAND "${CMAKE_COMMAND}" "-DDOCUMENTS=${ARGN}" "-DOUTPUT=${source}" -P "${CMAKE_CURRENT_SOURCE_DIR}/manual/pages.cmake"
    DEPENDS ${ARGN} manual/pages.cmake VERBATIM)
endfunction()

if(NOT GATEFOLD_SANITIZE)
  file(GLOB documents CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/README.md" "${PROJECT_SOURCE_DIR}/docs/*.md")
  list(REMOVE_ITEM documents "${PROJECT_SOURCE_DIR}/docs/mpi.md")
  if(NOT TARGET gatefold::hwloc)
    list(REMOVE_ITEM documents "${PROJECT_SOURCE_DIR}/docs/threads.md")
  endif()
  set(pages "${CMAKE_CURRENT_BINARY_DIR}/manual/pages.cpp")
  tests_of_pages("${pages}" ${documents})
endif()

include(support/units.cmake)
include(support/families.cmake)
add_test_library(tiny_models STATIC)
join_sources(tiny_models tiny_models support/models.cpp support/families.cpp)
# Only this target has generated types, so the long units of tests need not wait for the library and the generator.
add_tiny_families(tiny_models)
gatefold_model_type(tiny_models CHECKPOINT fixtures/checkpoints/granitemoe NAME Generated HEADER generated_type.hpp)

add_test_library(test_cases OBJECT)
# Each unit compiles the shared model types again, so there are only two, or one where time matters more than memory.
# The two take about equally long.
set(layer_folders core kernels tensor module nn moe runtime io analysis profile)
set(model_folders checkpoint models offload text faults fuzz released)
if(GATEFOLD_QUICK OR "$CACHE{CMAKE_UNITY_BUILD}")
  add_test_unit(test_cases all ${layer_folders} ${model_folders} WITH size_errors.cpp fuzz/targets.cpp ${pages})
else()
  add_test_unit(test_cases models ${model_folders} WITH fuzz/targets.cpp ${pages})
  add_test_unit(test_cases layers ${layer_folders} WITH size_errors.cpp)
endif()
include("${PROJECT_SOURCE_DIR}/cmake/copied-layers.cmake")
copy_layers(test_cases)
if(TARGET gatefold::benchmark)
  target_link_libraries(test_cases PUBLIC gatefold::benchmark)
  target_compile_definitions(test_cases PRIVATE WITH_GOOGLE_BENCHMARK)
else()
  message(STATUS "The tests of gatefold::benchmark are skipped: GATEFOLD_BUILD_BENCHMARKS is off")
endif()
if(TARGET gatefold::hwloc)
  target_link_libraries(test_cases PUBLIC gatefold::hwloc)
  target_compile_definitions(test_cases PRIVATE WITH_HWLOC)
else()
  message(STATUS "The tests of gatefold::hwloc are skipped: hwloc is missing, or GATEFOLD_HWLOC is off")
endif()

add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PUBLIC test_settings)
# It is apart from the program, whose own sources would be compiled only after all else.
add_library(test_extras OBJECT kernels/emulated_test.cpp support/allocations.cpp)
target_link_libraries(test_extras PUBLIC test_settings)
set_source_files_properties(kernels/emulated_test.cpp PROPERTIES COMPILE_DEFINITIONS XSIMD_WITH_EMULATED=1
  COMPILE_OPTIONS $<$<NOT:$<CXX_COMPILER_ID:MSVC>>:-fwrapv>)  # as real lanes do
# The linker keeps the first copy of an inline function. With the library's objects first, that is the optimised one.
add_executable(gatefold_tests $<TARGET_OBJECTS:gatefold_compiled>)
target_link_libraries(gatefold_tests PRIVATE test_extras test_cases tiny_models test_main)

foreach(folder IN LISTS layer_folders model_folders)
  add_test(NAME ${folder} COMMAND gatefold_tests "--source-file=*/tests/${folder}/*")
  set_tests_properties(${folder} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 " LABELS suite)
endforeach()

# Fixed-size code exists only in an optimised file, and follows that file's flags. So its tests are a program of their own.
add_executable(gatefold_step_tests steps/watchdog.cpp support/allocations.cpp)
add_test_unit(gatefold_step_tests step steps)
target_link_libraries(gatefold_step_tests PRIVATE test_main)
if(NOT MSVC)
  set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/step_tests.cpp" PROPERTIES
    COMPILE_OPTIONS "-O1;$<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>;$<$<CXX_COMPILER_ID:GNU>:-O2>")
endif()
target_link_options(gatefold_step_tests PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--wrap=pthread_mutex_lock>)
add_dependencies(gatefold_tests gatefold_step_tests)
add_test(NAME steps COMMAND gatefold_step_tests)
set_tests_properties(steps PROPERTIES LABELS suite)

if(GATEFOLD_FUZZ)
  add_executable(fuzz fuzz/targets.cpp fuzz/fuzzer.cpp)
  target_link_libraries(fuzz PRIVATE tiny_models)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()

# A user's program, alone and as a plugin, for .ci/checks/one-binary. Only a build of everything makes them.
if(NOT GATEFOLD_SANITIZE AND NOT GATEFOLD_FUZZ AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_library(consumer_code OBJECT consumer/main.cpp)
  target_link_libraries(consumer_code PUBLIC gatefold_compiled gatefold_warnings)
  target_compile_options(consumer_code PRIVATE -O0 -DWITH_TEXT -DXTENSOR_USE_XSIMD)  # as Conan's xtensor does
  add_executable(consumer)
  add_library(plugin MODULE)
  target_link_libraries(consumer PRIVATE consumer_code)
  target_link_libraries(plugin PRIVATE consumer_code)
  set_target_properties(plugin consumer_code PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON POSITION_INDEPENDENT_CODE ON)
  add_executable(host consumer/host.cpp)
  target_link_libraries(host PRIVATE ${CMAKE_DL_LIBS})
endif()

add_test(NAME layering COMMAND "${CMAKE_COMMAND}" -P "${CMAKE_CURRENT_SOURCE_DIR}/layering_test.cmake")
add_test(NAME public_names COMMAND "${CMAKE_COMMAND}" -DVERSION=${PROJECT_VERSION}
  -P "${CMAKE_CURRENT_SOURCE_DIR}/public_names_test.cmake")
add_test(NAME download COMMAND "${CMAKE_COMMAND}" -P "${CMAKE_CURRENT_SOURCE_DIR}/download_test.cmake")
find_package(Python3 3.11 QUIET)
if(Python3_FOUND)
  add_test(NAME roofline COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/roofline_test.py")
else()
  message(STATUS "The test roofline is skipped: it needs Python 3.11")
  add_test(NAME roofline COMMAND "${CMAKE_COMMAND}" -E echo "SKIPPED: it needs Python 3.11")
  set_tests_properties(roofline PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
endif()

if(NOT MSVC AND NOT GATEFOLD_SANITIZE AND CMAKE_GENERATOR MATCHES "Makefiles|^Ninja$")  # these write compile_commands.json
  add_test(NAME size_errors COMMAND "${CMAKE_COMMAND}" "-DBUILD=${PROJECT_BINARY_DIR}" -DCOMPILER_ID=${CMAKE_CXX_COMPILER_ID}
    -P "${CMAKE_CURRENT_SOURCE_DIR}/size_errors_test.cmake")
  set_tests_properties(size_errors PROPERTIES COST 100)  # it takes longest, so it starts first
endif()

if(NOT GATEFOLD_SANITIZE)
  add_test(NAME manual COMMAND gatefold_tests "--source-file=*/tests/manual/*")
  set_tests_properties(manual PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 "
    ENVIRONMENT "GATEFOLD_CACHE=cache;HWLOC_SYNTHETIC=numa:2 core:256 pu:2")
endif()

if(GATEFOLD_BUILD_EXAMPLES)
  add_dependencies(gatefold_tests examples programs)
  add_test(NAME programs COMMAND "${CMAKE_COMMAND}" "-DBIN=$<TARGET_FILE_DIR:generate>" -DHWLOC=$<TARGET_EXISTS:gatefold::hwloc>
    -P "${CMAKE_CURRENT_SOURCE_DIR}/programs_test.cmake")
endif()

if(TARGET gatefold::mpi)
  set(mpi_page "${CMAKE_CURRENT_BINARY_DIR}/manual/mpi_page.cpp")
  tests_of_pages("${mpi_page}" "${PROJECT_SOURCE_DIR}/docs/mpi.md")
  add_test_library(mpi_test_cases OBJECT)
  join_sources(mpi_test_cases mpi_tests mpi/api.cpp mpi/ranks.cpp "${mpi_page}")
  target_link_libraries(mpi_test_cases PUBLIC gatefold::mpi)
  add_executable(gatefold_mpi_tests)
  target_link_libraries(gatefold_mpi_tests PRIVATE mpi_test_cases tiny_models test_main)
  add_dependencies(gatefold_tests gatefold_mpi_tests)
  foreach(ranks RANGE 1 4)
    add_test(NAME mpi_${ranks} COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:gatefold_mpi_tests>)
    # Open MPI otherwise refuses more ranks than cores, and root, as in a container.
    set_tests_properties(mpi_${ranks} PROPERTIES TIMEOUT 300 PROCESSORS ${ranks} ENVIRONMENT
      "OMPI_MCA_rmaps_base_oversubscribe=1;PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe;OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
  endforeach()
else()
  message(STATUS "The tests of gatefold::mpi are skipped: GATEFOLD_MPI is off")
endif()
