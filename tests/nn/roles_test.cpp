// Attention's roles and masks against a plain f64 formula, and the sessions of encoders and encoder-decoders.
#include <doctest/doctest.h>

#include <functional>
#include <gatefold/gatefold.hpp>

#include "support/allocations.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

constexpr Heads grouped{.query = 4, .kv = 2, .width = 6};

template <std::size_t Width>
Tensor<float, dynamic, Width> rows_of(std::size_t count, std::uint64_t seed) {
  Tensor<float, dynamic, Width> rows(count);
  std::ranges::copy(noise(rows.size(), seed, 2), rows.begin());
  return rows;
}

template <class L>
L drawn() {
  L layer;
  seed(layer, 3);
  return layer;
}

/// What is added to the score of a query and a key: 0, or minus infinity to hide it.
using Rule = std::function<double(std::size_t head, std::size_t query, std::size_t key)>;

Rule seeing(const std::function<bool(std::size_t, std::size_t)>& sees) {
  return [sees](std::size_t, std::size_t query, std::size_t key) { return sees(query, key) ? 0.0 : -HUGE_VAL; };
}

template <class Attn, class Rows, class Source>
Doubles by_formula(const Attn& layer, const Rows& rows, const Source& source, const Rule& rule) {
  const auto apply = [&](const char* name, const Doubles& in, std::size_t columns) {
    return product(in, doubles(get_parameter(layer, name)), columns);
  };
  const Doubles q = apply("query.weight", doubles(rows), rows.shape()[1]);
  const Doubles k = apply("key.weight", doubles(source), source.shape()[1]);
  const Doubles v = apply("value.weight", doubles(source), source.shape()[1]);
  Doubles mixed(q.size());
  for (std::size_t head = 0; head * grouped.width < q.size(); ++head) {
    const std::size_t shared = head % grouped.query / 2;
    Doubles scores(source.shape()[0]);
    for (std::size_t key = 0; key < scores.size(); ++key) {
      scores[key] = rule(head % grouped.query, head / grouped.query, key);
      for (std::size_t c = 0; c < 6; ++c) scores[key] += layer.scale * q[head * 6 + c] * k[(key * 2 + shared) * 6 + c];
    }
    if (std::isinf(std::ranges::max(scores))) continue;
    scores = softmax_of(scores);
    for (std::size_t at = 0; at < scores.size() * 6; ++at) {
      mixed[head * 6 + at % 6] += scores[at / 6] * v[(at / 6 * 2 + shared) * 6 + at % 6];
    }
  }
  return apply("output.weight", mixed, 24);
}

/// Rows 0, 5, 10 and so on see nothing, and no row sees the first 520 keys but its neighbours.
bool sparse_rule(std::uint64_t query, std::uint64_t key) {
  return query % 5 != 0 && (key >= 520 ? key % 3 == 0 : key + 2 > query && key < query + 2);
}

template <class Base>
struct Sparse : Base {
  static bool sees(std::uint64_t query, std::uint64_t key) { return sparse_rule(query, key); }
};

/// ALiBi, as far as 40 positions.
struct Slopes {
  static std::size_t reach() { return 40; }
  static void biases(View<float, dynamic, dynamic> table, AttentionRole /*role*/) {
    const std::size_t middle = table.shape()[1] / 2;
    for (std::size_t at = 0; at < table.size(); ++at) {
      const float distance = static_cast<float>(at % table.shape()[1]) - static_cast<float>(middle);
      const std::size_t head = at / table.shape()[1];
      table.data()[at] = -0.05F * static_cast<float>(head) * std::abs(distance);
    }
  }
};

using SelfBlock =
    PostNormBlock<LayerNorm<16>, Attention<16, grouped, Bidirectional>, MoE<TopKRouter<16, 4, 2>, FFN<16, 20>>>;
using CrossBlock = PostNormBlock<LayerNorm<16>, Attention<16, grouped>, MoE<TopKRouter<16, 3, 2>, FFN<16, 20>>,
                                 CrossAttention<16, grouped>>;
using Table = EmbeddingWith<Embedding<40, 16>, LearnedPositions<300, 16>>;
using Reader = Encoder<Table, Repeat<2, SelfBlock>>;
using Writer = Decoder<Table, Repeat<2, CrossBlock>, Identity<16>>;
using Translator = EncoderDecoder<Encoder<SharedEmbedding, Repeat<2, SelfBlock>>, Writer>;

std::vector<Token> counting(std::size_t count, Token step) {
  std::vector<Token> tokens(count);
  for (Token last = 0; Token & token : tokens) token = last = (last + step) % 40;
  return tokens;
}

}  // namespace

TEST_CASE("bidirectional attention follows its formula, with and without a window, in short and long sequences") {
  auto layer = drawn<Attention<16, grouped, Bidirectional, NoPositions>>();
  for (const std::size_t length : {1U, 70U, 600U}) {
    for (const std::size_t window : {0U, 1U, 9U}) {
      layer.mask.window = window;
      const auto rows = rows_of<16>(length, 1);
      const Doubles expected = by_formula(layer, rows, rows, seeing([&](std::size_t query, std::size_t key) {
                                            return window == 0 || (query < key + window && key < query + window);
                                          }));
      for (const std::string_view path : simd_paths()) {
        CHECK(error_of(Session(layer, {.threads = 3, .simd = std::string(path)}).forward(rows), expected) < f32_error);
      }
    }
  }
}

TEST_CASE("a mask of the user's narrows each role, and a row that sees nothing gives zeros") {
  const auto rows = rows_of<16>(600, 1);
  const auto both = drawn<Attention<16, grouped, Sparse<Bidirectional>, NoPositions>>();
  const auto found = run(both, rows);
  CHECK(error_of(found, by_formula(both, rows, rows, seeing(sparse_rule))) < f32_error);
  CHECK(doubles(found.slice(5, 1)) == Doubles(16, 0));

  const auto causal = drawn<Attention<16, grouped, Sparse<Causal>, NoPositions>>();
  const auto at_once = run(causal, rows);
  CHECK(error_of(at_once, by_formula(causal, rows, rows, seeing([](std::size_t query, std::size_t key) {
                                       return key <= query && sparse_rule(query, key);
                                     }))) < f32_error);
  CHECK(same_bits(Session(causal, {.chunk = 1, .threads = 3}).forward(rows), at_once));

  const auto cross = drawn<Attention<16, grouped, Sparse<Cross<16>>, NoPositions>>();
  Session session{cross};
  session.set_source(rows);
  CHECK(error_of(session.forward(rows_of<16>(7, 2)), by_formula(cross, rows_of<16>(7, 2), rows, seeing(sparse_rule))) <
        f32_error);
}

TEST_CASE("relative positions of the user's own are added to the scores") {
  const auto layer = drawn<Attention<16, grouped, Bidirectional, Slopes>>();
  const auto rows = rows_of<16>(90, 1);
  CHECK(error_of(
            run(layer, rows), by_formula(layer, rows, rows, [](std::size_t head, std::size_t query, std::size_t key) {
              return -0.05 *
                     static_cast<double>(head * std::min<std::size_t>(40, std::max(query, key) - std::min(query, key)));
            })) < f32_error);
}

TEST_CASE("padding may hold anything, and at the start of a causal sequence it gives zeros") {
  const auto layer = drawn<Attention<16, grouped, Causal, NoPositions>>();
  auto rows = rows_of<16>(80, 1);
  std::vector<std::uint8_t> mask(70, 1);
  mask[0] = mask[1] = mask[66] = 0;
  const Doubles expected = by_formula(layer, rows, rows, seeing([&](std::size_t query, std::size_t key) {
                                        return key <= query && (key >= 70 || mask[key] != 0);
                                      }));
  rows(66, 3) = NAN;
  Session session(layer, {.chunk = 16});
  const auto first = session.forward(rows.slice(0, 70), {.attention_mask = mask});
  CHECK(doubles(first.slice(0, 2)) == Doubles(32, 0));
  CHECK(error_of(session.forward(rows.slice(70, 10)), std::span(expected).last(160)) < f32_error);
  session.reset();
  CHECK(same_bits(session.forward(rows.slice(0, 9)), run(layer, rows.slice(0, 9))));
  CHECK_REFUSED(MismatchError, "attention_mask has 70 values", session.forward(rows, {.attention_mask = mask}));
}

TEST_CASE("cross-attention reads a source of its own width and length, which it no longer needs once it is set") {
  const auto layer = drawn<CrossAttention<16, grouped, 11>>();
  const auto rows = rows_of<16>(40, 1);
  Session session(layer, {.context = 1200, .chunk = 32, .threads = 3});
  CHECK_REFUSED(InputError, "call set_source first", session.forward(rows));
  for (const std::size_t length : {1100U, 3U}) {
    auto source = rows_of<11>(length, 2);
    const Doubles expected = by_formula(layer, rows, source, seeing([](std::size_t, std::size_t) { return true; }));
    session.set_source(source);
    source.fill(NAN);
    const auto found = session.forward(rows);
    CHECK(error_of(found, expected) < f32_error);

    CHECK_REFUSED(MismatchError, "rows of the width 16, but the model takes rows of the width 11",
                  session.set_source(rows));
    CHECK_REFUSED(ContextFullError, "longer than the session's context of 1200",
                  session.set_source(rows_of<11>(1201, 2)));
    CHECK_REFUSED(InputError, "no rows", session.set_source(rows_of<11>(0, 2)));
    session.rewind(1);
    CHECK(same_bits(session.forward(rows.slice(39, 1)), found.slice(39, 1)));
  }
  const auto plain = drawn<Linear<16, 16>>();
  CHECK_REFUSED(InputError, "takes no source", Session(plain).set_source(rows));
}

TEST_CASE("sequences of unlike length in one batch give what they give alone, and a pass allocates nothing") {
  Reader model;
  seed(model, 1, Format::q8);
  const std::vector<std::size_t> lengths{3, 1, 65, 290, 17, 64, 2};
  const std::vector<Token> tokens = counting(442, 7);
  Tensor<float, dynamic, 16> batch(442);
  for (const std::size_t chunk : {1U, 70U, 512U}) {
    Session session(model, {.chunk = chunk, .threads = 3});
    const std::size_t before = allocations();
    session.forward_into(tokens, batch, {.lengths = lengths});
    CHECK(allocations() == before);
    CHECK(session.position() == 0);
    for (std::size_t first = 0; const std::size_t length : lengths) {
      CHECK(same_bits(run(model, std::span(tokens).subspan(first, length)), batch.slice(first, length)));
      first += length;
    }
  }

  Session session{model};
  CHECK(session.context() == 300);
  CHECK_REFUSED(ContextFullError, "position table has 300 rows, too few for a sequence of 442",
                session.forward(tokens));
  CHECK_REFUSED(MismatchError, "add up to 442, but the input has 2", session.forward({1, 2}, {.lengths = lengths}));
  CHECK_REFUSED(InputError, "one of the lengths is 0",
                session.forward({1}, {.lengths = std::array<std::size_t, 2>{1, 0}}));
  CHECK_REFUSED(InputError, "token type 0 is out of range", session.forward({1}, {.token_types = std::array{0}}));
  CHECK_REFUSED(InputError, "cannot be endless", Session(model, {.context = endless}));
}

TEST_CASE("an encoder-decoder is its encoder, and then its decoder with that source") {
  const auto model = drawn<Translator>();
  Reader reader;
  reader.embedding = model.decoder.embedding;
  reader.layers = model.encoder.layers;
  Session apart{model.decoder};
  apart.set_source(run(reader, counting(33, 3)));

  RoutingTrace trace;
  Session whole(model, {.masked_experts = {{1, 3}}, .observer = &trace});
  whole.set_source(counting(5, 1));
  whole.forward({9});
  CHECK(trace.layers() == std::vector<std::size_t>{0, 1, 2, 3});
  CHECK(xt::amax(trace.experts(1))() < 3);
  CHECK_REFUSED(InputError, "expert 3 of layer 2 is masked, but it has only 3",
                Session(model, {.masked_experts = {{2, 3}}}));

  Session session(model, {.context = 400});
  session.set_source(counting(90, 1));
  session.forward({1, 2});
  session.set_source(counting(33, 3));
  CHECK(same_bits(session.forward_all(counting(8, 5)), apart.forward_all(counting(8, 5))));
  CHECK_REFUSED(ContextFullError, "position table has 300", session.set_source(counting(301, 1)));
  CHECK_REFUSED(ContextFullError, "too few for a sequence of 301", session.forward(counting(293, 1)));
  CHECK_REFUSED(InputError, "token id 40", session.set_source({40}));
  CHECK_REFUSED(InputError, "lengths are for an encoder",
                session.forward({1}, {.lengths = std::array<std::size_t, 1>{1}}));
  CHECK(session.position() == 8);
}

TEST_CASE("an encoder-decoder of rows needs no tokens, but needs cross-attention") {
  const auto deaf = drawn<EncoderDecoder<Linear<5, 16>, Linear<16, 16>>>();
  CHECK_REFUSED(MismatchError, "has no cross-attention", Session(deaf));
  using Front = Stack<Linear<5, 16>, SinusoidalPositions<16>, SelfBlock>;
  const auto model = drawn<EncoderDecoder<Front, Repeat<2, CrossBlock>>>();
  Session whole{model};
  whole.set_source(rows_of<5>(20, 1));
  Session apart{model.decoder};
  apart.set_source(run(model.encoder, rows_of<5>(20, 1)));
  CHECK(same_bits(whole.forward(rows_of<16>(4, 2)), apart.forward(rows_of<16>(4, 2))));
}

TEST_CASE("sinusoidal positions follow the paper, in both orders of the channels") {
  SinusoidalPositions<10> layer;
  const auto rows = rows_of<10>(700, 1);
  for (const bool adjacent : {true, false}) {
    layer.adjacent_pairs = adjacent;
    Doubles expected = doubles(rows);
    for (std::size_t at = 0; at < expected.size(); ++at) {
      const std::size_t position = at / 10;
      const std::size_t pair = adjacent ? at % 10 / 2 : at % 5;
      const double angle = static_cast<double>(position) * std::pow(10000, -static_cast<double>(pair) / 5);
      const bool sine = adjacent ? at % 2 == 0 : at % 10 < 5;
      expected[at] += sine ? std::sin(angle) : std::cos(angle);
    }
    CHECK(error_of(Session(layer, {.chunk = 64}).forward(rows), expected) < f32_error);
  }
}

TEST_CASE("memory is linear in the context in every role, and latent attention keeps one short row a position") {
  const auto bytes = [](const auto& model, std::size_t context) {
    return memory_needed(model, {.context = context, .threads = 2}).total();
  };
  const Repeat<2, SelfBlock> encoder;
  const Repeat<2, CrossBlock> decoder;
  CHECK(bytes(encoder, 32768) < 100'000'000);
  CHECK(bytes(encoder, 65536) <= 2 * bytes(encoder, 32768));
  CHECK(bytes(decoder, 65536) <= 2 * bytes(decoder, 32768));

  const LatentAttention<16, LatentHeads{.query = 8, .width = 32, .rotary_width = 4, .value_width = 32, .kv_rank = 12}>
      latent;
  CHECK(memory_needed(latent, {.context = 1024}).cache == sizeof(float) * 1024 * (12 + 4));
}

TEST_CASE("settings of positions that give no angles or buckets are refused") {
  auto partial = drawn<Attention<16, grouped>>();
  partial.positions.fraction = 0.5;
  CHECK_REFUSED(InputError, "whole pairs of a head's 6 channels", run(partial, rows_of<16>(1, 1)));
  partial.positions = {.yarn = true};
  CHECK_REFUSED(InputError, "YaRN needs", run(partial, rows_of<16>(1, 1)));
  auto relative = drawn<Attention<16, grouped, Causal, RelativeBias<4>>>();
  relative.positions.max_distance = 16;
  CHECK_REFUSED(InputError, "too short for 32 buckets", run(relative, rows_of<16>(1, 1)));
}
