// Lets a long pass notice a cancellation, and report progress, while it runs.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <stop_token>

#include "executor.hpp"
#include "function_ref.hpp"
#include "progress.hpp"

namespace gatefold::detail {

/// Callbacks run on the calling thread, and never inside an executor's `run`: one could use the same pool.
class Heartbeat {
  using Clock = std::chrono::steady_clock;

 public:
  std::size_t layer = 0;  ///< that is running

  /// Both must outlive it.
  Heartbeat(const std::stop_token& stop, FunctionRef<void(std::size_t layer)> report) : stop_(&stop), report_(report) {}

  /// Runs a step in slices of time, and beats between them. Without an executor it runs on the calling thread.
  void run(Executor* executor, std::size_t tasks, Executor::Body body) {
    for (std::atomic<std::size_t> next = 0; next < tasks;) {
      beat();
      const auto slice = [&](std::size_t /*slice*/, std::size_t worker) {
        for (std::size_t task = next++; task < tasks; task = next++) {
          body(task, worker);
          if (Clock::now() >= due_) return;
        }
      };
      const std::size_t slices = executor != nullptr ? std::min(executor->workers(), tasks - next) : 1;
      slices > 1 ? executor->run(slices, slice) : slice(0, 0);
    }
  }

 private:
  static constexpr std::chrono::milliseconds period{20};  // with one more task, an answer comes within 50 ms

  void beat() {
    throw_if_stopped(*stop_, "the forward pass");
    if (Clock::now() < due_) return;
    report_(layer);
    due_ = Clock::now() + period;
  }

  const std::stop_token* stop_;
  FunctionRef<void(std::size_t)> report_;
  Clock::time_point due_ = Clock::now() + period;
};

}  // namespace gatefold::detail
