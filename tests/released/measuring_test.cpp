// Release 0.1 of costs, profiles and benchmarks. No check here depends on how long anything takes.
#include <gatefold/profile.hpp>

#include "common.hpp"
#include "google_benchmark.hpp"

using namespace released;

namespace {

double now = 0;  // the profiles' clock, which only a `Slow` moves
std::vector<std::uint64_t> first_positions;

template <int Seconds>
struct Slow {
  static constexpr std::size_t input_width = 40;
  static constexpr std::size_t output_width = 40;
  static constexpr std::size_t extra_operations() { return 7; }

  bool throws = false;

  static constexpr void visit(auto& visitor) { visitor("throws", &Slow::throws); }

  void forward(gf::Input<40> x, gf::Output<40> y, gf::Pass pass) const {
    now += Seconds;
    first_positions.push_back(pass.position(0));
    if (throws) throw gf::InputError("out of order");
    if (Seconds > 1) pass.begin_work("rest");
    now += 0.25 * (Seconds - 1);
    std::copy_n(x.data(), y.size(), y.data());
  }
};

using Block = std::remove_cvref_t<decltype(std::declval<Granite>().layers[0])>;
using Attention = decltype(Block::attention);
using Mixture = decltype(Block::ffn);
using SlowBlock = gf::PreNormBlock<gf::RMSNorm<40>, Slow<1>, Slow<5>>;

// Granite's sizes. A matrix is stored in panels of 32 rows.
constexpr std::size_t attention_weights = std::size_t{40} * (40 + 20 + 20 + 40);
constexpr std::size_t attention_bytes = std::size_t{4} * 40 * (64 + 32 + 32 + 64);
constexpr std::size_t expert_weights = std::size_t{3} * 40 * 24;
constexpr std::size_t expert_bytes = std::size_t{4} * (2 * 32 * 40 + 64 * 24);
constexpr std::size_t router_bytes = std::size_t{4} * 32 * 40;
constexpr std::size_t row_bytes = std::size_t{4} * 40;
constexpr std::size_t key_operations = std::size_t{4} * 4 * 10;
constexpr std::size_t key_bytes = std::size_t{2} * 2 * 10 * 4;
constexpr gf::Cost mixture_cost{2 * (200 + 2 * expert_weights), router_bytes + 2 * expert_bytes};

static_assert(gf::cost_of<gf::Linear<64, 32>>() == gf::Cost{4096, 8192});
static_assert(gf::cost_of<gf::Linear<64, 32>>(gf::Format::q8).bytes == 2048 + 32 * 2);  // a scale for each row
static_assert(gf::cost_of<gf::Linear<64, 32, gf::Precision::kept>>(gf::Format::q4).bytes == 8192);
static_assert(gf::cost_of<gf::Linear<dynamic, 32>>() == gf::Cost{dynamic, dynamic});
static_assert(gf::cost_of<gf::AnyLayer>().operations == dynamic);
static_assert(gf::cost_of<gf::Embedding<331, 40>>(gf::Format::bf16) == gf::Cost{0, 80});
static_assert(gf::cost_of<gf::LearnedPositions<100, 40>>() == gf::Cost{0, row_bytes});
static_assert(gf::cost_of<Mixture>() == mixture_cost);
static_assert(gf::cost_of<gf::Repeat<3, SlowBlock>>() == gf::Cost{std::size_t{3} * (2 * 80 + 2 * 7), 6 * row_bytes});
static_assert(gf::cost_of<Attention>(gf::Format::f32, 9, gf::Format::f16) ==
              gf::Cost{2 * attention_weights + 9 * key_operations, attention_bytes + 9 * key_bytes / 2});
static_assert(gf::cost_of<gf::CrossAttention<32, gf::Heads{2, 2, 16}>>().operations == std::size_t{2} * 2 * 32 * 32);

TEST_CASE("a model's cost is the same from its type, from itself and behind AnyModel") {
  constexpr std::size_t block = 2 * (attention_weights + 80) + mixture_cost.operations + 9 * key_operations;
  constexpr gf::Cost cost = gf::cost_of<Granite>(gf::Format::f32, 9);
  static_assert(cost.operations == 2 * block + 80 + std::size_t{2} * 331 * 40);
  static_assert(cost.bytes == 2 * (attention_bytes + mixture_cost.bytes + 9 * key_bytes) + (1 + 5 + 352) * row_bytes);
  // The checkpoint has biases, and its two routers stay in bf16.
  constexpr std::size_t biases = std::size_t{2} * (40 + 20 + 20 + 40);
  constexpr gf::Cost loaded{cost.operations + 2 * biases, cost.bytes + 4 * biases - router_bytes};
  CHECK(gf::cost_of(granite(), 9) == loaded);
  CHECK(gf::cost_of(gf::open(fixture("saved/granitemoe-1"), {.weights = gf::Format::f32}), 9) == loaded);

  Granite model;
  gf::seed(model, 1, gf::Format::q8);
  CHECK(gf::cost_of(model) == gf::cost_of<Granite>(gf::Format::q8));
  model.layers[0].attention.mask.window = 4;
  CHECK(gf::cost_of(model, 9).operations == cost.operations - 5 * key_operations);
  CHECK_THROWS_AS(gf::cost_of(model, 9, gf::Format::q4), gf::UnsupportedError);
}

TEST_CASE("a profile gives each layer its own time, and none between passes") {
  gf::Repeat<2, gf::AnyLayer> model;
  model[0] = SlowBlock();
  model[1] = Slow<1>();
  gf::Profile profile([]() noexcept { return now; });
  gf::Session session{model, {.threads = 1, .observer = &profile}};
  const gf::Tensor<float, dynamic, dynamic> rows(std::array<std::size_t, 2>{3, 40});
  for (int pass = 0; pass < 2; ++pass, now += 100) session.forward(rows);

  CHECK(profile.seconds() == 16);
  CHECK(profile.table() ==
        "          ms   share    calls  layer\n"
        "   16000.000  100.0%        2  Repeat\n"
        "   14000.000   87.5%        2    0: PreNormBlock\n"
        "       0.000    0.0%        4      (norm)\n"
        "       0.000    0.0%        2      RMSNorm\n"
        "    2000.000   12.5%        2      " +
            profile.entries()[4].name +
            "\n"
            "       0.000    0.0%        4      (residual)\n"
            "       0.000    0.0%        2      RMSNorm\n"
            "   12000.000   75.0%        2      " +
            profile.entries()[7].name +
            "\n"
            "    2000.000   12.5%        2        (rest)\n"
            "    2000.000   12.5%        2    1: " +
            profile.entries()[4].name + "\n");
  CHECK(profile.table(0).ends_with("Repeat\n"));
  const gf::ProfileEntry slowest = profile.entries()[7];
  const std::string other = profile.entries()[4].name;
  CHECK((slowest.name.ends_with("Slow<5>") && other.ends_with("Slow<1>")));
  CHECK((slowest.own_seconds == 10 && slowest.depth == 2 && !slowest.layer && !slowest.is_work));
  CHECK(profile.by_kind() ==
        std::map<std::string, double>{
            {other, 4}, {slowest.name, 10}, {"rest", 2}, {"norm", 0}, {"residual", 0}, {"other", 0}});

  model[1].as<Slow<1>>()->throws = true;
  profile.reset();
  CHECK_THROWS_AS(session.forward(rows), gf::InputError);
  now += 100;
  CHECK_THROWS_AS(session.forward(rows), gf::InputError);
  CHECK((profile.seconds() == 16 && profile.entries()[0].calls == 2));
}

TEST_CASE("a profile's kinds of work are those that our layers announce") {
  const gf::AnyModel model = gf::open(fixture("families/deepseek_v3"));
  gf::Profile profile;
  gf::run(model, {1, 2}, {.observer = &profile});
  std::string kinds;
  for (const auto& [kind, seconds] : profile.by_kind()) kinds += kind + "; ";
  CHECK(
      kinds ==
      "attention; attention output; embedding; experts; feed-forward; head; norm; other; query, key, value; residual; "
      "router; ");
}

#ifdef __GNUC__
TEST_CASE("limits can be measured on this CPU") {
  const gf::MachineLimits limits = gf::measure_limits(gf::LimitOptions{.threads = 2, .bytes = 10'000});
  for (const double rate : {limits.read, limits.f32, limits.bf16, limits.int8, limits.int4})
    CHECK((rate > 0 && std::isfinite(rate)));
  CHECK_THROWS_AS(gf::measure_limits({.bytes = 0}), gf::InputError);
}
#endif

#ifdef WITH_GOOGLE_BENCHMARK

TEST_CASE("benchmarks count the operations and bytes of a call") {
  CHECK(gf::add_benchmark<Mixture>("MoE", {.rows = {1, 200}, .threads = {1, 2, 1}}) == 16);
  gf::add_benchmark<Attention>("Attention", {.rows = {3}, .formats = {gf::Format::f32}, .threads = {1}, .depth = 10});
  gf::add_function_benchmark("f32 work", {.operations = 30, .bytes = 20}, [] { return [] { now += 1; }; });
  const Results results("f32");
  CHECK(results.runs.size() == 6);
  CHECK(results.each_call("MoE/f32/rows:1/threads:2", "GOP") == mixture_cost.operations);
  CHECK(results.each_call("MoE/f32/rows:1/threads:2", "GB") == mixture_cost.bytes + 2 * row_bytes);
  CHECK(results.each_call("MoE/f32/rows:200/threads:1", "GB") == router_bytes + 5 * expert_bytes + 400 * row_bytes);
  const std::string deep = "Attention/f32/rows:3/threads:1/depth:10";
  CHECK(results.each_call(deep, "GOP") == 6 * attention_weights + (11 + 12 + 13) * key_operations);
  CHECK(results.each_call(deep, "GB") == attention_bytes + 13 * key_bytes + 6 * row_bytes);
  CHECK(results.each_call("f32 work", "GOP") == 30);
#ifdef __GNUC__
  for (const char* counter : {"percent", "peak_GOP", "peak_GB"}) CHECK(results.runs.at(deep).counters.at(counter) > 0);
#endif
}

TEST_CASE("a benchmark keeps a given layer's weights and settings, and a layer without a cache streams") {
  const gf::AnyModel model = gf::open(fixture("saved/granitemoe-1"), {.weights = gf::Format::q8});
  gf::BenchmarkOptions options{.rows = {1}, .threads = {1}};
  CHECK(gf::add_benchmark("Model", model, options) == 1);
  CHECK(gf::add_benchmark("Slow", Slow<1>(), {.rows = {2}, .threads = {1}, .depth = 5}) == 1);
  first_positions.clear();
  const Results results;
  CHECK(results.each_call("Model/q8/rows:1/threads:1", "GB") ==
        gf::cost_of(model, 1).bytes + sizeof(float) * (1 + 331));
  first_positions.resize(3);
  CHECK(first_positions == std::vector<std::uint64_t>{0, 5, 7});

  options.formats = {gf::Format::q4};
  CHECK_THROWS_AS(gf::add_benchmark("Model", model, options), gf::InputError);
  CHECK_THROWS_AS(gf::add_benchmark("Slow", Slow<1>(), {.rows = {0}}), gf::InputError);
  CHECK_THROWS_AS(gf::add_benchmark("Slow", Slow<1>(), {.formats = {gf::Format::q4_k}}), gf::UnsupportedError);
  static_assert(std::is_same_v<decltype(gf::add_standard_benchmarks<40>(options)), std::size_t>);
}

TEST_CASE("a layer that throws fails the run") {
  std::string program = "tests";
  std::array arguments{program.data()};
  gf::add_benchmark("Slow", Slow<1>{.throws = true}, {.rows = {1}, .threads = {1}});
  CHECK(gf::run_benchmarks(1, arguments.data()) == 1);
  benchmark::ClearRegisteredBenchmarks();
}

#endif

}  // namespace
