// What the operating system says of the CPU's instructions, and does for memory and for threads that wait.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#ifndef _WIN32
#include <sys/mman.h>
#endif
#ifdef __linux__
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif
#if defined(__linux__) && defined(__aarch64__)
#include <sys/auxv.h>
#endif
#ifdef _WIN32
#include "win32.hpp"
#endif
#ifdef _MSC_VER
#include <intrin.h>
#endif

namespace gatefold::detail {

/// Whether an Arm CPU has the dot-product instructions, for which xsimd has no tag.
inline bool has_arm_dot_product() {
#if defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__linux__) && defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(_M_ARM64)
  return IsProcessorFeaturePresent(43) != 0;  // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE
#else
  return false;
#endif
}

/// Whether an Arm CPU has the instructions that multiply matrices of bytes.
inline bool has_arm_i8mm() {
#if defined(__ARM_FEATURE_MATMUL_INT8)
  return true;
#elif defined(__linux__) && defined(__aarch64__)
  return (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#else
  return false;
#endif
}

/// Asks Linux to let this process use AMX. It agrees only on a CPU that has it.
inline bool request_amx() {
#if defined(__linux__) && defined(__x86_64__)
  constexpr long request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr long tile_data = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

/// For a CPU with AVX-512. xsimd has no tag for this.
inline bool has_avx512_bf16() {
#if defined(__GNUC__) && defined(__x86_64__)
  unsigned features = 7;
  unsigned subleaf = 1;
  __asm__("cpuid" : "+a"(features), "+c"(subleaf)::"rbx", "rdx");
  return (features >> 5U & 1U) != 0;
#else
  return false;
#endif
}

inline bool is_intel() {
#if defined(__GNUC__) && defined(__x86_64__)
  unsigned leaf = 0;
  unsigned vendor = 0;
  __asm__("cpuid" : "+a"(leaf), "=b"(vendor)::"rcx", "rdx");
  return vendor == 0x756e6547;  // the "Genu" of "GenuineIntel"
#else
  return false;
#endif
}

/// Asks for 2 MB pages where whole ones fit. They fault in faster, and spare the TLB when weights stream through it.
inline void prefer_large_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t size) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t page = std::size_t{2} << 20U;
  if (std::align(page, page, start, size) != nullptr) madvise(start, size / page * page, MADV_HUGEPAGE);
#endif
}

/// Zeroed pages straight from the system, which take memory only once they are written. Null if there are none.
inline void* map_pages(std::size_t size) {
#ifdef _WIN32
  return std::calloc(size, 1);  // the Windows heap gets large blocks from the system, and gives them back
#else
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
#ifdef MADV_NOHUGEPAGE
  madvise(start, size, MADV_NOHUGEPAGE);  // some systems would give 2 MB for the first byte
#endif
  return start;
#endif
}

inline void unmap_pages(void* start, [[maybe_unused]] std::size_t size) {
#ifdef _WIN32
  std::free(start);
#else
  munmap(start, size);
#endif
}

/// Gives the memory of the whole pages in a range of `map_pages` back to the system. Their contents become unspecified.
inline void release_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t size) {
#ifdef __linux__
  const auto page = static_cast<std::size_t>(getpagesize());
  if (std::align(page, page, start, size) != nullptr) madvise(start, size / page * page, MADV_DONTNEED);
#endif
}

/// For a thread that works for microseconds between long waits: from Linux 6.12 on, a short time slice lets it run as
/// soon as it wakes, and gives it no larger share of the CPU.
inline void prefer_short_slices() {
#if defined(__linux__) && defined(SYS_sched_setattr)
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.runtime = 100'000;  // the least, in nanoseconds
  if (attributes.policy == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
#endif
}

/// Tells the CPU that this thread waits in a loop.
inline void spin_hint() {
#if defined(__GNUC__) && defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__GNUC__) && defined(__aarch64__)
  __asm__ volatile("yield");
#elif defined(_M_X64)
  _mm_pause();
#elif defined(_M_ARM64)
  __yield();
#endif
}

}  // namespace gatefold::detail
