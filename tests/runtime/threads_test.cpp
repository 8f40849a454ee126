// Sessions, forks and batches on many threads. It also runs under ThreadSanitizer.
#include <doctest/doctest.h>

#include <atomic>
#include <gatefold/gatefold.hpp>
#include <list>
#include <thread>

#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

TEST_CASE("threads fork one prompt and run their own batches on one model and one pool") {
  using Block = PreNormBlock<RMSNorm<64>, Attention<64, Heads{4, 2, 16}>, MoE<TopKRouter<64, 6, 2>, SwiGLU<64, 1024>>>;
  Decoder<Embedding<50, 64>, Repeat<2, Block>, RMSNorm<64>> model;
  seed(model, 1, Format::q8);
  Session prompt{model, {.context = 32, .threads = 3}};
  prompt.forward({1, 2, 3, 4, 5, 6, 7, 8});
  std::atomic<int> right = 0;
  {
    std::list<std::jthread> threads;
    for (Token token = 0; token < 4; ++token) {
      threads.emplace_back([&, token] {
        Session a = std::as_const(prompt).fork();
        Session b = std::as_const(prompt).fork();
        Session fresh{model, {.context = 32, .threads = 2}};
        Batch batch{model, {.session = {.context = 32, .chunk = 32, .threads = 2}}};
        const auto logits = batch.forward({{a, {token, 9}}, {fresh, {1, 2, 3, 4, 5, 6, 7, 8, token, 9}}});
        const auto alone = b.forward({token, 9});
        right += same_bits(logits.slice(0, 1), alone) && same_bits(logits.slice(1, 1), alone) ? 1 : 0;
      });
    }
  }
  CHECK(right == 4);
}
