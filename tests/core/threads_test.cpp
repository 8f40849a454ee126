// The thread pool, and how it learns of its CPUs.
#include <doctest/doctest.h>

#include <fstream>
#include <gatefold/core/thread_pool.hpp>

#include "support/numbers.hpp"
#include "support/scratch.hpp"

using namespace gatefold;

TEST_CASE("a pool runs each task once, and never two on one worker, for several callers") {
  ThreadPool pool(5);
  std::vector<std::atomic<int>> busy(pool.workers());
  std::atomic<int> faults = 0;
  const auto call = [&] {
    for (std::size_t tasks = 0; tasks < 300; ++tasks) {
      std::vector<int> runs(tasks);
      pool.run(tasks, [&](std::size_t task, std::size_t worker) {
        faults += busy.at(worker)++;
        ++runs.at(task);
        --busy[worker];
      });
      if (runs != std::vector(tasks, 1)) ++faults;
    }
  };
  std::jthread other(call);
  call();
  other.join();
  CHECK(faults == 0);
}

TEST_CASE("a pool's sleeping threads wake for work, and wake a caller that sleeps") {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> arrived = 0;  // MinGW's std::latch can lose a wake-up
  std::atomic<std::size_t> workers = 0;
  pool.run(3, [&](std::size_t, std::size_t worker) {
    ++arrived;
    while (arrived < 3) std::this_thread::yield();
    if (worker != 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    workers |= 1U << worker;
  });
  CHECK(workers == 7);
}

TEST_CASE("a task's exception reaches the caller, and the pool goes on") {
  ThreadPool pool(3);
  CHECK_REFUSED(InputError, "task 7", pool.run(50, [](std::size_t task, std::size_t) {
    if (task == 7) throw InputError("task 7");
  }));
  std::atomic<int> runs = 0;
  pool.run(50, [&](std::size_t, std::size_t) { ++runs; });
  CHECK(runs == 50);
  CHECK_REFUSED(InputError, "limit of 4096", ThreadPool(5000));
}

TEST_CASE("the tightest quota of a control group and its ancestors counts") {
  const test::ScratchFolder root;
  const auto write = [&](const std::string& file, const std::string& text) {
    std::filesystem::create_directories((root.path() / file).parent_path());
    std::ofstream(root.path() / file) << text;
  };
  const auto cpus = [&] {
    return detail::cgroup_cpus((root.path() / "membership").string().c_str(), root.path().string().c_str());
  };
  write("membership", "0::/a/b\n");
  write("a/b/cpu.max", "max 100000\n");
  CHECK(cpus() == SIZE_MAX);
  write("a/cpu.max", "250000 100000\n");
  CHECK(cpus() == 3);

  write("membership", "3:cpuset:/x\n2:cpu,cpuacct:/c\n");
  write("cpu/cpu.cfs_quota_us", "-1\n");
  write("cpu/c/cpu.cfs_quota_us", "200000\n");
  write("cpu/c/cpu.cfs_period_us", "100000\n");
  CHECK(cpus() == 2);
}
