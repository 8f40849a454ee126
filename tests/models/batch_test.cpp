// Batches, forks and saved sessions against sessions that run alone.
#include <doctest/doctest.h>

#include <gatefold/io.hpp>
#include <random>

#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

std::vector<Token> some_tokens(std::size_t count, std::mt19937& random) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % 50);
  return tokens;
}

struct Passes : Observer {
  std::vector<std::size_t> rows;
  void on_input(std::size_t layer, View<float, dynamic, dynamic> in) override {
    if (layer == 0) rows.push_back(in.shape()[0]);
  }
};

using Windowed = Repeat<2, PreNormBlock<RMSNorm<16>, Attention<16, Heads{2, 1, 8}>, FFN<16, 24>>>;

Windowed windowed() {
  Windowed model;
  seed(model, 1);
  for (auto& block : model) block.attention.mask.window = 20;
  return model;
}

}  // namespace

TEST_CASE("a sequence gets the same bits whoever joins and leaves its batch") {
  for (const char* name : {"deepseek_v3", "gpt_oss", "mistral", "qwen2_moe", "switch", "t5"}) {
    for (const Format format : {Format::f32, Format::q8}) {
      CAPTURE(name);
      const AnyModel model = load_family(family(name), {.weights = format});
      std::mt19937 random(1);
      Batch batch{model, {.session = {.context = 200, .chunk = 16, .threads = 3, .cache = format}, .per_pass = 4}};
      std::vector<Session<AnyModel>> together;
      std::vector<Session<AnyModel>> alone;
      for (std::size_t index = 0; index < 6; ++index) {
        together.push_back(batch.session());
        alone.emplace_back(model, SessionOptions{.context = 300, .threads = 1, .cache = format});
        if (!alone.back().takes_source()) continue;
        const std::vector<Token> source = some_tokens(3 + index, random);
        together.back().set_source(source);
        alone.back().set_source(source);
      }
      for (int round = 0; round < 8; ++round) {
        std::vector<std::vector<Token>> inputs(6);
        std::vector<Batch<AnyModel>::Step> steps;
        for (std::size_t index = 0; index < 6; ++index) {
          if (random() % 4 == 0) continue;
          inputs[index] = some_tokens(random() % 2 == 0 ? 1 : 1 + random() % 24, random);
          steps.emplace_back(together[index], inputs[index]);
        }
        const auto logits = batch.forward(steps);
        for (std::size_t index = 0, row = 0; index < 6; ++index) {
          if (inputs[index].empty()) continue;
          CHECK(same_bits(logits.slice(row++, 1), alone[index].forward(inputs[index])));
          CHECK(std::ranges::equal(together[index].tokens(), alone[index].tokens()));
        }
      }
    }
  }
}

TEST_CASE("endless sessions of rows share passes, each within its own chunk") {
  const Windowed model = windowed();
  Passes passes;
  Batch batch{model, {.session = {.chunk = 300, .observer = &passes}}};
  Session small{model, {.chunk = 100}};
  Session other = batch.session();
  const std::vector<float> long_input = noise(std::size_t{16} * 250, 1);
  const std::vector<float> short_input = noise(std::size_t{16} * 3, 2);
  const auto rows = batch.forward({{small, long_input}, {other, short_input}});
  CHECK(passes.rows == std::vector<std::size_t>{100, 100, 53});
  CHECK(same_bits(rows.slice(0, 1), run(model, long_input).slice(249, 1)));
  CHECK(same_bits(rows.slice(1, 1), run(model, short_input).slice(2, 1)));
}

TEST_CASE("a refused step changes no session, and a cancelled call leaves all usable") {
  const AnyModel model = load_tiny(checkpoint("granitemoe"));
  const AnyModel other = load_tiny(checkpoint("granitemoe"));
  Batch batch{model, {.session = {.context = 12, .chunk = 4}}};
  Session a = batch.session();
  Session b = batch.session();
  Session stranger{other};
  Session greedy{model, {.top_k = 3}};
  CHECK(throws<InputError>([&] { batch.forward({{a, {1}}, {b, {999}}}); }, "999"));
  CHECK(throws<InputError>([&] { batch.forward({{a, {1}}, {a, {2}}}); }, "earlier one"));
  CHECK(throws<ContextFullError>([&] { batch.forward({{a, {1}}, {b, std::vector<Token>(13)}}); }, "context"));
  CHECK(throws<MismatchError>([&] { batch.forward({{a, {1}}, {stranger, {2}}}); }, "another model"));
  CHECK(throws<MismatchError>([&] { batch.forward({{a, {1}}, {greedy, {2}}}); }, "top_k"));
  Passes passes;
  Session watched{model, {.observer = &passes}};
  CHECK(throws<MismatchError>([&] { batch.forward({{a, {1}}, {watched, {2}}}); }, "observer"));
  CHECK(a.position() == 0);
  const AnyModel encoder = load_family(family("bert"));
  CHECK(throws<InputError>([&] { return Batch(encoder); }, "encoder"));

  std::stop_source stop;
  const std::vector<Token> tokens{1, 2, 3, 4, 5, 6};
  const ForwardOptions once{.progress = [&](std::size_t, std::size_t) { stop.request_stop(); },
                            .stop = stop.get_token()};
  CHECK(throws<Cancelled>([&] { batch.forward({{a, {7}}, {b, tokens}}, once); }, "cancelled"));
  CHECK(a.position() == 1);
  REQUIRE(b.position() == 3);
  CHECK(same_bits(batch.forward({{b, {4, 5, 6}}}), Session(model).forward(tokens)));
}

TEST_CASE("steps keep their input, and can be erased") {
  const AnyModel model = load_tiny(checkpoint("granitemoe"));
  Batch batch{model};
  std::array sessions{batch.session(), batch.session(), batch.session()};
  std::vector<Batch<AnyModel>::Step> steps;
  steps.reserve(sessions.size());
  for (Token token = 0; auto& session : sessions) steps.push_back({session, {++token}});
  steps.erase(steps.begin());
  CHECK(same_bits(batch.forward(steps).slice(0, 1), run(model, {2})));
}

TEST_CASE("a saved session holds nothing of the sequences before it") {
  const ScratchFolder folder;
  for (const char* name : {"deepseek_v3", "gpt_oss", "t5"}) {
    for (const Format cache : {Format::f32, Format::f16, Format::q8}) {
      const AnyModel model = load_family(family(name));
      for (const std::size_t before : {1U, 64U}) {
        Session session{model, {.context = 64, .threads = 1, .cache = cache}};
        for (const std::vector<Token>& tokens : {std::vector<Token>(before, 9), {1, 2, 3}}) {
          session.reset();
          if (session.takes_source()) session.set_source(tokens);
          session.forward(tokens);
        }
        save_session(session, folder.path() / std::to_string(before));
      }
      CHECK(detail::read_file(folder.path() / "1") == detail::read_file(folder.path() / "64"));
    }
  }
}

TEST_CASE("a fork and a restored session go on as the original does, and apart from it") {
  const ScratchFolder folder;
  for (const char* name : {"deepseek_v3", "gpt_oss", "t5"}) {
    for (const Format cache : {Format::f32, Format::f16, Format::q8}) {
      CAPTURE(name);
      const AnyModel model = load_family(family(name));
      std::mt19937 random(2);
      Session original{model, {.context = 200, .cache = cache}};
      if (original.takes_source()) original.set_source(some_tokens(70, random));
      std::vector<std::uint8_t> mask(140, 1);
      mask[60] = 0;
      original.forward(some_tokens(140, random), {.attention_mask = mask});
      original.rewind(70);
      save_session(original, folder.path() / "saved");
      Session fork = original.fork();
      const AnyModel again = load_family(family(name));
      Session restored{again, {.context = 100, .cache = cache}};
      load_session(restored, folder.path() / "saved");
      const auto expected = original.forward({5, 6});
      original.reset();
      original.forward({1, 2, 3});
      CHECK(same_bits(fork.forward({5, 6}), expected));
      CHECK(same_bits(restored.forward({5, 6}), expected));
      CHECK(std::ranges::equal(restored.tokens(), fork.tokens()));
    }
  }
}

TEST_CASE("an endless session whose ring has come round is forked and restored") {
  const ScratchFolder folder;
  const Windowed model = windowed();
  Session original{model, {.chunk = 8}};
  original.forward(noise(std::size_t{16} * 500, 1));
  save_session(original, folder.path() / "saved");
  Session fork = original.fork();
  Session restored{model, {.chunk = 8}};
  load_session(restored, folder.path() / "saved");
  const auto expected = original.forward(noise(32, 2));
  CHECK(same_bits(fork.forward(noise(32, 2)), expected));
  CHECK(same_bits(restored.forward(noise(32, 2)), expected));
  CHECK(throws<InputError>([&] { restored.rewind(200); }, "cannot rewind"));
  Session wider{model, {.chunk = 200}};
  load_session(wider, folder.path() / "saved");
  CHECK(same_bits(wider.forward(noise(32, 2)), expected));
}

TEST_CASE("a saved session of version 1 is computed anew for a format that has changed since") {
  const auto model = load<TinyGranite>(checkpoint("granitemoe"), {.weights = Format::q8});
  const SessionOptions options{.cache = Format::f16};
  Session session{model, options};
  load_session(session, std::filesystem::path(GATEFOLD_FIXTURES) / "sessions/granitemoe-1.safetensors");
  CHECK(same_bits(session.forward({4}), Session(model, options).forward({1, 2, 3, 4})));
}

TEST_CASE("a saved session of version 1 opens, and is refused by what it does not fit") {
  const auto file = std::filesystem::path(GATEFOLD_FIXTURES) / "sessions/granitemoe-1.safetensors";
  auto model = load<TinyGranite>(checkpoint("granitemoe"), as_f32());
  const SessionOptions options{.cache = Format::f16};
  Session session{model, options};
  load_session(session, file);
  // f16 may round otherwise here than where it was saved.
  CHECK(error_of(session.forward({4}), Session(model, options).forward({1, 2, 3, 4})) < 2e-3);

  const auto refusal = [&](const TinyGranite& with, const SessionOptions& others) {
    Session own{with, others};
    own.forward({9});
    std::string message = message_of<Error>([&] { load_session(own, file); });
    CHECK(std::ranges::equal(own.tokens(), std::array{9}));
    return message;
  };
  CHECK(refusal(model, {}).ends_with("another cache_format: f16, not f32"));
  CHECK(refusal(model, {.cache = Format::f16, .top_k = 1}).find("top_k") != std::string::npos);
  CHECK(refusal(model, {.context = 2, .cache = Format::f16}).ends_with("context of 2"));
  auto changed = model;
  seed(changed.layers[1].attention.key, 1);
  CHECK(refusal(changed, options).find("another model") != std::string::npos);
  changed = model;
  seed(changed.layers[1].ffn.experts[2], 1);
  CHECK(refusal(changed, options).ends_with("its experts differ"));
  changed = model;
  changed.layers[0].attention.positions.base = 9;
  CHECK(refusal(changed, options).find("another model") != std::string::npos);

  const ScratchFolder folder;
  std::string bytes = detail::read_file(file);
  bytes[bytes.size() - 100] ^= 1;
  std::ofstream(folder.path() / "damaged", std::ios::binary) << bytes;
  CHECK(throws<FileError>([&] { load_session(session, folder.path() / "damaged"); }, "checksum"));
  CHECK(throws<FileError>([&] { load_session(session, checkpoint("mixtral/model.safetensors")); },
                          "not a saved session"));
}
