// Turns the work and the time of a benchmark into Google Benchmark's counters, beside the machine's limits.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "../profile/limits.hpp"

namespace gatefold::detail {

/// Of one iteration.
struct Workload {
  std::array<double, 4> operations{};  ///< by `Arithmetic`
  double bytes = 0;
  double footprint = 0;  ///< the bytes that all iterations together touch
  std::size_t threads = 1;
};

/// Each limit is measured when a benchmark first needs it. Like Google Benchmark's list, this belongs to the process.
[[gnu::cold]] inline MachineLimits limits_for(std::size_t threads, double footprint) {
  struct Known {
    LimitOptions options;
    MachineLimits limits;
  };
  static std::vector<Known> known;

  // Sizes are rounded down to one of four in an octave. No cache holds a gigabyte.
  auto bytes = static_cast<std::size_t>(std::clamp(footprint, 4096.0, 0x1p30));
  bytes -= bytes % (std::bit_floor(bytes) / 4);
  threads = std::min(threads, usable_cpus());
  MachineLimits limits;
  for (const Known& each : known) {
    if (each.options.threads != threads) continue;
    if (each.options.bytes == bytes) return each.limits;
    limits = each.limits;
  }
  const PeakLoops loops = peak_loops();
  ThreadPool pool(threads);
  if (limits.f32 == 0) limits = measure_peaks(loops, pool);
  limits.read = measure_reading(loops, pool, memory_to_read(pool, bytes));
  known.push_back({{threads, bytes}, limits});
  return limits;
}

/// The first of "L1", "L2", "L3" and "memory" in which those threads have room for so many bytes.
[[gnu::cold]] inline std::string cache_level(const std::vector<benchmark::CPUInfo::CacheInfo>& caches, int cpus,
                                             std::size_t threads, double bytes) {
  int lowest = 0;
  for (const benchmark::CPUInfo::CacheInfo& cache : caches) {
    const auto copies = static_cast<std::size_t>(std::max(1, cpus / std::max(1, cache.num_sharing)));
    const bool fits = bytes <= cache.size * static_cast<double>(std::min(threads, copies));
    if (fits && cache.type != "Instruction" && (lowest == 0 || cache.level < lowest)) lowest = cache.level;
  }
  return lowest != 0 ? concat("L", lowest) : "memory";
}

/// `seconds` is the time of all iterations.
[[gnu::cold]] inline void report_counters(benchmark::State& state, const Workload& work, double seconds,
                                          std::string_view simd) {
  const MachineLimits limits = limits_for(work.threads, work.footprint);
  const std::array peaks{limits.f32, limits.bf16, limits.int8, limits.int4};
  const double nanoseconds = 1e9 * seconds / static_cast<double>(state.iterations());
  double operations = 0;
  double computing = 0;  // the least nanoseconds that they take
  for (std::size_t kind = 0; kind < peaks.size(); ++kind) {
    operations += work.operations[kind];
    if (peaks[kind] > 0) computing += work.operations[kind] / peaks[kind];
  }
  state.counters["GOP"] = {1e-9 * operations, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["GB"] = {1e-9 * work.bytes, benchmark::Counter::kIsIterationInvariantRate};
  if (limits.read > 0) {
    state.counters["peak_GOP"] = operations > 0 ? operations / computing : limits.f32;
    state.counters["peak_GB"] = limits.read;
    state.counters["percent"] = 100 * std::max(computing, work.bytes / limits.read) / nanoseconds;
  }
  const benchmark::CPUInfo& cpu = benchmark::CPUInfo::Get();
  state.SetLabel(concat(simd, " ", cache_level(cpu.caches, cpu.num_cpus, work.threads, work.footprint)));
}

}  // namespace gatefold::detail
