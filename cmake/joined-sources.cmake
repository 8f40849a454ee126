# Compiles several of this project's sources as one translation unit. They parse the same headers and instantiate much
# the same templates, so that takes a fraction of the time. It is not installed.

# join_sources(<target> <name> <source>...) writes <name>.cpp and adds it to the target. That file includes every header
# that the sources include, and then the sources. One with tests or a `main` goes into a namespace of its own, such as
# `nn_layers_test_cpp` for nn/layers_test.cpp. A source that the build generates comes last, as it is.
function(join_sources target name)
  set(headers "")
  set(bodies "")
  set(generated "")
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    get_source_file_property(is_generated "${source}" GENERATED)
    if(is_generated)
      string(APPEND generated "#include \"${source}\"\n")
      set_property(SOURCE "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp" APPEND PROPERTY OBJECT_DEPENDS "${source}")
      continue()
    endif()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")
    cmake_path(GET source PARENT_PATH folder)
    file(STRINGS "${source}" lines REGEX "^#include ")
    foreach(line IN LISTS lines)
      string(REGEX REPLACE "^#include \"(.*)\"" "\\1" beside "${line}")
      if(EXISTS "${folder}/${beside}")
        set(line "#include \"${folder}/${beside}\"")
      endif()
      string(APPEND headers "${line}\n")
    endforeach()
    set(body "#include \"${source}\"\n")
    file(STRINGS "${source}" stands_alone REGEX "^(TEST_CASE|int main|using namespace)")
    if(stands_alone)
      cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE space)
      string(MAKE_C_IDENTIFIER "${space}" space)
      set(body "namespace ${space} {\n${body}}\n")
    endif()
    string(APPEND bodies "${body}")
  endforeach()
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "@headers@@bodies@@generated@" @ONLY)
  target_sources(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
endfunction()

# add_joined_programs(<library> <program>... [WITH <source>...]) compiles each <program>.cpp, and the sources that they
# share, into one static library. It adds an executable <program> that calls that file's `main`. The function is in a
# namespace here, so it must end with a `return`.
function(add_joined_programs library)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" WITH)
  set(programs ${arg_UNPARSED_ARGUMENTS})
  add_library(${library} STATIC)
  list(TRANSFORM programs APPEND .cpp OUTPUT_VARIABLE sources)
  join_sources(${library} ${library} ${sources} ${arg_WITH})
  foreach(program IN LISTS programs)
    file(STRINGS ${program}.cpp takes_arguments REGEX "^int main\\(int")
    set(parameters "")
    set(arguments "")
    if(takes_arguments)
      set(parameters "int argc, char** argv")
      set(arguments "argc, argv")
    endif()
    file(CONFIGURE OUTPUT ${program}_main.cpp @ONLY CONTENT [[
namespace @program@_cpp { int main(@parameters@); }
int main(@parameters@) { return @program@_cpp::main(@arguments@); }
]])
    add_executable(${program} "${CMAKE_CURRENT_BINARY_DIR}/${program}_main.cpp")
    target_link_libraries(${program} PRIVATE ${library})
  endforeach()
endfunction()
