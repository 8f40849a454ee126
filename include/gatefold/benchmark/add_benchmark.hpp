// Registers layers and functions with Google Benchmark, and runs them.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../module/parameters.hpp"
#include "time_layer.hpp"

namespace gatefold {

/// What a layer is timed on. Each combination of a format, a number of rows and a number of threads is a benchmark.
struct BenchmarkOptions {
  std::vector<std::size_t> rows{1, 32, 512};  ///< rows or tokens in a call

  /// Of the matrices. By default f32, bf16, q8 and q4, except that a layer runs as it is if it has weights already, or
  /// no matrix that could be converted.
  std::vector<Format> formats{};

  std::vector<std::size_t> threads{1, 0};  ///< 0 takes one for each performance core
  std::size_t depth = 0;                   ///< the positions that are in the KV caches before each call
  std::size_t source = 64;                 ///< the rows that cross-attention reads
  SessionOptions session{};                ///< all but `threads`, `executor` and `context`
};

namespace detail {

inline std::size_t& failed_benchmarks() {
  static std::size_t count = 0;
  return count;
}

/// An exception fails that benchmark alone.
[[gnu::cold]] inline void register_benchmark(const std::string& name, std::function<void(benchmark::State&)> body) {
  benchmark::RegisterBenchmark(name.c_str(), [run = std::move(body)](benchmark::State& state) {
    try {
      run(state);
    } catch (const std::exception& error) {
      ++failed_benchmarks();
      state.SkipWithError(error.what());
    }
  })->UseRealTime();
}

/// No needed matrix is unset, and not all values are zeros.
[[gnu::cold]] inline bool has_weights(const Inventory& inventory) {
  bool any = false;
  for (const Parameter& parameter : inventory.parameters) {
    if (parameter.matrix != nullptr && !parameter.present() && !parameter.banked) return false;
    any |= parameter.matrix != nullptr && parameter.present();
    for (std::size_t at = 0; !any && parameter.values != nullptr && at < parameter.size(); ++at)
      any = parameter.values[at] != 0;
  }
  return any;
}

/// The format that holds most of the weights that can be converted, if there are any.
[[gnu::cold]] inline std::optional<Format> main_format(const Inventory& inventory) {
  std::vector<std::size_t> weights(format_names.size());
  for (const Parameter& parameter : inventory.parameters) {
    if (!parameter.keeps_format()) weights[static_cast<std::size_t>(parameter.format())] += parameter.size();
  }
  const auto most = std::max_element(weights.begin(), weights.end());
  return *most != 0 ? std::optional(static_cast<Format>(most - weights.begin())) : std::nullopt;
}

[[gnu::cold]] inline void check_benchmark(std::string_view name, const BenchmarkOptions& options) {
  if (name.empty()) fail<InputError>("a benchmark needs a name");
  if (options.rows.empty() || options.threads.empty())
    fail<InputError>("the benchmark ", name, " needs at least one number of rows and one of threads");
  for (const std::size_t rows : options.rows) {
    if (rows == 0 || rows > SessionPlan::max_context)
      fail<InputError>("the benchmark ", name, " needs from 1 to ", SessionPlan::max_context, " rows, not ", rows);
  }
  if (options.depth > SessionPlan::max_context)
    fail<InputError>("the benchmark ", name, " can have a depth of at most ", SessionPlan::max_context);
  for (const Format format : options.formats) {
    if (!is_ours(format)) fail<UnsupportedError>("a benchmark converts to ", our_formats, ", not to ", name_of(format));
  }
  if (options.session.threads != 0 || options.session.executor != nullptr || options.session.context)
    fail<InputError>("the benchmark ", name, " sets its sessions' threads and context itself");
}

/// `make` gives a new copy of the layer each time.
[[gnu::cold]] inline std::size_t add_layer_benchmarks(std::string_view name, const std::function<TimedLayer()>& make,
                                                      bool seeds, const BenchmarkOptions& options) {
  check_benchmark(name, options);
  const TimedLayer sample = make();
  const Inventory inventory = sample.model.inventory();
  seeds = seeds || !has_weights(inventory);
  const std::optional<Format> own = main_format(inventory);
  const bool as_it_is = options.formats.empty() && (!seeds || !own);
  if (sample.model.handle != nullptr && (seeds || !as_it_is))
    fail<InputError>("copies of an AnyModel share their weights, so open it in each format that ", name, " is to have");
  std::vector<Format> formats = options.formats;
  if (formats.empty()) formats = {Format::f32, Format::bf16, Format::q8, Format::q4};
  if (as_it_is) formats = {own.value_or(Format::f32)};

  std::vector<std::string> names;
  for (const Format format : formats) {
    for (const std::size_t rows : options.rows) {
      for (const std::size_t threads : options.threads) {
        SessionOptions session = options.session;
        session.threads = threads != 0 ? threads : default_threads();
        std::string full = concat(name, "/", name_of(format), "/rows:", rows, "/threads:", session.threads);
        if (options.depth != 0) full += concat("/depth:", options.depth);
        if (std::find(names.begin(), names.end(), full) != names.end()) continue;
        const TimedCall call{rows, options.depth, options.source};
        register_benchmark(names.emplace_back(std::move(full)), [=](benchmark::State& state) {
          const TimedLayer subject = make();
          if (seeds) seed_all(subject.model.inventory(), 1, format, find_kernels<true>);
          if (!seeds && !as_it_is) convert_all(subject.model.inventory(), format, find_kernels<true>);
          time_layer(state, subject, call, session);
        });
      }
    }
  }
  return names.size();
}

[[gnu::cold]] inline std::function<TimedLayer()> copies_of(TimedLayer original, TimedLayer (*copy)(const void*)) {
  return [held = std::move(original.owner), copy] { return copy(held.get()); };
}

}  // namespace detail

/// Registers a layer or a model with seeded weights, and returns the number of benchmarks that this makes. Each reports
/// GOP/s and GB/s as `cost_of` counts them, and its share of this machine's limits. Throws `InputError` for options
/// that cannot be run, or a dynamic size that is not set.
template <Runnable L>
std::size_t add_benchmark(std::string_view name, const BenchmarkOptions& options = {}) {
  return detail::add_layer_benchmarks(name, +[] { return detail::timed_layer(new L()); }, true, options);
}

/// The same for copies of this layer, with its sizes and settings. It keeps its weights if it has any.
template <Runnable L>
std::size_t add_benchmark(std::string_view name, const L& layer, const BenchmarkOptions& options = {}) {
  const auto copy = [](const void* original) { return detail::timed_layer(new L(*static_cast<const L*>(original))); };
  return detail::add_layer_benchmarks(name, detail::copies_of(copy(&layer), copy), false, options);
}

/// Registers any work on one thread, of which a call has that cost in f32. `prepare` is not timed, and returns the
/// function that is.
inline void add_function_benchmark(std::string_view name, Cost cost, std::function<std::function<void()>()> prepare) {
  detail::check_benchmark(name, {});
  if (cost.operations == dynamic || cost.bytes == dynamic) fail<InputError>("the cost of ", name, " is dynamic");
  detail::register_benchmark(std::string(name), [cost, make = std::move(prepare)](benchmark::State& state) {
    const std::function<void()> body = make();
    body();
    const auto start = std::chrono::steady_clock::now();
    for ([[maybe_unused]] const auto iteration : state) body();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    const auto bytes = static_cast<double>(cost.bytes);
    detail::report_counters(state, {{static_cast<double>(cost.operations)}, bytes, bytes}, time.count(),
                            simd_paths().front());
  });
}

/// Reads Google Benchmark's flags and runs what is registered. Returns an exit code: 1 if a flag is unknown, if no
/// benchmark matches, or if one of ours has thrown.
inline int run_benchmarks(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  detail::failed_benchmarks() = 0;
  return benchmark::RunSpecifiedBenchmarks() == 0 || detail::failed_benchmarks() != 0 ? 1 : 0;
}

}  // namespace gatefold
