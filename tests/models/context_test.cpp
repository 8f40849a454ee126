// The default context of a loaded model, and handles that move.
#include <doctest/doctest.h>

#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

TEST_CASE("the default context is the length that the checkpoint states, from a folder, GGUF and a packed file") {
  const auto context_of = [](const std::filesystem::path& path) {
    const AnyModel model = load_tiny(path);
    return Session(model, {.threads = 1}).context();
  };
  const auto with = [&](const std::string& patch) { return context_of(EditedCheckpoint("granitemoe", patch).path()); };
  CHECK(with(R"({"max_position_embeddings": 70000})") == 70'000);
  CHECK(with(R"({"max_position_embeddings": null})") == 4096);
  CHECK(with(R"({"max_position_embeddings": 100, "rope_parameters": {"rope_type": "yarn", "factor": 4}})") == 400);

  const std::size_t stated = detail::read_json(checkpoint("granitemoe") / "config.json").at("max_position_embeddings");
  REQUIRE(stated != 4096);
  CHECK(context_of(gguf("granitemoe-00001-of-00003.gguf")) == stated);
  CHECK(context_of(std::filesystem::path(GATEFOLD_FIXTURES) / "packed/granitemoe-q4-1.packed") == stated);
}

TEST_CASE("a saved session that has outgrown a new one's cache is restored") {
  using Small = Decoder<Embedding<7, 4>, Repeat<1, Attention<4, Heads{1, 1, 4}>>, RMSNorm<4>>;
  Small model;
  seed(model, 1);
  model.info.trained_length = 9000;
  Session session{model, {.threads = 1}};
  for (Token token = 0; token < 7; ++token) session.forward(std::vector<Token>(600, token));
  const ScratchFolder folder;
  save_session(session, folder.path() / "session");
  Session later{model, {.threads = 1}};
  load_session(later, folder.path() / "session");
  CHECK(same_bits(later.forward({1, 2}), session.forward({1, 2})));
}

TEST_CASE("a session refuses to go on once its AnyModel was moved or assigned to") {
  AnyModel model = load_tiny(checkpoint("mixtral"));
  const AnyModel copy = model;
  Session first{model, {.threads = 1}};
  model = load_tiny(checkpoint("llama"));
  CHECK_REFUSED(InputError, "the model was moved", first.forward({1}));
  CHECK_REFUSED(InputError, "the model was moved", save_session(first, "never"));
  Session second{model, {.threads = 1}};
  const AnyModel moved = std::move(model);
  CHECK_REFUSED(InputError, "the model was moved", second.forward({1}));
  CHECK_REFUSED(InputError, "moved from", Session(model));  // NOLINT(bugprone-use-after-move)
  CHECK(run(copy, {1}).size() == run(moved, {1}).size());
}
