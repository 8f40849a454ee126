// Forks share the pages of their caches, and a long pass can be cancelled from within.
#include <doctest/doctest.h>

#include <chrono>
#include <gatefold/gatefold.hpp>
#include <gatefold/runtime/page_pool.hpp>
#include <set>
#include <thread>

#include "../../examples/own_state.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

using Model = Repeat<2, own::Block>;

std::set<const std::byte*> pages_of(const Session<Model>& session) {
  std::set<const std::byte*> pages;
  for (const auto& state : session.runner().sequence().states) {
    const detail::HeadCache cache = static_cast<const detail::Cache*>(state->object())->head(0);
    pages.insert(cache.pages, cache.pages + (session.position() + 63) / 64);
  }
  return pages;
}

/// Calls a function, and then multiplies, as any layer of ours would.
struct Calling : Linear<16, 16> {
  std::function<void(std::size_t layer)> call;

  void forward(Input<16> x, Output<16> y, Pass pass) const {
    call(pass.layer());
    Linear::forward(x, y, pass);
  }
};

}  // namespace

TEST_CASE("a fork of 4,096 rows copies at most a page a layer, and outlives its original") {
  Model model;
  seed(model, 1);
  const std::vector<float> rows = noise(std::size_t{4100} * 16, 1);
  const std::vector<float> next = noise(16, 2);
  std::optional<Session<Model>> original(std::in_place, model, SessionOptions{.context = 5000});
  original->forward(rows);
  Session fork = original->fork();
  const std::set<const std::byte*> shared = pages_of(*original);
  CHECK(shared.size() == 2 * 65);
  CHECK(pages_of(fork) == shared);

  fork.forward(noise(16, 3));
  CHECK(std::ranges::count_if(pages_of(fork), [&](const std::byte* page) { return !shared.contains(page); }) == 2);
  const auto expected = original->forward(next);
  CHECK(pages_of(*original) == shared);

  original->rewind(4000);
  original->forward(noise(std::size_t{4800} * 16, 4));  // more than is left of its own pages
  original.reset();
  fork.rewind(1);
  CHECK(same_bits(fork.forward(next), expected));
}

TEST_CASE("a pool uses a page again once its last holder has dropped it, and grows only if none is free") {
  detail::PagePool pool(2, 64);
  detail::Page first = pool.take();
  const detail::Page second = pool.take();
  const std::byte* address = first.data();
  detail::Page shared = first;
  CHECK(!first.is_writable());
  pool.give_back(first);
  CHECK(shared.is_writable());
  const detail::Page third = pool.take();
  const detail::Page fourth = pool.take();
  CHECK(std::set<const std::byte*>{address, second.data(), third.data(), fourth.data()}.size() == 4);
  shared = {};
  CHECK(pool.take().data() == address);
}

TEST_CASE("a call is cancelled, and reports progress, within one chunk") {
  Repeat<4, Calling> model;
  seed(model, 1);
  std::stop_source source;
  std::size_t reached = 0;
  for (Calling& layer : model) {
    layer.call = [&](std::size_t index) {
      reached = index;
      if (index == 1) std::this_thread::sleep_for(std::chrono::milliseconds(25));  // longer than between two reports
      if (index == 2) source.request_stop();
    };
  }
  const std::vector<float> rows = noise(std::size_t{100} * 16, 1);
  for (const std::size_t threads : {1U, 2U}) {
    source = {};
    Session session{model, {.threads = threads}};
    std::vector<std::size_t> reports;
    const Progress progress = [&](std::size_t done, std::size_t /*total*/) { reports.push_back(done); };
    CHECK_THROWS_AS(session.forward(rows, {.progress = progress, .stop = source.get_token()}), Cancelled);
    CHECK(reached == 2);
    CHECK(session.position() == 0);
    CHECK(std::ranges::count(reports, 25U) > 0);
    CHECK(same_bits(session.forward(rows, {.progress = progress}), run(model, rows)));
    CHECK(reports.back() == 100);
  }
}
