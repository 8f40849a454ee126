// Sessions: what they keep between calls, what they refuse, and that a row depends on its own sequence alone.
#include <doctest/doctest.h>

#include <gatefold/gatefold.hpp>
#include <gatefold/runtime/sequence_ops.hpp>

#include "support/allocations.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

// Wide enough for its products to be cut into several tasks.
using Block = PreNormBlock<RMSNorm<168>, Attention<168, Heads{6, 2, 36}>, MoE<TopKRouter<168, 7, 3>, SwiGLU<168, 200>>>;
using Model = Decoder<Embedding<331, 168>, Repeat<2, Block>, RMSNorm<168>, TiedHead>;

Model seeded(Format format = Format::f32) {
  Model model;
  seed(model, 1, format);
  model.layers[1].attention.mask.window = 70;
  return model;
}

Repeat<2, Block> windowed(std::size_t window) {
  Repeat<2, Block> stack;
  seed(stack, 2);
  for (Block& block : stack) block.attention.mask.window = window;
  return stack;
}

std::vector<Token> some_tokens(std::size_t count, std::uint64_t seed = 1) {
  std::vector<Token> tokens;
  while (tokens.size() < count) tokens.push_back(static_cast<Token>(detail::random_bits(seed, tokens.size()) % 331));
  return tokens;
}

/// Claims many workers, and runs the tasks last to first.
struct Backwards : Executor {
  [[nodiscard]] std::size_t workers() const override { return 64; }
  void run(std::size_t tasks, Body body) override {
    while (tasks-- > 0) body(tasks, tasks % 64);
  }
};

}  // namespace

TEST_CASE("logits have the same bits in any chunks and on any threads, in every format and on every path") {
  const std::vector<Token> tokens = some_tokens(210);
  Backwards backwards;
  for (const Format format : {Format::f32, Format::f16, Format::bf16, Format::q8, Format::q4}) {
    const Model model = seeded(format);
    for (const std::string_view path : simd_paths()) {
      INFO(name_of(format), " on ", path);
      const auto logits = [&](SessionOptions options) {
        options.simd = path;
        options.cache = format == Format::f16 ? format : Format::f32;
        return Session(model, options).forward_all(tokens);
      };
      const auto whole = logits({.threads = 1});
      CHECK(same_bits(logits({.chunk = 1, .threads = 2}), whole));
      CHECK(same_bits(logits({.chunk = 23, .threads = 3}), whole));
      CHECK(same_bits(logits({.executor = &backwards}), whole));
    }
  }
}

TEST_CASE("one pass takes rows from several sequences, and gives each what it gets alone") {
  const Model model = seeded(Format::q8);
  const detail::Runner runner(detail::ref_to(model), {.context = 128, .threads = 2});
  detail::Sequence sequences[] = {runner.new_sequence(), runner.new_sequence()};
  const std::vector<Token> texts[] = {some_tokens(50, 1), some_tokens(50, 2)};
  for (const auto [first, second] : {std::array<std::size_t, 2>{40, 3}, {1, 1}, {9, 30}}) {
    const detail::Segment segments[] = {detail::prepare(runner.plan(), sequences[0], first),
                                        detail::prepare(runner.plan(), sequences[1], second)};
    std::vector<Token> batch;
    std::vector<float> expected;
    for (std::size_t at = 0; at < 2; ++at) {
      const auto own = std::span(texts[at]).subspan(sequences[at].computed, segments[at].rows);
      batch.insert(batch.end(), own.begin(), own.end());
      std::ranges::copy(run(model, texts[at]).slice(sequences[at].computed, own.size()), std::back_inserter(expected));
    }
    Tensor<float, dynamic, 331> logits(batch.size());
    model.forward(batch, logits, runner.pass_over(segments));
    CHECK(same_bits(logits, expected));
    sequences[0].computed += first;
    sequences[1].computed += second;
  }
}

TEST_CASE("a session is continued, rewound and reset") {
  const Model model = seeded();
  const std::vector<Token> tokens = some_tokens(90);
  const auto all = run(model, tokens);
  Session session{model, {.chunk = 16}};
  CHECK(session.context() == 4096);
  CHECK(same_bits(session.forward(std::span(tokens).first(50)), all.slice(49, 1)));
  session.forward(some_tokens(100, 9));
  session.rewind(110);
  Tensor<float, 20, 331> last;
  session.forward_into(std::span(tokens).subspan(40), last);
  CHECK(same_bits(last, all.slice(70, 20)));
  CHECK(std::ranges::equal(session.tokens(), tokens));
  session.reset();
  CHECK(same_bits(session.forward({tokens[0]}), all.slice(0, 1)));
}

TEST_CASE("a decoder's last experts run only for the wanted logits, unless someone observes them") {
  struct Counting : ExpertBank {
    mutable std::size_t rows = 0;
    void run(View<const float, dynamic, dynamic> in, std::span<const ExpertGroup> /*groups*/,
             View<float, dynamic, dynamic> out, Pass /*pass*/) const override {
      rows += in.shape()[0];
      std::fill_n(out.data(), out.size(), 0.0F);
    }
  };
  const auto rows_of = [](std::size_t layer, Observer* observer) {
    Model model = seeded();
    const auto bank = std::make_shared<Counting>();
    model.layers[layer].ffn.bank = bank;
    Tensor<float, 3, 331> last;
    Session(model, {.chunk = 16, .observer = observer}).forward_into(some_tokens(50), last);
    return bank->rows;
  };
  Observer observer;
  CHECK(rows_of(0, nullptr) == 50);
  CHECK(rows_of(1, nullptr) == 3);
  CHECK(rows_of(1, &observer) == 50);
}

TEST_CASE("a last block whose second branch mixes rows still gets them all") {
  using Attn = Attention<168, Heads{6, 2, 36}>;
  Decoder<Embedding<331, 168>, Stack<Block, PreNormBlock<RMSNorm<168>, Attn, Attn>>, RMSNorm<168>> model;
  seed(model, 3);
  const std::vector<Token> tokens = some_tokens(20);
  CHECK(same_bits(Session(model, {.chunk = 8}).forward(tokens), run(model, tokens).slice(19, 1)));
}

TEST_CASE("bad input names its cause and leaves the session as it was") {
  const Model model = seeded();
  Session session{model, {.context = 6, .chunk = 2}};
  session.forward({1, 2, 3});
  Tensor<float, 2, 331> two;
  CHECK_REFUSED(InputError, "the prompt is empty", session.forward(std::vector<Token>()));
  CHECK_REFUSED(InputError, "token id 331 at index 2", session.forward({1, 2, 331}));
  CHECK_REFUSED(ContextFullError, "3 of its 6 positions", session.forward({1, 2, 3, 4}));
  CHECK_REFUSED(MismatchError, "2 rows, but the input only 1", session.forward_into({1}, two));
  CHECK_REFUSED(InputError, "cannot rewind by 4", session.rewind(4));
  CHECK(same_bits(session.forward({4, 5, 6}), run(model, {1, 2, 3, 4, 5, 6}).slice(5, 1)));

  CHECK_REFUSED(InputError, "not 0", Session(model, {.context = 0}));
  CHECK_REFUSED(InputError, "chunk", Session(model, {.chunk = 0}));
  CHECK_REFUSED(InputError, "needs a window", Session(model, {.context = endless}));
  CHECK_REFUSED(UnsupportedError, "not as q4", Session(model, {.cache = Format::q4}));
}

TEST_CASE("a model that changes under its session, or runs one attention twice, is refused") {
  Model model = seeded();
  Session session{model};
  model.layers[1].attention.mask.window = 80;
  CHECK_REFUSED(InputError, "from 70 to 80", session.forward({1}));
  model = seeded();
  CHECK_REFUSED(InputError, "the model was moved", session.forward({1}));
  const Session other = std::move(session);
  CHECK_REFUSED(InputError, "moved from", session.forward({1}));  // NOLINT(bugprone-use-after-move)

  struct Twice : Block {
    void forward(Input<168> in, Output<168> out, Pass pass) const {
      attention_half(in, out, pass);
      attention_half(in, out, pass);
    }
  } twice;
  seed(twice, 1);
  CHECK_REFUSED(InputError, "runs twice", run(twice, noise(168, 1)));
}

TEST_CASE("a long call reports progress, and keeps whole chunks when it is cancelled") {
  const Model model = seeded();
  const std::vector<Token> tokens = some_tokens(30);
  Session session{model, {.chunk = 8}};
  std::stop_source source;
  std::vector<std::size_t> reports;
  const Progress progress = [&](std::size_t done, std::size_t total) {
    if (done % 8 == 0 && done != 0 && done > reports.size() * 8)
      reports.push_back(done * 100 + total);  // others depend on time
    if (done == 16) source.request_stop();
  };
  CHECK_THROWS_AS(session.forward(tokens, {.progress = progress, .stop = source.get_token()}), Cancelled);
  CHECK(reports == std::vector<std::size_t>{830, 1630});
  CHECK(same_bits(session.forward(std::span(tokens).subspan(session.position())), run(model, tokens).slice(29, 1)));
}

TEST_CASE("a windowed stack runs without end, with no allocation and no drift") {
  const auto stack = windowed(5);
  const std::vector<float> cycle = noise(std::size_t{16} * 168, 3);
  Session session{stack, {.chunk = 16, .threads = 1}};
  CHECK(session.context() == endless);
  session.forward(cycle);
  const auto early = session.forward(cycle);

  Tensor<float, 16, 168> late;
  const std::size_t before = allocations();
  for (int round = 0; round < 300; ++round) session.forward_into(cycle, late);
  CHECK(allocations() == before);
  CHECK(error_of(late, early) < f32_error);
  CHECK(memory_needed(stack, {.chunk = 16}).cache == memory_needed(stack, {.context = 192}).cache);

  // RoPE sees only distances, so the same rows give the same result after ten billion more.
  const detail::Runner runner(detail::ref_to(stack), {.threads = 1});
  detail::Sequence sequence = runner.new_sequence();
  for (sequence.computed = 10'000'000'000; sequence.computed < 10'000'000'032; sequence.computed += 16) {
    const detail::Segment segment = detail::prepare(runner.plan(), sequence, 16);
    stack.forward(cycle, late, runner.pass_over({&segment, 1}));
  }
  CHECK(error_of(late, early) < f32_error);
}

TEST_CASE("an endless session gives the bits of a limited one, and rewinds as far as it still can") {
  const auto stack = windowed(70);
  const std::vector<float> values = noise(std::size_t{500} * 168, 4);
  const Input<168> rows = values;
  const auto expected = run(stack, rows);
  Session session{stack, {.chunk = 50}};
  CHECK(same_bits(session.forward(rows), expected));
  CHECK_REFUSED(InputError, "by 64 positions", session.rewind(176));
  session.rewind(175);
  CHECK_REFUSED(InputError, "no longer has the input", session.rewind(1));
  CHECK(same_bits(session.forward(rows.slice(325, 175)), expected.slice(325, 175)));
  session.reset();
  CHECK(same_bits(session.forward(rows.slice(0, 9)), expected.slice(0, 9)));
  session.rewind(4);
  CHECK(session.position() == 5);
}

TEST_CASE("a NaN row spoils only the rows whose windows reach it") {
  const auto stack = windowed(3);
  std::vector<float> values = noise(std::size_t{20} * 168, 5);
  const auto clean = run(stack, values);
  values[std::size_t{8} * 168] = NAN;
  const auto spoiled = run(stack, values);
  CHECK(same_bits(spoiled.slice(0, 8), clean.slice(0, 8)));
  CHECK(std::isnan(spoiled(12, 0)));
  CHECK(same_bits(spoiled.slice(13, 7), clean.slice(13, 7)));
  Session session{stack};
  CHECK_REFUSED(InputError, "overlap", session.forward_into(values, values));
}

TEST_CASE("a decoder allocates nothing in a pass, on a pool too") {
  const Model model = seeded(Format::q8);
  const std::vector<Token> tokens = some_tokens(100);
  Session session{model, {.threads = 3}};
  Tensor<float, 1, 331> logits;
  const std::size_t before = allocations();
  session.forward_into(tokens, logits);
  session.forward_into({7}, logits);
  CHECK(allocations() == before);
}

TEST_CASE("sessions on several threads share a model and a pool") {
  const Model model = seeded();
  const std::vector<Token> tokens = some_tokens(40);
  ThreadPool pool(2);
  Session<Model>::Rows results[3];
  {
    std::vector<std::jthread> threads;
    for (auto& result : results) {
      threads.emplace_back([&] { result = Session(model, {.chunk = 3, .executor = &pool}).forward_all(tokens); });
    }
  }
  for (const auto& result : results) CHECK(same_bits(result, run(model, tokens)));
}
