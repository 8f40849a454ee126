// Tool calls: how each family's are read, streamed and enforced, and how they go back into the conversation.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "support/models.hpp"
#include "support/numbers.hpp"
#include "support/scripted.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

using detail::Json;

constexpr const char* two_tools = R"([
  {"type": "function", "function": {"name": "find", "parameters": {"type": "object", "required": ["city"], "properties": {
    "city": {"type": "string"}, "days": {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]},
    "more": {"type": "object"}}}}},
  {"name": "now"}])";
constexpr const char* first_arguments = R"({"city": "12", "days": 2, "more": {"a": [true, null, "é\"\n"]}})";

struct Example {
  std::string in_template;
  std::string two_calls;  // find with `first_arguments`, and now
};

std::vector<Example> examples() {
  const std::string json = first_arguments;
  const std::string more = R"({"a": [true, null, "é\"\n"]})";
  const std::string find = R"({"name": "find", "arguments": )" + json + "}";
  const std::string now = R"({"name": "now", "arguments": {}})";
  const std::string glm =
      "<arg_key>city</arg_key>\n<arg_value>12</arg_value>\n<arg_key>days</arg_key>\n<arg_value>2</arg_value>\n"
      "<arg_key>more</arg_key>\n<arg_value>" +
      more + "</arg_value>\n</tool_call>\n<tool_call>now\n</tool_call>";
  const std::string deepseek = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>";
  return {
      {"<tool_call>", "<tool_call>\n" + find + "\n</tool_call>\n<tool_call>\n" + now + "\n</tool_call>"},
      {"<|start_of_role|>", "<|tool_call|>[" + find + ", " + now + "]"},
      {"[TOOL_CALLS]", "[TOOL_CALLS][" + find + ", " + now + "]"},
      {"[TOOL_CALLS] [ARGS]", "[TOOL_CALLS]find[ARGS]" + json + "[TOOL_CALLS]now[ARGS]{}"},
      {"<TOOLCALL>", "<TOOLCALL>[" + find + ", " + now + "]</TOOLCALL>"},
      {"<tool_call> <parameter=",
       "<tool_call>\n<function=find>\n<parameter=city>\n12\n</parameter>\n<parameter=days>\n2\n</parameter>\n"
       "<parameter=more>\n" +
           more + "\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=now>\n</function>\n</tool_call>"},
      {"<tool_call> <arg_key>", "<tool_call>find\n" + glm},
      {"<tool_call> </arg_key><arg_value>", "<tool_call>find" + detail::replace_all(glm, "\n", "")},
      {"<|tool_call>",
       "<|tool_call>call:find{city:<|\"|>12<|\"|>,days:2,more:{a:[true,null,<|\"|>é\"\n<|\"|>]}}<tool_call|><|tool_"
       "call>call:now{}<tool_call|>"},
      {"List of tools: ",
       R"(<|tool_call_start|>[find(city="12", days=2, more={"a": [True, None, "é\"\n"]}), now()]<|tool_call_end|>)"},
      {"<｜tool▁sep｜>",
       deepseek + "find<｜tool▁sep｜>" + json +
           "<｜tool▁call▁end｜><｜tool▁call▁begin｜>now<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
      {"<｜tool▁sep｜> '```json'",
       deepseek + "function<｜tool▁sep｜>find\n```json\n" + json +
           "\n```<｜tool▁call▁end｜>\n"
           "<｜tool▁call▁begin｜>function<｜tool▁sep｜>now\n```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
  };
}

struct Calling : ScriptedReply {
  Calling() {
    template_options.tools = two_tools;
    use("<tool_call>");
  }

  void use(const std::string& mark, const std::string& turn = "{{ m.content }}") {
    source = "{# " + mark + " #}{{ tools | length if tools }}{% for m in messages %}" + turn + "{% endfor %}";
  }

  /// The reply's parts in a line.
  std::string parts(const std::string& text) {
    const Reply reply = (*this)(text);
    std::string all = reply.text;
    for (const ToolCall& call : reply.calls) all += "|" + call.name + call.arguments;
    for (const MalformedCall& call : reply.malformed_calls) all += "|" + call.error + " in " + call.text;
    return all;
  }
};

}  // namespace

TEST_CASE_FIXTURE(Calling, "each family's calls are read and streamed, and are allowed when a call is required") {
  for (const auto& [mark, calls] : examples()) {
    CAPTURE(mark);
    use(mark);
    for (const bool required : {false, true}) {
      options.tool_choice.required = required;
      const Reply reply = (*this)(required ? calls : "<think>Hm.</think>Let me see.\n" + calls);
      REQUIRE(reply.calls.size() == 2);
      CHECK(reply.calls[0].name + reply.calls[0].arguments == detail::concat("find", first_arguments));
      CHECK(reply.calls[1].name + reply.calls[1].arguments == "now{}");
      CHECK((reply.calls[0].id.size() == 9 && reply.calls[0].id != reply.calls[1].id));
      CHECK((reply.malformed_calls.empty() && reply.finish == Finish::end_token));
      CHECK(streamed == detail::concat(required ? "" : "Hm.|Let me see.", "|find|", first_arguments, "|now|{}"));
    }
  }
}

TEST_CASE_FIXTURE(Calling,
                  "a call that is cut anywhere is whole, or is reported, and its arguments stream before it ends") {
  for (const auto& [mark, calls] : examples()) {
    use(mark);
    const std::vector<Token> tokens = tokenizer.encode(calls, {.add_special_tokens = false});
    bool streams_early = false;
    for (std::size_t count = 1; count < tokens.size(); count += 7) {
      const Reply reply = (*this)(std::vector(tokens.begin(), tokens.begin() + static_cast<std::ptrdiff_t>(count)));
      CAPTURE(reply.message.content);
      CHECK(reply.calls.size() + reply.malformed_calls.size() + reply.text.size() > 0);
      CHECK((reply.calls.empty() || reply.calls[0].arguments == first_arguments));
      streams_early |= reply.calls.empty() && streamed.starts_with(R"(|find|{"city": "12")");
    }
    CHECK(streams_early);
  }
}

TEST_CASE_FIXTURE(Calling, "calls are read as models really vary them") {
  CHECK(parts(R"(<tool_call>{"arguments":{"city":'O\'s',},"name":"find"} </tool_call> Done.)") ==
        R"(Done.|find{"city": "O's"})");
  CHECK(parts(R"(<tool_call>{"name": "find", "arguments": "{\"city\":\"</tool_call>\"}"}</tool_call>)") ==
        R"(|find{"city":"</tool_call>"})");
  CHECK(parts("a <tool b ") == "a <tool b ");
  use("<|start_of_role|>");
  CHECK(parts(R"(<tool_call>[{"name": "now"}])") == "|now{}");
  use("[ARGS]");
  CHECK((*this)("[TOOL_CALLS]now[CALL_ID]abc123456[ARGS]{}").calls.at(0).id == "abc123456");
  use("<parameter=");
  CHECK(parts("<tool_call><function=find><parameter=city>\n\n "
              "a\n\n</parameter><parameter=days>None</parameter></function></tool_call>") ==
        R"(|find{"city": "\n a\n", "days": null})");
  use("<|start_header_id|>");
  CHECK(parts(R"( {"name": "find", "parameters": {"city": "X"}})") == R"(|find{"city": "X"})");
  CHECK(parts(R"(<|python_tag|>{"type": "function", "name": "now", "parameters": {}})") == "|now{}");
  CHECK(parts(R"({"name": "finder"})") == R"({"name": "finder"})");
  use("<|channel|>");
  const std::string thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
  CHECK(parts(thought + " to=functions.now<|channel|>commentary json<|message|>{}") == "|now{}");
  CHECK(parts("<|channel|>analysis to=python<|message|>1 + 1") == "1 + 1");
  options.tool_choice.name = "now";
  CHECK(parts(thought + "<|channel|>commentary to=functions.now <|constrain|>json<|message|>{}") == "|now{}");

  options.tool_choice = {};
  use("no mark");
  CHECK(parts("CALL now()") == "CALL now()");
  template_options.tool_syntax = {
      .open = "CALL ", .call = "$name($arguments)", .argument = "$key = $value", .separator = ";"};
  CHECK(parts("CALL find(city = 'a'; days = (1, 2))") == R"(|find{"city": "a", "days": [1, 2]})");
  template_options.tool_syntax = {.open = "CALL ", .call = "$nome"};
  CHECK_REFUSED(InputError, "ToolSyntax's call", parts(""));
}

TEST_CASE_FIXTURE(Calling, "a malformed call is reported with its text, and those around it are kept") {
  const std::string good = R"(<tool_call>{"name": "now"}</tool_call>)";
  CHECK(parts(good + R"(<tool_call>{"name": "rm"}</tool_call>)" + good) ==
        R"(|now{}|now{}|there is no tool named rm in <tool_call>{"name": "rm"}</tool_call>)");
  CHECK(
      parts(R"(So <tool_call>{"name": "find", "arguments": {"city": "a)") ==
      R"(So|expected the end of a string, but the text ends in <tool_call>{"name": "find", "arguments": {"city": "a)");
  for (const std::string arguments : {"[1]", R"({"a": nope})", R"({"a": "\q"})", R"({"a" 1})"}) {
    const Reply reply = (*this)(R"(<tool_call>{"name": "now", "arguments": )" + arguments + "}</tool_call>");
    CHECK((reply.calls.empty() && reply.malformed_calls.size() == 1 && reply.text.empty()));
    CHECK(reply.message.content == reply.malformed_calls.at(0).text);
  }
}

TEST_CASE_FIXTURE(Calling, "in every syntax, a call of an unknown tool leaves the next call whole") {
  for (const auto& [mark, calls] : examples()) {
    CAPTURE(mark);
    use(mark);
    const Reply reply = (*this)(detail::replace_all(calls, "find", "lose"));
    REQUIRE((reply.calls.size() == 1 && reply.malformed_calls.size() == 1));
    CHECK(reply.malformed_calls[0].error == "there is no tool named lose");
    CHECK(streamed == "|now|{}");
  }
  use("<|start_of_role|>");
  CHECK(parts(R"(<|tool_call|>[{"name": "now"}, {"name": "now", "a": 1}, {"name": "now"}])") ==
        R"(|now{}|now{}|the call has the key a in {"name": "now", "a": 1})");
  use("<|start_header_id|>");
  CHECK(parts(R"({"name": "rm", "parameters": {}})") ==
        R"(|there is no tool named rm in {"name": "rm", "parameters": {}})");
}

TEST_CASE_FIXTURE(Calling, "a call that a malformed one only quotes is not made") {
  const auto is_one_malformed = [&](const std::string& text) {
    const Reply reply = (*this)(text);
    return reply.calls.empty() && reply.malformed_calls.size() == 1 && reply.malformed_calls[0].text == text;
  };
  const std::string quoting = R"("arguments": {"city": "see <tool_call>{'name': 'now'}</tool_call> and)";
  CHECK(is_one_malformed(R"(<tool_call>{"name": "find", )" + quoting));
  CHECK(is_one_malformed(R"(<tool_call>{"name": "lose", )" + quoting + R"("}}</tool_call>)"));
  CHECK(is_one_malformed(R"(<tool_call>{"name": "find", "a": 1, )" + quoting + R"("}}</tool_call>)"));
  CHECK(is_one_malformed(R"(<tool_call>{"name": "find", )" + quoting + R"(" 1}}</tool_call>)"));
  use("<parameter=");
  CHECK(is_one_malformed("<tool_call><function=find><parameter=city><tool_call><function=now></function></tool_call>"));
}

TEST_CASE_FIXTURE(Calling, "an answer in a given form is no call, but a filter of the user's leaves calls alone") {
  const std::string call = R"({"name": "now", "parameters": {}})";
  use("<|start_header_id|>");
  options.filter = [](std::span<float> logits, std::span<const Token>) { logits[0] = -1; };
  CHECK(parts(call) == "|now{}");
  options.filter = json_schema_filter("{}", tokenizer, std::vector{2});
  CHECK(parts(call) == call);
  use("<|channel|>");
  const Reply reply = (*this)("<|channel|>commentary to=functions.now<|message|>{}");
  CHECK((reply.text == "{}" && reply.calls.empty() && reply.recipient.empty() && reply.message.content == "{}"));
}

TEST_CASE_FIXTURE(Calling, "a call goes back in the form that the template shows, and its result finds it") {
  const std::string call = R"(<tool_call>{"name": "find", "arguments": {"city":"<s>"}}</tool_call>)";
  const auto shown_by = [&](const std::string& turn) {
    use("<tool_call>", turn +
                           "{{ m.name }}{{ ' answers' if m.tool_call_id and m.tool_call_id == messages[loop.index0 - "
                           "1].tool_calls[0].id }};");
    const Reply reply = (*this)("Wait." + call);
    CHECK((reply.message.fields.empty() || !reply.message.control_tokens));
    Message result = tool_result(reply.calls.at(0), "Rain.");
    if (reply.message.fields.empty()) result.fields = "";
    return template_of(source).render(std::vector{reply.message, result});
  };
  CHECK(shown_by("{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }} {{ c.function.arguments.city }}{% "
                 "endfor %}") == "Wait.find <s>;Rain.find answers;");
  CHECK(
      shown_by("{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name + c.function.arguments }}{% endfor %}") ==
      R"(Wait.find{"city": "<s>"};Rain.find answers;)");
  CHECK(shown_by("{{ m.content }}") == "Wait." + call + ";Rain.;");
}

TEST_CASE_FIXTURE(Calling, "a required call has the syntax's control token, the named tool, and valid arguments") {
  const EditedCheckpoint folder("llama");
  folder.write("tokenizer.json",
               detail::replace_all(detail::read_file(tokenizer_file("byte_level")), "<|end|>", "<tool_call>"));
  tokenizer = Tokenizer(folder.path());
  options.tool_choice.name = "find";
  const auto is_allowed = [&](const std::string& call) {
    const std::vector<Token> script =
        tokenizer.encode("<tool_call>\n" + call + "\n</tool_call>", {.add_special_tokens = false});
    const Reply reply = (*this)(script);
    CHECK(reply.tokens.at(0) == tokenizer.find("<tool_call>"));
    return reply.finish == Finish::end_token &&
           std::ranges::equal(script, std::span(reply.tokens).first(reply.tokens.size() - 1));
  };
  CHECK(is_allowed(R"({"name": "find", "arguments": {"city": "", "days": 1}})"));
  CHECK(!is_allowed(R"({"name": "find", "arguments": {"city": "", "days": 0}})"));
  CHECK(!is_allowed(R"({"name": "find", "arguments": {}})"));
  CHECK(!is_allowed(R"({"name": "now", "arguments": {}})"));

  options.tool_choice.name = "other";
  CHECK_REFUSED(InputError, "names other, which is not among the tools", parts(""));
  template_options.tools = R"([{"name": "other", "parameters": {"properties": {"a": {"contains": {}}}}}])";
  CHECK_REFUSED(UnsupportedError, "the tool other: the schema at #/properties/a: the keyword contains", parts(""));
  template_options.tools = R"([{"name": "other"}, {"name": "other"}])";
  CHECK_REFUSED(InputError, "two tools have that name", parts(""));
  use("no mark");
  CHECK_REFUSED(UnsupportedError, "no known syntax", parts(""));
  template_options.tools = "";
  CHECK_REFUSED(InputError, "needs a conversation with tools", parts(""));
}

TEST_CASE_FIXTURE(Calling, "a required call whose unquoted values read as other types is reported") {
  use("<arg_key>");
  options.tool_choice.required = true;
  template_options.tools = R"([{"name": "f", "parameters": {"anyOf": [
      {"properties": {"k": {"const": "a"}, "v": {"type": "string"}}},
      {"properties": {"k": {"const": "b"}, "v": {"type": "integer"}}}]}}])";
  const auto call_of = [&](const char* kind) {
    return parts(detail::concat("<tool_call>f\n<arg_key>k</arg_key>\n<arg_value>", kind,
                                "</arg_value>\n<arg_key>v</arg_key>\n<arg_value>12</arg_value>\n</tool_call>"));
  };
  CHECK(call_of("b") == R"(|f{"k": "b", "v": 12})");
  CHECK(call_of("a").starts_with("|the arguments do not fit the tool's schema"));
}

TEST_CASE_FIXTURE(Calling, "a chat follows each change of its tools and of its choice") {
  Session session{model, {.threads = 1}};
  Chat chat{session, tokenizer, template_of(source)};
  const auto called = [&](int value, const char* name) {
    const std::string rest = detail::concat(R"(", "parameters": {"const": {"n": )", value, "}}}");
    chat.template_options.tools = detail::concat(R"([{"name": "f)", rest, R"(, {"name": "g)", rest, "]");
    ScriptHead::script = {};
    const ToolCall call = chat.say("Hi", {.max_tokens = 200, .tool_choice = {.name = name}}).calls.at(0);
    chat.messages.clear();
    return call.name + call.arguments;
  };
  for (int round = 0; round < 2; ++round) {
    CHECK(called(1, "f") == R"(f{"n": 1})");
    CHECK(called(1, "g") == R"(g{"n": 1})");
    CHECK(called(2, "g") == R"(g{"n": 2})");
  }
}
