// Where threads come from: the interface that a caller may implement, and the executor without threads.
#pragma once

#include <cstddef>
#include <span>

#include "function_ref.hpp"

namespace gatefold {

/// Runs the independent tasks of one step of work. Results never depend on how it spreads them.
class Executor {
 public:
  /// One task: `body(task, worker)`.
  using Body = FunctionRef<void(std::size_t task, std::size_t worker)>;

  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// The most tasks that run at once: at least 1, and always the same.
  [[nodiscard]] virtual std::size_t workers() const = 0;

  /// Calls `body` once for each task in [0, tasks) and returns when all have ended. Tasks that run at the same time get
  /// different values of `worker`, each below `workers()`. If a task throws, `run` throws that once no task is running.
  virtual void run(std::size_t tasks, Body body) = 0;

  /// How many NUMA nodes the workers are on, and always the same. With more than one, loading divides the weights among
  /// the nodes, and each worker first takes the tasks whose weights its node holds.
  [[nodiscard]] virtual std::size_t numa_nodes() const { return 1; }

  /// The node of a worker, below `numa_nodes()`. A task asks for it on that worker's thread.
  [[nodiscard]] virtual std::size_t numa_node_of(std::size_t /*worker*/) const { return 0; }

  /// Puts memory on one of those nodes. Loading calls it before it writes weights there.
  virtual void bind_memory(std::span<std::byte> /*memory*/, std::size_t /*node*/) {}
};

/// Runs every task on the calling thread, with no lock and no system call.
class InlineExecutor final : public Executor {
 public:
  [[nodiscard]] std::size_t workers() const override { return 1; }

  void run(std::size_t tasks, Body body) override {
    for (std::size_t task = 0; task < tasks; ++task) body(task, 0);
  }
};

}  // namespace gatefold
