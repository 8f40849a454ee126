// Streamed experts against resident ones, and the order of reads.
#include <doctest/doctest.h>

#include <deque>
#include <gatefold/offload/slots.hpp>

#include "support/allocations.hpp"
#include "support/families.hpp"
#include "support/models.hpp"
#include "support/streams.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// The least budget, as the refusal of a smaller one names it.
std::size_t least_memory(const std::function<void(std::size_t)>& load_with) {
  try {
    load_with(1);
  } catch (const InputError& error) {
    const std::string_view message = error.what();
    return std::stoul(std::string(message.substr(message.find("works is ") + 9)));
  }
  return 0;
}

auto logits_of(const AnyModel& model) {
  const std::vector<Token> tokens{5, 17, 3, 49, 41, 8, 22};
  Session session{model, {.context = 64, .chunk = 4}};
  if (session.takes_source()) session.set_source(tokens);
  session.forward(tokens);
  session.forward({7});
  return session.forward_all({9, 2});
}

/// Of two layers of four experts, each of one page.
detail::Slots slots_for(std::size_t held, EvictionPolicy policy = EvictionPolicy::forecast) {
  std::vector<detail::ExpertExtent> extents(8);
  for (std::size_t id = 0; id < 8; ++id) extents[id] = {id * 4096, 4096};
  return {extents, std::array<std::size_t, 2>{4, 4}, {.memory = held * 4096, .policy = policy}};
}

std::vector<std::size_t> read_all(detail::Slots& slots) {
  std::vector<std::size_t> ids;
  while (const auto read = slots.next_read()) {
    ids.push_back(read->id);
    slots.finish(*read, {});
  }
  return ids;
}

struct Shifted {
  static constexpr std::size_t input_width = 8;
  static constexpr std::size_t output_width = 8;

  Linear<8, 8> inner;
  Tensor<float, 8> shift;

  static constexpr void visit(auto& visitor) {
    visitor("shift", &Shifted::shift);
    visitor("inner", &Shifted::inner);
  }

  void forward(Input<8> in, Output<8> out, Pass pass) const {
    inner.forward(in, out, pass);
    for (std::size_t at = 0; at < out.size(); ++at) out.data()[at] += shift.data()[at % 8];
  }
};

/// Its gate is narrower than the rows.
struct Projected {
  static constexpr std::size_t input_width = 64;
  static constexpr std::size_t experts = 4;
  static constexpr std::size_t top_k = 2;

  Linear<64, 8> project;
  TopKRouter<8, 4, 2> gate;

  static constexpr void visit(auto& visitor) {
    visitor("project", &Projected::project);
    visitor("gate", &Projected::gate);
  }

  static void plan(Plan& plan) { plan.take_rows<8>(); }

  void route(Input<64> in, Routing& routing, Pass pass) const {
    Output<8> narrow = pass.take_rows<8>(in.shape()[0]);
    project.forward(in, narrow, pass);
    gate.route(narrow, routing, pass);
  }
};

using Ids = std::vector<std::size_t>;

}  // namespace

TEST_CASE("every family with experts gives the same bits when streamed through the least memory that works") {
  const ScratchFolder cache;
  for (const char* name : {"deepseek_v3", "deepseek_v3/model.gguf", "glm4_moe", "gpt_oss", "gpt_oss_mxfp4", "olmoe",
                           "qwen2_moe", "qwen3_moe", "switch"}) {
    for (const std::optional<Format> format : {std::optional<Format>(), {Format::q4}}) {
      CAPTURE(name);
      const auto open = [&](std::size_t memory) {
        return load_family(family(name),
                           {.weights = format, .experts = streamed({.memory = memory, .cache_folder = cache.path()})});
      };
      const std::size_t least = least_memory(open);
      CHECK(throws<InputError>([&] { open(least - 1); }, "the least that works"));
      const auto expected = logits_of(load_family(family(name), {.weights = format}));
      for (const std::size_t memory : {least, 5 * least, SIZE_MAX}) CHECK(same_bits(logits_of(open(memory)), expected));
    }
  }
}

TEST_CASE("experts of the user's own are streamed") {
  using Model = MoE<TopKRouter<8, 4, 2>, Shifted>;
  Model resident;
  seed(resident, 1);
  const ScratchFolder folder;
  save_packed(resident, folder.path() / "own.packed");
  const auto model = load<Model>(folder.path() / "own.packed", {.experts = streamed({.memory = 4096})});
  CHECK(same_bits(run(model, noise(80, 1)), run(resident, noise(80, 1))));
  CHECK(ExpertStream(model).counters().read_bytes == 4 * 4096);
}

TEST_CASE("a gate that does not take the layer's rows predicts nothing") {
  using Model = Repeat<2, MoE<Projected, SwiGLU<64, 8>>>;
  Model resident;
  seed(resident, 1);
  const ScratchFolder folder;
  save_packed(resident, folder.path() / "own.packed");
  const auto model = load<Model>(folder.path() / "own.packed", {.experts = streamed({.memory = 60'000})});
  CHECK(same_bits(run(model, noise(640, 1)), run(resident, noise(640, 1))));
  CHECK(ExpertStream(model).counters().foreseen == 0);
}

TEST_CASE("a prefill reads each expert once, and the counters add up") {
  const PackedMixture packed;
  const auto model = packed.open({.memory = 2 * PackedMixture::expert_bytes, .predictor = nullptr, .direct = false});
  const ExpertStream stream(model);
  CHECK(!stream.is_direct());
  CHECK(stream.file() == packed.file);
  CHECK(packed.agrees(model, 200));
  const StreamCounters counted = stream.counters();
  CHECK(counted.uses == 18);
  CHECK(counted.hits == 0);
  CHECK(counted.read_bytes == 18 * PackedMixture::expert_bytes);
  CHECK(counted.wasted_bytes == 0);
  CHECK(counted.stalled_seconds > 0);
}

TEST_CASE("a right forecast is counted, and a repeated token is all hits") {
  const PackedMixture packed;
  const auto model = packed.open(
      {.memory = 6 * PackedMixture::expert_bytes, .predictor = std::make_shared<Seer>(packed.resident, true)});
  for (int again = 0; again < 2; ++again) CHECK(packed.agrees(model, 1));
  const StreamCounters counted = ExpertStream(model).counters();
  CHECK(counted.foreseen == 8);
  CHECK(counted.hits >= 6);
  CHECK(counted.read_bytes == 6 * PackedMixture::expert_bytes);
}

TEST_CASE("needs are read before guesses, likely guesses first, and stale ones not at all") {
  detail::Slots slots = slots_for(6);
  slots.set_prediction(0, std::array{1.0F, 0.0F, 0.0F, 0.0F});
  slots.set_prediction(1, std::array{0.7F, 0.1F, 0.99F, 0.8F});
  slots.visit(0, 1);
  slots.need(3, 1, false);
  CHECK(read_all(slots) == Ids{3, 6, 7, 4});
  CHECK(slots.counters().wasted_bytes == 3 * 4096);
  slots.visit(1, 1);
  slots.need(6, 1, true);
  CHECK(slots.counters().hits == 1);
  CHECK(slots.counters().wasted_bytes == 2 * 4096);
}

TEST_CASE("the forecast policy keeps what is foreseen, and LRU what was used last") {
  for (const EvictionPolicy policy : {EvictionPolicy::forecast, EvictionPolicy::lru}) {
    detail::Slots slots = slots_for(2, policy);
    for (const std::size_t id : {4U, 5U, 0U}) {
      if (id == 0) slots.set_prediction(1, std::array{1.0F, 0.0F, 0.0F, 0.0F});
      slots.visit(id / 4, 1);
      slots.need(id, 1, false);
      const auto read = slots.next_read();
      REQUIRE(read);
      slots.finish(read.value_or(detail::Slots::Read()), {});
      slots.release(id);
    }
    CHECK(slots.is_whole(4) == (policy == EvictionPolicy::forecast));
    CHECK(slots.is_whole(5) == (policy == EvictionPolicy::lru));
  }
}

TEST_CASE("a streamed pass allocates nothing, and the memory is known beforehand") {
  const ScratchFolder cache;
  const LoadOptions options{.weights = Format::f32,
                            .experts = streamed({.memory = 40'000, .cache_folder = cache.path(), .timeline = 8})};
  const Memory needed = memory_needed<TinyGranite>(checkpoint("granitemoe"), options);
  CHECK(is_empty(cache.path()));
  const AnyModel model = load_tiny(checkpoint("granitemoe"), options);
  CHECK(memory_needed(model).weights == needed.weights);
  CHECK(needed.weights < memory_needed<TinyGranite>(checkpoint("granitemoe"), as_f32()).weights - 100'000);

  Session session{model, {.threads = 1}};
  auto logits = session.forward({1});
  const std::size_t before = allocations();
  for (Token token = 0; token < 40; ++token) session.forward_into({token, 3}, logits);
  CHECK(allocations() == before);

  ExpertStream(model).save_timeline(cache.path() / "timeline.json");
  std::size_t events = 0;
  for (const detail::Json& event :
       detail::read_json(cache.path() / "timeline.json").at("traceEvents").get<detail::Json::array_t>()) {
    events += event["ph"] == "X" && event["dur"] >= 0 ? 1 : 0;
  }
  CHECK(events == 8);
}

TEST_CASE("a streamed model can be copied, read and saved, but its experts not changed") {
  const PackedMixture packed;
  auto model = std::make_unique<PackedMixture::Model>(packed.open({.memory = 3 * PackedMixture::expert_bytes}));
  PackedMixture::Model copy = *model;
  model.reset();
  CHECK(throws<UnsupportedError>([&] { convert(copy, Format::q8); }, "0.experts.0.gate.weight cannot be changed"));
  CHECK(packed.agrees(copy, 3));
  save_packed(copy, packed.path() / "again.packed");
  CHECK(detail::read_file(packed.path() / "again.packed") == detail::read_file(packed.file));
}

TEST_CASE("what cannot be streamed is refused") {
  const PackedMixture packed;
  const ExpertPlace place = streamed({.memory = SIZE_MAX, .cache_folder = packed.path()});
  CHECK(throws<InputError>([&] { load_tiny(checkpoint("llama"), {.experts = place}); }, "has no experts"));
  CHECK(throws<UnsupportedError>(
      [&] { load<PackedMixture::Model>(packed.file, {.weights = Format::q8, .experts = place}); },
      "pack the model as q8"));
  const std::string bytes = detail::read_file(packed.file);
  CHECK(throws<InputError>([&] { load<PackedMixture::Model>(std::as_bytes(std::span(bytes)), {.experts = place}); },
                           "needs a file"));
  CHECK(throws<InputError>([&] { return ExpertStream(packed.resident); }, "not streamed"));
  CHECK(throws<InputError>([&] { streamed({.readers = 0}); }, "readers"));
  CHECK(throws<InputError>([&] { ExpertStream(packed.open({.memory = SIZE_MAX})).save_timeline(packed.path() / "t"); },
                           "no timeline"));
}

TEST_CASE("the scheduler joins sequences that will need the same experts, and serves every one") {
  struct ByToken final : Predictor {
    void on_tokens(std::span<const Token> tokens, Forecast forecast, Pass) const override {
      std::array<float, 5> chances{};
      for (const Token token : tokens) chances.at(static_cast<std::size_t>(token) % 5) = 1;
      forecast(1, chances);
      if (tokens.size() > 1) passes.emplace_back(tokens.begin(), tokens.end());
    }
    mutable std::vector<std::vector<Token>> passes;
  };
  const ScratchFolder cache;
  const auto predictor = std::make_shared<ByToken>();
  const AnyModel model =
      load_tiny(checkpoint("granitemoe"),
                {.experts = streamed({.memory = 40'000, .predictor = predictor, .cache_folder = cache.path()})});
  const std::vector<Token> tokens{3, 1, 2, 6, 8, 4};
  for (const bool alike : {true, false}) {
    Batch batch{model, {.per_pass = 2, .group_alike = alike}};
    std::deque<Session<AnyModel>> sessions;
    std::vector<Batch<AnyModel>::Step> steps;
    steps.reserve(tokens.size());
    for (const Token& token : tokens) steps.emplace_back(sessions.emplace_back(batch.session()), std::span(&token, 1));
    predictor->passes.clear();
    const auto logits = batch.forward(steps);
    using Passes = std::vector<std::vector<Token>>;
    CHECK(predictor->passes == (alike ? Passes{{3, 8}, {1, 6}, {2, 4}} : Passes{{3, 1}, {2, 6}, {8, 4}}));
    for (std::size_t row = 0; row < 6; ++row) CHECK(same_bits(logits.slice(row, 1), run(model, {tokens[row]})));
  }
}
