// Sampling against its probabilities, and generation against transformers.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>
#include <numeric>

#include "support/chat.hpp"
#include "support/dice.hpp"
#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// Draws from tokens of the probabilities 0.1, 0.4, 0.2, 0.3 and 0, and expects these weights.
void check_shares(const Sampling& sampling, Doubles expected) {
  constexpr int draws = 10000;
  const std::vector logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F), -INFINITY};
  Sampler sampler(sampling);
  Doubles counts(5);
  for (std::uint64_t draw = 0; draw < draws; ++draw)
    ++counts.at(static_cast<std::size_t>(sampler.sample(logits, {}, draw)));
  const double total = std::accumulate(expected.begin(), expected.end(), 0.0);
  for (std::size_t token = 0; token < 5; ++token) {
    const double p = expected[token] / total;
    CHECK(std::abs(counts[token] - draws * p) <= 4 * std::sqrt(draws * p * (1 - p)));  // four standard deviations
  }
}

std::vector<Token> prompt_of(const std::string& name) {
  std::vector<Token> prompt = reference_tokens(name);
  prompt.resize(8);
  return prompt;
}

const std::vector<Token> no_ends;

}  // namespace

TEST_CASE("each step of sampling gives its distribution") {
  check_shares({}, {0, 1, 0, 0, 0});
  check_shares({.temperature = 1}, {1, 4, 2, 3, 0});
  check_shares({.temperature = 0.5}, {1, 16, 4, 9, 0});
  check_shares({.temperature = 1e-300}, {0, 1, 0, 0, 0});
  check_shares({.temperature = 1, .top_k = 3}, {0, 4, 2, 3, 0});
  check_shares({.temperature = 1, .top_p = 0.69}, {0, 4, 0, 3, 0});
  check_shares({.temperature = 1, .top_p = 0.71}, {0, 4, 2, 3, 0});
  check_shares({.temperature = 1, .min_p = 0.51}, {0, 4, 0, 3, 0});
  check_shares({.temperature = 1, .top_k = 2, .top_p = 0.55}, {0, 1, 0, 0, 0});  // top-p sees 4/7 and 3/7
}

TEST_CASE("top-p keeps a token of a flat distribution, however small it is") {
  for (std::size_t size = 1; size < 200; ++size) {
    CHECK(Sampler({.temperature = 1, .top_p = 1e-30}).sample(std::vector<float>(size), {}, size) == 0);
  }
}

TEST_CASE("in a large vocabulary, a draw lands where sorting in f64 puts it") {
  Dice dice(1);
  const std::vector<std::function<float()>> shapes{
      [] { return 3.0F; },
      [&] { return static_cast<float>(dice.below(3)); },
      [&] { return static_cast<float>(dice.below(4000)) * 0x1p-22F; },
      [&] { return static_cast<float>(dice.below(100'000)) * -1e-4F; },
      [&] { return static_cast<float>(dice.below(1000)) * (dice.below(500) == 0 ? 0.06F : 1e-3F); },
      [&] { return dice.below(200) == 0 ? static_cast<float>(dice.below(100)) / 30 : -INFINITY; }};
  for (const auto& shape : shapes) {
    std::vector<float> logits(4200 + dice.below(100));
    for (float& logit : logits) logit = shape();
    std::vector<std::size_t> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order,
                      [&](std::size_t a, std::size_t b) { return std::pair(logits[a], b) > std::pair(logits[b], a); });
    for (const Sampling& sampling : {Sampling{.temperature = 0.7, .top_p = 0.9123, .seed = 1},
                                     {.temperature = 3, .top_p = 0.9871, .min_p = 0.6, .seed = 2},
                                     {.temperature = 1, .top_k = 20, .top_p = 0.912, .seed = 3},
                                     {.temperature = 1e-300, .top_p = 0.5123, .seed = 4},
                                     {.temperature = 1, .top_p = 1e-30, .seed = 5}}) {
      Doubles sums{0};
      std::size_t kept = 0;
      for (const std::size_t token : std::span(order).first(sampling.top_k != 0 ? 20 : order.size())) {
        const double weight = std::exp((double{logits[token]} - logits[order[0]]) / sampling.temperature);
        sums.push_back(sums.back() + weight);
        kept += weight >= sampling.min_p ? 1 : 0;
      }
      while (sums[kept - 1] >= sampling.top_p * sums.back()) --kept;
      Sampler sampler(sampling);
      for (std::uint64_t draw = 0; draw < 20; ++draw) {
        const auto token = static_cast<std::size_t>(sampler.sample(logits, {}, draw));
        const auto rank = static_cast<std::size_t>(std::ranges::find(order, token) - order.begin());
        const double mass = static_cast<double>(detail::random_bits(sampling.seed, draw)) * 0x1p-64 * sums[kept];
        const double slack = 4e-6 * mass;  // twice the error of a bucket's mass
        REQUIRE(rank < kept);
        CHECK((sums[rank] - slack <= mass && mass < sums[rank + 1] + slack));
      }
    }
  }
}

TEST_CASE("the repetition penalty counts a token once, on either side of zero") {
  Sampler sampler({.repetition_penalty = 2});
  CHECK(sampler.sample(std::vector{4.0F, 2.1F}, std::vector{0}, 0) == 1);
  CHECK(sampler.sample(std::vector{4.0F, 1.9F}, std::vector{0, 0}, 0) == 0);
  CHECK(sampler.sample(std::vector{-1.0F, -1.9F}, std::vector{0}, 0) == 1);
}

TEST_CASE("impossible settings and logits are refused") {
  CHECK_REFUSED(InputError, "temperature", Sampler({.temperature = -1}));
  CHECK_REFUSED(InputError, "top_p", Sampler({.top_p = 0}));
  CHECK_REFUSED(InputError, "min_p", Sampler({.min_p = NAN}));
  CHECK_REFUSED(InputError, "penalty", Sampler({.repetition_penalty = 0}));
  CHECK_REFUSED(InputError, "token 1 is nan", Sampler().sample(std::vector{1.0F, NAN}, {}, 0));
  for (const float fault : {NAN, -NAN, INFINITY}) {
    std::vector<float> logits(200);
    logits[150] = fault;
    CHECK_REFUSED(InputError, "token 150 is", Sampler().sample(logits, {}, 0));
  }
  CHECK_REFUSED(InputError, "no token", Sampler().sample(std::vector{-INFINITY}, {}, 0));
}

TEST_CASE("generation_config.json recommends sampling as transformers reads it") {
  const auto from = [](const char* text) { return recommended_sampling({"", {}, "", text}); };
  CHECK(from(R"({"temperature": 0.6})").temperature == 0);
  const Sampling sampling = from(R"({"do_sample": true, "temperature": 0.6, "top_p": 0.9})");
  CHECK(Doubles{sampling.temperature, sampling.top_p, static_cast<double>(sampling.top_k)} == Doubles{0.6, 0.9, 50});
  CHECK(from(R"({"do_sample": true, "top_p": 0, "min_length": 1})").temperature == 0);
  CHECK(from(R"({"typical_p": 0.5})").temperature == 0);
  CHECK_REFUSED(UnsupportedError, "typical_p", from(R"({"do_sample": true, "typical_p": 0.5})"));
  CHECK_REFUSED(UnsupportedError, "guidance_scale", from(R"({"guidance_scale": 2})"));
  CHECK_REFUSED(UnsupportedError, "num_beams is 4", from(R"({"num_beams": 4})"));
}

TEST_CASE("greedy generation gives transformers' tokens") {
  for (const char* name : {"llama", "llama_tied", "mixtral", "granitemoe"}) {
    const AnyModel model = load_tiny(checkpoint(name), as_f32());
    Session session{model, {.context = 24}};
    const Generation result = generate(session, prompt_of(name), {.max_tokens = 16, .end_tokens = no_ends});
    CHECK(result.tokens == reference_tokens(name, "greedy"));
    CHECK(result.finish == Finish::max_tokens);
    CHECK(std::ranges::equal(session.tokens().last(16), result.tokens));
  }
}

TEST_CASE("generation ends at any end token, at the callback's word, at a full context and when cancelled") {
  AnyModel model = load_tiny(checkpoint("mixtral"));
  const std::vector<Token> greedy = reference_tokens("mixtral", "greedy");
  REQUIRE(std::ranges::count(std::span(greedy).first(3), greedy[3]) == 0);
  model.info.end_tokens = {999, greedy[3]};
  Session session{model, {.context = 14}};
  std::vector<Token> given;
  std::size_t limit = 100;
  const auto attempt = [&](const GenerateOptions& options) {
    given.clear();
    session.reset();
    return generate(session, prompt_of("mixtral"), options, [&](Token token) {
      given.push_back(token);
      return given.size() < limit;
    });
  };
  CHECK(attempt({}).finish == Finish::end_token);
  CHECK(std::ranges::equal(given, std::span(greedy).first(3)));
  CHECK(session.tokens().back() == greedy[3]);

  CHECK(attempt({.end_tokens = no_ends}).finish == Finish::context_full);
  CHECK(std::ranges::equal(given, session.tokens().last(6)));

  std::stop_source source;
  CHECK_THROWS_AS(
      attempt({.progress = [&](std::size_t, std::size_t) { source.request_stop(); }, .stop = source.get_token()}),
      Cancelled);

  limit = 2;
  CHECK(attempt({}).finish == Finish::callback);
  CHECK(session.position() == 10);
}

TEST_CASE("a seed gives the same tokens, in one call or in two") {
  const AnyModel model = load_tiny(checkpoint("granitemoe"));
  Session session{model};
  const auto sampled = [&](const std::vector<Token>& prompt, std::size_t count, std::uint64_t seed) {
    const Sampling sampling{.temperature = 2, .repetition_penalty = 1.5, .seed = seed};
    return generate(session, prompt, {.max_tokens = count, .sampling = sampling, .end_tokens = no_ends}).tokens;
  };
  const std::vector<Token> whole = sampled({1, 2}, 20, 7);
  session.rewind(11);
  CHECK(std::ranges::equal(sampled({whole[9]}, 10, 7), std::span(whole).last(10)));
  session.reset();
  CHECK(sampled({1, 2}, 20, 8) != whole);
}

TEST_CASE("streamed text is whole characters that add up to the decoded tokens") {
  const AnyModel model = load_tiny(checkpoint("llama"));
  const Tokenizer tokenizer(tokenizer_file("byte_level"));
  Session session{model};
  CHECK_REFUSED(InputError, "the prompt is empty", generate(session, tokenizer, ""));
  CHECK_REFUSED(InputError, "UTF-8", generate(session, tokenizer, "a\xff"));
  std::string streamed;
  const Generation result = generate(session, tokenizer, "今天天气真好", {.max_tokens = 60, .end_tokens = no_ends},
                                     [&](std::string_view piece) {
                                       CHECK(!tokenizer.encode(piece, {.add_special_tokens = false}).empty());
                                       streamed += piece;
                                       return true;
                                     });
  CHECK(streamed == tokenizer.decode(result.tokens));
  CHECK(result.text == streamed);
  CHECK(session.position() == tokenizer.encode("今天天气真好").size() + 60);
}

TEST_CASE("a stop string ends the text wherever the tokens are cut, and none of it is streamed") {
  const AnyModel model = load_tiny(checkpoint("llama"));
  const Tokenizer tokenizer(tokenizer_file("byte_level"));
  const std::string whole = "the fox, 今天天气 aaab the";
  const std::vector<Token> script = tokenizer.encode(whole, {.add_special_tokens = false});
  const auto dictate = [&](std::span<float> logits, std::span<const Token> generated) {
    logits[static_cast<std::size_t>(script[generated.size()])] = 1000;
  };
  Session session{model, {.threads = 1}};
  const auto text_before = [&](const std::vector<std::string>& stops) {
    std::string streamed;
    const Generation result =
        generate(session, tokenizer, "a", {.max_tokens = script.size(), .stop_strings = stops, .filter = dictate},
                 [&](std::string_view piece) {
                   streamed += piece;
                   return true;
                 });
    CHECK(streamed == result.text);
    CHECK(result.finish == (streamed == whole ? Finish::max_tokens : Finish::stop_string));
    return streamed;
  };
  for (const char* stop : {"t", "he", "e f", "x, 今", "天气", "aab", "b the", "the end", "absent"})
    CHECK(text_before({stop}) == whole.substr(0, whole.find(stop)));
  CHECK(text_before({"the fox", "h"}) == "t");
  CHECK(text_before({"x", "fox"}) == "the ");
  CHECK_REFUSED(InputError, "a stop string is empty", text_before({""}));
  CHECK_REFUSED(InputError, "a stop string is not valid UTF-8", text_before({"\xE4"}));
  CHECK_REFUSED(InputError, "need a tokenizer", generate(session, {1}, {.stop_strings = {"a"}}));
}

TEST_CASE("log-probabilities are those of transformers' logits, whatever the filter and the sampling") {
  const AnyModel model = load_tiny(checkpoint("mixtral"), as_f32());
  const std::vector<Token> ids = reference_tokens("mixtral");
  const auto reference = reference_logits("mixtral");
  const auto dictate = [&](std::span<float> logits, std::span<const Token> generated) {
    std::ranges::fill(logits, -INFINITY);
    logits[static_cast<std::size_t>(ids[generated.size() + 1])] = 0;
  };
  Session session{model};
  GenerateOptions options{.max_tokens = 8, .sampling = {.temperature = 3}, .end_tokens = no_ends, .filter = dictate};
  CHECK(generate(session, {ids[0]}, options).log_probabilities.empty());
  session.reset();
  options.log_probabilities = 3;
  const Generation result = generate(session, {ids[0]}, options);
  REQUIRE(result.log_probabilities.size() == 8);
  for (std::size_t row = 0; row < 8; ++row) {
    Doubles logits(reference.data() + row * 331, reference.data() + (row + 1) * 331);
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit);
    const auto check = [&](const ScoredToken& found, double logit) {  // to the precision of f32 logits
      CHECK(logits[static_cast<std::size_t>(found.token)] == logit);
      CHECK(std::abs(found.log_probability - (logit - std::log(sum))) < 1e-4);
    };
    check(result.log_probabilities[row].chosen, logits[static_cast<std::size_t>(ids[row + 1])]);
    Doubles falling = logits;
    std::ranges::sort(falling, std::greater());
    REQUIRE(result.log_probabilities[row].likeliest.size() == 3);
    for (std::size_t rank = 0; rank < 3; ++rank) check(result.log_probabilities[row].likeliest[rank], falling[rank]);
  }
  CHECK(generate(session, {1}, {.max_tokens = 1, .log_probabilities = 999}).log_probabilities.at(0).likeliest.size() ==
        331);
}

TEST_CASE("many prompts get the answers that each gets alone") {
  const Tokenizer tokenizer(std::filesystem::path(GATEFOLD_FIXTURES) / "tokenizers/byte_level");
  const std::vector<std::string> prompts{"a fox", "the quick brown fox jumps", "1", "今天", "said"};
  const AnyModel model = load_tiny(checkpoint("granitemoe"));
  Batch batch{model, {.session = {.context = 60, .chunk = 7}}};
  const GenerateOptions options{.max_tokens = 30,
                                .sampling = {.temperature = 2, .repetition_penalty = 1.2, .seed = 4},
                                .end_tokens = {{40, 41, 42, 43, 44, 45, 46}},
                                .stop_strings = {"e"}};
  std::vector<std::size_t> told;
  const auto tell = [&](std::size_t index, const Generation&) { told.push_back(index); };
  const auto adjust = [](std::size_t index, GenerateOptions& own) {
    own.sampling.seed += index;
    if (index == 1) own.max_tokens = 1;
  };
  const auto answers =
      generate_many(batch, tokenizer, prompts, options, {.at_once = 3, .on_answer = tell, .adjust = adjust});
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    Session session{model};
    GenerateOptions own = options;
    adjust(index, own);
    const Generation alone = generate(session, tokenizer, prompts[index], own);
    CHECK(answers.at(index).tokens == alone.tokens);
    CHECK(answers.at(index).text == alone.text);
    CHECK(answers.at(index).finish == alone.finish);
  }
  CHECK(told.size() == 5);
  CHECK(!std::ranges::is_sorted(told));
  CHECK(
      throws<InputError>([&] { generate_many(batch, tokenizer, std::vector<std::string>{"a", std::string(200, '!')}); },
                         "prompts[1] has"));
  CHECK(throws<InputError>([&] { generate_many(batch, tokenizer, std::vector<std::string>{"a", ""}, options); },
                           "prompts[1] is empty"));

  const AnyModel t5 = load_family(family("t5"));
  Batch sources{t5};
  const std::vector<std::vector<Token>> tokens{{5, 9, 1}, {7, 1}, {3, 3, 8, 1}};
  const auto replies = generate_many(sources, tokens, {.max_tokens = 6}, {.at_once = 2});
  CHECK_REFUSED(InputError, "need a tokenizer", generate_many(sources, tokens, {.stop_strings = {"a"}}));
  for (Session session{t5}; const Generation& reply : replies) {
    CHECK(reply.tokens ==
          generate(session, tokens.at(static_cast<std::size_t>(&reply - replies.data())), {.max_tokens = 6}).tokens);
  }
}
