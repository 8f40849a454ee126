// Which CPUs and nodes a pinned pool takes, on hwloc's synthetic topologies.
#include <doctest/doctest.h>

#include "support/fake_machine.hpp"
#include "support/numbers.hpp"

#ifdef WITH_HWLOC

using namespace gatefold;
using Numbers = std::vector<std::size_t>;

TEST_CASE("a pinned pool takes turns among nodes and L3 caches, and shares a core only when none is empty") {
  const test::FakeMachine machine("package:2 [numa(indexes=4,2)] l3:2 core:2 pu:2");
  PinnedPool pool(10);
  Numbers cpus;
  Numbers nodes;
  for (std::size_t worker = 0; worker < pool.workers(); ++worker) {
    cpus.push_back(pool.cpu_of(worker));
    if (worker > 0) nodes.push_back(pool.numa_node_of(worker));
  }
  CHECK(cpus == Numbers{0, 8, 4, 12, 2, 10, 6, 14, 1, 9});
  CHECK(nodes == Numbers{1, 0, 1, 0, 1, 0, 1, 0, 1});
  CHECK(pool.numa_nodes() == 2);
  CHECK(pool.numa_node_of(0) < 2);
  CHECK(detail::Topology().choose(2).back().node == 2);
  CHECK(PinnedPool(1).numa_nodes() == 1);

  std::vector<int> runs(100);
  pool.run(runs.size(), [&](std::size_t task, std::size_t) { ++runs[task]; });
  CHECK(runs == std::vector(100, 1));
  CHECK_REFUSED(InputError, "17 threads cannot be pinned: this process may use only 16 CPUs", PinnedPool(17));
  CHECK_REFUSED(InputError, "no worker 10", pool.cpu_of(10));
  CHECK_REFUSED(InputError, "no NUMA node 2", pool.bind_memory({}, 2));
}

TEST_CASE("a node without CPUs gets no weights") {
  const test::FakeMachine machine("[numa] package:2 [numa] [numa] core:2 pu:1");
  CHECK(PinnedPool(4).numa_nodes() == 2);
}

TEST_CASE("threads go to performance cores first, and only to the CPUs that are allowed") {
  const test::FakeMachine machine("core:4 pu:2");
  const detail::Topology topology;
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> set(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  const auto cpus = [&](const char* list) {
    hwloc_bitmap_list_sscanf(set.get(), list);
    return set.get();
  };
  REQUIRE(hwloc_cpukinds_register(topology.get(), cpus("0-3"), 0, 0, nullptr, 0) == 0);
  REQUIRE(hwloc_cpukinds_register(topology.get(), cpus("4-7"), 1, 0, nullptr, 0) == 0);
  REQUIRE(hwloc_topology_restrict(topology.get(), cpus("2,5-7"), 0) == 0);
  Numbers chosen;
  for (const detail::Cpu& cpu : topology.choose(4)) chosen.push_back(cpu.number);
  CHECK(chosen == Numbers{5, 6, 2, 7});
}

#endif
