// The choice of a draft's length, on simulated machines and drafters.
#include <doctest/doctest.h>

#include <cmath>
#include <gatefold/text.hpp>
#include <gatefold/text/speculation/draft_policy.hpp>

#include "support/dice.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// Times are in plain passes.
struct World {
  double exponent = 0.6;  // a pass over n rows takes n to this power
  double right = 0.97;    // the chance of each guess
  double confidence = right;
  double asking = 0.001;
  double undo = 0;
};

/// Generates 600 tokens, and returns the speed over that of plain passes. What the policy is told is off by up to 20%.
double speed_in(const World& world, detail::DraftPolicy& policy) {
  Dice dice(1);
  double time = 0;
  const auto spend = [&](double passes) {
    time += passes;
    return 0.02 * passes * (0.8 + static_cast<double>(dice.below(41)) / 100);
  };
  std::size_t tokens = 0;
  while (tokens < 600) {
    std::size_t asked = 0;
    const std::size_t length = policy.choose(100, [&] {
      ++asked;
      return detail::DraftPolicy::Guess{world.confidence, spend(world.asking)};
    });
    REQUIRE(length <= std::min(asked, detail::DraftPolicy::longest));
    policy.record_pass(length, spend(std::pow(static_cast<double>(length + 1), world.exponent)));
    for (std::size_t taken = 0;; ++taken) {
      const bool right = taken < asked && static_cast<double>(dice.below(1000)) < 1000 * world.right;
      if (taken < asked) policy.record_guess(world.confidence, right);
      policy.record_token(right && taken < length);
      ++tokens;
      if (!right && taken < length) policy.record_undo(spend(world.undo));
      if (!right || taken == length) break;
    }
  }
  return static_cast<double>(tokens) / time;
}

double speed_in(const World& world) {
  detail::DraftPolicy policy;
  return speed_in(world, policy);
}

/// With the best fixed length, by the formula.
double best_speed_in(const World& world) {
  double best = 1;
  for (int length = 1; length < 32; ++length) {
    const double tokens = (1 - std::pow(world.right, length + 1)) / (1 - world.right);
    const double undo = (1 - std::pow(world.right, length)) * world.undo;
    best = std::max(best, tokens / (std::pow(length + 1, world.exponent) + length * world.asking + undo));
  }
  return best;
}

}  // namespace

TEST_CASE("where drafts pay, the policy comes near the best fixed length") {
  for (const World& world : {World{},
                             {.exponent = 0.2},
                             {.exponent = 0.1, .right = 0.6},
                             {.confidence = 0.2},
                             {.right = 0.8, .confidence = 1},
                             {.exponent = 0.2, .right = 0.8, .asking = 0.1},
                             {.exponent = 0.3, .undo = 3}}) {
    INFO(world.exponent, " ", world.right, " ", world.confidence);
    CHECK(speed_in(world) > 0.85 * best_speed_in(world));  // it has to learn, and 600 tokens are a small sample
  }
}

TEST_CASE("where drafts lose, the policy stops drafting") {
  for (const World& world : {World{.right = 0.2},
                             {.right = 0.1, .confidence = 0.6},
                             {.exponent = 1, .right = 0.7},
                             {.right = 0.6, .undo = 4},
                             {.right = 0, .asking = 0.2},
                             {.asking = 1.5},
                             {.right = 0, .confidence = 1}}) {
    INFO(world.exponent, " ", world.right, " ", world.confidence, " ", world.asking);
    REQUIRE(best_speed_in(world) == 1);
    detail::DraftPolicy policy;
    CHECK(speed_in(world, policy) > 0.9);  // which includes finding that out
    CHECK(speed_in(world, policy) > 0.97);
  }
}

TEST_CASE("the policy drafts again when that begins to pay") {
  for (const double asking : {0.001, 0.05}) {
    detail::DraftPolicy policy;
    speed_in({.exponent = 0.3, .right = 0, .confidence = 0.7, .asking = asking}, policy);
    const World better{.exponent = 0.3, .confidence = 0.7, .asking = asking};
    speed_in(better, policy);
    CHECK(speed_in(better, policy) > 0.7 * best_speed_in(better));
  }
}
