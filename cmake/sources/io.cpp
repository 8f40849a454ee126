// The part of gatefold_add_library that compiles what io.hpp, offload.hpp and analysis.hpp then only declare.
#undef GATEFOLD_COMPILED_IO
#define GATEFOLD_INLINE

#include <gatefold/analysis.hpp>
#include <gatefold/io.hpp>
#include <gatefold/offload.hpp>
