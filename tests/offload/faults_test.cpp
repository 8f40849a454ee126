// Streaming under wrong guesses, slow and failing reads, changed files and many threads. It also runs under
// ThreadSanitizer.
#include <doctest/doctest.h>

#include <atomic>
#include <fstream>
#include <latch>
#include <list>
#include <thread>

#include "support/streams.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

constexpr std::size_t one = PackedMixture::expert_bytes;

/// Calls `before` ahead of each read.
detail::ReaderWrapper with(std::function<void(std::span<std::byte>)> before) {
  return [before](const detail::ExpertReader& read) {
    return [=](std::uint64_t offset, std::span<std::byte> out) {
      before(out);
      read(offset, out);
    };
  };
}

void dawdle(std::span<std::byte> /*out*/) { std::this_thread::sleep_for(std::chrono::microseconds(300)); }

}  // namespace

TEST_CASE("a predictor that is always wrong and a slow reader change no bit, whatever the budget") {
  const PackedMixture packed;
  for (const std::size_t experts : {1U, 2U, 7U, 18U}) {
    for (const EvictionPolicy policy : {EvictionPolicy::forecast, EvictionPolicy::lru}) {
      const auto wrong = std::make_shared<Seer>(packed.resident, false);
      const auto model = packed.open({.memory = experts * one, .predictor = wrong, .policy = policy}, with(dawdle));
      for (std::uint64_t seed = 0; seed < 4; ++seed) CHECK(packed.agrees(model, 1 + seed, seed));
      CHECK(ExpertStream(model).counters().foreseen == 0);
    }
  }
}

TEST_CASE("a failing read throws, and the next pass is right again") {
  const PackedMixture packed;
  std::atomic<std::uint64_t> reads = 0;
  std::atomic<std::uint64_t> one_in = 1;
  const auto model = packed.open({.memory = 4 * one, .readers = 3}, with([&](std::span<std::byte> out) {
                                   if (one_in == 0 || detail::random_bits(1, reads++) % one_in != 0) return;
                                   std::fill_n(out.begin(), 4096, std::byte{0x7f});
                                   throw FileError("the disk is on fire");
                                 }));
  CHECK(
      throws<FileError>([&] { return packed.agrees(model, 1); }, "of MoE layer 0 cannot be read: the disk is on fire"));

  one_in = 20;
  std::size_t failures = 0;
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    try {
      const bool right = packed.agrees(model, 1, seed);
      CHECK(right);
    } catch (const FileError&) {
      ++failures;
    }
  }
  CHECK(failures > 0);
  CHECK(failures < 30);
}

TEST_CASE("a guess that cannot be read is no error") {
  const PackedMixture packed;
  const std::vector<float> in = noise(64, 1, 4);
  RoutingTrace trace;
  run(packed.resident, in, {.observer = &trace});
  const std::uint64_t start = file_size(packed.file) - 18 * one;  // of the experts, but for a page of each router
  const auto is_needed = [&](std::uint64_t offset) {
    for (std::size_t layer = 0; layer < 3; ++layer) {
      for (const std::uint32_t expert : trace.experts(layer)) {
        if (offset + (2 - layer) * 8192 - start - (6 * layer + expert) * one < one) return true;
      }
    }
    return false;
  };
  std::atomic<std::size_t> refused = 0;
  const auto model = packed.open({.memory = 9 * one, .predictor = std::make_shared<Seer>(packed.resident, false)},
                                 [&](const detail::ExpertReader& read) {
                                   return [&, read](std::uint64_t offset, std::span<std::byte> out) {
                                     if (is_needed(offset)) return read(offset, out);
                                     ++refused;
                                     throw FileError("a bad sector");
                                   };
                                 });
  while (refused < 8) REQUIRE(packed.agrees(model, 1));
}

TEST_CASE("a file that is cut or written to gives an exception, and one that is replaced is still read") {
  const PackedMixture packed;
  const auto model = packed.open({.memory = one});
  REQUIRE(packed.agrees(model, 2));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // a tick of the file system's clock
  const auto check_refused = [&](std::string_view cause) {
    for (int again = 0; again < 2; ++again) CHECK(throws<FileError>([&] { return packed.agrees(model, 2); }, cause));
  };
  SUBCASE("cut") {
    resize_file(packed.file, 5000);
    check_refused("model.packed: is cut short");
  }
  SUBCASE("written to, with its date put back") {
    const auto date = last_write_time(packed.file);
    std::fstream(packed.file, std::ios::in | std::ios::out | std::ios::binary).seekp(20'000)
        << std::string(6 * one, 'x');
    last_write_time(packed.file, date);
    check_refused("model.packed: is damaged");
  }
  SUBCASE("replaced") {
    PackedMixture::Model other;
    seed(other, 2);
    save_packed(other, packed.file);
    CHECK(packed.agrees(model, 2));
  }
}

TEST_CASE("sessions on many threads share a bank, however small") {
  const PackedMixture packed;
  for (const std::size_t experts : {1U, 5U}) {
    const auto model = packed.open({.memory = experts * one, .timeline = 50}, with(dawdle));
    std::atomic<std::size_t> right = 0;
    {
      std::list<std::jthread> threads;
      for (std::uint64_t thread = 0; thread < 4; ++thread) {
        threads.emplace_back([&, thread] {
          for (std::uint64_t round = 0; round < 4; ++round) right += packed.agrees(model, 1 + round, thread) ? 1 : 0;
        });
      }
      ExpertStream(model).save_timeline(packed.path() / "timeline.json");
    }
    CHECK(right == 16);
  }
}

TEST_CASE("a model can be destroyed with reads in flight") {
  const PackedMixture packed;
  std::latch reading(2);
  std::atomic<int> begun = 0;
  std::atomic<int> ended = 0;
  {
    const auto model = packed.open({.memory = 18 * one}, with([&](std::span<std::byte> out) {
                                     if (++begun <= 2) reading.count_down();
                                     std::this_thread::sleep_for(std::chrono::milliseconds(30));
                                     out.back() = std::byte{1};
                                     ++ended;
                                   }));
    reading.wait();
  }
  CHECK(ended == begun);
}

TEST_CASE("a predictor that throws or talks nonsense leaves the bank usable") {
  struct Nonsense final : Predictor {
    std::size_t size = 6;
    void on_rows(std::size_t layer, View<const float, dynamic, dynamic>, Forecast forecast, Pass) const override {
      const std::array<float, 6> chances{NAN, INFINITY, -INFINITY, -1, 7, 0.5F};
      forecast(layer, std::span(chances).first(size));
    }
  };
  const PackedMixture packed;
  const auto nonsense = std::make_shared<Nonsense>();
  const auto model = packed.open({.memory = 2 * one, .predictor = nonsense});
  nonsense->size = 5;
  CHECK(throws<MismatchError>([&] { return packed.agrees(model, 3); }, "5 experts of MoE layer 0"));
  nonsense->size = 6;
  CHECK(packed.agrees(model, 3, 2));
}
