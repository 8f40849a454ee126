// Times networks that take one row in each call, in turns, so that a drift of the machine affects all alike.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <functional>
#include <gatefold/gatefold.hpp>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace row_timing {

using Clock = std::chrono::steady_clock;

/// Unlike rows, so that routing is spread, and room for their results.
struct Rows {
  static constexpr std::size_t count = 128;
  static constexpr std::size_t stride = 64;

  alignas(64) float in[count][stride];
  alignas(64) float out[count][stride] = {};

  explicit Rows(float scale = 1) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (auto& row : in) std::ranges::generate(row, [&] { return scale * normal(random); });
  }

  [[nodiscard]] bool agrees_with(const Rows& other) const {
    const auto near = [](float a, float b) { return std::abs(a - b) <= 1e-4F * (1 + std::abs(b)); };
    return std::ranges::equal(out, other.out, [&](auto& a, auto& b) { return std::ranges::equal(a, b, near); });
  }
};

/// Runs all the rows, with a call for each.
using Contender = std::function<void(Rows&)>;

template <class Network>
[[gnu::noinline]] void call(Network& network, const float* in, float* out) {
  network(in, out);
}

template <class Network>
Contender contender(Network network) {
  return [network](Rows& rows) {
    for (std::size_t row = 0; row < Rows::count; ++row) call(network, rows.in[row], rows.out[row]);
  };
}

/// What a user's real-time thread does.
template <class Model>
auto through(gatefold::Session<Model>& session) {
  if (!session.uses_steps()) std::fputs("this network does not run as fixed-size code\n", stderr);
  // NOLINTNEXTLINE(readability-non-const-parameter): the session writes through it
  return [&session](const float* in, float* out) {
    session.forward_into(std::span(in, Model::input_width), std::span(out, Model::output_width));
  };
}

inline double nanoseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

/// Nanoseconds a row, over 10 ms.
inline double time_of(const Contender& run, Rows& rows) {
  const auto start = Clock::now();
  std::size_t done = 0;
  for (; nanoseconds_since(start) < 1e7; done += 16 * Rows::count) {
    for (int pass = 0; pass < 16; ++pass) run(rows);
  }
  return nanoseconds_since(start) / static_cast<double>(done);
}

inline double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size() - 1))];
}

/// The 99.9th percentile of single calls, in nanoseconds. It includes reading the clock once.
inline double slow_call(const std::function<void(const float*, float*)>& network) {
  Rows rows;
  std::vector<double> times(200'000);
  for (std::size_t at = 0; at < times.size(); ++at) {
    const auto start = Clock::now();
    network(rows.in[at % Rows::count], rows.out[at % Rows::count]);
    times[at] = nanoseconds_since(start);
  }
  return quantile(times, 0.999);
}

inline void print_heading(const char* peer) {
  std::printf(
      "| Network | gatefold, ns | 99.9%%, ns | Subnormal input, ns | %s, ns | Ratio |\n|---|---|---|---|---|---|\n",
      peer);
}

/// Prints a line. In each round the fastest of the peers counts.
inline void compare(const std::string& name, const Contender& ours, const std::vector<Contender>& peers,
                    const std::function<void(const float*, float*)>& one_call) {
  Rows rows;
  Rows subnormal(1e-40F);
  ours(rows);
  bool agree = true;
  for (const Contender& peer : peers) {
    Rows expected;
    peer(expected);
    agree &= rows.agrees_with(expected);
  }
  std::vector<double> own;
  std::vector<double> tiny;
  std::vector<double> theirs;
  std::vector<double> ratios;
  for (int round = 0; round < 15; ++round) {
    tiny.push_back(time_of(ours, subnormal));
    own.push_back(time_of(ours, rows));
    theirs.push_back(HUGE_VAL);
    for (const Contender& peer : peers) theirs.back() = std::min(theirs.back(), time_of(peer, rows));
    ratios.push_back(theirs.back() / own.back());
  }
  std::printf("| %s | %.1f | %.0f | %.1f |", name.c_str(), quantile(own, 0.5), slow_call(one_call),
              quantile(tiny, 0.5));
  if (!peers.empty()) {
    std::printf(" %.1f | %.2f (%.2f to %.2f) |", quantile(theirs, 0.5), quantile(ratios, 0.5), quantile(ratios, 0.1),
                quantile(ratios, 0.9));
  }
  std::puts(agree ? "" : " THE RESULTS DIFFER");
}

}  // namespace row_timing
