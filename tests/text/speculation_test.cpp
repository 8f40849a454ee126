// Generation with drafts against generation without them.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>
#include <sstream>
#include <stdexcept>

#include "support/chat.hpp"
#include "support/dice.hpp"
#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

using Tokens = std::vector<Token>;

/// Adds a fading sum of the sequence's earlier rows or, with `WholeCalls`, the call's last row.
template <bool WholeCalls>
struct Echo {
  static constexpr std::size_t input_width = 16;
  static constexpr std::size_t output_width = 16;
  static constexpr Traits<Echo> traits{.whole_calls = WholeCalls};

  struct State {
    Tensor<float, 16> past;
  };

  void forward(Input<16> x, Output<16> y, Pass pass) const {
    for (auto [rows, state] : pass.sequences(*this)) {
      for (std::size_t at = 16 * rows.first; at < 16 * (rows.first + rows.count); ++at) {
        float& past = state.past.data()[at % 16];
        y.data()[at] = x.data()[at] + (WholeCalls ? x.data()[x.size() - 16 + at % 16] : past);
        past = 0.9F * past - x.data()[at];
      }
    }
  }
};

template <bool WholeCalls>
AnyModel echoing_model(bool gives_nan = false) {
  Attention<16, Heads{.query = 2, .kv = 1, .width = 8}> attention;
  attention.mask.window = 5;
  Decoder<Embedding<50, 16>, Repeat<dynamic, AnyLayer>, RMSNorm<16>> model;
  model.layers = {3, Echo<WholeCalls>()};
  *std::next(model.layers.begin()) = attention;
  seed(model, 1);
  Tensor<float, 16> nans;
  nans.fill(NAN);
  if (gives_nan) set_parameter(model, "norm.weight", nans);
  return AnyModel(std::move(model));
}

/// Knows the sequence that is to come, and errs once in so many tokens.
Drafter oracle(const Tokens& future, Dice& dice, std::size_t error_spacing) {
  return [future, &dice, error_spacing](const DraftContext& context) -> std::optional<Draft> {
    if (context.tokens.size() >= future.size() || dice.below(error_spacing) == 0)
      return Draft{static_cast<Token>(dice.below(context.vocabulary))};
    return Draft{future[context.tokens.size()], 0.9};
  };
}

Tokens tokens_in(const Session<AnyModel>& session) { return {session.tokens().begin(), session.tokens().end()}; }

void log_floats(std::ostream& log, std::span<const float> values) {
  log << ' ' << std::hash<std::string_view>()({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

void log_next_logits(std::ostream& log, Session<AnyModel>& session) {
  if (session.position() == session.context()) session.rewind(1);
  const auto logits = session.forward({7});
  log_floats(log, {logits.data(), logits.size()});
  session.rewind(1);
}

struct Outcome {
  std::string log;  // all that a caller can see
  Tokens sequence;
  Generation answer;
};

/// The seed chooses the options, and what the callback does at which token.
Outcome run_trial(const AnyModel& model, std::uint64_t seed, const Drafter& drafter,
                  std::optional<std::size_t> length) {
  Dice dice(seed);
  Session session{model,
                  {.context = dice.pick(std::array<std::size_t, 3>{17, 400, 400}),
                   .chunk = dice.pick(std::array<std::size_t, 3>{3, 16, 512}),
                   .threads = 1,
                   .cache = dice.pick(std::array{Format::f32, Format::f16})}};
  Tokens prompt(session.context() == 17 ? 6 : 50);
  for (Token& token : prompt) token = static_cast<Token>(dice.below(6));

  std::ostringstream log;
  std::stop_source source;
  const auto filter = [&](std::span<float> logits, std::span<const Token> generated) {
    log_floats(log, logits);
    logits[generated.size()] = minus_infinity;
  };
  const Sampling sampling{.temperature = dice.pick(std::array{0.0, 0.3, 2.0}),
                          .top_p = dice.pick(std::array{1.0, 0.8}),
                          .repetition_penalty = dice.pick(std::array{1.0, 1.3}),
                          .seed = seed};
  const GenerateOptions options{.max_tokens = 12 + dice.below(16),
                                .sampling = sampling,
                                .end_tokens = Tokens{static_cast<Token>(dice.below(50))},
                                .filter = filter,
                                .log_probabilities = 1,
                                .stop = source.get_token(),
                                .drafter = drafter,
                                .draft_length = length};
  const std::size_t moment = 4 + dice.below(6);
  std::size_t calls = 0;
  const auto on_token = [&](Token token) {
    log << '\n' << token << ' ' << session.position() << ' ' << session.tokens().back();
    const std::uint64_t deed = ++calls == moment ? seed % 6 : 0;
    if (deed == 1) source.request_stop();
    if (deed == 2) throw InputError("the callback gives up");
    if (deed == 3) log_next_logits(log, session);
    if (deed == 4) {
      Session fork = session.fork();
      log_next_logits(log, fork);
    }
    return deed != 5;
  };

  Outcome outcome;
  try {
    outcome.answer = generate(session, prompt, options, on_token);
  } catch (const Error& error) {
    log << error.what();
  }
  log << name_of(outcome.answer.finish);
  for (const TokenScores& scores : outcome.answer.log_probabilities)
    log_floats(log << ' ' << scores.chosen.token, std::array{scores.chosen.log_probability});
  outcome.sequence = tokens_in(session);
  log_next_logits(log, session);
  outcome.log = log.str();
  return outcome;
}

struct RowCounter : Observer {
  std::size_t rows = 0;

  void on_input(std::size_t layer, View<float, dynamic, dynamic> input) override {
    if (layer == 0) rows += input.shape()[0];
  }
};

const Drafter always_one = [](const DraftContext& /*context*/) { return Draft{1, 1}; };

}  // namespace

TEST_CASE("drafts change nothing that a caller can see, however the answer ends") {
  Dice dice(1);
  std::uint64_t seed = 0;
  for (const AnyModel& model : {load_tiny(checkpoint("granitemoe"), {.weights = Format::q8}),
                                load_family(family("gpt_oss")), load_family(family("t5")), echoing_model<false>()}) {
    std::size_t drafted = 0;
    std::size_t accepted = 0;
    for (int trial = 0; trial < 6; ++trial) {
      CAPTURE(seed);
      const Outcome plain = run_trial(model, seed, nullptr, {});
      const auto check = [&](const Drafter& drafter, std::optional<std::size_t> length) {
        const Outcome outcome = run_trial(model, seed, drafter, length);
        CHECK(outcome.log == plain.log);
        CHECK(outcome.sequence == plain.sequence);
        return outcome.answer;
      };
      const Generation answer = check(oracle(plain.sequence, dice, 6), 2 + dice.below(30));
      drafted += answer.drafted_tokens;
      accepted += answer.accepted_tokens;
      check(dice.below(2) == 0 ? lookup_drafter : oracle(plain.sequence, dice, 20), {});
      ++seed;
    }
    CHECK(accepted >= 10);
    CHECK(drafted >= accepted + 10);
  }
}

TEST_CASE("rejected drafts leave a window that has moved on, and recurrent state, as they were") {
  const AnyModel model = echoing_model<false>();
  GenerateOptions options{.max_tokens = 150, .sampling = {.temperature = 1, .seed = 1}, .drafter = nullptr};
  const auto run = [&] {
    Session session{model, {.chunk = 32, .threads = 1}};
    const Generation answer = generate(session, Tokens(250, 3), options);
    CHECK((answer.accepted_tokens > 100) == static_cast<bool>(options.drafter));
    std::ostringstream log;
    const Tokens sequence = tokens_in(session);
    for (const unsigned back : {0U, 40U}) {
      session.rewind(back);
      log_next_logits(log, session);
    }
    return std::pair(sequence, log.str());
  };
  const auto plain = run();
  Dice dice(2);
  options.drafter = oracle(plain.first, dice, 15);
  options.draft_length = 31;
  CHECK((run() == plain));
}

TEST_CASE("drafts change no reply, with a stop string or a schema") {
  const AnyModel model = load_tiny(checkpoint("llama"));
  const Tokenizer tokenizer(tokenizer_file("byte_level"));
  const Tokens ends{0};
  GenerateOptions schema{.max_tokens = 20, .sampling = {.temperature = 2, .seed = 3}, .end_tokens = ends};
  schema.filter = json_schema_filter(R"({"enum": [["a fox", true], ["the quick fox", null]]})", tokenizer, ends);
  GenerateOptions stopping = schema;
  stopping.stop_strings = {"x\""};
  for (GenerateOptions options : {schema, stopping}) {
    Tokens sequence;
    const auto talk = [&](const Drafter& drafter) {
      Session session{model, {.threads = 1}};
      Chat chat{session, tokenizer, template_of("{% for m in messages %}{{ m.content }}{% endfor %}")};
      options.drafter = drafter;
      options.draft_length = 8;
      std::string log;
      for (const char* question : {"a", "b"}) {
        const Reply reply = chat.say(question, options, [&](std::string_view text, ReplyPart /*part*/) {
          log += detail::concat(text, "|");
          return true;
        });
        log += detail::concat(reply.text, name_of(reply.finish), reply.reused_tokens);
        CHECK((reply.finish == Finish::stop_string) == !options.stop_strings.empty());
        if (sequence.empty()) sequence = tokens_in(session);
        if (drafter && chat.messages.size() == 2) CHECK(reply.accepted_tokens > 0);
      }
      return log;
    };
    const std::string plain = talk(nullptr);
    Dice dice(3);
    CHECK(talk(oracle(sequence, dice, 8)) == plain);
  }
}

TEST_CASE("nothing is drafted where rejected rows would leave a trace") {
  const auto drafted = [](const AnyModel& model, SessionOptions options) {
    options.threads = 1;
    Session session{model, options};
    return generate(session, {1, 2}, {.max_tokens = 5, .drafter = always_one, .draft_length = 2}).drafted_tokens;
  };
  const AnyModel model = echoing_model<false>();
  CHECK(drafted(model, {}) > 0);
  CHECK(drafted(model, {.context = endless}) == 0);
  CHECK(drafted(echoing_model<true>(), {.context = 16}) == 0);
  RowCounter counter;
  CHECK(drafted(model, {.observer = &counter}) == 0);
  CHECK(counter.rows == 2 + 5);
}

TEST_CASE("a drafter's faults are named, and the session keeps the tokens that the callback has had") {
  const AnyModel model = echoing_model<false>();
  Session session{model, {.threads = 1}};
  const auto attempt = [&](const Drafter& drafter, std::size_t length = 1) {
    session.reset();
    return generate(session, {1, 2}, {.max_tokens = 5, .drafter = drafter, .draft_length = length});
  };
  const auto giving = [](Draft draft) { return [draft](const DraftContext& /*context*/) { return draft; }; };
  CHECK_REFUSED(InputError, "the token 50, but the vocabulary has 50", attempt(giving({50})));
  CHECK(session.position() == 3);
  CHECK_REFUSED(InputError, "the token -1", attempt(giving({-1})));
  CHECK_REFUSED(InputError, "confidence", attempt(giving({1, NAN})));
  CHECK_REFUSED(InputError, "draft_length must be at most 31", attempt(always_one, 32));
  CHECK(session.position() == 0);
  const auto meddling = [&](const DraftContext& /*context*/) {
    session.forward({1});
    return Draft{1};
  };
  CHECK_REFUSED(InputError, "has changed the session", attempt(meddling));
  CHECK(attempt(always_one).tokens == attempt(nullptr).tokens);
}

TEST_CASE("lookup follows the longest match, and of equal ones the last") {
  Sampler sampler;
  const auto guess = [&](const Tokens& tokens, const Tokens& source = {}) {
    return lookup_drafter({tokens, source, 10, sampler}).value_or(Draft{-1});
  };
  CHECK(guess({}).token == -1);
  CHECK(guess({1, 2, 3}).token == -1);
  CHECK(guess({1, 1}).token == 1);
  CHECK(guess({1, 2, 1, 3, 1}).token == 3);
  CHECK(guess({5, 1, 2, 1, 3, 5, 1}).token == 2);
  CHECK(guess({0, 2, 7, 1, 2}, {1, 2, 9}).token == 9);
  CHECK(guess({5, 1, 2, 5, 1}).confidence > guess({1, 2, 1}).confidence);
}

TEST_CASE("a model that drafts for itself is always right, also when sampling") {
  const Tokenizer tokenizer(tokenizer_file("byte_level"));
  for (const AnyModel& model : {load_tiny(checkpoint("mixtral")), load_family(family("t5"))}) {
    Session session{model, {.threads = 1}};
    const Drafter twin = model_drafter(session.fork(), tokenizer, tokenizer);
    for (const Tokens& prompt : {Tokens{4, 9, 2}, Tokens{4, 8}}) {
      session.reset();
      const Generation answer = generate(session, prompt,
                                         {.max_tokens = 8,
                                          .sampling = {.temperature = 2, .repetition_penalty = 1.2},
                                          .end_tokens = Tokens(),
                                          .drafter = twin,
                                          .draft_length = 3});
      CHECK(answer.drafted_tokens == 6);
      CHECK(answer.accepted_tokens == 6);
    }
  }
}

TEST_CASE("a draft model may differ in its padding and its context, but not in its vocabulary") {
  const Tokenizer tokenizer(tokenizer_file("byte_level"));
  const AnyModel large = load_tiny(checkpoint("llama"));
  const AnyModel small = echoing_model<false>();
  const auto drafter_of = [&](const AnyModel& model, const Tokenizer& own) {
    return model_drafter(Session{model, {.context = 7, .threads = 1}}, own, tokenizer);
  };
  const auto answer = [](const AnyModel& model, const Drafter& drafter) {
    Session session{model, {.threads = 1}};
    return generate(session, {1, 2}, {.max_tokens = 10, .end_tokens = Tokens(), .drafter = drafter, .draft_length = 2})
        .tokens;
  };
  CHECK(answer(large, drafter_of(small, tokenizer)) == answer(large, nullptr));
  CHECK(answer(small, drafter_of(large, tokenizer)) == answer(small, nullptr));
  const AnyModel broken = echoing_model<false>(true);
  CHECK(answer(large, drafter_of(broken, tokenizer)) == answer(large, nullptr));
  CHECK_REFUSED(MismatchError, "another vocabulary: its token", drafter_of(small, Tokenizer(tokenizer_file("llama2"))));
  CHECK_REFUSED(InputError, "is an encoder", drafter_of(load_family(family("bert")), tokenizer));
  const AnyModel t5 = load_family(family("t5"));
  CHECK_REFUSED(MismatchError, "is an encoder-decoder", answer(small, drafter_of(t5, tokenizer)));
}
