# Each case of size_errors.cpp must fail to compile once its sizes disagree, with a first error that shows both.
cmake_minimum_required(VERSION 3.25)

# The build's own command for a unit of tests, with its precompiled header, but stopping at the first error.
file(READ "${BUILD}/compile_commands.json" commands)
string(REGEX MATCH "{[^{}]*/test_headers.cpp\"[^{}]*}" entry "${commands}")
string(JSON command GET "${entry}" command)
string(JSON directory GET "${entry}" directory)
string(REGEX REPLACE " -o .*" "" command "${command}")
separate_arguments(compile NATIVE_COMMAND "${command}")
if(COMPILER_ID STREQUAL "GNU")
  list(APPEND compile -fmax-errors=1)
else()
  list(APPEND compile -ferror-limit=1)
endif()
set(ENV{LC_ALL} C)
set(folder "${CMAKE_CURRENT_BINARY_DIR}/size-errors")

file(READ "${CMAKE_CURRENT_LIST_DIR}/size_errors.cpp" source)
string(REGEX REPLACE "; +// case" "@" source "${source}")
string(REGEX MATCHALL "[^\n]*@" cases "${source}")
if(NOT cases)
  message(FATAL_ERROR "size_errors.cpp has no case")
endif()

foreach(case IN LISTS cases)
  string(REPLACE "second" "104" wrong "${case}")
  string(REPLACE "@" ";" wrong "${wrong}")
  string(REPLACE "${case}" "${wrong}" text "${source}")
  string(REGEX REPLACE "[^\n]*@" "" text "${text}")
  if(NOT case MATCHES "Input<|noalias|evaluate")
    # g++ stops only when it meets a second error. Without one it goes on to instantiate the library's pending templates,
    # which only those cases need.
    string(APPEND text "static_assert(false);\n")
  endif()
  file(WRITE "${folder}/case.cpp" "${text}")
  execute_process(COMMAND ${compile} -w -fdiagnostics-color=never -fsyntax-only "${folder}/case.cpp"
                  WORKING_DIRECTORY "${directory}" ERROR_VARIABLE output)

  # The error's own line, and the note under it that gives the values of the failed comparison.
  string(REGEX MATCH "error: [^\n]*(\n [^\n]*|\n[^\n]*expansion of[^\n]*)*(\n[^\n]*note: [^\n]*(reduces|evaluates) to[^\n]*)?" first "${output}")
  if(NOT COMPILER_ID STREQUAL "GNU")  # clang names a constant in that line, and has its value in the notes
    string(APPEND first "${output}")
  endif()
  if(case MATCHES "DecoderShape" AND first MATCHES "gatefold: this family has no use for")
    continue()
  elseif(case MATCHES "Output" AND first MATCHES "gatefold: a view of const values")
    continue()
  elseif(NOT (first MATCHES "gatefold: " AND first MATCHES "[^0-9:]72[^0-9:]" AND first MATCHES "[^0-9:]104[^0-9:]"))
    message(SEND_ERROR "The first error does not show 72 and 104 for\n${wrong}\n${output}")
  endif()
endforeach()
file(REMOVE_RECURSE "${folder}")
