// The executor for large machines, whose threads stay on their cores and near their weights.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "error.hpp"
#include "executor.hpp"
#include "per_process.hpp"
#include "system_cpus.hpp"
#include "thread_pool.hpp"
#include "topology.hpp"

namespace gatefold {

/// Works as a `ThreadPool` does, and pins each of its threads to a CPU. It spreads them evenly over the NUMA nodes and
/// the L3 caches. The calling thread is worker 0: a core is left free for it, but it is never pinned.
///
/// As `LoadOptions::executor`, it divides the weights among the nodes of its threads.
class PinnedPool final : public Executor {
 public:
  /// With `threads` of 0, takes as many as a `ThreadPool`. Throws `InputError` for more threads than the calling
  /// thread's affinity mask has CPUs, and `UnsupportedError` if the system does not pin threads, as on macOS.
  explicit PinnedPool(std::size_t threads = 0)
      : cpus_(topology_.choose(threads != 0 ? threads : detail::default_threads())), threads_([this] {
          return std::make_unique<detail::PoolThreads>(
              cpus_.size(), [this](std::size_t worker) { topology_.pin_this_thread(cpus_[worker].number); });
        }) {
    for (const detail::Cpu& cpu : cpus_) {
      if (index_of(cpu.node) == nodes_.size()) nodes_.push_back(cpu.node);
    }
    for (const detail::Cpu& cpu : topology_.cpus()) {
      node_of_cpu_.resize(std::max<std::size_t>(node_of_cpu_.size(), cpu.number + 1));
      node_of_cpu_[cpu.number] = index_of(cpu.node) % nodes_.size();
    }
  }

  [[nodiscard]] std::size_t workers() const override { return cpus_.size(); }

  void run(std::size_t tasks, Body body) override { threads_.get().run(tasks, body); }

  [[nodiscard]] std::size_t numa_nodes() const override { return nodes_.size(); }

  /// For worker 0, it is the node that the calling thread is on now.
  [[nodiscard]] std::size_t numa_node_of(std::size_t worker) const override {
    const std::size_t cpu = worker == 0 ? detail::current_cpu() : cpu_of(worker);
    return cpu < node_of_cpu_.size() ? node_of_cpu_[cpu] : 0;
  }

  /// Throws `UnsupportedError` if the system refuses, as Windows and some containers do.
  void bind_memory(std::span<std::byte> memory, std::size_t node) override {
    if (node >= nodes_.size()) fail<InputError>("the pool has no NUMA node ", node, ": it has ", nodes_.size());
    topology_.bind(memory, nodes_[node]);
  }

  /// The system's number for the CPU of a worker. Throws `InputError` if there is no such worker.
  [[nodiscard]] std::size_t cpu_of(std::size_t worker) const {
    if (worker >= cpus_.size()) fail<InputError>("the pool has no worker ", worker, ": it has ", cpus_.size());
    return cpus_[worker].number;
  }

 private:
  [[nodiscard]] std::size_t index_of(unsigned node) const {
    return static_cast<std::size_t>(std::find(nodes_.begin(), nodes_.end(), node) - nodes_.begin());
  }

  detail::Topology topology_;
  std::vector<detail::Cpu> cpus_;         // of each worker
  std::vector<unsigned> nodes_;           // the system's numbers for those that have a worker
  std::vector<std::size_t> node_of_cpu_;  // indices into `nodes_`
  detail::PerProcess<detail::PoolThreads> threads_;
};

}  // namespace gatefold
