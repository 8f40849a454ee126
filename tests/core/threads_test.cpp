// The thread pool, and the queues of its NUMA nodes.
#include <doctest/doctest.h>

#include <gatefold/core/numa.hpp>
#include <gatefold/core/thread_pool.hpp>

#include "support/numbers.hpp"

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

TEST_CASE("a pool's threads are prepared before it starts, and one that cannot be stops it") {
  std::vector<int> prepared(4);
  const detail::PoolThreads threads(4, [&](std::size_t worker) { ++prepared[worker]; });
  CHECK(prepared == std::vector{0, 1, 1, 1});
  CHECK_REFUSED(UnsupportedError, "worker 2", detail::PoolThreads(4, [](std::size_t worker) {
                  if (worker == 2) throw UnsupportedError("worker 2");
                }));
}

TEST_CASE("a node takes its own tasks in order, and then those of the others") {
  const auto node_of = [](std::size_t task) { return task % 3; };
  detail::NodeQueues queues(7, 4, node_of);
  std::vector<std::size_t> claimed{queues.claim(2).value_or(9)};
  while (const auto task = queues.claim(1)) claimed.push_back(*task);
  CHECK(claimed == std::vector<std::size_t>{2, 1, 4, 5, 0, 3, 6});
}

TEST_CASE("threads of any number of nodes claim each task once") {
  ThreadPool pool(4);
  for (const std::size_t nodes : {2U, 3U, 50U}) {
    const auto node_of = [&](std::size_t task) { return task * 7 % nodes; };
    std::vector<int> runs(500);
    detail::NodeQueues queues(runs.size(), nodes, node_of);
    pool.run(runs.size(),
             [&](std::size_t, std::size_t worker) { ++runs.at(queues.claim(worker % nodes).value_or(500)); });
    CHECK(runs == std::vector(500, 1));
  }
}
