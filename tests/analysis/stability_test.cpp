// The stability experiment, against PyTorch and against what must hold of it.
#include <doctest/doctest.h>

#include <gatefold/analysis.hpp>
#include <gatefold/analysis/noise.hpp>
#include <gatefold/analysis/tally.hpp>

#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

std::filesystem::path pytorch_file() { return std::filesystem::path(GATEFOLD_FIXTURES) / "stability.safetensors"; }

Doubles of_pytorch(const char* name, std::size_t layer) {
  return doubles(load_tensor<2, dynamic, dynamic>(pytorch_file(), name).slice(layer, 1));
}

struct Granite {
  AnyModel model = load_tiny(checkpoint("granitemoe"), as_f32());
  std::vector<Token> ids = reference_tokens("granitemoe");

  static NoiseOptions given_noise() {
    return {.sigmas = {0.3},
            .samples = 1,
            .fill = [](std::size_t layer, std::size_t, std::size_t, View<float, dynamic, dynamic> noise) {
              std::ranges::copy(of_pytorch("noise", layer), noise.begin());
            }};
  }
};

using LoneBlock = PreNormBlock<RMSNorm<16>, Attention<16, Heads{2, 2, 8}>, MoE<TopKRouter<16, 6, 2>, FFN<16, 8>>>;

}  // namespace

TEST_CASE("the Jaccard index of rows that differ in size, of empty ones, and of unlike grids") {
  const RoutingGrid a{{0, 1, 0, 0, 1}, {0, 0, 1, 0, 0}, {0, 0, 0, 0, 1}, {1, 1, 1, 0, 1}, {0, 0, 0, 1, 1}};
  const RoutingGrid b{{0, 1, 0, 0, 0}, {0, 0, 1, 0, 0}, {0, 0, 0, 0, 1}, {0, 1, 0, 0, 1}, {0, 0, 0, 1, 1}};
  const Jaccard index = jaccard(a, b);
  CHECK(index.per_token == Doubles{0.5, 1, 1, 0.5, 1});
  CHECK(index.mean == 0.8);
  CHECK(index.pooled == 0.7);
  CHECK(jaccard(RoutingGrid(2, 3), RoutingGrid(2, 3)).per_token == Doubles{1, 1});
  CHECK(jaccard(RoutingGrid(2, 3), RoutingGrid(2, 3)).pooled == 1);
  CHECK_REFUSED(MismatchError, "expected the shape (5, 5), found (5, 4)", jaccard(a, RoutingGrid(5, 4)));
}

TEST_CASE("chance is the mean over all pairs of choices, and an interval is Student's") {
  for (const int k : {1, 2, 5, 7}) {
    double sum = 0;
    double pairs = 0;
    for (unsigned both = 0; both < 1U << 14U; ++both) {
      const unsigned a = both & 127U;
      const unsigned b = both >> 7U;
      if (std::popcount(a) != k || std::popcount(b) != k) continue;
      sum += static_cast<double>(std::popcount(a & b)) / std::popcount(a | b);
      ++pairs;
    }
    CHECK(detail::chance_jaccard(7, static_cast<std::size_t>(k)) == doctest::Approx(sum / pairs));
  }
  // From the printed table, for 7 degrees of freedom: 2.365.
  const Estimate estimate = detail::estimate_of(Doubles{4, 6, 4, 6, 4, 6, 4, 6}, 10, 1);
  CHECK(estimate.mean == 0.5);
  CHECK(estimate.high - 0.5 == doctest::Approx(2.365 / std::sqrt(7) / 10).epsilon(1e-4));
}

TEST_CASE("the noise is standard normal, uncorrelated, and the same everywhere") {
  std::vector<float> values(std::size_t{2000} * 101);
  detail::draw_noise(7, 1, 2, 0, 101, values);
  Doubles sums(5);
  for (std::size_t at = 101; at < values.size(); ++at) {
    const double x = values[at];
    for (std::size_t kind = 0;
         const double term : {x, x * x - 1, (x * x * x * x - 3) / 10, x * values[at - 1], x * values[at - 101]})
      sums[kind++] += term;
  }
  for (const double sum : sums) CHECK(std::abs(sum) < 6 * std::sqrt(values.size()));  // four standard errors or more

  std::vector<float> later(101);
  detail::draw_noise(7, 1, 2, 1999, 101, later);
  CHECK(same_bits(later, std::span(values).last(101)));
  std::uint64_t checksum = 0;
  for (const float value : detail::normal_values()) checksum = checksum * 31 + std::bit_cast<std::uint32_t>(value);
  CHECK(checksum == 5761478043346178048U);  // both are worked out with Python's NormalDist
  CHECK(values[0] * 16384 == 20281);
}

TEST_CASE_FIXTURE(Granite, "with PyTorch's noise, the grids and the figures beside them are PyTorch's") {
  const StabilityReport report = measure_stability(model, ids, given_noise());
  REQUIRE(report.layers.size() == 2);
  for (const LayerStability& layer : report.layers) {
    const auto figure = [&](const char* name) {
      return doctest::Approx(load_tensor<2>(pytorch_file(), name)(layer.layer));
    };
    CHECK(doubles(layer.grid) == of_pytorch("clean", layer.layer));
    CHECK(doubles(layer.results[0].grid) == of_pytorch("alone", layer.layer));
    CHECK(layer.margin.value_or(0) == figure("margin"));
    CHECK(layer.entropy.value_or(0) == figure("entropy"));
    CHECK(layer.results[0].top1_flips == figure("flips"));
    const Jaccard index = jaccard(layer.grid, layer.results[0].grid);
    CHECK(index.mean < 0.9);
    CHECK(layer.results[0].jaccard.mean == doctest::Approx(index.mean));
    CHECK(layer.results[0].pooled == index.pooled);
    CHECK(layer.results[0].per_token == index.per_token);
    CHECK(error_of(layer.load, xt::eval(xt::mean(xt::cast<double>(layer.grid), {0}))) < 1e-12);
  }
  CHECK(report.divergence.empty());
  const auto both = [&](std::size_t row) {
    return (report.layers[0].results[0].per_token[row] + report.layers[1].results[0].per_token[row]) / 2;
  };
  for (std::size_t row = 0; row < ids.size(); ++row) CHECK(both(row) >= report.least_stable.at(0).jaccard);
  for (const auto& [position, index] : report.least_stable) CHECK(both(position) == index);
}

TEST_CASE_FIXTURE(Granite, "noise that is followed gives PyTorch's grids and divergence") {
  NoiseOptions noise = given_noise();
  noise.from_layer = 0;
  const StabilityReport report = measure_stability(model, ids, noise);
  for (const std::size_t layer : {0U, 1U})
    CHECK(doubles(report.layers.at(layer).results[0].grid) == of_pytorch("followed", layer));
  CHECK(report.divergence.at(0).mean == doctest::Approx(load_tensor<1>(pytorch_file(), "divergence")(0)));
  noise.from_layer = 1;
  const StabilityReport late = measure_stability(model, ids, noise);
  REQUIRE(late.layers.size() == 1);
  CHECK(doubles(late.layers[0].results[0].grid) == of_pytorch("alone", 1));
}

TEST_CASE_FIXTURE(Granite, "a seed gives one report on any threads, and windows are sequences of their own") {
  const NoiseOptions noise{.sigmas = {0.1, 0.5}, .samples = 3, .seed = 4};
  const StabilityReport report =
      measure_stability(model, ids, noise, {.kept_tokens = 65, .session = {.context = 30, .threads = 1}});
  CHECK(to_json(report) ==
        to_json(measure_stability(model, ids, noise, {.kept_tokens = 65, .session = {.context = 30, .threads = 3}})));
  CHECK(to_csv(report) !=
        to_csv(measure_stability(model, ids, {.sigmas = {0.1, 0.5}, .samples = 3}, {.session = {.context = 30}})));
  CHECK(report.tokens == 72);
  const LayerStability& layer = report.layers[1];
  CHECK(layer.grid.slice(30, 30) == measure_stability(model, std::span(ids).subspan(30, 30), noise).layers[1].grid);
  CHECK(layer.grid.shape()[0] == 65);
  CHECK(layer.results[1].jaccard.mean < layer.results[0].jaccard.mean);
  CHECK(layer.results[1].jaccard.low < layer.results[1].jaccard.mean);
}

TEST_CASE("sigma 0 gives exactly 1 and noise gives less, in both modes and with every kind of router") {
  for (const char* name : {"deepseek_v3", "qwen2_moe_fused", "gpt_oss", "switch"}) {
    const Reference reference{name};
    INFO(reference.name);
    const AnyModel model = load_family(family(name));
    for (const std::optional<std::size_t> from : {std::optional<std::size_t>(), {0}, {1}}) {
      const StabilityReport report =
          measure_stability(model, reference.list("ids"), {.sigmas = {2, 0}, .samples = 2, .from_layer = from},
                            {.session = {.context = 50}});
      for (const LayerStability& layer : report.layers) {
        CHECK(layer.results[0].jaccard.mean < 1);
        CHECK(layer.results[1].jaccard.low == 1);
        CHECK(layer.results[1].pooled == 1);
        CHECK(layer.results[1].top1_flips == 0);
        CHECK(layer.entropy > 0);
      }
      if (from) CHECK(report.divergence.at(0).mean > 0);
      if (from) CHECK(report.divergence.at(1).mean == 0);
    }
  }
}

TEST_CASE("a block on its own is measured as in a stack, and relative sigmas scale with its input") {
  Repeat<1, LoneBlock> stack;
  seed(stack, 1);
  Tensor<float, dynamic, 16> rows(40);
  std::ranges::transform(noise(rows.size(), 1), rows.begin(), [](float value) { return value < 0 ? -2.0F : 2.0F; });
  const auto grid = [&](const auto& layer, double sigma, NoiseScale scale) {
    return measure_stability(layer, rows, {.sigmas = {sigma}, .scale = scale}).layers.at(0).results[0].grid;
  };
  const RoutingGrid absolute = grid(stack[0], 1, NoiseScale::absolute);
  CHECK(absolute == grid(stack, 1, NoiseScale::absolute));
  CHECK(absolute != grid(stack, 0.5, NoiseScale::absolute));
  CHECK(absolute == grid(stack[0], 0.5, NoiseScale::layer_rms));
  CHECK(absolute == grid(stack[0], 0.125, NoiseScale::embedding_norm));
}

TEST_CASE_FIXTURE(Granite, "two models are compared on their own hidden states") {
  const AnyModel rounded = load_tiny(checkpoint("granitemoe"), {.weights = Format::q4});
  const StabilityReport report = compare_routing(model, rounded, ids);
  RoutingTrace trace;
  const auto logits = run(rounded, ids, {.observer = &trace});
  const RoutingGrid& grid = report.layers.at(1).results.at(0).grid;
  for (std::size_t use = 0; use < 144; ++use) CHECK(grid(use / 2, trace.experts(1)(use / 2, use % 2)) == 1);
  CHECK(doubles(report.layers[1].grid) == of_pytorch("clean", 1));
  CHECK(report.layers[1].results[0].jaccard.mean < 1);
  CHECK(report.divergence.at(0).mean == doctest::Approx(kl_divergence(run(model, ids), logits)));
  CHECK(compare_routing(model, model, ids, {.session = {.top_k = 1}}).layers[0].results[0].jaccard.mean == 0.5);
  CHECK_REFUSED(MismatchError, "do not take and give the same",
                compare_routing(model, load_family(family("olmoe")), {1}));
}

TEST_CASE_FIXTURE(Granite, "what cannot be measured is refused with the cause") {
  CHECK_REFUSED(InputError, "not negative, not -0.1", measure_stability(model, ids, {.sigmas = {1, -0.1}}));
  CHECK_REFUSED(InputError, "finite and not negative, not nan", measure_stability(model, ids, {.sigmas = {NAN}}));
  CHECK_REFUSED(InputError, "finite and not negative, not inf", measure_stability(model, ids, {.sigmas = {HUGE_VAL}}));
  CHECK_REFUSED(InputError, "beyond f32", measure_stability(model, ids, {.sigmas = {1e30}}));
  CHECK_REFUSED(InputError, "samples, not 0", measure_stability(model, ids, {.samples = 0}));
  CHECK_REFUSED(InputError, "the text is empty", measure_stability(model, std::vector<Token>()));
  CHECK_REFUSED(InputError, "token id 331 at index 2",
                measure_stability(model, {1, 2, 331}, {}, {.session = {.context = 1}}));
  CHECK_REFUSED(InputError, "at least one token", measure_stability(model, ids, {}, {.session = {.context = 0}}));
  CHECK_REFUSED(InputError, "the last router is in layer 1", measure_stability(model, ids, {.from_layer = 2}));
  CHECK_REFUSED(InputError, "has no router", measure_stability(load_tiny(checkpoint("llama")), ids));
  std::stop_source source;
  const StabilityOptions options{.progress = [&](std::size_t, std::size_t) { source.request_stop(); },
                                 .stop = source.get_token()};
  CHECK_THROWS_AS(measure_stability(model, ids, {}, options), Cancelled);
}

TEST_CASE_FIXTURE(Granite, "tokens stay text in JSON, in CSV and in the page") {
  const std::vector<std::string> labels{"</script><!--", "=1+1", " @a", "say \"a,b\"\n", "天\xff"};
  const TokenLabel label = [&](std::size_t position) { return labels.at(position); };
  const StabilityReport report = measure_stability(model, std::span(ids).first(5), {.sigmas = {0}, .samples = 1});
  const auto tokens = detail::Json::parse(to_json(report, label))["tokens"].get<std::vector<std::string>>();
  CHECK(std::equal(tokens.begin(), tokens.end() - 1, labels.begin(), labels.end() - 1));
  CHECK(tokens.back() == "天\uFFFD");
  CHECK(to_token_csv(report, label)
            .starts_with("layer,sigma,position,token,jaccard\r\n0,0,0,\"</script><!--\",1\r\n0,0,1,\"'=1+1\",1\r\n"
                         "0,0,2,\"' @a\",1\r\n0,0,3,\"say \"\"a,b\"\"\n\",1\r\n"));
  CHECK(to_html(report, label).find("<!--") == std::string::npos);
}
