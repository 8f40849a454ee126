// The part of gatefold_add_library that compiles what <gatefold/gatefold.hpp> then only declares.
#undef GATEFOLD_COMPILED_CORE
#define GATEFOLD_INLINE

#include <gatefold/gatefold.hpp>
