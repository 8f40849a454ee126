// Keeps heavy code out of a user's build.
//
// A function that is costly to compile is declared as usual, and is defined with `GATEFOLD_INLINE` inside
// `#ifndef GATEFOLD_COMPILED_CORE` (or `_IO`, `_TEXT`). With the headers alone it is then an inline function.
// `gatefold_add_library` sets those macros for its users, and compiles each definition once, in cmake/sources/.
#pragma once

#ifndef GATEFOLD_INLINE
#define GATEFOLD_INLINE inline
#endif
