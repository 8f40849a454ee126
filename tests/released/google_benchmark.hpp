// Includes <gatefold/benchmark.hpp> if the build has Google Benchmark, and collects what its benchmarks report.
#pragma once

#ifdef WITH_GOOGLE_BENCHMARK

#include <cmath>
#include <gatefold/benchmark.hpp>
#include <map>
#include <string>
#include <vector>

namespace released {

struct Results : benchmark::BenchmarkReporter {
  std::map<std::string, Run> runs;

  /// Runs each benchmark that is registered and matches, for one iteration, and then removes them all.
  explicit Results(const std::string& filter = ".") {
    std::string program = "tests";
    std::string time = "--benchmark_min_time=1e-12";
    std::vector<char*> arguments{program.data(), time.data()};
    int count = 2;
    benchmark::Initialize(&count, arguments.data());
    benchmark::RunSpecifiedBenchmarks(this, filter);
    benchmark::ClearRegisteredBenchmarks();
  }

  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& reported) override {
    for (const Run& run : reported) runs.emplace(run.run_name.function_name, run);
  }

  /// The operations or bytes of one call: a rate times the time that it was divided by.
  [[nodiscard]] double each_call(const std::string& name, const char* rate) const {
    const Run& run = runs.at(name);
    return std::round(1e9 * run.counters.at(rate).value * run.real_accumulated_time /
                      static_cast<double>(run.iterations));
  }
};

}  // namespace released

#endif
