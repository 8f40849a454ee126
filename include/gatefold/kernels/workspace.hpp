// What every step of work needs: kernels, threads and scratch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../core/executor.hpp"
#include "../core/heartbeat.hpp"
#include "../core/memory.hpp"
#include "../core/numa.hpp"
#include "table.hpp"

namespace gatefold::detail {

struct Workspace;

/// Rows of floats that a product is about to take.
struct InputRows {
  const float* data;
  std::size_t width;
  std::size_t count;
  const std::uint32_t* indices = nullptr;  ///< null for one after the other

  [[nodiscard]] const float* row(std::size_t at) const {
    return data + (indices != nullptr ? indices[at] : at) * width;
  }
};

/// Is shown the inputs of matrices, also inside a fused network. Tasks that run side by side may call it at once.
class InputWatcher {
 public:
  /// The matrices are named by their memory, and all take these rows.
  virtual void see(const Workspace& work, std::span<const std::byte* const> matrices, const InputRows& rows) = 0;

 protected:
  ~InputWatcher() = default;
};

/// It is passed by value, so the scratch that a function takes is free again when the function returns.
struct Workspace {
  const Kernels* kernels;
  Executor* executor;
  std::size_t workers;
  Arena arena;
  Heartbeat* heartbeat = nullptr;  ///< null unless the caller can cancel, or wants to hear of progress
  InputWatcher* watcher = nullptr;
  std::size_t experts = 0;       ///< of the MoE layer that is running, or 0
  std::size_t node = all_nodes;  ///< the NUMA node of the expert that all threads are running

  /// The weights will have left the caches before they are read again, so decoding need not keep them there.
  bool read_once = false;

  /// Calls `body(task, worker)` for each task. A lone task does not disturb the other threads.
  void run(std::size_t tasks, Executor::Body body) const {
    if (heartbeat != nullptr) return heartbeat->run(workers > 1 ? executor : nullptr, tasks, body);
    if (tasks > 1 && workers > 1) return executor->run(tasks, body);
    for (std::size_t task = 0; task < tasks; ++task) body(task, 0);
  }

  /// The same, and each task goes first to the threads of the NUMA node `node_of(task)`.
  void run(std::size_t tasks, FunctionRef<std::size_t(std::size_t task)> node_of, Executor::Body body) const {
    if (tasks <= 1 || nodes() <= 1) return run(tasks, body);
    NodeQueues queues(tasks, nodes(), node_of);
    // Each worker gets a turn, or a few tasks would go to whichever threads come first.
    run(std::max(tasks, workers), [&](std::size_t /*turn*/, std::size_t worker) {
      if (const auto task = queues.claim(executor->numa_node_of(worker))) body(*task, worker);
    });
  }

  [[nodiscard]] std::size_t nodes() const { return workers > 1 ? executor->numa_nodes() : 1; }

  /// An expert within another expert lies where the outer one does.
  [[nodiscard]] std::size_t node_of_expert(std::size_t expert) const {
    return node != all_nodes || expert >= experts ? node : node_of_part(expert, experts, nodes());
  }

  /// For a task that takes scratch of its own, and runs further steps on its one thread.
  [[nodiscard]] Workspace for_worker(std::size_t worker) const {
    return {.kernels = kernels,
            .executor = nullptr,
            .workers = 1,
            .arena = arena.share(worker, workers),
            .watcher = watcher,
            .read_once = read_once};
  }

  /// Calls `body(row)` for each row, on as many threads as rows of `width` values are worth.
  void for_rows(std::size_t rows, std::size_t width, FunctionRef<void(std::size_t)> body) const {
    if (rows == 1) return body(0);
    constexpr std::size_t values_per_task = 16384;  // some microseconds, which is what handing over a task costs
    const std::size_t tasks = std::min({rows, 4 * workers, divide_up(rows * width, values_per_task)});
    run(tasks, [&](std::size_t task, std::size_t) {
      const std::size_t end = (task + 1) * rows / tasks;
      for (std::size_t row = task * rows / tasks; row < end; ++row) body(row);
    });
  }
};

}  // namespace gatefold::detail
