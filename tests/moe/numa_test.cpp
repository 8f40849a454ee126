// Weights lie on the NUMA nodes of an executor, and their tasks go to the workers there.
#include <doctest/doctest.h>

#include <functional>
#include <gatefold/io.hpp>
#include <map>
#include <xtensor/generators/xbuilder.hpp>

#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// Runs tasks one by one. Its workers take turns, and the first is on node 1.
struct TwoNodes : Executor {
  std::map<const std::byte*, std::pair<std::size_t, std::size_t>> bound;  // the size and node of each range
  std::function<void(std::size_t node)> after_task = [](std::size_t) {};

  [[nodiscard]] std::size_t workers() const override { return 2; }
  [[nodiscard]] std::size_t numa_nodes() const override { return 2; }
  [[nodiscard]] std::size_t numa_node_of(std::size_t worker) const override { return 1 - worker; }
  void bind_memory(std::span<std::byte> memory, std::size_t node) override {
    bound[memory.data()] = {memory.size(), node};
  }
  void run(std::size_t tasks, Body body) override {
    for (std::size_t task = 0; task < tasks; ++task) {
      body(task, task % 2);
      after_task(numa_node_of(task % 2));
    }
  }

  /// -1 for a byte that was not bound.
  [[nodiscard]] int node_at(const std::byte* byte) const {
    for (const auto& [start, range] : bound) {
      if (detail::overlap({start, range.first}, {byte, 1})) return static_cast<int>(range.second);
    }
    return -1;
  }
};

/// For each expert, the nodes that have worked on it, as bits.
using Visits = std::vector<unsigned>;

/// Runs a layer's own experts, and notes the node of each task that writes a result.
struct Watcher : ExpertBank {
  TwoNodes* executor = nullptr;
  std::function<void(RowSpan<const float>, std::span<const ExpertGroup>, RowSpan<float>, Pass)> run_experts;
  std::function<void(std::size_t node)> after_task = [](std::size_t) {};
  mutable Visits visits = Visits(4);

  void run(View<const float, dynamic, dynamic> in, std::span<const ExpertGroup> groups,
           View<float, dynamic, dynamic> out, Pass pass) const override {
    const RowSpan<float> results = out;
    std::vector<float> before(out.size(), 1e30F);
    std::ranges::copy(before, results.data);
    executor->after_task = [&](std::size_t node) {
      after_task(node);
      for (const ExpertGroup& group : groups) {
        for (std::size_t at = group.first * results.width; at < (group.first + group.rows.size()) * results.width; ++at)
          visits[group.expert] |= std::exchange(before[at], results.data[at]) != results.data[at] ? 1U << node : 0;
      }
    };
    run_experts(in, groups, results, pass);
    executor->after_task = [](std::size_t) {};
  }
};

/// Every row goes to all four experts.
template <class L>
Visits visits_of(L layer, const std::function<void(std::size_t node)>& after_task) {
  const std::vector<float> rows(std::size_t{8} * 128, 1);
  const auto expected = run(layer, rows, {.threads = 1});
  TwoNodes executor;
  const auto watcher = std::make_shared<Watcher>();
  watcher->executor = &executor;
  watcher->after_task = after_task;
  watcher->run_experts = [&](RowSpan<const float> in, std::span<const ExpertGroup> groups, RowSpan<float> out,
                             Pass pass) { layer.experts.run(in, groups, out, pass); };
  layer.bank = watcher;
  CHECK(same_bits(run(layer, rows, {.executor = &executor}), expected));
  return watcher->visits;
}

struct Noting {
  static inline float latest = 0;

  float operator()(float x) const { return latest = x; }
};

/// Notes where the work of its pass goes.
struct OwnExpert {
  static constexpr std::size_t input_width = 128;
  static constexpr std::size_t output_width = 128;
  static inline std::vector<std::size_t> nodes;

  static void forward(Input<128> /*x*/, Output<128> y, Pass pass) {
    nodes.push_back(detail::state_of(pass).work.node);
    std::fill_n(y.data(), y.size(), 1.0F);
  }
};

}  // namespace

TEST_CASE("loading binds each expert to one node and divides the other matrices, from a folder or a packed file") {
  for (const auto& path : {checkpoint("granitemoe"), checkpoint("../packed/granitemoe-2.packed")}) {
    TwoNodes executor;
    const AnyModel model = open(path, {.executor = &executor});
    std::size_t matrices = 0;
    for (const detail::Parameter& parameter : model.ref().inventory().parameters) {
      if (parameter.matrix == nullptr) continue;
      INFO(parameter.name);
      const std::byte* first = parameter.matrix->memory.get();
      std::pair expected{0, parameter.rows() > 32 ? 1 : 0};
      if (const std::size_t at = parameter.name.find("experts."); at != std::string::npos)
        expected.first = expected.second = parameter.name[at + 8] < '3' ? 0 : 1;  // of five
      CHECK(executor.node_at(first) == expected.first);
      CHECK(executor.node_at(first + parameter.bytes(parameter.format()) - 1) == expected.second);
      ++matrices;
    }
    CHECK(matrices > 30);
    CHECK(same_bits(run(model, {1, 2, 3}, {.executor = &executor}), run(open(path), {1, 2, 3}, {.threads = 1})));
  }
}

TEST_CASE("both halves of a built-in expert run on its node") {
  MoE<TopKRouter<128, 4, 4>, FFN<128, 128, Noting{}>> layer;
  seed(layer, 1);
  for (int expert = 0; expert < 4; ++expert) {  // so that its hidden values are its number, from 1
    const Tensor<float, 128, 128> weights = xt::ones<float>({128, 128}) * (static_cast<float>(expert + 1) / 128);
    set_parameter(layer, detail::concat("experts.", expert, ".up.weight"), weights);
  }
  Visits first_halves(4);
  const Visits second_halves = visits_of(layer, [&](std::size_t node) {
    if (Noting::latest != 0) first_halves.at(static_cast<std::size_t>(Noting::latest) - 1) |= 1U << node;
    Noting::latest = 0;
  });
  CHECK(first_halves == Visits{1, 1, 2, 2});
  CHECK(second_halves == Visits{1, 1, 2, 2});
}

TEST_CASE("an expert of the user's runs on its node, beside others or on all threads") {
  MoE<TopKRouter<128, 4, 4>, OwnExpert> layer;
  seed(layer, 1);
  CHECK(visits_of(layer, [](std::size_t) {}) == Visits{1, 1, 2, 2});

  TwoNodes executor;
  OwnExpert::nodes.clear();
  const std::vector<float> row(128, 1);
  run(layer, row, {.executor = &executor, .top_k = 1, .masked_experts = {{0, 0}, {0, 1}}});
  run(layer, row, {.executor = &executor, .top_k = 1, .masked_experts = {{0, 2}, {0, 3}}});
  CHECK(OwnExpert::nodes == std::vector<std::size_t>{1, 0});
}

TEST_CASE("the rows of any other matrix go to the node that holds them") {
  TwoNodes executor;
  const detail::Buffer scratch(1024);
  const detail::Workspace work{nullptr, &executor, 2, detail::Arena(scratch)};
  std::vector<std::size_t> nodes(4096, 9);
  detail::for_strips(
      work, 1, [](std::size_t) { return detail::ProductSize{4096, 4096, 1, detail::InputForm::floats}; },
      [&](const detail::Strip& strip, std::size_t worker) {
        std::fill_n(&nodes[strip.first_row], strip.rows, executor.numa_node_of(worker));
      });
  CHECK(std::count(nodes.begin(), nodes.begin() + 2048, 0) == 2048);
  CHECK(std::count(nodes.begin() + 2048, nodes.end(), 1) == 2048);
}
