include("${CMAKE_CURRENT_LIST_DIR}/../../cmake/joined-sources.cmake")

# add_test_unit(<target> <name> <folder>... [WITH <source>...]) compiles the tests of some folders as one unit.
function(add_test_unit target name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" WITH)
  list(TRANSFORM arg_UNPARSED_ARGUMENTS APPEND "/*_test.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX emulated_test)  # it configures xsimd otherwise
  if(MINGW)
    message(STATUS "SKIPPED: expressions_test.cpp, whose long names overflow the string table of a MinGW object")
    list(FILTER sources EXCLUDE REGEX expressions_test)
  endif()
  join_sources(${target} ${name}_tests ${sources} ${arg_WITH})
endfunction()
