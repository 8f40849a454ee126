// Measures what this machine can do at most.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <thread>
#include <utility>

#ifdef __linux__
#include <sched.h>
#endif

#include "../core/error.hpp"
#include "../core/function_ref.hpp"
#include "../core/memory.hpp"
#include "../core/thread_pool.hpp"
#include "peak_loops.hpp"

namespace gatefold {

/// What some threads can do together, with the widest instructions that gatefold has kernels for.
struct MachineLimits {
  double read = 0;  ///< GB/s
  double f32 = 0;   ///< GOP/s on registers alone, which also limits f16 weights
  double bf16 = 0;  ///< the same for bf16 weights
  double int8 = 0;  ///< for 8-bit weights with a scale for each 32
  double int4 = 0;  ///< for those of fewer bits, and for q8, whose sums fit 16 bits as theirs do
};

/// What `measure_limits` measures.
struct LimitOptions {
  std::size_t threads = 0;  ///< 0 takes one for each performance core

  /// The threads read so many bytes over and over, each its share. Choose a size that fits a cache to get its rate.
  std::size_t bytes = std::size_t{1} << 31U;
};

namespace detail {

/// Moves each thread to a CPU of its own. Linux can leave a new thread on its parent's for longer than a measurement.
[[gnu::cold]] inline void spread_over_cpus([[maybe_unused]] Executor& threads) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t unused = allowed;
  std::atomic<std::size_t> placed = 0;
  threads.run(threads.workers(), [&](std::size_t task, std::size_t /*worker*/) {
    while (placed != task) std::this_thread::yield();
    if (sched_setaffinity(0, sizeof unused, &unused) == 0) {
      if (const int cpu = sched_getcpu(); cpu >= 0) CPU_CLR(static_cast<std::size_t>(cpu), &unused);
      sched_setaffinity(0, sizeof allowed, &allowed);
    }
    ++placed;
    while (placed != threads.workers()) std::this_thread::yield();  // or this thread could take a second task
  });
#endif
}

/// The best rate of some rounds, in billions a second. Each thread calls `body(task, times)`, and does `units` of work
/// each time.
[[gnu::cold]] inline double best_rate(Executor& threads, std::size_t units,
                                      FunctionRef<void(std::size_t, std::size_t)> body) {
  constexpr double shortest = 4e6;  // nanoseconds: long beside waking a thread, and short beside a time slice
  double best = 0;
  for (std::size_t times = 1, rounds = 0; rounds < 6;) {
    spread_over_cpus(threads);
    const auto start = std::chrono::steady_clock::now();
    threads.run(threads.workers(), [&](std::size_t task, std::size_t /*worker*/) { body(task, times); });
    const double time = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
    if (time < shortest) {
      times *= time < shortest / 16 ? 8 : 2;
      rounds = 0;  // those before were long only because they were interrupted
      continue;
    }
    best = std::max(best, static_cast<double>(units * threads.workers()) * static_cast<double>(times) / time);
    ++rounds;
  }
  return best;
}

/// Leaves `read` at 0.
[[gnu::cold]] inline MachineLimits measure_peaks(const PeakLoops& loops, Executor& threads) {
  const auto peak = [&](const PeakLoop& loop) {
    if (loop.run == nullptr) return 0.0;
    return best_rate(threads, loop.operations, [&](std::size_t /*task*/, std::size_t rounds) { loop.run(rounds); });
  };
  MachineLimits best;
  for (int turn = 0; turn < 4; ++turn) {  // so that a busy moment of the machine spoils no figure
    best.f32 = std::max(best.f32, peak(loops.f32));
    best.bf16 = std::max({best.bf16, best.f32, peak(loops.bf16), peak(loops.amx_bf16)});
    best.int8 = std::max({best.int8, peak(loops.int8), peak(loops.amx_int8)});
    best.int4 = std::max({best.int4, best.int8, peak(loops.int4)});
  }
  return best;
}

/// About so many bytes, in whole pages for each thread.
[[gnu::cold]] inline Buffer memory_to_read(const Executor& threads, std::size_t bytes) {
  constexpr std::size_t page = 4096;
  Buffer memory(std::max(page, bytes / threads.workers() / page * page) * threads.workers());
  memory.commit();
  return memory;
}

/// The best of one stream a thread, with and without prefetching, and of three.
[[gnu::cold]] inline double measure_reading(const PeakLoops& loops, Executor& threads, const Buffer& memory) {
  const std::size_t each = memory.size() / threads.workers();
  double best = 0;
  const std::pair<ReadLoop, std::size_t> ways[] = {
      {loops.read, 0}, {loops.read_ahead, 1024}, {loops.read_ahead, 4096}, {loops.read_once, 6144}};
  for (const auto& way : ways) {
    const ReadLoop read = way.first;
    if (read == nullptr) continue;
    best = std::max(best, best_rate(threads, each, [&](std::size_t task, std::size_t times) {
                      read(memory.data() + task * each, memory.data() + (task + 1) * each, times, way.second);
                    }));
  }
  if (loops.read_three == nullptr) return best;
  const std::size_t third = each / 3 / 256 * 256;
  return std::max(best, best_rate(threads, 3 * third, [&](std::size_t task, std::size_t times) {
                    loops.read_three(memory.data() + task * each, memory.data() + task * each + third, times, third);
                  }));
}

}  // namespace detail

/// Takes about a second, and a few seconds for the default size. The result does not depend on the program's
/// compiler flags. Throws `UnsupportedError` unless g++ or clang compiles it for x86-64 or AArch64.
inline MachineLimits measure_limits(const LimitOptions& options = {}) {
  const detail::PeakLoops loops = detail::peak_loops();
  if (loops.read == nullptr) fail<UnsupportedError>("measuring limits needs g++ or clang, and x86-64 or AArch64");
  if (options.bytes == 0 || options.bytes > std::size_t{1} << 40U)
    fail<InputError>("the bytes to read must be from 1 to 2^40, not ", options.bytes);
  ThreadPool threads(options.threads);
  MachineLimits limits = detail::measure_peaks(loops, threads);
  limits.read = detail::measure_reading(loops, threads, detail::memory_to_read(threads, options.bytes));
  return limits;
}

}  // namespace gatefold
