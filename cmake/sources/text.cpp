// The part of gatefold_add_library that compiles what <gatefold/text.hpp> then only declares.
#undef GATEFOLD_COMPILED_TEXT
#define GATEFOLD_INLINE

#include <gatefold/text.hpp>
