# gatefold_model_type(<target> CHECKPOINT <path> [NAME <name>] [HEADER <file>])
#
# At build time, writes a header that says `using <name> = <the checkpoint's type>;`, and lets <target> include it.
# <path> is a Hugging Face folder, its config.json, a GGUF file or a packed model.
# The defaults are `Model` and "model_type.hpp".
function(gatefold_model_type target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "CHECKPOINT;NAME;HEADER" "")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_CHECKPOINT)
    message(FATAL_ERROR "usage: gatefold_model_type(<target> CHECKPOINT <path> [NAME <name>] [HEADER <file>])")
  endif()
  if(NOT arg_NAME)
    set(arg_NAME Model)
  endif()
  if(NOT arg_HEADER)
    set(arg_HEADER model_type.hpp)
  endif()
  if(NOT arg_NAME MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
    message(FATAL_ERROR "gatefold_model_type: NAME must be a C++ identifier, not \"${arg_NAME}\"")
  endif()

  cmake_path(ABSOLUTE_PATH arg_CHECKPOINT NORMALIZE OUTPUT_VARIABLE config)
  if(IS_DIRECTORY "${config}")
    cmake_path(APPEND config config.json)
  endif()
  if(NOT EXISTS "${config}")
    message(FATAL_ERROR "gatefold_model_type: ${config} does not exist")
  endif()

  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    message(FATAL_ERROR "gatefold_model_type runs a program of the target platform: set CMAKE_CROSSCOMPILING_EMULATOR, "
                        "or write the type out. A native build prints it through gatefold::model_type.")
  endif()

  if(NOT TARGET gatefold_write_model_type)
    add_executable(gatefold_write_model_type EXCLUDE_FROM_ALL "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/sources/write_model_type.cpp")
    # It runs only once, so it is built as fast as can be: from the compiled library if there is one, and with no kernels.
    get_property(library GLOBAL PROPERTY _gatefold_io_library)
    target_link_libraries(gatefold_write_model_type PRIVATE gatefold::io ${library})
    target_compile_definitions(gatefold_write_model_type PRIVATE GATEFOLD_COMPILED_KERNELS)
    target_compile_options(gatefold_write_model_type PRIVATE $<$<NOT:$<CXX_COMPILER_ID:MSVC>>:-O0>
      $<$<AND:$<BOOL:${MINGW}>,$<CXX_COMPILER_ID:GNU>>:-Og -Wa,-mbig-obj>)  # as in gatefold_add_library
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}_model_types")
  set(header "${folder}/${arg_HEADER}")
  cmake_path(GET header PARENT_PATH parent)
  file(MAKE_DIRECTORY "${parent}")
  # A checkpoint that replaces another may be the older one, so dates cannot tell. The program runs in every build, which
  # takes milliseconds, and the header changes only if the type does.
  add_custom_command(OUTPUT "${header}.always" COMMAND "" COMMENT "Checking ${arg_HEADER}")
  set_source_files_properties("${header}.always" PROPERTIES SYMBOLIC ON)
  add_custom_command(
    OUTPUT "${header}"
    COMMAND gatefold_write_model_type "${config}" "${arg_NAME}" "${header}.new"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${header}.new" "${header}"
    DEPENDS gatefold_write_model_type "${header}.always"
    COMMENT "Reading the type of ${config}"
    VERBATIM)
  target_sources(${target} PRIVATE "${header}")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
