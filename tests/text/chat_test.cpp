// Conversations: the reuse of the cache, and the parts of a reply.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "support/chat.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"
#include "support/scripted.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

struct ScriptedParts : ScriptedReply {
  std::string parts(const char* text) {
    const Reply reply = (*this)(text);
    CHECK(streamed == reply.reasoning + (reply.text.empty() ? "" : "|") + reply.text);
    return reply.reasoning + "|" + reply.text;
  }
};

struct TinyChat {
  AnyModel model = load_tiny(checkpoint("mixtral"));
  Tokenizer tokenizer{tokenizer_file("byte_level")};
  ChatTemplate format = template_of(detail::read_file(chat_fixture("tagged.jinja")));
  GenerateOptions few{.max_tokens = 6, .log_probabilities = 0};

  /// Has the chat reply, and compares that with a new session which reads the whole prompt.
  Reply checked_reply(Chat<AnyModel>& chat) const {
    const std::vector<Token> prompt = format.encode(tokenizer, chat.messages, chat.template_options);
    Session fresh{model, {.context = prompt.size() + 6, .threads = 1}};
    const Generation expected = generate(fresh, prompt, few);
    Reply reply = chat.reply(few);
    CHECK(reply.tokens == expected.tokens);
    CHECK(reply.log_probabilities.at(0).chosen.log_probability ==
          expected.log_probabilities.at(0).chosen.log_probability);
    CHECK(reply.prompt_tokens == prompt.size());
    CHECK(chat.messages.back().content == reply.text);
    return reply;
  }
};

}  // namespace

TEST_CASE_FIXTURE(TinyChat, "a turn feeds only what the session lacks, and gives a new session's reply") {
  Session session{model, {.threads = 1}};
  Chat chat{session, tokenizer, format};
  chat.messages = {{"system", "Be brief."}, {"user", "Hello"}};
  const Reply first = checked_reply(chat);
  CHECK(first.reused_tokens == 0);

  chat.messages.push_back({"user", "Again"});
  const Reply second = checked_reply(chat);
  CHECK(second.reused_tokens >= first.prompt_tokens);

  chat.messages.pop_back();  // the same question once more
  CHECK(checked_reply(chat).reused_tokens == second.prompt_tokens - 1);

  // The template drops this reasoning as soon as another question follows.
  chat.messages.back().reasoning = "Let me see.";
  chat.messages.push_back({"tool", "21"});
  const Reply with_reasoning = checked_reply(chat);
  chat.messages.push_back({"user", "And?"});
  const Reply rewritten = checked_reply(chat);
  CHECK(rewritten.reused_tokens >= second.prompt_tokens);
  CHECK(rewritten.reused_tokens < with_reasoning.prompt_tokens - 10);

  chat.template_options.variables = R"({"mood": "merry"})";
  CHECK(checked_reply(chat).reused_tokens < first.prompt_tokens);
  session.reset();
  CHECK(checked_reply(chat).reused_tokens == 0);
}

TEST_CASE_FIXTURE(TinyChat, "an endless session keeps its cache in a long chat, and starts anew if it cannot go back") {
  const EditedCheckpoint folder("mixtral", R"({"sliding_window": 8})");
  model = load_tiny(folder.path());
  Session session{model, {.context = endless, .threads = 1}};
  Chat chat{session, tokenizer, format};
  chat.messages = {{"user", std::string(9000, '!')}};
  const Reply first = checked_reply(chat);
  REQUIRE(session.tokens().size() < session.position());
  chat.messages.push_back({"user", "More"});
  CHECK(checked_reply(chat).reused_tokens >= first.prompt_tokens);
  chat.messages = {{"user", "Less"}};
  CHECK(checked_reply(chat).reused_tokens == 0);
}

TEST_CASE_FIXTURE(TinyChat, "a turn that fails leaves the conversation as it was") {
  Session session{model, {.context = 200, .threads = 1}};
  CHECK_REFUSED(UnsupportedError, "has no chat template", Chat(session, tokenizer));
  Chat chat{session, tokenizer, format};
  chat.say("Hello", few);
  CHECK_REFUSED(InputError, "UTF-8", chat.say("\xff", few));
  CHECK_REFUSED(ContextFullError, "the context holds 200", chat.say(std::string(300, '!'), few));
  CHECK_REFUSED(InputError, "stop string is empty", chat.say("Go on", {.stop_strings = {""}}));
  const auto failing = [](std::string_view, ReplyPart) -> bool { throw Cancelled("enough"); };
  CHECK_THROWS_AS(chat.say("Go on", few, failing), Cancelled);
  REQUIRE(chat.messages.size() == 2);
  chat.messages.push_back({"user", "Go on"});
  checked_reply(chat);
  CHECK(chat.say("Stop", few, [](std::string_view, ReplyPart) { return false; }).finish == Finish::callback);
}

TEST_CASE_FIXTURE(TinyChat, "a reply ends at the tokenizer's end token, which the model's config may lack") {
  model.info.end_tokens = {};
  Session session{model, {.threads = 1}};
  CHECK(format.end_tokens(tokenizer, model.info) == std::vector<Token>{2});
  const auto ending = [](std::span<float> logits, std::span<const Token>) { logits[2] = 1000; };
  const Reply reply = Chat(session, tokenizer, format).say("Hello", {.filter = ending});
  CHECK(reply.finish == Finish::end_token);
  CHECK(reply.text.empty());
}

TEST_CASE_FIXTURE(ScriptedParts, "reasoning is split from the answer") {
  CHECK(parts("\n<think>\n今天 a </b>\n</think>\n\nYes <think>.") == "今天 a </b>|Yes <think>.");
  CHECK(parts("[THINK]a[/THINK]b") == "a|b");
  CHECK(parts("<|channel>thought\nHm.\n<channel|>Four") == "Hm.|Four");
  CHECK(parts("<think>cut </th") == "cut </th|");
  CHECK(parts(" <thin air") == "| <thin air");
  CHECK(parts("<thi") == "|<thi");
  source = "assistant:<think>\n\n";
  CHECK(parts("a</think> b") == "a|b");
  source = "model\n<|channel>thought\n";
  CHECK(parts("a<channel|>b") == "a|b");
  source = "{{ messages[0].content }}";
  question = "<think>";
  CHECK(parts("a") == "|a");

  source = "{# <|channel|> #}<|start|>assistant";
  CHECK(parts("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary<|message|>b<|end|>"
              "<|start|>assistant<|channel|>final<|message|>c <d>") == "a\nb|c <d>");
  const Reply call = (*this)("<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{}");
  CHECK(call.recipient + call.text == "functions.weather{}");
}

TEST_CASE_FIXTURE(ScriptedParts, "stop strings and a filter hold for the answer, and not for the reasoning") {
  options.stop_strings = {"no"};
  CHECK(parts("<think>no</think>yes, not") == "no|yes, ");
  CHECK((*this)("a no").finish == Finish::stop_string);
  CHECK(parts("an") == "|an");

  options = {.filter = json_schema_filter(R"({"type": "array"})", tokenizer, std::vector{2})};
  CHECK(parts("[1]") == "|[1]");
  source = "<think>";
  CHECK(parts("any text</think>[1]") == "any text|[1]");

  source = "<|channel|>";
  CHECK(parts(R"(<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>[1])") == "a|[1]");

  // Where the opening tag is a token, the first token may be that.
  const EditedCheckpoint folder("llama");
  std::string json = detail::read_file(tokenizer_file("byte_level"));
  folder.write("tokenizer.json", detail::replace_all(json, "<|end|>", "<think>"));
  tokenizer = Tokenizer(folder.path());
  source = "assistant:";
  CHECK(parts("<think>any text</think>[1]") == "any text|[1]");
  source = "<|channel|>";
  CHECK(parts(R"(<|channel|>final<|message|>["<|end|>"])") == R"(|["<|end|>"])");

  folder.write("tokenizer.json", detail::replace_all(json, "<|end|>", "nk>no"));
  tokenizer = Tokenizer(folder.path());
  source = "<think>";
  CHECK(parts("a</think>no[1]") == "a|[1]");
}

TEST_CASE_FIXTURE(ScriptedParts, "an answer keeps the blanks that its filter has counted") {
  for (const char* name : {"byte_level", "llama2"}) {
    tokenizer = Tokenizer(tokenizer_file(name));
    options = {.max_tokens = 20, .filter = choice_filter({" a ."}, tokenizer, std::vector{2})};
    for (const char* end : {"assistant:", "<think></think>"}) {
      source = end;
      CHECK((*this)(std::vector<Token>(20, 2)).text == " a .");
    }
  }

  const EditedCheckpoint folder("llama");
  folder.write("tokenizer.json", detail::read_file(tokenizer_file("llama2")));
  folder.write("tokenizer_config.json", R"({"clean_up_tokenization_spaces": true,
      "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": true})");
  tokenizer = Tokenizer(folder.path());
  REQUIRE(tokenizer.decode(tokenizer.encode("a .", {.add_special_tokens = false})) == "a.");
  options.filter = json_schema_filter(R"({"const": "a ."})", tokenizer, std::vector{2});
  options.end_tokens = {2};
  CHECK((*this)(std::vector<Token>(20, 2)).text.ends_with(R"("a .")"));
  Session session{model, {.threads = 1}};
  CHECK(generate(session, tokenizer, "b", options).text.ends_with(R"("a .")"));
}

TEST_CASE_FIXTURE(ScriptedParts, "a control token of a reply stays one in later turns, unless it was only spelled") {
  const Reply written = (*this)("<s>call");
  CHECK(written.text == "<s>call");
  CHECK(written.message.control_tokens);
  std::vector<Token> script(written.tokens.begin(), written.tokens.end() - 1);
  for (const char* half : {"</", "s>"}) {
    for (const Token token : tokenizer.encode(half, {.add_special_tokens = false})) script.push_back(token);
  }
  const Reply spelled = (*this)(script);
  CHECK(spelled.text == "<s>call</s>");
  CHECK(!spelled.message.control_tokens);
}

TEST_CASE_FIXTURE(TinyChat, "a call on gpt-oss's channels goes back to its template, which then takes the result") {
  // It makes the demands of gpt-oss's own.
  format = template_of(R"({% set state = namespace(called=none) %}{% for m in messages %}
    {%- if 'tool_calls' in m %}{% set call = m.tool_calls[0].function %}{% set state.called = call.name %}
      {%- if m.content and m.thinking %}{{ raise_exception('both content and thinking') }}{% endif -%}
      [{{ m.thinking }}] functions.{{ call.name }} {{ call.arguments | tojson }}
    {%- elif m.role == 'tool' and state.called is none %}{{ raise_exception('a result without a call') }}
    {%- else %}({{ m.content }}){% endif %}{% endfor %}{# <|channel|> #})");
  const auto conversation_after = [&](const std::string& arguments) {
    const std::vector<Token> script = tokenizer.encode(
        "<|channel|>analysis<|message|>Ask.<|end|><|start|>assistant<|channel|>commentary "
        "to=functions.weather <|constrain|>json<|message|>" +
            arguments,
        {.add_special_tokens = false});
    Session session{model, {.threads = 1}};
    Chat chat{session, tokenizer, format};
    ScriptedReply scripted;
    scripted.source = "{# <|channel|> #}assistant";
    chat.messages = {{"user", "Rain?"}, scripted(script).message, {"tool", "No."}};
    const std::string prompt = format.render(chat.messages);
    checked_reply(chat);
    return prompt;
  };
  CHECK(conversation_after(R"({"z":1,"city":"Oslo"})") ==
        R"((Rain?)[Ask.] functions.weather {"z": 1, "city": "Oslo"}(No.))");
  CHECK(conversation_after(R"(1, "name": "x")") == R"((Rain?)[Ask.] functions.weather "1, \"name\": \"x\""(No.))");
}
