// Attention against a plain f64 formula, with each kind of cache on every path that this CPU has.
#include <doctest/doctest.h>

#include <gatefold/core/thread_pool.hpp>
#include <gatefold/kernels/attention/attend.hpp>

#include "support/kernels.hpp"

using namespace gatefold;
using namespace gatefold::detail;
using namespace gatefold::test;

namespace {

struct Problem {
  AttentionSizes sizes;
  std::size_t rows;
  HeadShape shape{sizes.query_heads, sizes.kv_heads, sizes.width};
  std::size_t wide = shape.query_heads * shape.width;
  std::size_t narrow = shape.kv_heads * shape.width;
  std::vector<float> q = noise(rows * wide, 1);
  std::vector<float> k = noise(rows * narrow, 2);
  std::vector<float> v = noise(rows * narrow, 3);

  [[nodiscard]] Doubles expected() const { return attention_of(doubles(q), doubles(k), doubles(v), sizes); }

  std::vector<float> in_chunks(const Kernels& kernels, Format format, std::size_t chunk, Executor* pool = nullptr) {
    const std::size_t workers = pool != nullptr ? pool->workers() : 1;
    const CacheShape kept{shape.kv_heads, shape.width, sizes.window == 0 ? rows : sizes.window + chunk + cache_block,
                          format};
    const Buffer pages(Cache::scratch_bytes(kept));
    Arena arena(pages);
    const Cache cache = Cache::in_scratch(arena, kept);
    const Buffer scratch(attend_scratch(shape, chunk, workers));
    std::vector<float> out(q.size());
    for (std::size_t at = 0; at < rows; at += chunk) {
      const CachedRows part{&cache, at, std::min(chunk, rows - at)};
      run_attention({&kernels, pool, workers, Arena(scratch)}, {.shape = shape,
                                                                .queries = &q[at * wide],
                                                                .keys = &k[at * narrow],
                                                                .values = &v[at * narrow],
                                                                .out = &out[at * wide],
                                                                .sequences = {&part, 1},
                                                                .rotation = {},
                                                                .window = sizes.window,
                                                                .scale = static_cast<float>(sizes.scale)});
    }
    return out;
  }
};

/// f16 has 11 bits and q8 has 7, of which sharp scores cost some.
constexpr std::pair<Format, double> caches[] = {{Format::f32, f32_error}, {Format::f16, 3e-3}, {Format::q8, 3e-2}};

}  // namespace

TEST_CASE("tiled attention follows its formula, and is the same in any chunks") {
  for (const AttentionSizes sizes :
       {AttentionSizes{1, 1, 3, 0, 9}, {6, 2, 40, 0, 1}, {2, 1, 64, 70, 0.5}, {2, 2, 8, 1, 1}, {36, 1, 4, 5, 2}}) {
    Problem problem{sizes, 150};
    const Doubles expected = problem.expected();
    on_each_path([&](const Kernels& kernels) {
      for (const auto& cache : caches) {
        INFO(name_of(cache.first), " ", sizes.query_heads, " heads of ", sizes.width);
        const std::vector<float> whole = problem.in_chunks(kernels, cache.first, problem.rows);
        CHECK(error_of(whole, expected) < cache.second);
        for (const std::size_t chunk : {1U, 7U, 37U})
          CHECK(same_bits(problem.in_chunks(kernels, cache.first, chunk), whole));
      }
    });
  }
}

TEST_CASE("threads that share a head's segments give the result of one thread") {
  ThreadPool pool(3);
  for (const std::size_t window : {0U, 530U}) {
    Problem problem{{4, 1, 8, window, 2}, 2 * AttentionTile::segment_positions + 40};
    const Doubles expected = problem.expected();
    on_each_path([&](const Kernels& kernels) {
      for (const Format format : {Format::f32, Format::q8}) {
        const std::vector<float> whole = problem.in_chunks(kernels, format, 100);
        if (format == Format::f32) CHECK(error_of(whole, expected) < f32_error);
        CHECK(same_bits(problem.in_chunks(kernels, format, 1, &pool), whole));
      }
    });
  }
}

TEST_CASE("scores far apart choose one value, and a NaN spoils only the rows that see it") {
  Problem problem{{2, 1, 8, 20, 1e30}, 100};
  const Doubles expected = problem.expected();
  on_each_path([&](const Kernels& kernels) {
    CHECK(error_of(problem.in_chunks(kernels, Format::f32, 33), expected) < f32_error);
  });
  problem.sizes.scale = 1;
  problem.v[50 * problem.narrow] = NAN;
  on_each_path([&](const Kernels& kernels) {
    for (const auto& cache : caches) {
      const std::vector<float> out = problem.in_chunks(kernels, cache.first, 100);
      for (std::size_t row = 0; row < problem.rows; ++row)
        CHECK(std::isnan(out[row * problem.wide]) == (row >= 50 && row < 70));
    }
  });
}
