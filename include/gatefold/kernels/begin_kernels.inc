// Kernels are included between this and end_kernels.inc.

#if defined(__GNUC__) && !defined(__clang__)
// g++ 12 warns about the deliberately undefined vectors inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"

// Under -ffast-math g++ would reorder sums, each tile's in another way. core/begin_headers.inc sees to clang.
#if defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__
#define GATEFOLD_RESTORES_FAST_MATH
#pragma GCC push_options
#pragma GCC optimize("no-fast-math")
#endif
#endif
