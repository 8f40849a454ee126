// A process that forks after it has run a model, as a pre-forking server does.
#include <doctest/doctest.h>

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <functional>
#include <optional>

#include "support/models.hpp"
#include "support/streams.hpp"

using namespace gatefold;
using namespace gatefold::test;

#ifndef _WIN32
namespace {

/// Whether `work` returns true in a child process. One that hangs is ended by a signal.
bool holds_in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    alarm(120);
    try {
      _exit(work() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status == 0;
}

}  // namespace

TEST_CASE("a child process can use and destroy a session whose threads stayed with its parent") {
  const AnyModel model = load_tiny(checkpoint("granitemoe"));
  const std::vector<Token> tokens = reference_tokens("granitemoe");
  const auto expected = run(model, tokens);
  std::optional<Session<AnyModel>> session(std::in_place, model, SessionOptions{.threads = 2});
  const auto runs_right = [&] {
    session->reset();
    return same_bits(session->forward_all(tokens), expected);
  };
  const auto destroys = [&] {
    session.reset();
    return true;
  };
  REQUIRE(runs_right());
  CHECK(holds_in_child(destroys));
  CHECK(holds_in_child([&] { return runs_right() && holds_in_child(runs_right) && destroys(); }));
  CHECK(runs_right());
}

TEST_CASE("a child process can use and destroy a model whose experts its parent streams") {
  const PackedMixture packed;
  for (const std::size_t experts : {2U, 18U}) {
    std::optional model(packed.open({.memory = experts * PackedMixture::expert_bytes}));
    REQUIRE(packed.agrees(*model, 2));
    for (const bool uses : {false, true}) {
      CHECK(holds_in_child([&] {
        const bool right = !uses || packed.agrees(*model, 3, 2);
        model.reset();
        return right;
      }));
    }
    CHECK(packed.agrees(*model, 3, 3));
  }
}
#else
TEST_CASE("fork") { MESSAGE("SKIPPED: Windows has no fork"); }
#endif
