// Snapshots: a rewind to one replays nothing before it, and a chat places them so that a rewritten turn is cheap.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "support/chat.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// Counts the rows that go through the model.
struct RowCounter {
  static constexpr std::size_t input_width = 8;
  static constexpr std::size_t output_width = 8;
  static inline std::size_t rows = 0;

  static void forward(Input<8> x, Output<8> y, Pass pass) {
    rows += x.shape()[0];
    Identity<8>::forward(x, y, pass);
  }
};

using Windowed = Attention<8, Heads{1, 1, 8}>;
using Model = Decoder<Embedding<331, 8>, Stack<RowCounter, AnyLayer, AnyLayer>, RMSNorm<8>>;

/// A model with a recurrent state, one with a window, and one with both.
void for_each_model(FunctionRef<void(const Model&)> body) {
  Windowed windowed;
  windowed.mask.window = 70;
  const AnyLayer recurrent = GatedShortConv<8>();
  for (const auto& [first, second] :
       {std::pair<AnyLayer, AnyLayer>{recurrent, Windowed()}, {windowed, windowed}, {recurrent, windowed}}) {
    Model model;
    model.layers.get<1>() = first;
    model.layers.get<2>() = second;
    seed(model, 2);
    body(model);
  }
}

}  // namespace

TEST_CASE("a rewind replays from the latest snapshot before it, also in a fork") {
  std::vector<Token> ids(900);
  for (std::size_t at = 0; at < ids.size(); ++at) ids[at] = static_cast<Token>(detail::random_bits(1, at) % 331);
  for_each_model([&](const Model& model) {
    const auto whole = Session(model).forward_all(ids);
    Session session(model, {.chunk = 16});
    session.snapshot_at(100, 0);
    session.snapshot_at(301, 2);
    session.forward(std::span(ids).first(5));
    session.rewind(2);  // keeps both plans
    session.forward(std::span(ids).subspan(3));
    const auto rows_to_resume = [&](Session<Model>& own, std::size_t position) {
      own.rewind(own.position() - position);
      RowCounter::rows = 0;
      CHECK(same_bits(own.forward_all(std::span(ids).subspan(position)), whole.slice(position, 900 - position)));
      return RowCounter::rows - (900 - position);
    };
    Session<Model> fork = session.fork();
    CHECK(rows_to_resume(session, 310) == 9);
    CHECK(rows_to_resume(session, 301) == 0);
    CHECK(rows_to_resume(session, 300) == 200);
    CHECK(rows_to_resume(session, 310) == 210);  // going back before a snapshot has dropped it
    CHECK(rows_to_resume(fork, 310) == 9);
    CHECK(rows_to_resume(fork, 99) == 99);
    Batch batch{model, {.session = {.chunk = 16}}};
    Session<Model> batched = batch.session();
    batched.snapshot_at(100);
    batch.forward({{batched, ids}});
    CHECK(rows_to_resume(batched, 100) == 0);
    CHECK_REFUSED(InputError, "too late", session.snapshot_at(5));
    CHECK_REFUSED(InputError, "4 slots", session.snapshot_at(1000, 4));
  });
}

TEST_CASE("a template that rewrites the turns after the last question costs no replay of what came before") {
  // As Qwen's and Gemma's do, it marks the assistant's turns only until the user speaks again.
  const ChatTemplate format = template_of(
      "{% set last = namespace(user=0) %}{% for m in messages %}{% if m.role == 'user' %}{% set last.user = loop.index "
      "%}"
      "{% endif %}{% endfor %}{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' and loop.index > "
      "last.user %}"
      "!{% endif %}{{ m.content }}\n{% endfor %}assistant:!");
  const Tokenizer tokenizer(tokenizer_file("byte_level"));
  for_each_model([&](const Model& model) {
    const GenerateOptions options{.max_tokens = 3, .sampling = {.temperature = 0}, .drafter = nullptr};
    Session session(model, {.chunk = 16});
    Chat chat(session, tokenizer, format);
    const std::string text(400, '#');
    const std::size_t question = chat.say(text, options).prompt_tokens;
    chat.messages.pop_back();  // a second try at the reply must not move the snapshot
    chat.reply(options);
    for (int call = 0; call < 4; ++call) {
      chat.messages.push_back({"tool", text});
      chat.reply(options);
    }
    RowCounter::rows = 0;
    const Reply reply = chat.say("And?", options);
    REQUIRE(reply.reused_tokens < question);
    CHECK(RowCounter::rows <= reply.prompt_tokens - question + 16 + 3);

    Session fresh(model);
    Chat again(fresh, tokenizer, format);
    again.messages.assign(chat.messages.begin(), chat.messages.end() - 1);
    CHECK(again.reply(options).tokens == reply.tokens);
  });
}
