// What this machine can do at most, on so many threads, as JSON: GB/s read from memory, and GOP/s on registers alone.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <gatefold/core/system.hpp>
#include <gatefold/core/thread_pool.hpp>
#include <gatefold/kernels/make_table.hpp>

namespace {

namespace simd = gatefold::detail::simd;
using A = simd::Native;
using Ints = simd::Ints<A>;
using Isa = simd::Isa<A>;

/// The best of some rounds, in which each worker does `each` units of work.
double rate(gatefold::ThreadPool& pool, std::size_t each, gatefold::Executor::Body body) {
  double best = 0;
  for (int round = 0; round < 4; ++round) {
    const auto start = std::chrono::steady_clock::now();
    pool.run(pool.workers(), body);
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(each * pool.workers()) / time.count());
  }
  return best;
}

void keep(Ints values) { [[maybe_unused]] const volatile int sum = xsimd::reduce_add(values); }

/// One stream a thread, with and without prefetching.
double read_rate(gatefold::ThreadPool& pool) {
  const std::size_t each = (std::size_t{2} << 30U) / pool.workers() / 4096 * 4096;
  const gatefold::detail::Buffer memory(each * pool.workers());
  memory.commit();
  double best = 0;
  for (const std::size_t lead : {0U, 1024U, 4096U}) {
    best = std::max(best, rate(pool, each, [&](std::size_t task, std::size_t) {
                      const std::byte* start = memory.data() + task * each;
                      simd::Prefetcher<A> prefetcher{reinterpret_cast<std::uintptr_t>(start) + lead, 64};
                      Ints sum(0);
                      for (const std::byte* line = start; line < start + each; line += 64) {
                        if (lead != 0) prefetcher.next();
                        sum += simd::load_bits<A>(line);
                      }
                      keep(sum);
                    }));
  }
  return best;
}

/// `step` does `products` multiply-adds in each lane.
template <class Step>
double peak(gatefold::ThreadPool& pool, std::size_t products, Step step) {
  constexpr std::size_t chains = simd::lanes<A> == 16 ? 16 : 12;
  constexpr std::size_t rounds = 4'000'000;
  return rate(pool, 2 * products * simd::lanes<A> * chains * rounds, [&](std::size_t, std::size_t) {
    Ints sums[chains];
    std::fill(sums, sums + chains, Ints(0));
    const volatile int one = 0x3f800000;
    Ints factor(one);
    for (std::size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 16
      for (Ints& sum : sums) {
        __asm__ volatile("" : "+v"(factor.data));  // or the product would be worked out once
        sum = simd::pinned<A>(step(sum, factor));
      }
    }
#pragma GCC unroll 16
    for (const Ints& sum : sums) keep(sum);
  });
}

template <class Own = Isa>
Ints small_dot(Ints sum, Ints x) {
  if constexpr (Own::short_sums) return Own::add_pairs(sum, x, x);
  return Own::dot_bytes(sum, x, x);
}

#ifdef __AMX_INT8__
/// Of the matrix unit, in int8 or bf16. 0 without one.
template <bool Bytes>
double amx_peak(gatefold::ThreadPool& pool) {
  if (!gatefold::detail::request_amx()) return 0;
  using Unit = simd::AmxUnit<A>;
  constexpr std::size_t products = Bytes ? 64 : 32;  // for each of an instruction's 16 by 16 sums
  constexpr std::size_t rounds = 1'000'000;
  return rate(pool, 2 * products * 16 * 16 * 4 * rounds, [](std::size_t, std::size_t) {
    Unit::configure(
        {.palette = 1, .reserved = {}, .row_bytes = {64, 64, 64, 64, 64, 64}, .rows = {16, 16, 16, 16, 16, 16}});
    const auto dots = []<int... Sums>(std::integer_sequence<int, Sums...>) {
      ((Bytes ? Unit::dot_bytes<Sums, 4, 5>() : Unit::dot_bf16<Sums, 4, 5>()), ...);
    };
    for (std::size_t round = 0; round < rounds; ++round) dots(std::make_integer_sequence<int, 4>());
    Unit::release();
  });
}
#else
template <bool Bytes>
double amx_peak(gatefold::ThreadPool& /*pool*/) {
  return 0;
}
#endif

}  // namespace

int main(int argc, char** argv) {
  gatefold::ThreadPool pool(argc > 1 ? std::strtoul(argv[1], nullptr, 10) : 0);
  const double floats = peak(pool, 1, [](Ints sum, Ints x) {
    return simd::bits_of<A>(
        simd::multiply_add<A>(simd::from_bits<A>(x), simd::from_bits<A>(x), simd::from_bits<A>(sum)));
  });
  const double bytes = peak(pool, 4, [](Ints sum, Ints x) { return Isa::dot_bytes(sum, x, x); });
  const double nibbles = peak(pool, 4, [](Ints sum, Ints x) { return small_dot(sum, x); });
  double halves = floats;
#ifdef __AVX512BF16__
  halves = peak(pool, 2, [](Ints sum, Ints x) {
    const auto pairs = reinterpret_cast<__m512bh>(x.data);
    return simd::bits_of<A>(_mm512_dpbf16_ps(simd::from_bits<A>(sum), pairs, pairs));
  });
#endif
  const double unit = amx_peak<true>(pool);
  std::printf(R"({"read": %.1f, "32": %.0f, "16": %.0f, "8": %.0f, "4": %.0f})"
              "\n",
              read_rate(pool), floats, std::max(halves, amx_peak<false>(pool)), std::max(bytes, unit),
              std::max(nibbles, unit));
  return 0;
}
