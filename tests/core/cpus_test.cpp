// The default number of threads, on machines that are made up.
#include <doctest/doctest.h>

#include <fstream>
#include <gatefold/core/system_cpus.hpp>

#include "support/scratch.hpp"

using namespace gatefold;
using detail::concat;

namespace {

/// The files of Linux's /proc and /sys that describe CPUs.
struct FakeLinux : test::ScratchFolder {
  void write(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories((path() / file).parent_path());
    std::ofstream(path() / file) << text << '\n';
  }

  void describe(std::size_t cpu, const char* file, const std::string& text) const {
    write(concat("sys/devices/system/cpu/cpu", cpu, "/", file), text);
  }

  std::size_t cores(const std::vector<std::size_t>& cpus) const { return detail::linux_cores(path().string(), cpus); }
  std::size_t quota() const { return detail::cgroup_cpus(path().string()); }
};

}  // namespace

TEST_CASE("the hardware threads of a core count once, whichever of them are allowed") {
  const FakeLinux machine;
  CHECK(machine.cores({0, 1, 2}) == 3);  // without /sys
  for (const std::size_t cpu : {0U, 1U, 2U, 1100U, 1101U, 1102U}) {
    machine.describe(cpu, cpu % 2 == 0 ? "topology/core_cpus_list" : "topology/thread_siblings_list",
                     concat(cpu % 100, ",", 1100 + cpu % 100));
  }
  CHECK(machine.cores({0, 1, 2, 1100, 1101, 1102}) == 3);
  CHECK(machine.cores({1, 1101}) == 1);
  CHECK(machine.cores({1, 1100}) == 2);
}

TEST_CASE("Intel's efficiency cores count only where no other is allowed") {
  const FakeLinux machine;
  machine.write("sys/devices/cpu_core/cpus", "0-1,5-6");
  for (std::size_t cpu = 0; const char* siblings : {"0-1", "0-1", "2", "3", "4", "5-6", "5-6"})
    machine.describe(cpu++, "topology/core_cpus_list", siblings);
  CHECK(machine.cores({0, 1, 2, 3, 4, 5, 6}) == 2);
  CHECK(machine.cores({2, 3, 6}) == 1);
  CHECK(machine.cores({2, 3, 4}) == 3);
}

TEST_CASE("Arm's big and middle cores count, and its little ones only where no other is allowed") {
  const FakeLinux machine;
  for (std::size_t cpu = 0; const char* capacity : {"380", "380", "380", "380", "870", "870", "1024"})
    machine.describe(cpu++, "cpu_capacity", capacity);
  CHECK(machine.cores({0, 1, 2, 3, 4, 5, 6}) == 3);
  CHECK(machine.cores({0, 1, 2, 3}) == 4);
}

TEST_CASE("the tightest quota of a version 2 control group and its ancestors counts") {
  const FakeLinux machine;
  CHECK(machine.quota() == SIZE_MAX);
  machine.write("proc/self/mountinfo",
                "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                "30 20 0:26 / /my\\040groups rw shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  machine.write("proc/self/cgroup", "0::/a/b:c");
  machine.write("my groups/a/cpu.max", "max 100000");
  machine.write("my groups/other/cpu.max", "100000 100000");
  CHECK(machine.quota() == SIZE_MAX);
  machine.write("proc/self/cgroup", "0::/a/b");
  machine.write("my groups/a/b/cpu.max", "200000 50000");
  CHECK(machine.quota() == 4);
  machine.write("my groups/a/cpu.max", "250000 100000");
  CHECK(machine.quota() == 3);

  // In a container's namespace the top group has a quota too, but not for a process that was moved out of it.
  machine.write("my groups/cpu.max", "50000 100000");
  CHECK(machine.quota() == 1);
  machine.write("proc/self/cgroup", "0::/");
  CHECK(machine.quota() == 1);
  machine.write("proc/self/cgroup", "0::/../elsewhere");
  CHECK(machine.quota() == SIZE_MAX);
}

TEST_CASE("a version 1 quota is found where a container sees only its own part of the groups") {
  const FakeLinux machine;
  machine.write("proc/self/mountinfo",
                "31 20 0:27 /docker/id /groups/cpuset rw - cgroup cgroup rw,cpuset\n"
                "32 20 0:28 /docker/i /groups/other rw - cgroup cgroup rw,cpu,cpuacct\n"
                "33 20 0:28 /docker/id /groups/cpu,cpuacct rw master:9 - cgroup cgroup rw,cpu,cpuacct");
  machine.write("proc/self/cgroup", "3:cpuset:/docker/id/set\n2:cpu,cpuacct:/docker/id/job\n0::/");
  const auto limit = [&](const char* group, const char* quota) {
    machine.write(concat("groups/", group, "/cpu.cfs_quota_us"), quota);
    machine.write(concat("groups/", group, "/cpu.cfs_period_us"), "100000");
  };
  for (const char* unrelated : {"cpuset", "other", "cpu,cpuacct/set"}) limit(unrelated, "100000");
  limit("cpu,cpuacct", "-1");
  CHECK(machine.quota() == SIZE_MAX);
  limit("cpu,cpuacct", "600000");
  CHECK(machine.quota() == 6);
  limit("cpu,cpuacct/job", "200000");
  CHECK(machine.quota() == 2);
}

TEST_CASE("of the cores that Windows lists, those of the fastest class within the mask count") {
  std::vector<unsigned char> records;
  for (const auto& [speed, cpus] : {std::pair{0, 0x01}, {1, 0x06}, {1, 0x18}, {0, 0x20}, {0, 0x40}}) {
    const std::span record = std::span(&*records.insert(records.end(), 48, 0), 48);
    record[4] = 48;                                 // Size
    record[9] = static_cast<unsigned char>(speed);  // EfficiencyClass
    record[32] = static_cast<unsigned char>(cpus);  // GroupMask[0].Mask
  }
  CHECK(detail::windows_cores(records, 0) == 2);
  CHECK(detail::windows_cores(records, 0x27) == 1);
  CHECK(detail::windows_cores(records, 0x61) == 3);
}
