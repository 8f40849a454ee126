// Lets `dlclose` unload a shared library that uses gatefold.
//
// g++ gives the constants in libstdc++'s headers "unique" symbols, which stay visible even under -fvisibility=hidden,
// and glibc never unloads a library that exports one. So we hide those that our code uses. Each is an empty object or a
// table of digits, so it does not matter that every library has its own copy. They are weak because a file may use
// none.
#pragma once

#include <version>

#if defined(__GLIBCXX__) && defined(__ELF__) && defined(__PIC__) && !defined(__PIE__) && !defined(__clang__)
asm(".irp name, _ZSt19piecewise_construct, _ZNSt15strong_ordering4lessE, _ZNSt15strong_ordering7greaterE, "
    "_ZNSt8__detail11__synth3wayE, _ZSt7nullopt, "
    "_ZZNSt19_Sp_make_shared_tag5_S_tiEvE5__tag, _ZZNSt8__detail18__to_chars_10_implIjEEvPcjT_E8__digits, "
    "_ZZNSt8__detail18__to_chars_10_implImEEvPcjT_E8__digits, "
    "_ZZNSt8__detail10__to_charsImEESt15to_chars_resultPcS2_T_iE8__digits, "
    "_ZZNSt8__detail25__from_chars_alnum_to_valILb0EEEhhE7__table, "
    "_ZZNSt8__detail13__to_chars_16ImEENSt9enable_ifIXsrSt5__or_IJS2_IJSt7is_sameINSt9remove_cvIT_E4typeEaES3_IS7"
    "_sES3_IS7_iES3_IS7_lES3_IS7_xEEES2_IJS3_IS7_hES3_IS7_tES3_IS7_jES3_IS7_mES3_IS7_yEEES3_IcS7_EEE5valueESt15to"
    "_chars_resultE4typeEPcSP_S5_E8__digits, "
    "_ZZNSt8__detail13__to_chars_16ImEENSt9enable_ifIXsrSt5__or_IJS2_IJSt7is_sameINSt9remove_cvIT_E4typeEaES3_IS7"
    "_sES3_IS7_iES3_IS7_lES3_IS7_xES3_IS7_nEEES2_IJS3_IS7_hES3_IS7_tES3_IS7_jES3_IS7_mES3_IS7_yES3_IS7_oEEES3_IcS"
    "7_EEE5valueESt15to_chars_resultE4typeEPcSR_S5_E8__digits\n"  // the same with -std=gnu++20
    ".weak \\name\n .hidden \\name\n .endr");

// The algorithms of std::ranges, which are objects. Only a build without optimisation refers to them.
asm(".irp name, 7advance, 6all_of, 6any_of, 4copy, 5count, 8count_if, 8distance, 5equal, 4fill, 6fill_n, 4find, "
    "7find_if, 11find_if_not, 9is_sorted, 11lower_bound, 3max, 11max_element, 3min, 8mismatch, 4next, 7none_of, "
    "15partition_point, 8pop_heap, 9push_heap, 7replace, 10replace_if, 7reverse, 6rotate, 4sort, 9transform, "
    "11upper_bound, 6__cust5begin, 6__cust4data, 6__cust3end, 6__cust9iter_move, 6__cust9iter_swap, 6__cust4size, "
    "6__cust4swap\n"
    ".weak _ZNSt6ranges\\name\\()E\n .hidden _ZNSt6ranges\\name\\()E\n .endr");
#endif
