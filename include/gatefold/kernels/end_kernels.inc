// Undoes begin_kernels.inc.

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

#ifdef GATEFOLD_RESTORES_FAST_MATH
#pragma GCC pop_options
#undef GATEFOLD_RESTORES_FAST_MATH
#endif
