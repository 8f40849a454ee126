# Each case of size_errors.cpp must fail to compile once its sizes disagree, with a first error that shows both.
cmake_minimum_required(VERSION 3.25)

list(TRANSFORM INCLUDES PREPEND "-I")
set(compile "${CMAKE_COMMAND}" -E env LC_ALL=C "${COMPILER}" -std=c++20 -DGATEFOLD_COMPILED_KERNELS
            -DGATEFOLD_COMPILED_CORE -DGATEFOLD_COMPILED_IO ${INCLUDES})
set(folder "${CMAKE_CURRENT_BINARY_DIR}/size-errors")

# With the library precompiled, a case takes a second. g++ and clang both find the result by this name.
file(WRITE "${folder}/library.hpp" "#include <gatefold/io.hpp>\n")
execute_process(COMMAND ${compile} -x c++-header "${folder}/library.hpp" -o "${folder}/library.hpp.gch"
                COMMAND_ERROR_IS_FATAL ANY)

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
  file(WRITE "${folder}/case.cpp" "${text}")
  execute_process(COMMAND ${compile} -fsyntax-only -include "${folder}/library.hpp" "${folder}/case.cpp"
                  ERROR_VARIABLE output)

  # The error's own line, and the note under it that gives the values of the failed comparison.
  string(REGEX MATCH "error: [^\n]*(\n [^\n]*)*(\n[^\n]*note: [^\n]*(reduces|evaluates) to[^\n]*)?" first "${output}")
  if(case MATCHES "DecoderShape" AND first MATCHES "gatefold: this family has no use for")
    continue()
  elseif(case MATCHES "Output" AND first MATCHES "gatefold: a view of const values")
    continue()
  elseif(NOT (first MATCHES "gatefold: " AND first MATCHES "[^0-9:]72[^0-9:]" AND first MATCHES "[^0-9:]104[^0-9:]"))
    message(SEND_ERROR "The first error does not show 72 and 104 for\n${wrong}\n${output}")
  endif()
endforeach()
file(REMOVE_RECURSE "${folder}")
