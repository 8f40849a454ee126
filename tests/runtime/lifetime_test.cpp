// Sessions whose model, history or cache changes under them.
#include <doctest/doctest.h>

#include <gatefold/gatefold.hpp>
#include <memory>
#include <vector>

#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

using Small = Decoder<Embedding<7, 4>, Repeat<1, Attention<4, Heads{1, 1, 4}>>, RMSNorm<4>>;

Small small_model(std::size_t window = 0) {
  Small model;
  seed(model, 1);
  model.layers[0].mask.window = window;
  return model;
}

std::vector<Token> random_tokens(std::size_t count) {
  std::vector<Token> tokens;
  while (tokens.size() < count) tokens.push_back(static_cast<Token>(detail::random_bits(1, tokens.size()) % 7));
  return tokens;
}

template <class Model>
void check_moves_are_refused(Model original, const typename Session<Model>::Feed& input) {
  seed(original, 1);
  const auto after = [&](const auto& change) {
    auto model = std::make_unique<Model>(original);
    Session session{*model, {.threads = 1}};
    Batch batch{*model, {.session = {.threads = 1}}};
    const Model copy = *model;
    session.forward(input);  // a copy changes nothing
    change(model);
    CHECK_REFUSED(InputError, "the model was moved", session.forward(input));
    CHECK_REFUSED(InputError, "the model was moved", session.fork());
    CHECK_REFUSED(InputError, "the model was moved", session.model());
    CHECK_REFUSED(InputError, "the model was moved", batch.session());
    CHECK_REFUSED(InputError, "the model was moved", batch.forward({{session, input}}));
  };
  std::unique_ptr<Model> elsewhere;
  after([&](auto& model) { elsewhere = std::make_unique<Model>(std::move(*model)); });
  after([&](auto& model) { *model = original; });
  after([&](auto& model) { *model = Model(original); });
  after([&](auto& model) { std::swap(*model, *elsewhere); });
  after([&](auto& model) { model.reset(); });
}

}  // namespace

TEST_CASE("a session refuses to go on once its model was moved, assigned to or destroyed") {
  check_moves_are_refused(Small(), {1, 2});
  check_moves_are_refused(Repeat<1, Attention<4, Heads{1, 1, 4}>>(), noise(4, 1));

  RMSNorm<4> norm;
  Session session{norm};
  const RMSNorm<4> other = std::move(norm);
  CHECK_REFUSED(InputError, "the model was moved", session.forward(noise(4, 1)));
}

TEST_CASE("a model that a progress callback moves is not used for the next chunk") {
  Small model = small_model();
  Session session{model, {.chunk = 1, .threads = 1}};
  const auto replace = [&](std::size_t /*done*/, std::size_t /*total*/) { model = small_model(); };
  CHECK_REFUSED(InputError, "the model was moved", session.forward({1, 2}, {.progress = replace}));
}

TEST_CASE("a KV cache that was moved from is refused") {
  KVCache<Heads{1, 1, 4}> cache(8);
  const auto other = std::move(cache);
  const std::vector<float> row = noise(4, 1);
  CHECK_REFUSED(InputError, "moved from", cache.attend(row, row, row));  // NOLINT(bugprone-use-after-move)
}

TEST_CASE("a session can be fed its own tokens") {
  const auto check = [](const Small& model, std::size_t held) {
    Session session{model, {.threads = 1}};
    const std::vector<Token> tokens = random_tokens(held);
    session.forward(tokens);
    const auto expected = session.fork().forward_all(tokens);
    CHECK(same_bits(session.forward_all(session.tokens()), expected));
    CHECK(std::ranges::equal(session.tokens().last(2000), std::span(tokens).last(2000)));
  };
  check(small_model(5), 8000);  // it is endless, and trims its history
  Small model = small_model();
  model.info.trained_length = 5000;
  check(model, 2100);  // its history grows
}

TEST_CASE("the default context is the trained length, and its cache grows without changing a bit") {
  Small model = small_model();
  CHECK(Session(model).context() == 4096);
  model.info.trained_length = 100;
  CHECK(Session(model).context() == 100);
  model.info.trained_length = std::size_t{1} << 30U;  // all of such a cache would take 150 GB
  const std::vector<Token> tokens = random_tokens(4300);
  for (const Format cache : {Format::f32, Format::q8}) {
    const auto expected = run(model, tokens, {.cache = cache});
    Batch batch{model, {.session = {.threads = 1, .cache = cache}}};
    Session session = batch.session();
    CHECK(session.context() == model.info.trained_length);
    session.forward(std::span(tokens).first(4090));
    CHECK(same_bits(batch.forward({{session, std::span(tokens).subspan(4090, 10)}}), expected.slice(4099, 1)));
    CHECK(same_bits(session.fork().forward_all(std::span(tokens).subspan(4100)), expected.slice(4100, 200)));
    CHECK(std::ranges::equal(session.tokens(), std::span(tokens).first(4100)));
  }
}
