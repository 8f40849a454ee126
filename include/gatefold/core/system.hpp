// What the operating system says of the CPUs, and does for memory. Its calls for files are in system_file.hpp.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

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

using TextFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// Reads up to two numbers from the start of a file. What is not there stays as it was.
inline void read_numbers(const std::string& path, long long& first, long long& second) {
  const TextFile file(std::fopen(path.c_str(), "r"), std::fclose);
  if (file && std::fscanf(file.get(), "%lld %lld", &first, &second) < 1) first = 0;
}

/// The CPUs that the quota of a Linux control group or of one of its ancestors allows, rounded up.
/// `membership` is laid out as /proc/self/cgroup and `root` as /sys/fs/cgroup, in version 1 or 2.
[[gnu::cold]] inline std::size_t cgroup_cpus(const char* membership, const char* root) {
  std::size_t cpus = SIZE_MAX;
  const TextFile groups(std::fopen(membership, "r"), std::fclose);
  for (char text[4096]; groups && std::fgets(text, sizeof text, groups.get()) != nullptr;) {
    const std::string_view line(text);  // "id:controllers:/path"
    const bool unified = line.starts_with("0::");
    const auto has = [&](const char* word) { return line.find(word) < line.find('/'); };
    if (!unified && !has(":cpu,") && !has(":cpu:") && !has(",cpu,") && !has(",cpu:")) continue;
    std::string folder = root;
    if (!unified) folder += "/cpu";
    for (const char letter : line.substr(std::min(line.find('/'), line.size()))) {
      long long quota = 0;
      long long period = 0;
      if (letter == '/' || letter == '\n') {
        read_numbers(folder + (unified ? "/cpu.max" : "/cpu.cfs_quota_us"), quota, period);
        if (!unified) read_numbers(folder + "/cpu.cfs_period_us", period, period);
      }
      if (quota > 0 && period > 0) cpus = std::min(cpus, static_cast<std::size_t>((quota + period - 1) / period));
      folder += letter;
    }
  }
  return cpus;
}

/// The CPUs that this process may use: it follows the affinity mask, and on Linux the control group's quota.
inline std::size_t usable_cpus() {
  std::size_t cpus = std::max(1U, std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = static_cast<std::size_t>(CPU_COUNT(&allowed));
  cpus = std::min(cpus, cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup"));
#elif defined(_WIN32)
  // A mask covers one group of 64 CPUs. It says something only if it leaves some out.
  unsigned long long own = 0;
  unsigned long long all = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &own, &all) != 0 && own != 0 && own != all) {
    cpus = static_cast<std::size_t>(std::popcount(own));
  }
#endif
  return cpus;
}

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
