// Release 0.1 of what users implement: layers, routers, masks, positions, banks, observers and executors.
#include <gatefold/gatefold.hpp>
#include <set>

#include "common.hpp"
#include "pinning.hpp"

using namespace released;

namespace {

struct Gain : gf::Counted<Gain> {
  static constexpr std::size_t input_width = 2;
  static constexpr std::size_t output_width = 2;

  gf::Tensor<float, 2> weight;
  std::optional<gf::Tensor<float, 2>> bias;
  std::array<gf::Identity<2>, 1> parts;
  double factor = 1;
  float small = 0;
  std::size_t count = 0;
  bool on = true;

  static constexpr void visit(auto& visitor) {
    visitor("weight", &Gain::weight);
    visitor("bias", &Gain::bias);
    visitor("parts", &Gain::parts);
    visitor("factor", &Gain::factor);
    visitor("small", &Gain::small);
    visitor("count", &Gain::count);
    visitor("on", &Gain::on);
  }

  void plan(gf::Plan& plan) const {
    plan.take_rows<2>();
    plan.take<float>(plan.rows() + count);
  }

  void forward(gf::Input<2> in, gf::Output<2> out, gf::Pass pass) const {
    pass.begin_work("gain");
    gf::Output<2> copy = pass.take_rows<2>(in.shape()[0]);
    const std::span<float> spare = pass.take<float>(1);
    spare[0] = static_cast<float>(factor) + static_cast<float>(pass.layer());
    parts[0].forward(in, copy, pass);
    out = copy * weight * spare[0];
  }
};

/// An expert's score is a channel of the row.
struct ByChannel {
  static constexpr std::size_t input_width = 2;
  static constexpr std::size_t experts = 2;
  static constexpr std::size_t top_k = 1;

  static void route(gf::Input<2> in, gf::Routing& routing, gf::Pass /*pass*/) {
    routing.choose(in * 2.0F);
    routing.renormalize();
    routing.choose(in, gf::ScoreKind::shares);
    if (routing.is_masked(1)) routing.weights.fill(static_cast<float>(routing.expert_count + routing.experts(0, 0)));
  }
};

/// Gives each row its token and its position.
struct Places {
  static constexpr std::size_t input_width = 2;
  static constexpr std::size_t output_width = 2;

  static void forward(gf::Input<2> /*in*/, gf::Output<2> out, gf::Pass pass) {
    for (std::size_t row = 0; const gf::Token token : pass.tokens()) {
      out(row, 0) = static_cast<float>(token);
      out(row, 1) = static_cast<float>(pass.position(row));
      ++row;
    }
  }
};

struct ItselfAlone : gf::Causal {
  static bool sees(std::uint64_t query, std::uint64_t key) { return query == key; }
};

struct Unturned {
  static constexpr bool adjacent_pairs = false;
  static void frequencies(std::span<double> turns) { std::ranges::fill(turns, 0); }
};

struct Unbiased {
  static std::size_t reach() { return 2; }
  static void biases(gf::View<float, dynamic, dynamic> table, gf::AttentionRole role) {
    table.fill(role == gf::AttentionRole::bidirectional || role == gf::AttentionRole::cross ? 1 : 0);
  }
};

struct Numbering : gf::ExpertBank {
  void plan(gf::Plan& /*plan*/) const override {}
  void run(gf::View<const float, dynamic, dynamic> /*in*/, std::span<const gf::ExpertGroup> groups,
           gf::View<float, dynamic, dynamic> out, gf::Pass /*pass*/) const override {
    for (const gf::ExpertGroup& group : groups)
      out.slice(group.first, group.rows.size()).fill(static_cast<float>(group.expert));
  }
};

struct Witness : gf::Observer {
  std::set<std::string> seen;

  void see(const char* call, bool as_expected) {
    if (as_expected) seen.insert(call);
  }
  void on_input(std::size_t layer, gf::View<float, dynamic, dynamic> rows) override {
    see("input", layer == 1 && rows.size() == 80);
  }
  void on_work(std::size_t /*layer*/, std::string_view kind) override { see("work", !kind.empty()); }
  void on_router_input(std::size_t /*layer*/, gf::View<const float, dynamic, dynamic> rows) override {
    see("rows", rows.size() == 80);
  }
  void on_scores(std::size_t /*layer*/, const gf::RouterScores& given) override {
    see("scores", given.scores.size() == 10 && given.top_k == 2 && given.kind == gf::ScoreKind::logits);
  }
  void on_routes(std::size_t /*layer*/, gf::Routes routes) override {
    see("routes", routes.experts.size() == 4 && routes.weights.size() == 4 && routes.expert_count == 5);
  }
  void on_expert_output(std::size_t /*layer*/, const gf::ExpertOutput& output) override {
    see("output", output.row == 1 && output.expert < 5 && output.weight > 0 && output.values.size() == 40);
  }
  bool wants_attention(std::size_t layer) override { return layer == 0; }
  void on_attention(std::size_t /*layer*/, const gf::AttentionWeights& given) override {
    see("attention", given.role == gf::AttentionRole::causal && given.first_query + given.first_key == 0 &&
                         given.weights.size() == 16);
  }
};

struct Backwards : gf::Executor {
  [[nodiscard]] std::size_t workers() const override { return 2; }
  void run(std::size_t tasks, Body body) override {
    while (tasks-- > 0) body(tasks, tasks % 2);
  }
};

}  // namespace

TEST_CASE("0.1: a router, an expert and a bank of the user's") {
  static_assert(Gain::parameters == 2);
  gf::WithRouter<gf::MoE<gf::TopKRouter<2, 2, 1>, Gain>, ByChannel> layer;
  for (Gain& expert : layer.experts) expert.weight = {1, 10};
  gf::RoutingTrace trace;
  CHECK(apart(gf::run(layer, {2, 3}, {.observer = &trace}), std::array{6, 90}) == 0);
  CHECK((trace.layers().size() == 1 && trace.experts(0)(0, 0) == 1 && trace.weights(0)(0, 0) == 3));
  trace.clear();
  CHECK(apart(gf::run(layer, {2, 3}, {.masked_experts = {gf::ExpertId{.layer = 0, .expert = 1}}}), std::array{4, 60}) ==
        0);
  layer.bank = std::make_shared<Numbering>();
  CHECK(apart(gf::run(layer, {2, 3}), std::array{3, 3}) == 0);
}

TEST_CASE("0.1: the tokens and positions of a pass") {
  gf::Decoder<gf::Embedding<2, 2>, Places, gf::Identity<2>, gf::Identity<2>> model;
  gf::seed(model, 1);
  gf::Batch batch{model};
  gf::Session first = batch.session();
  gf::Session second = batch.session();
  first.forward({0, 0});
  CHECK(apart(batch.forward({{first, {0, 1}}, {second, {0}}}), std::array{1, 3, 0, 0}) == 0);
}

TEST_CASE("0.1: a mask and positions of the user's") {
  constexpr gf::Heads heads{.query = 1, .kv = 1, .width = 2};
  gf::Stack<gf::Attention<2, heads, ItselfAlone, Unturned>, gf::Attention<2, heads, ItselfAlone, Unbiased>> layers;
  gf::seed(layers, 1);
  CHECK(apart(gf::run(layers, {1, 2, 3, 4}).slice(1, 1), gf::run(layers, {3, 4})) < 1e-5);
}

TEST_CASE("0.1: an observer and executors") {
  const Granite model = granite();
  Witness witness;
  const auto expected = gf::run(model, {1, 2}, {.observer = &witness});
  CHECK(witness.seen.size() == 7);

  Backwards backwards;
  gf::InlineExecutor alone;
  gf::ThreadPool pool(2);
  for (gf::Executor* executor : std::array<gf::Executor*, 3>{&backwards, &alone, &pool})
    CHECK(apart(gf::run(model, {1, 2}, {.executor = executor}), expected) == 0);
  const auto twice = [](std::size_t count) { return 2 * count; };
  CHECK(gf::FunctionRef<std::size_t(std::size_t)>(twice)(pool.workers()) == 4);
  static_assert(gf::ThreadPool::max_threads >= 4096);
}

#ifdef WITH_HWLOC
TEST_CASE("0.1: a pinned pool") {
  gf::PinnedPool pool(1);
  const auto model = gf::load<Granite>(fixture("saved/granitemoe-1"), {.weights = gf::Format::f32, .executor = &pool});
  CHECK(apart(gf::run(model, {1, 2}, {.executor = &pool}), gf::run(granite(), {1, 2})) == 0);
  CHECK(pool.numa_node_of(0) < pool.numa_nodes());
}
#endif
