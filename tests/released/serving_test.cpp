// The names of the engine, of tool calls, filters, adapters and reranking.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "common.hpp"

namespace gf = gatefold;

TEST_CASE("an engine answers a conversation with a tool, under an adapter") {
  const std::filesystem::path fixtures = GATEFOLD_FIXTURES;
  const auto model = gf::open(fixtures / "checkpoints/granitemoe");
  const gf::Tokenizer tokenizer(fixtures / "tokenizers/byte_level");
  const gf::Lora lora = gf::load_lora(model, fixtures / "adapters/granitemoe");
  const gf::ChatTemplate format(model.info,
                                "{{ tools | length if tools }}{% for m in messages %}{{ m.content }}{% endfor %}");
  gf::Engine engine{model, tokenizer, gf::EngineOptions{.chat_template = format}};
  const std::vector<gf::Token> ends{2};

  gf::Request request{.messages = {{"user", "When?"}},
                      .options = {.end_tokens = ends, .tool_choice = gf::ToolChoice{.name = "now"}},
                      .template_options = {.tools = R"([{"name": "now"}])",
                                           .tool_syntax = gf::ToolSyntax{.open = "!", .call = "$name $json"}},
                      .when_full = gf::WhenFull::drop_oldest,
                      .lora = lora};
  gf::PendingReply pending = engine.submit(request);
  const gf::Reply reply = pending.get();
  const gf::ToolCall call = reply.calls.at(0);
  CHECK(call.name + call.arguments == "now{}");
  const std::vector<gf::MalformedCall> malformed = reply.malformed_calls;
  const std::vector<gf::DroppedMessage> dropped = reply.dropped;
  CHECK((malformed.empty() && dropped.empty()));

  request.messages.insert(request.messages.end(), {reply.message, gf::tool_result(call, "Noon")});
  for (const gf::LogitFilter& filter :
       {gf::regex_filter("yes", tokenizer, ends), gf::choice_filter({"yes"}, tokenizer, ends)}) {
    request.options = {.end_tokens = ends, .filter = filter};
    CHECK(engine.reply(request).text == "yes");
  }
  const gf::EngineStatus status = engine.status();
  CHECK(status.waiting == 0);
  static_assert(std::derived_from<gf::QueueFullError, gf::Error> && gf::Layer<gf::Classifier<8, 2>>);
}

TEST_CASE("a cross-encoder classifies a pair, and ranks by the same logit") {
  const std::filesystem::path fixtures = GATEFOLD_FIXTURES;
  const auto model = gf::open(fixtures / "retrieval/bert");
  const gf::Tokenizer tokenizer(fixtures / "tokenizers/bert_cased");
  gf::Session session{model};
  const gf::Classification found =
      gf::classify(session, tokenizer, std::vector{gf::TextPair{"a", "b"}}, gf::ClassifyOptions{});
  const gf::Ranking ranking = gf::rerank(session, tokenizer, "a", std::vector<std::string>{"b"});
  CHECK(ranking.scores.at(0) == found.logits(0, 0));
}
