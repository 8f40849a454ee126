// Experts, activations, routers and adapters of the user's own.
#include <doctest/doctest.h>

#include <gatefold/io.hpp>
#include <numeric>
#include <set>

#include "support/allocations.hpp"
#include "support/numbers.hpp"
#include "support/scratch.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

struct SquaredRelu {
  float operator()(float x) const { return x > 0 ? x * x : 0; }
};

/// The same network as `FFN<16, 24, SquaredRelu{}>`, written out. It has no `plan`.
struct Expert {
  static constexpr std::size_t input_width = 16;
  static constexpr std::size_t output_width = 16;

  Linear<16, 24> up;
  Linear<24, 16> down;

  static constexpr void visit(auto& visitor) {
    visitor("up", &Expert::up);
    visitor("down", &Expert::down);
  }

  void forward(Input<16> x, Output<16> y, Pass pass) const {
    auto hidden = pass.apply(up, x);
    activate(SquaredRelu(), hidden, pass);
    down.forward(hidden, y, pass);
  }
};

/// Runs tasks one by one, as three workers in turn, and notes the size of each step.
struct ThreeWorkers : Executor {
  std::set<std::size_t> steps;

  [[nodiscard]] std::size_t workers() const override { return 3; }
  void run(std::size_t tasks, Body body) override {
    steps.insert(tasks);
    while (tasks-- > 0) body(tasks, tasks % 3);
  }
};

/// Each expert takes the two rows of the call that score highest for it, with the weight 1.
struct ExpertChoice {
  static constexpr std::size_t input_width = 16;
  static constexpr std::size_t experts = 4;
  static constexpr std::size_t top_k = 4;
  static constexpr Traits<ExpertChoice> traits{.whole_calls = true};

  static void route(Input<16> x, Routing& routing, Pass /*pass*/) {
    for (std::uint32_t expert = 0; expert < experts; ++expert) {
      for (std::size_t row = 0; row < x.shape(0); ++row) {
        std::size_t better = 0;
        for (std::size_t other = 0; other < x.shape(0); ++other) better += x(other, expert) > x(row, expert) ? 1U : 0U;
        routing.experts(row, expert) = expert;
        routing.weights(row, expert) = better < 2 ? 1 : 0;
      }
    }
  }
};

/// Adds x[0] · gain to y[0]: a LoRA of rank 1.
struct RankOne : Adapter {
  static constexpr float gain = 0.5F;

  void plan(Plan& plan) const override { plan.take_rows<1>(); }

  void add(Input<dynamic> x, Output<dynamic> y, Pass pass) const override {
    const std::span<float> low = pass.take<float>(x.shape(0));
    for (std::size_t row = 0; row < low.size(); ++row) y(row, 0) += gain * (low[row] = x(row, 0));
  }
};

}  // namespace

TEST_CASE("an expert of the user's runs its groups side by side, with the bits of the fused network") {
  const std::vector<float> rows = noise(std::size_t{60} * 16, 1);
  for (const Format format : {Format::f32, Format::q8}) {
    MoE<TopKRouter<16, 9, 3>, Expert> written;
    MoE<TopKRouter<16, 9, 3>, FFN<16, 24, SquaredRelu{}>> fused;
    seed(written, 1, format);
    seed(fused, 1, format);
    ThreeWorkers workers;
    Session session{written, {.executor = &workers}};
    CHECK(same_bits(session.forward(rows), run(fused, rows)));
    CHECK(*workers.steps.rbegin() >= 6);
    CHECK(same_bits(run(written, rows, {.threads = 3}), run(fused, rows)));

    Session pooled{written, {.threads = 2}};
    Tensor<float, 60, 16> out;
    const std::size_t before = allocations();
    pooled.forward_into(rows, out);
    CHECK(allocations() == before);
  }
}

TEST_CASE("an activation of the user's follows its formula") {
  GLU<16, 24, SquaredRelu{}> network;
  seed(network, 1);
  const std::vector<float> rows = noise(std::size_t{5} * 16, 1);
  const auto through = [&](const char* name, const Doubles& x, std::size_t columns) {
    return product(x, doubles(get_parameter(network, name)), columns);
  };
  Doubles hidden = through("up.weight", doubles(rows), 16);
  const Doubles gates = through("gate.weight", doubles(rows), 16);
  for (std::size_t at = 0; at < hidden.size(); ++at) hidden[at] *= gates[at] > 0 ? gates[at] * gates[at] : 0;
  CHECK(error_of(run(network, rows), through("down.weight", hidden, 24)) < f32_error);
}

TEST_CASE("a router that asks for whole calls sees all rows, whatever the chunk") {
  const MoE<ExpertChoice, Identity<16>> moe;
  const std::vector<float> rows = noise(std::size_t{50} * 16, 1);
  RoutingTrace trace;
  run(moe, rows, {.chunk = 4, .observer = &trace});
  const auto weights = trace.weights();
  CHECK(std::accumulate(weights.data(), weights.data() + weights.size(), 0.0F) == 4 * 2);
}

TEST_CASE("an adapter acts as the same change of the weights would, in every fused product") {
  using Block = PreNormBlock<RMSNorm<16>, Attention<16, Heads{2, 1, 8}>,
                             MoE<TopKRouter<16, 4, 2>, SwiGLU<16, 24>, SwiGLU<16, 24>>>;
  Block adapted;
  seed(adapted, 1);
  Block merged = adapted;
  const std::vector<float> rows = noise(std::size_t{20} * 16, 1);
  const auto adapt = [&](auto& linear, const std::string& name) {
    const auto before = run(merged, rows);
    linear.adapter = std::make_shared<RankOne>();
    auto weight = get_parameter(merged, name + ".weight");
    weight.data()[0] += RankOne::gain;
    set_parameter(merged, name + ".weight", weight);
    CAPTURE(name);
    CHECK(error_of(run(merged, rows), before) > 100 * f32_error);
    CHECK(error_of(run(adapted, rows, {.threads = 2}), run(merged, rows)) < f32_error);
  };
  adapt(adapted.attention.key, "attention.key");
  adapt(adapted.attention.output, "attention.output");
  adapt(adapted.ffn.experts[1].gate, "ffn.experts.1.gate");
  adapt(adapted.ffn.experts[2].down, "ffn.experts.2.down");
  adapt(adapted.ffn.shared.up, "ffn.shared.up");
  const ScratchFolder folder;
  CHECK_REFUSED(UnsupportedError, "attention.key.adapter is set", save_packed(adapted, folder.path() / "packed"));
}

TEST_CASE("with an adapter on one expert, rows that choose only the others have their scratch too") {
  MoE<TopKRouter<16, 32, 8>, SwiGLU<16, 512>> moe;
  seed(moe, 1);
  moe.experts[0].up.adapter = std::make_shared<RankOne>();
  const std::vector<float> rows = noise(std::size_t{20} * 16, 1);
  CHECK(same_bits(run(moe, rows, {.chunk = 1}), run(moe, rows)));
}

TEST_CASE("no expert's pass has the observer, however large its group") {
  struct Spy : Identity<16> {
    static void forward(Input<16> /*x*/, Output<16> y, Pass pass) { y.fill(pass.observer() != nullptr ? 1 : 0); }
  };
  MoE<TopKRouter<16, 3, 3>, Spy> moe;
  seed(moe, 1);
  RoutingTrace trace;
  CHECK(run(moe, noise(16, 1), {.threads = 2, .observer = &trace})(0, 0) == 0);
}
