// Loops that do nothing but arithmetic on registers, or nothing but loads, with the widest instructions of this CPU.
//
// They are in assembly so that a machine's limits do not depend on the flags or the optimiser of the user's program.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "../core/system.hpp"
#include "../kernels/isa/amx.hpp"

namespace gatefold::detail {

struct PeakLoop {
  void (*run)(std::size_t rounds) = nullptr;
  std::size_t operations = 0;  ///< in a round
};

/// Reads from `start` to `end` so many times. The length is a multiple of 256. `read_ahead` and `read_once` prefetch
/// `lead` bytes ahead, the latter past the caches, and `read_three` also reads what lies `lead` bytes ahead, and twice
/// as far.
using ReadLoop = void (*)(const std::byte* start, const std::byte* end, std::size_t times, std::size_t lead);

/// A loop that this CPU cannot run is null.
struct PeakLoops {
  PeakLoop f32, bf16, int8, int4;
  PeakLoop amx_bf16{}, amx_int8{};
  ReadLoop read = nullptr, read_ahead = nullptr, read_once = nullptr, read_three = nullptr;
};

#if defined(__GNUC__) && defined(__x86_64__)

#define GATEFOLD_VECTORS                                                                                              \
  "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", \
      "xmm14", "xmm15"

// Twelve independent sums, each in the register \r, hide the latency of two or three units.
#define GATEFOLD_PEAK(products, before, step, after)                                      \
  PeakLoop {                                                                              \
    [](std::size_t rounds) {                                                              \
      __asm__ volatile(before "\n.p2align 5\n1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" step \
                              "\n.endr\ndec %0\njnz 1b\n" after                           \
                       : "+r"(rounds)::"cc", GATEFOLD_VECTORS);                           \
    },                                                                                    \
        std::size_t{2} * 12 * (products)                                                  \
  }
#define GATEFOLD_AVX_PEAK(products, step) GATEFOLD_PEAK(products, "vzeroall", step, "vzeroupper")
#define GATEFOLD_SSE_PEAK(products, step) \
  GATEFOLD_PEAK(products, ".irp r,0,1,2,3,4,5,6,7,8,9,10,11,15\npxor %%xmm\\r, %%xmm\\r\n.endr", step, "")

// `line` reads the cache line at \at(%0).
#define GATEFOLD_READ(line, after)                                                        \
  [](const std::byte* start, const std::byte* end, std::size_t times, std::size_t lead) { \
    const std::byte* at = nullptr;                                                        \
    __asm__ volatile("1:\nmov %2, %0\n.p2align 5\n2:\n.irp at,0,64,128,192\n" line        \
                     "\n.endr\nadd $256, %0\ncmp %3, %0\njb 2b\ndec %1\njnz 1b\n" after   \
                     : "=&r"(at), "+&r"(times)                                            \
                     : "r"(start), "r"(end), "r"(lead)                                    \
                     : "cc", "memory", GATEFOLD_VECTORS);                                 \
  }
#define GATEFOLD_READS(line, after)                                            \
  .read = GATEFOLD_READ(line("(%0)"), after),                                  \
  .read_ahead = GATEFOLD_READ("prefetcht1 \\at(%0,%4)\n" line("(%0)"), after), \
  .read_once = GATEFOLD_READ("prefetchnta \\at(%0,%4)\n" line("(%0)"), after), \
  .read_three = GATEFOLD_READ(line("(%0)") line("(%0,%4)") line("(%0,%4,2)"), after)
#define GATEFOLD_AVX512_LINE(base) "vmovaps \\at" base ", %%zmm0\n"
#define GATEFOLD_AVX_LINE(base) "vmovaps \\at" base ", %%ymm0\nvmovaps \\at+32" base ", %%ymm1\n"
#define GATEFOLD_SSE_LINE(base) ".irp part,0,16,32,48\nmovaps \\at+\\part" base ", %%xmm0\n.endr\n"

#define GATEFOLD_AMX_PEAK(products, instruction)                                                \
  PeakLoop {                                                                                    \
    [](std::size_t rounds) {                                                                    \
      const simd::TileShapes shapes{1, {}, {64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16}}; \
      __asm__ volatile("ldtilecfg %1\n1:\n.irp r,0,1,2,3\n" instruction                         \
                       " %%tmm5, %%tmm4, %%tmm\\r\n.endr\ndec %0\njnz 1b\ntilerelease"          \
                       : "+r"(rounds)                                                           \
                       : "m"(shapes)                                                            \
                       : "cc");                                                                 \
    },                                                                                          \
        std::size_t{2} * 4 * 16 * 16 * (products)                                               \
  }

/// For a CPU with AVX2.
inline bool has_avx_vnni() {
  unsigned features = 7;
  unsigned subleaf = 1;
  __asm__("cpuid" : "+a"(features), "+c"(subleaf)::"rbx", "rdx");
  return (features >> 4U & 1U) != 0;
}

/// Without VNNI, weights of fewer than 8 bits save an instruction: their sums fit 16 bits.
inline PeakLoops avx512_loops() {
  PeakLoops loops{
      .f32 = GATEFOLD_AVX_PEAK(16, "vfmadd231ps %%zmm15, %%zmm14, %%zmm\\r"),
      .bf16 = {},
      .int8 = GATEFOLD_AVX_PEAK(64,
                                "vpmaddubsw %%zmm15, %%zmm14, %%zmm13\nvpmaddwd %%zmm15, %%zmm13, %%zmm13\n"
                                "vpaddd %%zmm13, %%zmm\\r, %%zmm\\r"),
      .int4 = GATEFOLD_AVX_PEAK(64, "vpmaddubsw %%zmm15, %%zmm14, %%zmm13\nvpaddw %%zmm13, %%zmm\\r, %%zmm\\r"),
      GATEFOLD_READS(GATEFOLD_AVX512_LINE, "vzeroupper")};
  if (__builtin_cpu_supports("avx512vnni"))
    loops.int8 = loops.int4 = GATEFOLD_AVX_PEAK(64, "vpdpbusd %%zmm15, %%zmm14, %%zmm\\r");
  if (has_avx512_bf16()) loops.bf16 = GATEFOLD_AVX_PEAK(32, "vdpbf16ps %%zmm15, %%zmm14, %%zmm\\r");
  if (has_avx512_bf16() && request_amx()) {
    loops.amx_bf16 = GATEFOLD_AMX_PEAK(32, "tdpbf16ps");
    loops.amx_int8 = GATEFOLD_AMX_PEAK(64, "tdpbsud");
  }
  return loops;
}

inline PeakLoops avx2_loops() {
  PeakLoops loops{
      .f32 = GATEFOLD_AVX_PEAK(8, "vfmadd231ps %%ymm15, %%ymm14, %%ymm\\r"),
      .bf16 = {},
      .int8 = GATEFOLD_AVX_PEAK(32,
                                "vpmaddubsw %%ymm15, %%ymm14, %%ymm13\nvpmaddwd %%ymm15, %%ymm13, %%ymm13\n"
                                "vpaddd %%ymm13, %%ymm\\r, %%ymm\\r"),
      .int4 = GATEFOLD_AVX_PEAK(32, "vpmaddubsw %%ymm15, %%ymm14, %%ymm13\nvpaddw %%ymm13, %%ymm\\r, %%ymm\\r"),
      GATEFOLD_READS(GATEFOLD_AVX_LINE, "vzeroupper")};
  if (has_avx_vnni()) loops.int8 = loops.int4 = GATEFOLD_AVX_PEAK(32, "%{vex%} vpdpbusd %%ymm15, %%ymm14, %%ymm\\r");
  return loops;
}

inline PeakLoops sse2_loops() {
  const auto shorts =
      GATEFOLD_SSE_PEAK(8, "movdqa %%xmm15, %%xmm13\npmaddwd %%xmm15, %%xmm13\npaddd %%xmm13, %%xmm\\r");
  return {.f32 = GATEFOLD_SSE_PEAK(4, "movaps %%xmm15, %%xmm13\nmulps %%xmm15, %%xmm13\naddps %%xmm13, %%xmm\\r"),
          .bf16 = {},
          .int8 = shorts,
          .int4 = shorts,
          GATEFOLD_READS(GATEFOLD_SSE_LINE, "")};
}

inline PeakLoops peak_loops() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512bw")) return avx512_loops();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? avx2_loops() : sse2_loops();
}

#undef GATEFOLD_AMX_PEAK
#undef GATEFOLD_SSE_LINE
#undef GATEFOLD_AVX_LINE
#undef GATEFOLD_AVX512_LINE
#undef GATEFOLD_READS
#undef GATEFOLD_READ
#undef GATEFOLD_SSE_PEAK
#undef GATEFOLD_AVX_PEAK
#undef GATEFOLD_PEAK
#undef GATEFOLD_VECTORS

#elif defined(__GNUC__) && defined(__aarch64__)

// Sixteen independent sums, each in the register \r, hide the latency of four units.
#define GATEFOLD_PEAK(products, step)                                                                            \
  PeakLoop {                                                                                                     \
    [](std::size_t rounds) {                                                                                     \
      __asm__ volatile(                                                                                          \
          ".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,30,31\nmovi v\\r\\().16b, #0\n.endr\n"                   \
          "1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" step "\n.endr\nsubs %0, %0, #1\nb.ne 1b"          \
          : "+r"(rounds)::"cc", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", \
            "v13", "v14", "v15", "v29", "v30", "v31");                                                           \
    },                                                                                                           \
        std::size_t{2} * 16 * (products)                                                                         \
  }

inline void read_lines(const std::byte* start, const std::byte* end, std::size_t times, std::size_t /*lead*/) {
  const std::byte* at = nullptr;
  __asm__ volatile(
      "1:\nmov %0, %2\n2:\n.irp at,0,32,64,96,128,160,192,224\nldp q0, q1, [%0, #\\at]\n.endr\n"
      "add %0, %0, #256\ncmp %0, %3\nb.lo 2b\nsubs %1, %1, #1\nb.ne 1b"
      : "=&r"(at), "+&r"(times)
      : "r"(start), "r"(end)
      : "cc", "memory", "v0", "v1");
}

inline PeakLoops peak_loops() {
  // The number is "sdot v0.4s, v30.16b, v31.16b", which an assembler takes by name only with the right -march.
  const PeakLoop bytes = has_arm_dot_product()
                             ? GATEFOLD_PEAK(16, ".inst 0x4e9f97c0 + \\r")
                             : GATEFOLD_PEAK(16,
                                             "smull v29.8h, v30.8b, v31.8b\nsmlal2 v29.8h, v30.16b, v31.16b\n"
                                             "sadalp v\\r\\().4s, v29.8h");
  return {.f32 = GATEFOLD_PEAK(4, "fmla v\\r\\().4s, v30.4s, v31.4s"),
          .bf16 = {},
          .int8 = bytes,
          .int4 = bytes,
          .read = read_lines};
}

#undef GATEFOLD_PEAK

#else

inline PeakLoops peak_loops() { return {}; }

#endif

}  // namespace gatefold::detail
