// Which NUMA node holds which weights, and how a step's tasks reach the threads of that node.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "function_ref.hpp"
#include "memory.hpp"
#include "system.hpp"

namespace gatefold::detail {

/// Stands for the node of a matrix whose rows are divided among all nodes.
inline constexpr std::size_t all_nodes = SIZE_MAX;

/// The node of one of a layer's experts, or of one panel of any other matrix. Loading and running both follow it. Each
/// node gets neighbours, so its memory lies in a few long ranges, which keep their large pages.
constexpr std::size_t node_of_part(std::size_t index, std::size_t count, std::size_t nodes) {
  return index * nodes / count;
}

/// The tasks of one step, as a queue for each node. Threads may claim them at once.
class NodeQueues {
  using Clock = std::chrono::steady_clock;

 public:
  /// `node_of` must outlive it.
  NodeQueues(std::size_t tasks, std::size_t nodes, FunctionRef<std::size_t(std::size_t task)> node_of)
      : tasks_(tasks), nodes_(std::min(nodes, max_queues)), node_of_(node_of) {}

  /// The next task of that node or, if it has none left, of another. It is empty only once all tasks are claimed.
  std::optional<std::size_t> claim(std::size_t node) {
    for (std::size_t turn = 0; turn < nodes_; ++turn) {
      while (turn == 1 && Clock::now() < steal_from_) spin_hint();
      if (const std::size_t task = pop((node + turn) % nodes_); task < tasks_) return task;
    }
    return std::nullopt;
  }

 private:
  struct alignas(cache_line) Queue {
    std::atomic<std::size_t> next = 0;  // the node's tasks before this one are claimed
  };

  static constexpr std::size_t max_queues = 32;  // further nodes share them

  // The time for a node's own threads to see the step, and less than a task takes. It is an estimate.
  static constexpr std::chrono::microseconds head_start{3};

  std::size_t pop(std::size_t node) {
    std::atomic<std::size_t>& next = queues_[node].next;
    for (std::size_t first = next; first < tasks_;) {
      std::size_t task = first;
      while (task < tasks_ && node_of_(task) % nodes_ != node) ++task;
      if (next.compare_exchange_weak(first, task + 1)) return task;
    }
    return tasks_;
  }

  std::array<Queue, max_queues> queues_;
  std::size_t tasks_;
  std::size_t nodes_;
  FunctionRef<std::size_t(std::size_t)> node_of_;
  Clock::time_point steal_from_ = Clock::now() + head_start;
};

}  // namespace gatefold::detail
