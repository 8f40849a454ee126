// The machine as hwloc describes it: which CPU each thread gets, and the calls that pin threads and bind memory.
#pragma once

#include <hwloc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "error.hpp"

namespace gatefold::detail {

/// A logical CPU and its NUMA node, by the system's numbers.
struct Cpu {
  unsigned number;
  unsigned node;
};

/// Threads may use it at once. Every member throws `UnsupportedError` if the system refuses.
class Topology {
 public:
  Topology() {
    hwloc_topology_t made = nullptr;
    if (hwloc_topology_init(&made) != 0) throw std::bad_alloc();
    topology_.reset(made);
    if (hwloc_topology_load(made) != 0) refuse(errno, "hwloc cannot describe this machine");
  }

  [[nodiscard]] hwloc_topology_t get() const { return topology_.get(); }

  /// Those that the calling thread may run on.
  [[nodiscard]] std::vector<Cpu> cpus() const {
    std::vector<Cpu> all;
    for (const Candidate& each : candidates()) all.push_back(each.cpu);
    return all;
  }

  /// One of those for each thread. Each takes an empty core if there is one, and of those the fastest, and then the one
  /// whose node and whose L3 cache have the fewest threads. Throws `InputError` if there are too few CPUs.
  [[nodiscard]] std::vector<Cpu> choose(std::size_t threads) const {
    std::vector<Candidate> left = candidates();
    if (threads > left.size())
      fail<InputError>(threads, " threads cannot be pinned: this process may use only ", left.size(), " CPUs");
    std::vector<Cpu> chosen;
    while (chosen.size() < threads) {
      const auto best = std::min_element(left.begin(), left.end(),
                                         [](const Candidate& a, const Candidate& b) { return a.rank() < b.rank(); });
      const Candidate taken = *best;
      left.erase(best);
      chosen.push_back(taken.cpu);
      for (Candidate& other : left) {
        other.threads_on_core += other.core == taken.core ? 1 : 0;
        other.threads_on_node += other.cpu.node == taken.cpu.node ? 1 : 0;
        other.threads_on_cache += other.cache == taken.cache ? 1 : 0;
      }
    }
    return chosen;
  }

  void pin_this_thread(unsigned cpu) const {
    const Bitmap cpus = only(cpu);
    if (hwloc_set_cpubind(get(), cpus.get(), HWLOC_CPUBIND_THREAD) != 0)
      refuse(errno, "the system does not pin a thread to CPU ", cpu);
  }

  /// The binding is not strict, so a node that is full passes pages on to another.
  void bind(std::span<std::byte> memory, unsigned node) const {
    const Bitmap nodes = only(node);
    if (hwloc_set_area_membind(get(), memory.data(), memory.size(), nodes.get(), HWLOC_MEMBIND_BIND,
                               HWLOC_MEMBIND_BYNODESET | HWLOC_MEMBIND_MIGRATE) != 0)
      refuse(errno, "the system does not place weights on NUMA node ", node);
  }

 private:
  struct Free {
    void operator()(hwloc_topology_t topology) const { hwloc_topology_destroy(topology); }
    void operator()(hwloc_bitmap_t bitmap) const { hwloc_bitmap_free(bitmap); }
  };
  using Bitmap = std::unique_ptr<hwloc_bitmap_s, Free>;

  struct Candidate {
    Cpu cpu;
    int speed;  // hwloc calls it efficiency
    const hwloc_obj* core;
    const hwloc_obj* cache;
    int threads_on_core = 0;
    int threads_on_node = 0;
    int threads_on_cache = 0;

    [[nodiscard]] std::array<int, 4> rank() const {
      return {threads_on_core, -speed, threads_on_node, threads_on_cache};
    }
  };

  [[noreturn]] static void refuse(int error, const auto&... what) {
    fail<UnsupportedError>(what..., ": ", std::generic_category().message(error));
  }

  static Bitmap only(unsigned index) {
    Bitmap bitmap(hwloc_bitmap_alloc());
    if (!bitmap || hwloc_bitmap_only(bitmap.get(), index) != 0) throw std::bad_alloc();
    return bitmap;
  }

  [[nodiscard]] std::vector<Candidate> candidates() const {
    const Bitmap allowed = only(0);
    if (hwloc_get_cpubind(get(), allowed.get(), HWLOC_CPUBIND_THREAD) != 0) hwloc_bitmap_fill(allowed.get());
    std::vector<Candidate> all;
    for (hwloc_obj_t cpu = hwloc_get_obj_by_type(get(), HWLOC_OBJ_PU, 0); cpu != nullptr; cpu = cpu->next_cousin) {
      if (hwloc_bitmap_isset(allowed.get(), cpu->os_index) == 0) continue;
      int speed = 0;
      if (const int kind = hwloc_cpukinds_get_by_cpuset(get(), cpu->cpuset, 0); kind >= 0)
        hwloc_cpukinds_get_info(get(), static_cast<unsigned>(kind), nullptr, &speed, nullptr, nullptr, 0);
      const hwloc_obj* core = hwloc_get_ancestor_obj_by_type(get(), HWLOC_OBJ_CORE, cpu);
      all.push_back({.cpu = {cpu->os_index, nearest_node(cpu)},
                     .speed = speed,
                     .core = core != nullptr ? core : cpu,
                     .cache = hwloc_get_ancestor_obj_by_type(get(), HWLOC_OBJ_L3CACHE, cpu)});
    }
    return all;
  }

  /// A CPU that has no memory of its own gets the machine's first node.
  [[nodiscard]] unsigned nearest_node(const hwloc_obj* object) const {
    while (object != nullptr && object->memory_arity == 0) object = object->parent;
    while (object != nullptr && object->type != HWLOC_OBJ_NUMANODE) object = object->memory_first_child;
    return object != nullptr ? object->os_index
                             : static_cast<unsigned>(hwloc_bitmap_first(hwloc_topology_get_topology_nodeset(get())));
  }

  std::unique_ptr<hwloc_topology, Free> topology_;
};

}  // namespace gatefold::detail
