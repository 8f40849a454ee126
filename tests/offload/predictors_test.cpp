// Predictors against PyTorch's, traces against the model, and replays against a search of all evictions.
#include <doctest/doctest.h>

#include <cstring>
#include <gatefold/io/safetensors_writer.hpp>
#include <gatefold/offload.hpp>
#include <gatefold/offload/predictor_file.hpp>
#include <gatefold/offload/trace_routes.hpp>
#include <numeric>

#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

std::filesystem::path stored(const std::string& name) {
  return std::filesystem::path(GATEFOLD_FIXTURES) / "offload" / (name + ".safetensors");
}

std::vector<std::int32_t> integers(const std::filesystem::path& trace, std::string_view name) {
  const detail::VersionedTensors file(trace, detail::trace_format);
  return file.values<std::int32_t>(*file.files().find(name));
}

struct Streamed : ScratchFolder {
  [[nodiscard]] AnyModel open(const decltype(StreamOptions::predictor)& predictor,
                              const char* name = "granitemoe") const {
    return load_tiny(checkpoint(name),
                     {.weights = Format::f32,
                      .experts = streamed({.memory = 60'000, .predictor = predictor, .cache_folder = path()})});
  }
};

/// The names and sizes of version 1, with the formula of make_predictors.py.
void write_path_predictor(const std::filesystem::path& path, const std::string& version = "1") {
  using Shape = std::vector<std::size_t>;
  std::vector<detail::TensorSpec> specs;
  const auto add = [&](const std::string& name, const Shape& shape) {
    specs.push_back({name, detail::Element::f32, shape});
  };
  add("entry.weight", {256, 40});
  add("entry.bias", {256});
  add("body.3.weight", {256});
  add("exit.weight", {10, 256});
  add("exit.bias", {10});
  for (const std::string block : {"body.0.", "body.1.", "body.2."}) {
    for (const char* name : {"attention_norm", "ffn_norm"}) add(block + name + ".weight", {256});
    for (const char* name : {"attention.query", "attention.output"}) add(block + name + ".weight", {256, 256});
    for (const char* name : {"attention.key", "attention.value"}) add(block + name + ".weight", {128, 256});
    for (const char* name : {"ffn.gate", "ffn.up"}) add(block + name + ".weight", {512, 256});
    add(block + "ffn.down.weight", {256, 512});
  }
  const std::string routers = detail::VersionedTensors(stored("trace-1"), detail::trace_format).text("routers");
  detail::SafetensorsWriter writer(path, specs,
                                   {{"gatefold_predictor", version}, {"kind", "path"}, {"routers", routers}});
  for (const auto& [name, element, shape, whole, dtype] : specs) {
    std::vector<float> values(shape.size() == 2 ? shape[0] * shape[1] : shape[0]);
    for (std::uint64_t place = std::accumulate(name.begin(), name.end(), 0U); float& value : values) {
      const float wave = static_cast<float>(place * place % 1009) / 504 - 1;
      value = shape.size() == 2 ? wave * 2 / std::sqrt(static_cast<float>(shape[1])) : 1 + wave / 4;
      ++place;
    }
    writer.append(values);
  }
  writer.commit();
}

/// Keeps what another predictor says.
struct Listener final : Predictor {
  std::shared_ptr<const Predictor> inner;
  mutable std::vector<float> said;

  void plan(Plan& plan) const override { inner->plan(plan); }
  void on_tokens(std::span<const Token> tokens, Forecast, Pass pass) const override {
    const auto keep = [&](std::size_t, std::span<const float> chances) {
      said.insert(said.end(), chances.begin(), chances.end());
    };
    inner->on_tokens(tokens, keep, pass);
  }
};

/// Of one expert a step, by trying every eviction.
std::size_t fewest_misses(std::span<const std::int32_t> uses, std::vector<std::int32_t> held) {
  if (uses.empty()) return 0;
  if (std::ranges::count(held, uses[0]) != 0) return fewest_misses(uses.subspan(1), held);
  std::size_t best = SIZE_MAX;
  for (std::int32_t& slot : held) {
    const std::int32_t old = std::exchange(slot, uses[0]);
    best = std::min(best, 1 + fewest_misses(uses.subspan(1), held));
    slot = old;
  }
  return best;
}

void write_uses(const std::filesystem::path& path, const std::vector<std::int32_t>& uses) {
  detail::SafetensorsWriter writer(path,
                                   {{"experts", detail::Element::f32, {uses.size(), 1, 1}, true},
                                    {"scores", detail::Element::f16, {uses.size(), 1, 4}}},
                                   {{"gatefold_trace", "1"}});
  writer.append_to(0, uses);
  writer.append_to(1, std::vector<float>(4 * uses.size()));
  writer.commit();
}

}  // namespace

TEST_CASE("the own gates and a fitted predictor have PyTorch's recall") {
  const Streamed cache;
  const auto expected = load_tensor<2>(stored("reference"), "recalls");
  for (const std::size_t fitted : {0U, 1U}) {
    const AnyModel model = fitted == 1 ? cache.open(stored("linear-1")) : cache.open(OwnGates());
    Session session{model, {.threads = 1}};
    for (const Token token : integers(stored("trace-1"), "tokens")) session.forward({token});
    const StreamCounters counted = ExpertStream(model).counters();
    // Only the second of two layers can be foreseen. Rounding the states and weights flips a few near ties.
    CHECK(std::abs(2.0 * static_cast<double>(counted.foreseen) / static_cast<double>(counted.uses) - expected(fitted)) <
          0.008);
  }
}

TEST_CASE("a linear predictor loses no recall to a column of large weights") {
  const Streamed cache;
  std::string bytes = detail::read_file(stored("linear-1"));
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  const detail::Json entry = detail::Json::parse(bytes.substr(8, length)).at("from.0.to.1.weight");
  REQUIRE(entry.at("dtype").get<std::string>() == "BF16");
  const auto first = 8 + length + entry.at("data_offsets").at(0).get<std::size_t>();
  const auto shape = entry.at("shape").get<std::vector<std::size_t>>();
  // The same weight for all experts changes no ranking.
  const auto foreseen_with = [&](float common, const char* name) {
    const auto value = detail::Bf16::from(common);
    for (std::size_t row = 0; row < shape[0]; ++row) std::memcpy(&bytes[first + 2 * row * shape[1]], &value, 2);
    std::ofstream(cache.path() / name, std::ios::binary) << bytes;
    const AnyModel model = cache.open(cache.path() / name);
    Session session{model, {.threads = 1}};
    for (const Token token : integers(stored("trace-1"), "tokens")) session.forward({token});
    return static_cast<double>(ExpertStream(model).counters().foreseen);
  };
  CHECK(std::abs(foreseen_with(512, "large") - foreseen_with(0, "none")) <= 2);  // near ties may flip
}

TEST_CASE("the path predictor gives PyTorch's chances, step by step and through a rewind") {
  const Streamed cache;
  write_path_predictor(cache.path() / "path");
  const AnyModel resident = load_tiny(checkpoint("granitemoe"), as_f32());
  const auto listener = std::make_shared<Listener>();
  listener->inner = detail::PredictorFile(cache.path() / "path").load(resident.ref().inventory());
  const AnyModel model = cache.open(listener);
  const std::vector<Token> tokens = integers(stored("trace-1"), "tokens");
  REQUIRE(tokens.size() > detail::PathPredictor::window);

  Session session{model, {.threads = 1}};
  session.forward(std::span(tokens).first(50));
  session.forward({7, 8, 9});
  session.rewind(3);
  listener->said.clear();
  for (const Token token : std::span(tokens).subspan(50)) session.forward({token});
  const auto expected = load_tensor<dynamic, 10>(stored("reference"), "path");
  REQUIRE(listener->said.size() == 10 * (tokens.size() - 50));
  float worst = 0;
  for (std::size_t at = 0; at < listener->said.size(); ++at)
    worst = std::max(worst, std::abs(listener->said[at] - expected.data()[500 + at]));
  CHECK(worst < 0.03);  // its weights and inputs have 8 bits

  RoutingTrace seen;
  CHECK(same_bits(run(cache.open(cache.path() / "path"), tokens, {.observer = &seen}), run(resident, tokens)));
  CHECK(seen.layers() == std::vector<std::size_t>{0, 1});
}

TEST_CASE("a session that was saved with a path predictor goes on without, and the other way round") {
  const Streamed cache;
  write_path_predictor(cache.path() / "path");
  const std::array models{cache.open(cache.path() / "path"), load_tiny(checkpoint("granitemoe"), as_f32())};
  for (const std::size_t from : {0U, 1U}) {
    Session saved{models.at(from)};
    saved.forward({1, 2, 3});
    save_session(saved, cache.path() / "saved");
    Session restored{models.at(1 - from)};
    load_session(restored, cache.path() / "saved");
    CHECK(same_bits(restored.forward({4}), saved.forward({4})));
  }
}

TEST_CASE("a predictor of another model, kind or version is refused") {
  const Streamed cache;
  CHECK(throws<MismatchError>([&] { return cache.open(stored("linear-1"), "mixtral"); }, "made for another model"));
  CHECK(throws<FileError>([&] { return cache.open(stored("trace-1")); }, "is not a predictor"));
  CHECK(throws<FileError>([&] { return cache.open(cache.path() / "absent"); }, "absent"));
  write_path_predictor(cache.path() / "later", "3");
  CHECK(throws<UnsupportedError>([&] { return cache.open(cache.path() / "later"); }, "version 3"));
  std::string bytes = detail::read_file(stored("linear-1"));
  bytes.replace(bytes.size() - 64, 64, 64, '\xff');
  std::ofstream(cache.path() / "spoiled", std::ios::binary) << bytes;
  CHECK(throws<FileError>([&] { return cache.open(cache.path() / "spoiled"); }, "spoiled: the parameter from.0"));
}

TEST_CASE("a trace holds the routes of each window, and the inputs that give its scores") {
  const ScratchFolder folder;
  const auto file = folder.path() / "trace";
  const AnyModel model = load_tiny(checkpoint("granitemoe"), as_f32());
  const std::vector<std::vector<Token>> texts{{4, 9, 200, 31, 8, 4, 77}, {}, {5, 6}};
  record_trace(model, texts, file, {.states = 3, .session = {.context = 5, .chunk = 2}});
  CHECK(integers(file, "lengths") == std::vector{5, 2, 2});
  CHECK(integers(file, "state_rows") == std::vector{0, 3, 6});

  RoutingTrace seen;
  for (const std::vector<Token>& window : {std::vector{4, 9, 200, 31, 8}, {4, 77}, {5, 6}})
    run(model, window, {.observer = &seen});
  const std::vector<std::int32_t> experts = integers(file, "experts");
  REQUIRE(experts.size() == 9 * 2 * 2);
  for (std::size_t at = 0; at < experts.size(); ++at) CHECK(experts[at] == seen.experts(at / 2 % 2)(at / 4, at % 2));

  const auto states = load_tensor<3, 2, 40>(file, "states");
  const auto gates = load_tensor<2, 5, 40>(file, "gates");
  const auto scores = load_tensor<9, 2, 5>(file, "scores");
  for (std::size_t at = 0; at < 30; ++at) {
    const float* state = states.data() + at / 5 * 40;
    const float score = std::inner_product(state, state + 40, gates.data() + at % 10 * 40, 0.0F);
    CHECK(std::abs(score - scores(at / 10 * 3, at / 5 % 2, at % 5)) < 0.05);  // the states are bf16
  }

  CHECK(throws<InputError>([&] { record_trace(model, {}, file); }, "not 0"));
  CHECK(throws<InputError>([&] { record_trace(load_tiny(checkpoint("llama")), texts, file); }, "no router"));
  CHECK(integers(file, "lengths").size() == 3);
  record_trace(load_family(family("deepseek_v3")), std::array{std::vector{1, 2, 3}}, file, {.states = 9});
  CHECK(load_tensor<dynamic, dynamic>(file, "selection_biases").size() > 0);
}

TEST_CASE("a replay finds the optimum, and counts LRU's misses") {
  const ScratchFolder folder;
  const auto file = folder.path() / "trace";
  write_uses(file, {0, 1, 2, 0, 1, 2, 2, 1});
  CHECK(replay_trace(file, std::array{0.5})[0].lru == 6.0 / 8);
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    std::vector<std::int32_t> uses(12);
    for (std::uint64_t at = 0; std::int32_t& use : uses)
      use = static_cast<std::int32_t>(detail::random_bits(seed, at++) % 4);
    write_uses(file, uses);
    for (const MissRates& rates : replay_trace(file, std::array{0.01, 0.5, 0.75})) {
      CHECK(rates.belady == static_cast<double>(fewest_misses(uses, std::vector(rates.experts, -1))) / 12);
      CHECK(rates.belady <= std::min(rates.lru, rates.forecast));
    }
  }
  const MissRates stored_rates = replay_trace(stored("trace-1"), std::array{0.3})[0];
  CHECK(stored_rates.forecast < stored_rates.lru);
  write_uses(file, {0, -1});
  CHECK(throws<FileError>([&] { replay_trace(file, std::array{0.5}); }, "names expert -1"));
  CHECK(throws<InputError>([&] { replay_trace(file, std::array{0.0}); }, "above 0"));
}
