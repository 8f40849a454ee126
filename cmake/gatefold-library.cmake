# gatefold_add_library(<name> [IO | TEXT] [NATIVE])
#
# Adds the static library <name>, which holds the SIMD kernels and all else that knows no model type. Code that links it
# compiles only its own types, and runs at full speed whatever its own flags. It stands for gatefold::gatefold, or with
# IO or TEXT for that target. Every file of a program that includes gatefold must link it.
#
# On x86-64 and AArch64 it holds every SIMD path, and the program takes the best that its CPU has. With NATIVE, and on
# other processors, it holds the one path of the machine that builds it.
function(gatefold_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "IO;TEXT;NATIVE" "" "")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "gatefold_add_library: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  set(parts core)
  set(headers gatefold::gatefold)
  if(arg_TEXT)
    set(parts core io text)
    set(headers gatefold::text)
  elseif(arg_IO)
    set(parts core io)
    set(headers gatefold::io)
  endif()
  if(NOT TARGET ${headers})
    message(FATAL_ERROR "gatefold_add_library: ${headers} is missing, as its dependencies were not found: gatefold::io "
                        "needs nlohmann_json 3.11.3 and xxHash 0.8, and gatefold::text also PCRE2 10.42 and utf8proc 2.8")
  endif()

  add_library(${name} STATIC)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF DISABLE_PRECOMPILE_HEADERS ON
                                           INTERPROCEDURAL_OPTIMIZATION OFF)
  target_link_libraries(${name} PUBLIC ${headers})
  target_compile_definitions(${name} PUBLIC GATEFOLD_COMPILED_KERNELS)
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:MSVC>:/bigobj /utf-8>)
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # Without any inlining, the names of the sections overflow an object file's string table.
    target_compile_options(${name} PRIVATE -Wa,-mbig-obj $<$<NOT:$<CONFIG:Release,RelWithDebInfo,MinSizeRel>>:-Og>)
  endif()
  target_compile_options(${name} PRIVATE $<IF:$<CXX_COMPILER_ID:MSVC>,/fp:precise,-fno-fast-math>)  # whatever the project's
  set(sources "")
  set(joined "")
  foreach(part IN LISTS parts)
    string(TOUPPER "GATEFOLD_COMPILED_${part}" definition)
    target_compile_definitions(${name} PUBLIC ${definition})
    list(APPEND sources "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/sources/${part}.cpp")
    string(APPEND joined "#undef ${definition}\n")
  endforeach()
  if(CMAKE_UNITY_BUILD)  # CMake's own would read the headers before the later parts have removed their macros
    foreach(source IN LISTS sources)
      string(APPEND joined "#include \"${source}\"\n")
    endforeach()
    set(sources "${CMAKE_CURRENT_BINARY_DIR}/${name}_parts.cpp")
    file(CONFIGURE OUTPUT "${sources}" CONTENT "@joined@" @ONLY)
  endif()
  target_sources(${name} PRIVATE ${sources})
  _gatefold_add_paths(${name} ${arg_NATIVE})
  _gatefold_hide_in_plugins(${name})
  if(arg_IO OR arg_TEXT)
    set_property(GLOBAL PROPERTY _gatefold_io_library ${name})  # for gatefold_model_type
  endif()
endfunction()

# A target with hidden visibility exports none of the library's symbols. Compiling the library with hidden visibility
# would not do: the standard library's templates stay visible whatever the flags.
function(_gatefold_hide_in_plugins name)
  if(NOT CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
    return()
  endif()
  set(hidden "$<OR:$<STREQUAL:$<TARGET_PROPERTY:CXX_VISIBILITY_PRESET>,hidden>,"
             "$<IN_LIST:-fvisibility=hidden,$<TARGET_PROPERTY:COMPILE_OPTIONS>>>")
  list(JOIN hidden "" hidden)
  if(CMAKE_CXX_FLAGS MATCHES "-fvisibility=hidden")
    set(hidden 1)
  endif()
  target_link_options(${name} INTERFACE "$<${hidden}:LINKER:--exclude-libs=$<TARGET_FILE_NAME:$<TARGET_NAME:${name}>>>")
endfunction()

# Sets `paths`, and for each the flags `<path>_flags`.
function(_gatefold_list_paths native)
  string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}" processor)
  if(CMAKE_OSX_ARCHITECTURES)
    set(processor "${CMAKE_OSX_ARCHITECTURES}")  # several make a universal binary, which gets each one's baseline
  elseif(CMAKE_CXX_COMPILER_ARCHITECTURE_ID)
    string(TOLOWER "${CMAKE_CXX_COMPILER_ARCHITECTURE_ID}" processor)
  endif()
  if(native OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
    set(processor "")
  endif()

  if(processor MATCHES "^(x86_64|amd64|x64)$")
    set(paths sse2 avx2 avx_vnni avx512 avx512_vnni)
    if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")  # it has every intrinsic, but defines no macro for these
      set(avx2_flags /arch:AVX2 /D__FMA__ /D__F16C__)
      set(avx_vnni_flags ${avx2_flags} /D__AVXVNNI__)
      set(avx512_flags /arch:AVX512 /D__FMA__ /D__F16C__)
      set(avx512_vnni_flags ${avx512_flags} /D__AVX512VNNI__)
    else()
      set(sse2_flags -march=x86-64)  # overrides any -march of the project's
      set(avx2_flags ${sse2_flags} -mavx2 -mfma -mf16c)
      set(avx_vnni_flags ${avx2_flags} -mavxvnni)
      set(avx512_flags ${avx2_flags} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
      # BF16 and AMX add tables, which alone use them.
      set(avx512_vnni_flags ${avx512_flags} -mavx512vnni -mavx512bf16)
      if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
        list(APPEND avx512_vnni_flags -mamx-tile -mamx-int8)
      endif()
    endif()
  elseif(processor MATCHES "^(aarch64|arm64)$")
    set(paths neon neon_dot)
    if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
      set(neon_dot_flags /D__ARM_FEATURE_DOTPROD)
    else()
      set(neon_flags -march=armv8-a)
      set(neon_dot_flags -march=armv8.2-a+dotprod)
    endif()
  else()
    set(paths native)
    if(native AND NOT CMAKE_CROSSCOMPILING AND NOT MSVC)
      set(native_flags -march=native)
    endif()
  endif()
  list(TRANSFORM paths APPEND _flags OUTPUT_VARIABLE flag_lists)
  foreach(variable IN ITEMS paths ${flag_lists})
    set(${variable} "${${variable}}" PARENT_SCOPE)
  endforeach()
endfunction()

function(_gatefold_add_paths name native)
  _gatefold_list_paths(${native})
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}_paths")
  foreach(path IN LISTS paths)
    file(CONFIGURE OUTPUT "${folder}/${path}.cpp" @ONLY CONTENT [[
#include <gatefold/kernels/make_table.hpp>

namespace gatefold::detail::simd {
extern const Kernels @path@_kernels;
constinit const Kernels @path@_kernels = kernels_for<Native>(native_name);
}  // namespace gatefold::detail::simd
]])
    set(flags ${${path}_flags})
    if(NOT MSVC)
      # Optimised in every build type: then the units share no function, of which the linker could keep the wrong copy.
      list(APPEND flags -O2)
    endif()
    if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
      list(APPEND flags -Wa,-muse-unaligned-vector-move)  # g++ cannot align the stack for AVX on Windows
    endif()
    target_sources(${name} PRIVATE "${folder}/${path}.cpp")
    set_source_files_properties("${folder}/${path}.cpp" PROPERTIES COMPILE_OPTIONS "${flags}")
  endforeach()
  target_sources(${name} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/sources/dispatch.cpp")
  if(paths STREQUAL "native")
    target_compile_definitions(${name} PRIVATE GATEFOLD_ONE_PATH)
  endif()
endfunction()
