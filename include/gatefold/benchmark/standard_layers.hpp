// Our own layers, as benchmarks to compare with.
#pragma once

#include <cstddef>

#include "../moe/moe.hpp"
#include "../moe/top_k_router.hpp"
#include "../nn/attention.hpp"
#include "../nn/feed_forward.hpp"
#include "../nn/linear.hpp"
#include "../nn/rms_norm.hpp"
#include "add_benchmark.hpp"

namespace gatefold {

/// Registers our `RMSNorm`, `Linear`, `FFN`, `SwiGLU`, `Attention` and `MoE` at that width, in the proportions of
/// Granite 3.1 1B-A400M, and returns the number of benchmarks.
template <std::size_t Width>
std::size_t add_standard_benchmarks(const BenchmarkOptions& options = {}) {
  static_assert(Width != dynamic, "gatefold: add_standard_benchmarks needs a static width");
  constexpr std::size_t queries = (Width + 63) / 64;
  constexpr Heads heads{queries, queries % 2 == 0 ? queries / 2 : queries, Width < 64 ? Width + Width % 2 : 64};
  BenchmarkOptions unconverted = options;
  unconverted.formats.clear();
  std::size_t count = add_benchmark<RMSNorm<Width>>("RMSNorm", unconverted);
  count += add_benchmark<Linear<Width, 2 * Width>>("Linear", options);
  count += add_benchmark<FFN<Width, 4 * Width>>("FFN", options);
  count += add_benchmark<SwiGLU<Width, 4 * Width>>("SwiGLU", options);
  count += add_benchmark<Attention<Width, heads>>("Attention", options);
  return count + add_benchmark<MoE<TopKRouter<Width, 32, 8>, SwiGLU<Width, (Width + 1) / 2>>>("MoE", options);
}

}  // namespace gatefold
