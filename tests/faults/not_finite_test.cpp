// NaN and infinity in weights and inputs.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>
#include <limits>

#include "support/chat.hpp"
#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

constexpr float infinite = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Sets the first value of each row, so that some row is in use whatever the tokens are.
void spoil(const detail::Parameter& parameter, float value) {
  std::vector<float> values(parameter.size());
  parameter.read(0, parameter.rows(), values.data());
  const std::size_t step =
      parameter.matrix != nullptr && parameter.matrix->precise ? values.size() : parameter.columns();
  for (std::size_t at = 0; at < values.size(); at += step) values[at] = value;
  detail::set_values(parameter, values.data(), Format::f32, detail::find_kernels<>);
}

template <class R>
void check_routes_exist(const R& router) {
  MoE<R, SwiGLU<32, 32>> layer;
  layer.router = router;
  for (const Format format : {Format::f32, Format::bf16, Format::q8, Format::q4}) {
    seed(layer, 1, format);
    for (const float value : {not_a_number, infinite, -infinite}) {
      std::vector<float> rows = noise(96, 2);
      const auto clean = run(layer, rows);
      rows[40] = value;
      RoutingTrace trace;
      const auto spoiled = run(layer, rows, {.masked_experts = {{0, 0}}, .observer = &trace});
      for (const std::uint32_t expert : trace.experts()) CHECK((expert > 0 && expert < 8));
      CHECK(!std::isfinite(spoiled(1, 0)));
      CHECK(same_bits(run(layer, rows).slice(2, 1), clean.slice(2, 1)));
    }
  }
}

}  // namespace

TEST_CASE("an input that is not finite goes to experts that exist, and spoils its own row alone") {
  check_routes_exist(TopKRouter<32, 8, 2>());
  SigmoidRouter<32, 8, 2> grouped;
  grouped.groups = 4;
  grouped.kept_groups = 2;
  check_routes_exist(grouped);
}

TEST_CASE("generation reports a NaN in any parameter, even in one row of a router") {
  for (const char* name : {"deepseek_v3", "gpt_oss", "olmoe", "qwen2_moe", "switch"}) {
    const AnyModel model = load_family(family(name));
    const detail::ModelRef program = model.ref();
    const detail::Inventory inventory = program.inventory();
    for (const detail::Parameter& parameter : inventory.parameters) {
      if (!parameter.present() || parameter.of_expert) continue;
      INFO(std::string(name), ": ", parameter.name);
      std::vector<float> before(parameter.size());
      parameter.read(0, parameter.rows(), before.data());
      spoil(parameter, not_a_number);
      Session session{model, {.context = 8, .threads = 1}};
      CHECK_REFUSED(InputError, "a weight or an input is not finite", generate(session, {1, 2, 3}, {.max_tokens = 2}));
      detail::set_values(parameter, before.data(), Format::f32, detail::find_kernels<>);
    }
  }
}

TEST_CASE("generation reports experts that are not finite, on every path and with every kind of cache") {
  for (const float value : {not_a_number, infinite, -infinite}) {
    auto model = load<TinyMixtral>(checkpoint("mixtral"), {.weights = Format::q8});
    for (auto& expert : model.layers[0].ffn.experts) spoil(detail::inventory_of(expert.down).parameters[0], value);
    for (const std::string_view path : simd_paths()) {
      for (const Format cache : {Format::f32, Format::f16, Format::q8}) {
        Session session{model, {.context = 8, .threads = 1, .cache = cache, .simd = std::string(path)}};
        CHECK_REFUSED(InputError, "is not finite", generate(session, {1, 2, 3}, {.sampling = {.temperature = 1}}));
      }
    }
  }
}

TEST_CASE("embedding reports a weight that is not finite") {
  const AnyModel model = load_family(family("bert"));
  const detail::ModelRef program = model.ref();
  spoil(program.inventory().parameters[0], infinite);
  Session session{model};
  CHECK_REFUSED(InputError, "not finite",
                embed(session, Tokenizer(tokenizer_file("digits")), std::array{std::string("!")}));
}
