// The instructions of Intel's matrix unit.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gatefold::detail::simd {

/// The operand of LDTILECFG.
struct alignas(64) TileShapes {
  std::uint8_t palette;
  std::uint8_t reserved[15];
  std::uint16_t row_bytes[16];
  std::uint8_t rows[16];
};

#if defined(__AMX_INT8__) && defined(__GNUC__)
/// g++ 12's intrinsics do not tell the compiler which memory they read. Every CPU with AMX-INT8 has AMX-BF16.
template <class A>
struct AmxUnit {
  static void configure(const TileShapes& shapes) { __asm__ volatile("ldtilecfg %0" ::"m"(shapes)); }
  static void release() { __asm__ volatile("tilerelease"); }

  template <int To>
  static void zero() {
    __asm__ volatile("tilezero %%tmm%c0" ::"i"(To));
  }

  template <int To>
  static void load(const void* at, std::size_t stride) {
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(at), "r"(stride), "i"(To) : "memory");
  }

  template <int From>
  static void store(void* at, std::size_t stride) {
    __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(at), "r"(stride), "i"(From) : "memory");
  }

  template <int Sums, int Signed, int Unsigned>
  static void dot_bytes() {
    __asm__ volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Signed), "i"(Unsigned));
  }

  template <int Sums, int Inputs, int Weights>
  static void dot_bf16() {
    __asm__ volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Inputs), "i"(Weights));
  }
};
#endif

}  // namespace gatefold::detail::simd
