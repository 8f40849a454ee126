// What the operating system says of the CPUs that this process may use: their cores, their kinds and their quota.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "error.hpp"
#include "inline.hpp"

#ifdef __linux__
#include <sched.h>
#endif
#ifdef _WIN32
#include "win32.hpp"
#endif
#ifdef __APPLE__
// Its header would fill the user's file with macros.
extern "C" int sysctlbyname(const char*, void*, std::size_t*, void*, std::size_t);
#endif

namespace gatefold::detail {

/// The logical CPUs that the calling thread's affinity mask allows, and on Linux the control group's quota.
std::size_t usable_cpus();

/// The physical performance cores among those CPUs, within that quota. Where only efficiency cores are allowed, it
/// counts those.
std::size_t default_threads();

/// The CPUs that the quota of the process's control group and of its ancestors allows, rounded up, or `SIZE_MAX`.
/// `root` is the folder that holds Linux's /proc and /sys.
std::size_t cgroup_cpus(const std::string& root);

/// The performance cores that have one of those CPUs, which are in rising order.
std::size_t linux_cores(const std::string& root, std::span<const std::size_t> cpus);

/// The same from the records of `GetLogicalProcessorInformationEx`. Unless `mask` is 0, it names the CPUs.
std::size_t windows_cores(std::span<const unsigned char> records, std::uint64_t mask);

/// The CPU that the calling thread is on, or `SIZE_MAX` if that is not known. It is no system call.
inline std::size_t current_cpu() {
#ifdef __linux__
  if (const int cpu = sched_getcpu(); cpu >= 0) return static_cast<std::size_t>(cpu);
#endif
  return SIZE_MAX;
}

#ifndef GATEFOLD_COMPILED_CORE

/// Empty if the file cannot be read.
[[gnu::cold]] inline std::string read_system_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "r"), std::fclose);
  std::string text;
  for (char block[4096]; file && std::fgets(block, sizeof block, file.get()) != nullptr;) text += block;
  return text;
}

/// Takes the text up to the next separator off `rest`.
inline std::string_view next_field(std::string_view& rest, char separator) {
  const std::string_view field = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(field.size() + 1, rest.size()));
  return field;
}

/// The number that the text starts with. It is 0 for "max", "-1" and "".
[[gnu::cold]] inline std::size_t leading_number(std::string_view text) {
  return static_cast<std::size_t>(std::max(0LL, std::strtoll(std::string(text).c_str(), nullptr, 10)));
}

/// For a list such as "0-3,8".
[[gnu::cold]] inline bool lists_cpu(std::string_view list, std::size_t cpu) {
  while (!list.empty() && list != "\n") {
    std::string_view last = next_field(list, ',');
    const std::string_view first = next_field(last, '-');
    if (leading_number(first) <= cpu && cpu <= leading_number(last.empty() ? first : last)) return true;
  }
  return false;
}

/// mountinfo writes a blank or a backslash in a path as a backslash and three octal digits.
[[gnu::cold]] inline std::string mounted_path(std::string_view field) {
  std::string path(next_field(field, '\\'));
  while (field.size() >= 3) {
    path += static_cast<char>(std::strtol(std::string(field.substr(0, 3)).c_str(), nullptr, 8));
    field.remove_prefix(3);
    path += next_field(field, '\\');
  }
  return path == "/" ? "" : path;
}

/// The tightest quota from the folder `mount` down to its subfolder `group`, which is "" or starts with a slash.
[[gnu::cold]] inline std::size_t quota_down_to(std::string mount, std::string_view group, bool version_2) {
  std::size_t cpus = SIZE_MAX;
  do {
    mount.append(next_field(group, '/')).append("/");
    const std::string limit = read_system_file(mount + (version_2 ? "cpu.max" : "cpu.cfs_quota_us"));
    std::string_view rest = limit;
    const std::size_t quota = leading_number(next_field(rest, ' '));
    if (quota == 0) continue;
    const std::size_t period = leading_number(version_2 ? rest : read_system_file(mount + "cpu.cfs_period_us"));
    if (period != 0) cpus = std::min(cpus, (quota + period - 1) / period);
  } while (!group.empty());
  return cpus;
}

[[gnu::cold]] GATEFOLD_INLINE std::size_t cgroup_cpus(const std::string& root) {
  const auto names_cpu = [](std::string_view list) { return concat(",", list, ",").find(",cpu,") < list.size(); };
  const std::string groups = read_system_file(root + "/proc/self/cgroup");
  const std::string mounts = read_system_file(root + "/proc/self/mountinfo");
  std::size_t cpus = SIZE_MAX;
  for (std::string_view lines = groups; !lines.empty();) {
    std::string_view line = next_field(lines, '\n');  // "id:controllers:/path", and in version 2 "0::/path"
    const bool version_2 = next_field(line, ':') == "0";
    if (!names_cpu(next_field(line, ':')) && !version_2) continue;
    const std::string group = concat(line, line == "/" ? "" : "/");
    for (std::string_view entries = mounts; !entries.empty();) {
      // "id parent device /top /mount/point options [tags] - type source options"
      std::string_view entry = next_field(entries, '\n');
      if (entry.find(version_2 ? " - cgroup2 " : " - cgroup ") > entry.size()) continue;
      if (!version_2 && !names_cpu(entry.substr(entry.rfind(' ') + 1))) continue;
      for (int field = 0; field < 3; ++field) next_field(entry, ' ');
      // A container often sees only the groups from its own down.
      const std::string top = mounted_path(next_field(entry, ' '));
      if (!group.starts_with(top + "/") || group.substr(top.size()).starts_with("/../")) continue;
      const std::string mount = root + mounted_path(next_field(entry, ' '));
      cpus = std::min(cpus, quota_down_to(mount, std::string_view(group).substr(top.size()), version_2));
    }
  }
  return cpus;
}

[[gnu::cold]] GATEFOLD_INLINE std::size_t linux_cores(const std::string& root, std::span<const std::size_t> cpus) {
  const std::string intel_performance = read_system_file(root + "/sys/devices/cpu_core/cpus");  // only if it is hybrid
  std::vector<std::size_t> speeds;                                                              // of each core
  std::string counted;  // the CPUs of those cores
  for (const std::size_t cpu : cpus) {
    if (lists_cpu(counted, cpu)) continue;
    const std::string folder = concat(root, "/sys/devices/system/cpu/cpu", cpu);
    std::string siblings = read_system_file(folder + "/topology/core_cpus_list");
    if (siblings.empty()) siblings = read_system_file(folder + "/topology/thread_siblings_list");  // its older name
    if (!siblings.empty()) counted.append(siblings).append(",");
    speeds.push_back(intel_performance.empty() ? leading_number(read_system_file(folder + "/cpu_capacity"))
                                               : static_cast<std::size_t>(lists_cpu(intel_performance, cpu)));
  }
  // Arm chips have up to three sizes of core. The middle one is worth a thread, and the little one is not.
  std::size_t fastest = 0;
  for (const std::size_t speed : speeds) fastest = std::max(fastest, speed);
  std::size_t cores = 0;
  for (const std::size_t speed : speeds) cores += 10 * speed >= 6 * fastest ? 1 : 0;
  return cores;
}

[[gnu::cold]] GATEFOLD_INLINE std::size_t windows_cores(std::span<const unsigned char> records, std::uint64_t mask) {
  struct {  // SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX, for a core
    std::uint32_t relationship, size;
    std::uint8_t flags, speed_class, reserved[22];
    std::uint64_t cpus;
    std::uint16_t group;
  } core{};
  std::size_t cores = 0;
  for (std::uint8_t fastest = 0; records.size() >= sizeof core; records = records.subspan(core.size)) {
    std::memcpy(&core, records.data(), sizeof core);
    if (core.size < sizeof core || core.size > records.size()) break;
    if (core.speed_class < fastest || (mask != 0 && (core.group != 0 || (core.cpus & mask) == 0))) continue;
    cores = core.speed_class > fastest ? 1 : cores + 1;
    fastest = core.speed_class;
  }
  return cores;
}

#ifdef __linux__
[[gnu::cold]] inline std::vector<std::size_t> allowed_cpus() {
  std::vector<cpu_set_t> mask(16);  // one holds 1024 CPUs, and a kernel refuses a mask that is smaller than its own
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  std::vector<std::size_t> cpus;
  if (sched_getaffinity(0, bytes, mask.data()) != 0) return cpus;
  const auto count = static_cast<std::size_t>(CPU_COUNT_S(bytes, mask.data()));
  for (std::size_t cpu = 0; cpus.size() < count; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}
#elif defined(_WIN32)
/// A mask covers one group of 64 CPUs. It says something only if it leaves some out, and this is 0 otherwise.
inline std::uint64_t affinity_mask() {
  unsigned long long own = 0;
  unsigned long long all = 0;
  return GetProcessAffinityMask(GetCurrentProcess(), &own, &all) != 0 && own != all ? own : 0;
}
#endif

[[gnu::cold]] GATEFOLD_INLINE std::size_t usable_cpus() {
  std::size_t cpus = 0;
  std::size_t quota = SIZE_MAX;
#ifdef __linux__
  cpus = allowed_cpus().size();
  quota = cgroup_cpus("");
#elif defined(_WIN32)
  cpus = static_cast<std::size_t>(std::popcount(affinity_mask()));
#endif
  return std::min<std::size_t>(quota, cpus != 0 ? cpus : std::max(1U, std::thread::hardware_concurrency()));
}

[[gnu::cold]] GATEFOLD_INLINE std::size_t default_threads() {
  std::size_t cores = 0;
#ifdef __linux__
  cores = linux_cores("", allowed_cpus());
#elif defined(_WIN32)
  // Its declaration needs an enumeration of <windows.h>, so it is looked up.
  const auto describe = reinterpret_cast<int (*)(int, void*, unsigned long*)>(reinterpret_cast<void (*)()>(
      GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "GetLogicalProcessorInformationEx")));
  constexpr int each_core = 0;  // RelationProcessorCore
  unsigned long size = 0;
  describe(each_core, nullptr, &size);
  std::vector<unsigned char> records(size);
  if (describe(each_core, records.data(), &size) != 0) cores = windows_cores(records, affinity_mask());
#elif defined(__APPLE__)
  for (const char* name : {"hw.physicalcpu", "hw.perflevel0.physicalcpu"}) {  // older systems lack the second
    int count = 0;
    std::size_t size = sizeof count;
    if (sysctlbyname(name, &count, &size, nullptr, 0) == 0 && count > 0) cores = static_cast<std::size_t>(count);
  }
#endif
  return std::min(cores != 0 ? cores : SIZE_MAX, usable_cpus());
}

#endif

}  // namespace gatefold::detail
