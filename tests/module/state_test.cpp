// A layer's own `State`, and windowed caches, follow their sequence through all that a session can do.
#include <doctest/doctest.h>

#include <gatefold/io.hpp>
#include <stdexcept>

#include "../../examples/own_state.hpp"
#include "support/allocations.hpp"
#include "support/numbers.hpp"
#include "support/scratch.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// y = x + the sum of all earlier rows' first values, over their count. It also counts its rows, and can be made to
/// fail.
struct RunningMean {
  static constexpr std::size_t input_width = 16;
  static constexpr std::size_t output_width = 16;

  std::shared_ptr<std::size_t> rows_run = std::make_shared<std::size_t>();
  std::shared_ptr<bool> fails = std::make_shared<bool>();

  struct State {
    Tensor<double, 1> sum;
    std::size_t count = 1;
  };

  static constexpr void visit(auto& /*visitor*/) {}

  void forward(Input<16> x, Output<16> y, Pass pass) const {
    std::copy_n(x.data(), x.size(), y.data());
    for (auto [rows, state] : pass.sequences(*this)) {
      for (std::size_t row = rows.first; row < rows.first + rows.count; ++row) {
        y(row, 1) += static_cast<float>(state.sum(0) / static_cast<double>(state.count++));
        state.sum(0) += x(row, 0);
      }
    }
    *rows_run += x.shape(0);
    if (*fails) throw std::runtime_error("the layer fails");
  }
};

using Language = Decoder<Embedding<50, 16>, Repeat<dynamic, AnyLayer>, RMSNorm<16>>;

Language language(std::initializer_list<AnyLayer> layers) {
  Language model;
  model.layers = {layers.size(), {}};
  std::ranges::copy(layers, model.layers.begin());
  seed(model, 1);
  return model;
}

own::Block windowed(std::size_t window) {
  own::Block block;
  block.attention.mask.window = window;
  return block;
}

std::vector<Token> tokens_of(std::size_t count, std::uint64_t seed) {
  std::vector<Token> tokens;
  while (tokens.size() < count) tokens.push_back(static_cast<Token>(detail::random_bits(seed, tokens.size()) % 50));
  return tokens;
}

/// Feeds, rewinds, forks, saves and batches at random, and compares each result with a fresh run of the same tokens.
void wander(const Language& model, const SessionOptions& options, std::uint64_t seed) {
  const ScratchFolder folder;
  Batch batch{model, {.session = options}};
  Session session = batch.session();
  Session other = batch.session();
  for (std::uint64_t step = 0; step < 40; ++step) {
    auto roll = [&, draw = 0U](std::uint64_t end) mutable {
      return detail::random_bits(seed + 100 * step, draw++) % end;
    };
    if (roll(2) == 0)
      session.rewind(roll(2) == 0 ? roll(session.position() + 1) : std::min(roll(9), session.position()));
    if (roll(4) == 0) other = std::exchange(session, session.fork());
    if (roll(6) == 0) {
      save_session(session, folder.path() / "session");
      session = batch.session();
      load_session(session, folder.path() / "session");
    }
    const std::vector<Token> more = tokens_of(1 + roll(roll(2) == 0 ? 3 : 150), seed + step);
    const auto found =
        roll(3) == 0 ? batch.forward({{other, {7}}, {session, more}}).slice(1, 1) : session.forward(more);
    CAPTURE(step);
    REQUIRE(same_bits(found, Session(model, {.context = 4096, .chunk = 4096, .threads = 1}).forward(session.tokens())));
  }
}

}  // namespace

TEST_CASE("state of every kind gives the bits of a fresh run after any rewinds, forks, saves and batches") {
  const Language stateful =
      language({own::GRU<16, 16>(), windowed(30), own::ShortConv<16, 3>(), RunningMean(), own::Block()});
  const Language only_windows = language({windowed(30), windowed(100)});
  for (std::uint64_t seed = 1; seed <= 2; ++seed) {
    CAPTURE(seed);
    wander(stateful, {.chunk = 40, .threads = 2}, seed);
    wander(only_windows, {.chunk = 7, .threads = 1}, seed);
    wander(only_windows, {.context = 4096, .chunk = 100, .threads = 1}, seed);
  }
}

TEST_CASE("a short rewind replays a few rows, and a windowed cache none within its margin") {
  const RunningMean spy;
  const Language model = language({spy});
  Session session{model, {.chunk = 100, .threads = 1}};
  session.forward(tokens_of(1000, 1));
  for (const Token token : tokens_of(50, 2)) session.forward({token});
  const auto replayed = [&](std::size_t count) {
    session.rewind(count);
    *spy.rows_run = 0;
    session.forward({1});
    return *spy.rows_run - 1;
  };
  CHECK(replayed(0) == 0);
  CHECK(replayed(3) < 16);
  CHECK(replayed(100) < 300);
  CHECK(replayed(700) == 250);  // all that is left

  struct Counting : Identity<16> {
    std::shared_ptr<std::size_t> rows = std::make_shared<std::size_t>();
    void forward(Input<16> x, Output<16> y, Pass pass) const {
      *rows += x.shape(0);
      Identity::forward(x, y, pass);
    }
  } const counting;
  const Language local = language({counting, windowed(30)});
  CHECK(memory_needed(local, {.context = 100'000, .chunk = 100}).cache ==
        memory_needed(local, {.context = 256, .chunk = 100}).cache);
  Session reader{local, {.context = 100'000, .chunk = 100, .threads = 1}};
  reader.forward(tokens_of(1000, 1));
  reader.rewind(100);
  reader.forward({1});
  CHECK(*counting.rows == 1001);
  reader.rewind(500);
  reader.forward({1});
  CHECK(*counting.rows == 1001 + 402);
}

TEST_CASE("a session that is saved right after a rewind or a reset loads as what is left") {
  const ScratchFolder folder;
  for (const Language& model : {language({RunningMean()}), language({windowed(30)})}) {
    for (const std::size_t back : {5U, 405U}) {  // to a checkpoint, and to the start
      Session session{model, {.chunk = 16, .threads = 1}};
      session.forward(tokens_of(400, 1));
      session.forward(tokens_of(5, 2));
      session.rewind(back);
      save_session(session, folder.path() / "session");
      Session later{model, {.threads = 1}};
      load_session(later, folder.path() / "session");
      const auto found = later.forward({3});
      CHECK(later.position() == 406 - back);
      CHECK(same_bits(found, Session(model).forward(later.tokens())));
    }
  }
}

TEST_CASE("a session refuses to replay rows without the batch's observer, which may have edited them") {
  const Language model = language({windowed(30)});
  RoutingTrace trace;
  Batch batch{model, {.session = {.chunk = 16, .threads = 1, .observer = &trace}}};
  Session session{model, {.chunk = 16, .threads = 1}};
  batch.forward({{session, tokens_of(400, 1)}});
  session.rewind(10);
  CHECK_REFUSED(InputError, "a batch's observer", session.rewind(300));
  CHECK(session.position() == 390);
  session.reset();
  session.forward(tokens_of(400, 1));
  session.rewind(300);
  const auto found = session.forward({3});
  CHECK(same_bits(found, Session(model).forward(session.tokens())));
}

TEST_CASE("a pass that throws leaves no trace in any state") {
  const RunningMean spy;
  const Language model = language({own::GRU<16, 16>(), windowed(30), spy});
  Session session{model, {.chunk = 16, .threads = 1}};
  session.forward(tokens_of(300, 1));
  *spy.fails = true;
  CHECK_THROWS_AS(session.forward({1, 2, 3}), std::runtime_error);
  CHECK_THROWS_AS(session.forward({4}), std::runtime_error);  // now within the replay
  *spy.fails = false;
  const auto found = session.forward({5});
  CHECK(session.position() == 301);
  CHECK(same_bits(found, Session(model).forward(session.tokens())));
}

TEST_CASE("an endless stream with state allocates nothing, and can go back by a chunk or to its start") {
  own::Network network;
  seed(network, 1);
  network.get<2>().attention.mask.window = 10;
  const std::vector<float> values = noise(std::size_t{1000} * 6, 1);
  const Input<6> rows = values;
  const auto expected = run(network, rows);
  Session stream{network, {.chunk = 70, .threads = 1}};
  REQUIRE(stream.context() == endless);
  Tensor<float, 10, 16> out;
  const std::size_t before = allocations();
  bool all_equal = true;
  for (std::size_t at = 0; at < 1000; at += 10) {
    if (at >= 70 && at % 30 == 0) {
      stream.rewind(70);
      stream.forward_into(rows.slice(at - 70, 70), out);
    }
    stream.forward_into(rows.slice(at, 10), out);
    all_equal &= std::equal(out.data(), out.data() + out.size(), expected.data() + at * 16);
  }
  CHECK(allocations() == before);
  CHECK(all_equal);
  CHECK_REFUSED(InputError, "no longer has the input", stream.rewind(900));
  stream.reset();
  CHECK(same_bits(stream.forward(rows.slice(0, 5)), expected.slice(0, 5)));
}

TEST_CASE("a replay repeats the padding, and the calls that a capacity counts in") {
  MoE<CapacityRouter<TopKRouter<16, 4, 2>>, SwiGLU<16, 24>> limited;
  limited.router.capacity = 2;
  const Language model = language({own::Block(), limited, RunningMean()});
  const std::vector<std::uint8_t> mask{1, 0, 0, 1, 1, 1};
  const auto begin = [&] {
    Session session{model, {.context = 64, .threads = 1}};
    session.forward(tokens_of(6, 1), {.attention_mask = mask});
    session.forward(tokens_of(5, 2));
    return session;
  };
  Session session = begin();
  session.forward({1, 2});
  session.rewind(2);
  CHECK(same_bits(session.forward({3}), begin().forward({3})));
}

TEST_CASE("a layer with state is refused as an expert, which is not given whole sequences") {
  MoE<TopKRouter<16, 4, 2>, RunningMean> moe;
  seed(moe, 1);
  CHECK_REFUSED(MismatchError, "needs every row", run(moe, noise(32, 1)));
}
