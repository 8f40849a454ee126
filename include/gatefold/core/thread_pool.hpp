// The default executor.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "error.hpp"
#include "executor.hpp"
#include "memory.hpp"
#include "per_process.hpp"
#include "system.hpp"
#include "system_cpus.hpp"

namespace gatefold {
namespace detail {

/// The threads of a `ThreadPool`, and all that they share.
class PoolThreads {
  using Body = Executor::Body;

 public:
  /// If there is a `prepare`, each new thread first calls it. The constructor waits for that, and throws what it
  /// throws.
  [[gnu::cold]] explicit PoolThreads(std::size_t threads, const std::function<void(std::size_t worker)>& prepare = {}) {
    try {
      unfinished_ = prepare ? threads - 1 : 0;
      for (std::size_t worker = 1; worker < threads; ++worker) {
        // With the lambda itself, g++ would export `std::thread`'s vtable for it from a plugin.
        threads_.emplace_back(std::function<void()>([this, worker, prepare] {
          if (prepare) run_task([&] { prepare(worker); });
          serve(worker);
        }));
      }
      finish_step();
    } catch (...) {
      stop();
      throw;
    }
  }

  PoolThreads(const PoolThreads&) = delete;
  PoolThreads& operator=(const PoolThreads&) = delete;
  ~PoolThreads() { stop(); }

  void run(std::size_t tasks, Body body) {
    const std::scoped_lock turn(turn_);
    body_ = &body;
    tasks_ = tasks;
    unfinished_ = tasks;
    unclaimed_ = static_cast<std::ptrdiff_t>(tasks);
    wake(posted_);
    work(0);
    finish_step();
  }

 private:
  struct Signal {
    std::condition_variable condition;
    std::atomic<std::size_t> sleepers = 0;
  };

  // Longer than the serial work between two steps of a pass and than sampling a token; waking a sleeper costs more.
  static constexpr std::chrono::microseconds spin_time{500};

  void serve(std::size_t worker) {
    while (!stopping_) {
      work(worker);
      wait(posted_, [this] { return unclaimed_ > 0 || stopping_; });
    }
  }

  // A claim keeps its step from ending, so `body_` and `tasks_` are those of the step that the claim came from.
  void work(std::size_t worker) {
    while (unclaimed_ > 0) {
      const std::ptrdiff_t claim = unclaimed_--;
      if (claim <= 0) return;
      run_task([&] { (*body_)(tasks_ - static_cast<std::size_t>(claim), worker); });
    }
  }

  template <class Task>
  void run_task(const Task& task) {
    try {
      if (!failed_) task();
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    if (--unfinished_ == 0) wake(finished_);
  }

  void finish_step() {
    wait(finished_, [this] { return unfinished_ == 0; });
    if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  template <class Ready>
  void wait(Signal& signal, Ready ready) {
    const auto start = std::chrono::steady_clock::now();
    do {
      for (int spin = 0; spin < 128; ++spin) {
        if (ready()) return;
        spin_hint();
      }
      std::this_thread::yield();  // With more threads than CPUs, the one that we wait for may need this CPU.
    } while (std::chrono::steady_clock::now() - start < spin_time);
    std::unique_lock lock(sleep_);
    ++signal.sleepers;
    signal.condition.wait(lock, ready);
    --signal.sleepers;
  }

  void wake(Signal& signal) {
    if (signal.sleepers == 0) return;
    const std::scoped_lock lock(sleep_);
    signal.condition.notify_all();
  }

  void stop() {
    stopping_ = true;
    wake(posted_);
    for (std::thread& thread : threads_) thread.join();
  }

  alignas(cache_line) std::atomic<std::ptrdiff_t> unclaimed_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> failed_ = false;
  const Body* body_ = nullptr;
  std::size_t tasks_ = 0;
  std::exception_ptr failure_;
  alignas(cache_line) std::atomic<std::size_t> unfinished_ = 0;
  std::mutex turn_;
  std::mutex sleep_;
  Signal posted_;
  Signal finished_;
  std::vector<std::thread> threads_;
};

}  // namespace detail

/// The calling thread and `threads - 1` others, which spin briefly between steps and then sleep. Sessions on different
/// threads may share a pool: their steps take turns. After `fork()`, the child starts threads of its own at first use.
///
/// A step waits for its tasks, never for its threads, so a thread that the system has set aside holds nobody up.
class ThreadPool final : public Executor {
 public:
  /// The most threads that a pool takes.
  static constexpr std::size_t max_threads = 4096;

  /// With `threads` of 0, takes one for each physical performance core that the affinity mask and the control group's
  /// quota allow.
  [[gnu::cold]] explicit ThreadPool(std::size_t threads = 0)
      : workers_(checked(threads)), threads_([this] { return std::make_unique<detail::PoolThreads>(workers_); }) {}

  [[nodiscard]] std::size_t workers() const override { return workers_; }

  void run(std::size_t tasks, Body body) override { threads_.get().run(tasks, body); }

 private:
  static std::size_t checked(std::size_t threads) {
    if (threads > max_threads) fail<InputError>(threads, " threads are more than the limit of ", max_threads);
    return threads != 0 ? threads : detail::default_threads();
  }

  std::size_t workers_;
  detail::PerProcess<detail::PoolThreads> threads_;
};

namespace detail {

/// The caller's executor if there is one, and otherwise our own with so many threads.
[[gnu::cold]] inline std::shared_ptr<Executor> choose_executor(Executor* given, std::size_t threads) {
  if (given != nullptr) {
    if (given->workers() == 0) fail<InputError>("the executor has no workers");
    return {std::shared_ptr<void>(), given};
  }
  if (threads == 1) return std::make_shared<InlineExecutor>();
  return std::make_shared<ThreadPool>(threads);
}

}  // namespace detail
}  // namespace gatefold
