// Every call to the operating system that the standard library does not cover.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <limits>
#include <memory>
#include <string>
#include <thread>

#ifdef __linux__
#include <sched.h>
#include <sys/mman.h>
#endif

namespace gatefold::detail {

/// The CPUs that the quota of a Linux control group or of one of its ancestors allows, rounded up.
/// `membership` is laid out as /proc/self/cgroup and `root` as /sys/fs/cgroup, in version 1 or 2.
inline std::size_t cgroup_cpus(const std::filesystem::path& membership, const std::filesystem::path& root) {
  std::size_t cpus = std::numeric_limits<std::size_t>::max();
  std::ifstream groups(membership);
  for (std::string id, controllers, group;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group);) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    std::filesystem::path folder = unified ? root : root / "cpu";
    for (const auto& step : std::filesystem::path(group)) {
      folder /= step.relative_path();
      long long quota = 0;
      long long period = 0;
      if (unified) {
        std::ifstream(folder / "cpu.max") >> quota >> period;
      } else {
        std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
        std::ifstream(folder / "cpu.cfs_period_us") >> period;
      }
      if (quota > 0 && period > 0) cpus = std::min(cpus, static_cast<std::size_t>((quota + period - 1) / period));
    }
  }
  return cpus;
}

/// The CPUs that this process may use. On Linux it follows the affinity mask and the control group's quota.
inline std::size_t usable_cpus() {
  std::size_t cpus = std::max(1U, std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = static_cast<std::size_t>(CPU_COUNT(&allowed));
  cpus = std::min(cpus, cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup"));
#endif
  return cpus;
}

/// Asks for 2 MB pages where whole ones fit. They fault in faster, and spare the TLB when weights stream through it.
inline void prefer_large_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t size) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t page = std::size_t{2} << 20U;
  if (std::align(page, page, start, size) != nullptr) madvise(start, size / page * page, MADV_HUGEPAGE);
#endif
}

/// Tells the CPU that this thread waits in a loop.
inline void spin_hint() {
#if defined(__GNUC__) && (defined(__x86_64__) || defined(__i386__))
  __builtin_ia32_pause();
#elif defined(__GNUC__) && defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

}  // namespace gatefold::detail
