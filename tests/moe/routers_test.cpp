// The sigmoid router and the capacity, on scores that are written out.
#include <doctest/doctest.h>

#include <gatefold/gatefold.hpp>
#include <xtensor/generators/xbuilder.hpp>

#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// Its logits are its input.
template <class R>
MoE<R, FFN<R::experts, 4>> transparent(const char* weight) {
  MoE<R, FFN<R::experts, 4>> layer;
  seed(layer, 1);
  set_parameter(layer, weight, xt::eye<float>(R::experts));
  return layer;
}

template <class L>
RoutingTrace routes_of(const L& layer, const typename Session<L>::Feed& rows, SessionOptions options = {},
                       const ForwardOptions& call = {}) {
  RoutingTrace trace;
  options.observer = &trace;
  Session(layer, options).forward(rows, call);
  return trace;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

TEST_CASE("the sigmoid router's bias selects without weighing, and a group counts as its best two") {
  auto layer = transparent<SigmoidRouter<6, 6, 2>>("router.weight");
  set_parameter(layer, "router.selection_bias", Tensor<float, 6>{0, 0, 0, 0, 0, 0.5F});
  layer.router.scale = 3;
  const std::vector<float> logits{4, -4, 1, 0.5F, -3, -1};
  const double total = sigmoid(4) + sigmoid(-1);
  CHECK(doubles(routes_of(layer, logits).experts()) == Doubles{0, 5});
  CHECK(error_of(routes_of(layer, logits).weights(), Doubles{3 * sigmoid(4) / total, 3 * sigmoid(-1) / total}) <
        f32_error);

  layer.router.groups = 3;
  CHECK(doubles(routes_of(layer, logits).experts()) == Doubles{2, 3});
  CHECK(doubles(routes_of(layer, logits, {.masked_experts = {{0, 2}}}).experts()) == Doubles{0, 1});
  CHECK(doubles(routes_of(layer, logits, {.top_k = 3}).weights()).at(2) == 0);
  layer.router.groups = 4;
  CHECK_REFUSED(InputError, "cannot keep 1 of 4 groups", run(layer, logits));
}

TEST_CASE("sigmoid scores that all underflow give zeros, and a NaN chooses experts that exist") {
  auto layer = transparent<SigmoidRouter<6, 6, 2>>("router.weight");
  layer.router.groups = 3;
  CHECK(doubles(run(layer, std::vector<float>(6, -200))) == Doubles(6, 0));
  CHECK(doubles(routes_of(layer, std::vector<float>(6, NAN)).experts()).size() == 2);
  CHECK(std::isnan(run(layer, std::vector<float>(6, NAN))(0, 0)));
}

namespace {

/// Runs tasks backwards as four workers, and counts the steps that choosing takes, and those after it.
struct CountingSteps : Executor, Observer {
  std::size_t steps = 0;
  std::size_t choosing = 0;

  [[nodiscard]] std::size_t workers() const override { return 4; }
  void run(std::size_t tasks, Body body) override {
    ++steps;
    while (tasks-- > 0) body(tasks, tasks % 4);
  }
  void on_scores(std::size_t /*layer*/, const RouterScores& /*scores*/) override { steps = 0; }
  void on_routes(std::size_t /*layer*/, Routes /*routes*/) override { choosing = std::exchange(steps, 0); }
};

/// Checks the groups against the trace of the routes, and gives zeros.
struct CheckingBank : ExpertBank {
  const RoutingTrace* expected = nullptr;
  const CountingSteps* counter = nullptr;

  void run(View<const float, dynamic, dynamic> /*in*/, std::span<const ExpertGroup> groups,
           View<float, dynamic, dynamic> out, Pass /*pass*/) const override {
    CHECK(counter->steps == 2);
    const Doubles experts = doubles(expected->experts());
    const Doubles weights = doubles(expected->weights());
    for (std::size_t first = 0; const ExpertGroup& group : groups) {
      std::vector<std::uint32_t> rows;
      for (std::uint32_t use = 0; use < experts.size(); ++use) {
        if (static_cast<std::size_t>(experts[use]) == group.expert && weights[use] != 0) rows.push_back(use / 3);
      }
      CHECK(std::ranges::equal(group.rows, rows));
      CHECK(group.first == std::exchange(first, first + rows.size()));
    }
    std::fill_n(out.data(), out.size(), 0.0F);
  }
};

template <class L>
void check_many_rows(L layer) {
  const std::vector<float> rows = noise(std::size_t{6} * 701, 1);
  const SessionOptions alone{.chunk = 701, .threads = 1, .top_k = 3, .masked_experts = {{0, 4}}};
  CountingSteps counter;
  SessionOptions shared = alone;
  shared.executor = &counter;
  shared.observer = &counter;
  CHECK(same_bits(run(layer, rows, shared), run(layer, rows, alone)));
  CHECK(counter.choosing > 0);

  const RoutingTrace trace = routes_of(layer, rows, alone);
  const auto bank = std::make_shared<CheckingBank>();
  bank->expected = &trace;
  bank->counter = &counter;
  layer.bank = bank;
  run(layer, rows, shared);
}

}  // namespace

TEST_CASE("many rows are routed and grouped on all threads, with the bits that one thread gives") {
  auto grouped = transparent<SigmoidRouter<6, 6, 2>>("router.weight");
  grouped.router.groups = 3;
  check_many_rows(grouped);
  auto plain = transparent<TopKRouter<6, 6, 2>>("router.weight");
  plain.router.renormalize = false;
  check_many_rows(plain);
}

TEST_CASE("a capacity counts within one call and one sequence, whatever the chunk") {
  auto layer = transparent<CapacityRouter<TopKRouter<2, 2, 1>>>("router.base.weight");
  layer.router.capacity = 2;
  const std::vector<float> rows{1, 0, 0, 1, 1, 0, 1, 0, 0, 1, 1, 0};
  CHECK(doubles(routes_of(layer, rows, {.chunk = 1}).weights()) == Doubles{1, 1, 1, 0, 1, 0});
  CHECK(doubles(run(layer, rows).slice(3, 1)) == Doubles{0, 0});
  Session session{layer};
  CHECK(same_bits(session.forward(rows), session.forward(rows)));

  Encoder<Embedding<2, 2>, decltype(layer)> encoder;
  encoder.layers = layer;
  set_parameter(encoder, "embedding.weight", xt::eye<float>(2));
  const std::vector<std::size_t> lengths{3, 4};
  CHECK(doubles(routes_of(encoder, {0, 0, 0, 0, 1, 0, 0}, {}, {.lengths = lengths}).weights()) ==
        Doubles{1, 1, 0, 1, 1, 1, 0});
}

namespace {

struct Renormalizing {
  static constexpr std::size_t input_width = 3;
  static constexpr std::size_t experts = 3;
  static constexpr std::size_t top_k = 2;

  static void route(Input<3> in, Routing& routing, Pass /*pass*/) {
    routing.choose(in + 1.0F);
    routing.renormalize();
  }
};

}  // namespace

TEST_CASE("a router chooses from an expression, and renormalises each row that has any weight") {
  MoE<Renormalizing, FFN<3, 4>> layer;
  seed(layer, 1);
  const RoutingTrace trace = routes_of(layer, std::vector<float>{0, -1, 2, -1, -1, -1});
  CHECK(doubles(trace.experts()) == Doubles{2, 0, 0, 1});
  CHECK(doubles(trace.weights()) == Doubles{0.75, 0.25, 0, 0});
}
