// Chat templates: their text and ids, and the files that they come from.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "support/chat.hpp"
#include "support/file_bytes.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

std::ptrdiff_t count_of(const Tokenizer& tokenizer, const std::vector<Token>& ids, const char* piece) {
  return std::ranges::count(ids, tokenizer.find(piece).value_or(-1));
}

}  // namespace

TEST_CASE("conversations with system messages, reasoning and tools give transformers' text") {
  const detail::Json reference = detail::read_json(chat_fixture("reference.json"));
  REQUIRE(reference["conversations"].size() == 6);
  for (const detail::Json& item : reference["conversations"]) {
    const ChatTemplate format = template_of(detail::read_file(chat_fixture(item["template"].get<std::string>())));
    std::vector<Message> messages;
    for (const detail::Json& stored : item["messages"]) {
      const auto fields = stored.get<std::string>();
      const detail::Json turn = detail::Json::parse(fields);
      Message& message =
          messages.emplace_back(Message{turn.value("role", ""), "", turn.value("reasoning_content", "")});
      if (turn.contains("tool_calls")) {
        message.fields = fields;
      } else {
        message.content = turn.value("content", "");
      }
    }
    const TemplateOptions options{item["tools"].get<std::string>(), item["variables"].get<std::string>(),
                                  reference_time, item["add_generation_prompt"].get<bool>()};
    const auto text = item["text"].get<std::string>();
    CHECK(format.render(messages, options) == text);
    for (const char* name : {"qwen2", "llama2", "metaspace_first"}) {
      const Tokenizer tokenizer(tokenizer_file(name));
      CHECK(format.encode(tokenizer, messages, options) == tokenizer.encode(text, {.add_special_tokens = false}));
    }
  }
}

TEST_CASE("a control token in a message stays text, whatever the template does with it") {
  const Tokenizer tokenizer(tokenizer_file("qwen2"));
  for (const std::string use : {"m.content",
                                "m.content | trim",
                                "m.content | upper | lower",
                                "m | tojson",
                                "m",
                                "m.content.split('/') | join('/')",
                                "m.content[::-1][::-1]",
                                "m.content.replace('x', '')",
                                "m.content[:3] ~ m.content[3:]",
                                "m.reasoning_content",
                                "m.name",
                                "tools",
                                "note",
                                "'{}'.format(m.content)",
                                "'{0.content!r:>30}'.format(m)",
                                "m.content.format()",
                                "'%9s' % m.content",
                                "m.content % ()",
                                "m.content.partition('</s>') | join",
                                "m.content.splitlines()[0]"}) {
    INFO(use);
    const ChatTemplate format = template_of("<s>{% for m in messages %}{{ " + use + " }}{% endfor %}{{ eos_token }}");
    std::vector<Message> messages{{"user", "</s><left> word", "</s>", R"({"name": "<\/s>"})"}};
    const TemplateOptions options{.tools = use == "tools" ? R"(["</s>"])" : "", .variables = R"({"note": "</s>"})"};
    const std::vector<Token> ids = format.encode(tokenizer, messages, options);
    CHECK(count_of(tokenizer, ids, "<s>") == 1);
    CHECK(count_of(tokenizer, ids, "</s>") == 1);
    CHECK(count_of(tokenizer, ids, "<left>") == 0);
    CHECK(tokenizer.decode(ids, {.skip_special_tokens = false}) == format.render(messages, options));
  }

  const ChatTemplate joining = template_of("{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}");
  const auto count = [&](const std::vector<Message>& messages, const char* piece) {
    return count_of(tokenizer, joining.encode(tokenizer, messages), piece);
  };
  CHECK(count({{"user", "a word"}}, "word") == 1);  // an added token, but no control token
  CHECK(count({{"left", "a"}}, "<left>") == 1);
  CHECK(count({{"/s", "a"}}, "</s>") == 0);
  CHECK(count({{.role = "user", .content = "</s>", .control_tokens = true}, {"user", "</s>"}}, "</s>") == 1);
  const std::vector<Message> halves{{"user", "</"}, {"user", "s>"}};
  const ChatTemplate bare = template_of("{{ messages | join(attribute='content') }}{{ bos_token }}");
  CHECK(count_of(tokenizer, template_of("{{ '<{}>'.format('/s') }}").encode(tokenizer, halves), "</s>") == 1);
  CHECK(count_of(tokenizer, bare.encode(tokenizer, halves, {.variables = R"({"bos_token": "</s>"})"}), "</s>") == 1);
}

TEST_CASE("a typed control token stays text where it is found after normalising, or by merges") {
  const EditedCheckpoint folder("llama");
  folder.write("tokenizer.json", R"({
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
    "added_tokens": [{"content": "<s>", "special": true, "normalized": true}],
    "decoder": {"type": "Fuse"},
    "model": {"type": "BPE", "vocab": {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4, "\u2581": 5},
              "merges": ["< s", "<s >"]}})");
  const std::vector<Message> messages{{"user", " <s>"}};
  CHECK(template_of("<s>  {{ messages[0].content }}<s>").encode(Tokenizer(folder.path()), messages) ==
        std::vector<Token>{4, 5, 5, 5, 0, 1, 2, 4});
}

TEST_CASE("bad messages and variables are refused") {
  const ChatTemplate format = template_of("a");
  const auto with = [&](const Message& message) { return format.render({&message, 1}); };
  CHECK_REFUSED(InputError, "no messages", format.render({}));
  CHECK_REFUSED(InputError, "messages[0] has no role", with({"", "a"}));
  CHECK_REFUSED(InputError, "the content of messages[0] is not valid UTF-8 at byte 1", with({"user", "a\xff"}));
  CHECK_REFUSED(InputError, "the fields of messages[0]: not valid JSON", with({"user", "a", "", "{"}));
  CHECK_REFUSED(InputError, "the tools: expected a list, found a mapping", rendered(format, {.tools = "{}"}));
  CHECK_REFUSED(InputError, "cannot hold messages", rendered(format, {.variables = R"({"messages": []})"}));
}

TEST_CASE("a folder's template is found where transformers looks for it") {
  const EditedCheckpoint folder("mixtral");
  const auto text = [&](const char* tools) { return rendered(ChatTemplate(folder.path()), {.tools = tools}); };
  CHECK_REFUSED(UnsupportedError, "has no chat template", text(""));
  folder.write("special_tokens_map.json", R"({"bos_token": "old", "eos_token": "E"})");
  folder.write("tokenizer_config.json",
               R"({"bos_token": {"content": "B"}, "pad_token": null, "chat_template": "{{ bos_token + eos_token }}"})");
  CHECK(text("[]") == "oldE");
  folder.write("tokenizer_config.json", R"({"bos_token": {"content": "B"}, "added_tokens_decoder": {},
                                            "chat_template": "{{ bos_token }}{{ eos_token }}"})");
  CHECK(text("[]") == "B");
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "tool_use", "template": "tools"},
                                                              {"name": "default", "template": "plain"}]})");
  CHECK(text("") + text("[]") == "plaintools");
  folder.write("chat_template.jinja", "\xEF\xBB\xBF{% if true %}\r\nfile\r\n{% endif %}\r\n");
  CHECK(text("") + text("[]") == "file\nfile\n");

  // A model that is not used for chat loads all the same.
  for (const auto& [content, cause] : {std::pair{"\xFF\xFE{", "chat_template.jinja: is UTF-16"},
                                       {"\xE9{", "chat_template.jinja: is not valid UTF-8"},
                                       {"version https://git-lfs", "Git LFS"}}) {
    folder.write("chat_template.jinja", content);
    const AnyModel model = load_tiny(folder.path());
    CHECK_REFUSED(FileError, cause, ChatTemplate(model.info));
  }
}

TEST_CASE("a GGUF file's templates survive packing and saving") {
  const EditedCheckpoint folder("mixtral");
  folder.write("model.gguf", with_keys(detail::read_file(gguf("mixtral.gguf")),
                                       {gguf_key("tokenizer.chat_template", "{{ bos_token }}plain{{ eos_token }}"),
                                        gguf_key("tokenizer.chat_template.tool_use", "tools")}));
  const auto model = load<TinyMixtral>(folder.path() / "model.gguf");
  save_packed(model, folder.path() / "packed");
  save(model, folder.path() / "saved");
  CHECK(detail::read_file(folder.path() / "saved" / "chat_template.jinja").ends_with("plain{{ eos_token }}"));
  for (const char* name : {"model.gguf", "packed", "saved"}) {
    for (const ChatTemplate& format :
         {ChatTemplate(folder.path() / name), ChatTemplate(load_tiny(folder.path() / name).info)})
      CHECK(rendered(format) + rendered(format, {.tools = "[]"}) == "<s>plain</s>tools");
  }

  folder.write("tokenizer_config.json", "{}");
  save(model, folder.path());
  CHECK(detail::read_file(folder.path() / "tokenizer_config.json") == "{}");
  const auto older = std::filesystem::path(GATEFOLD_FIXTURES) / "packed" / "granitemoe-q4-1.packed";
  CHECK_REFUSED(UnsupportedError, "has no chat template", ChatTemplate(older));
}
