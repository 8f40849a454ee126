// Each top header begins with this, and ends with end_headers.inc. Between the two, the macros with which Qt, <windows.h>
// and X11 take ordinary words are set aside, for our code and for the libraries that it includes.
#pragma push_macro("emit")
#undef emit
#pragma push_macro("slots")
#undef slots
#pragma push_macro("signals")
#undef signals
#pragma push_macro("foreach")
#undef foreach
#pragma push_macro("forever")
#undef forever
#pragma push_macro("min")
#undef min
#pragma push_macro("max")
#undef max
#pragma push_macro("near")
#undef near
#pragma push_macro("far")
#undef far
#pragma push_macro("small")
#undef small
#pragma push_macro("Status")
#undef Status

// Under -ffast-math, clang would reorder our sums, and take every NaN and infinity for unreachable.
#if defined(__clang__) && (__FINITE_MATH_ONLY__ || defined(__FAST_MATH__))
#pragma float_control(precise, on, push)
#endif
