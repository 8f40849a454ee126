// Restores what begin_headers.inc has set aside.
#if defined(__clang__) && (__FINITE_MATH_ONLY__ || defined(__FAST_MATH__))
#pragma float_control(pop)
#endif

#pragma pop_macro("emit")
#pragma pop_macro("slots")
#pragma pop_macro("signals")
#pragma pop_macro("foreach")
#pragma pop_macro("forever")
#pragma pop_macro("min")
#pragma pop_macro("max")
#pragma pop_macro("near")
#pragma pop_macro("far")
#pragma pop_macro("small")
#pragma pop_macro("Status")
