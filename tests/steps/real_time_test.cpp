// A step allocates nothing, takes no lock, makes no system call, and computes with no subnormal value.
#include <doctest/doctest.h>

#include <cfenv>
#include <cstdio>
#include <gatefold/gatefold.hpp>
#include <mutex>
#include <thread>

#include "networks.hpp"
#include "support/allocations.hpp"
#include "watchdog.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// Enough steps to pass every checkpoint and to fill the history several times.
template <class Model>
void stream(Session<Model>& session, float scale) {
  std::array<float, Model::input_width> in{};
  std::array<float, Model::output_width> out{};
  for (std::size_t row = 0; row < 4000; ++row) {
    for (std::size_t at = 0; at < in.size(); ++at) in[at] = (row + at) % 3 == 0 ? scale : -scale;
    session.forward_into(in, out);
  }
}

}  // namespace

TEST_CASE("steps allocate nothing, take no lock and make no system call") {
  const auto remembering = seeded<Remembering>();
  const auto mixing = seeded<Mixing>();
  Session first{remembering, real_time()};
  Session second{mixing, real_time()};
  const auto work = [&] {
    stream(first, 1);
    first.reset();
    stream(first, 2);
    stream(second, 1);
  };
  const std::size_t allocated = allocations();
  work();
  CHECK(allocations() == allocated);

  if (!can_watch()) {
    std::puts("SKIPPED: locks and system calls can be watched only on Linux with seccomp");
    return;
  }
  CHECK(locks_in([] {
          std::mutex mutex;
          const std::scoped_lock lock(mutex);
        }) == 1);
  CHECK(locks_in(work) == 0);
  CHECK(calls_the_system([] { std::this_thread::yield(); }));
  CHECK(!calls_the_system(work));

  // An endless session has touched its scratch, even without state. One with a context does so as it goes.
  constexpr std::size_t rows = 2048;
  const std::vector<float> in = noise(rows * 12, 1);
  std::vector<float> out(in.size());
  const auto faults_with = [&](std::size_t context) {
    Observer idle;  // since steps take no scratch
    Session session{mixing, {.context = context, .chunk = rows, .threads = 1, .observer = &idle}};
    return page_faults_in([&] { session.forward_into(in, out, {}); });
  };
  const std::size_t untouched = faults_with(rows);
  CHECK(faults_with(endless) < untouched / 2);
}

TEST_CASE("subnormal input counts as zeros, and a state that fades away ends at zero") {
  Remembering model;
  seed(model, 1);  // without biases, silence gives silence
  Session session{model, real_time()};
  const float subnormal = 1e-40F;
  stream(session, 1);
  stream(session, subnormal);

  std::feclearexcept(FE_UNDERFLOW);
  stream(session, subnormal);
  CHECK(std::fetestexcept(FE_UNDERFLOW) == 0);
  const std::vector<float> rows(5, subnormal);
  CHECK(in_steps(session, rows) == std::vector<float>(5));

  const auto biased = seeded<Remembering>();
  CHECK(same_bits(through_table(biased, rows), through_table(biased, std::vector<float>(5))));
}
