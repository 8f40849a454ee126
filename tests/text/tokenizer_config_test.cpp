// The keys of tokenizer_config.json and of the older files beside it: each is honoured, or refused by name.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "support/chat.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

using Ids = std::vector<Token>;
using gatefold::detail::Json;

/// A tiny checkpoint with a tokenizer of the fixtures, and a tokenizer_config.json.
struct Configured : EditedCheckpoint {
  Configured(const std::string& tokenizer, const std::string& keys) : EditedCheckpoint("mixtral") {
    fs::copy(tokenizer_file(tokenizer), path());
    write("tokenizer_config.json", keys);
  }

  [[nodiscard]] Tokenizer open() const { return Tokenizer(path()); }
};

std::string streamed_text(const Tokenizer& tokenizer, const Ids& before, const Ids& ids) {
  TextStream stream(tokenizer, before);
  std::string text;
  for (const Token id : ids) text += stream.push(id);
  return text + stream.finish();
}

}  // namespace

TEST_CASE("each key beside tokenizer.json gives transformers' ids and text, also once packed or saved") {
  const Json reference = detail::read_json(fs::path(GATEFOLD_FIXTURES) / "tokenizers" / "configs.json");
  REQUIRE(reference["cases"].size() == 55);
  Linear<1, 1> layer;
  seed(layer, 1);
  for (const Json& item : reference["cases"]) {
    const Configured folder(item["tokenizer"].get<std::string>(), "{}");
    Json source = detail::read_json(folder.path() / "tokenizer.json");
    source.update(item["changes"]);
    folder.write("tokenizer.json", source.dump());
    for (const auto& [name, content] : item["files"].items()) folder.write(name, content.dump());
    folder.write("chat_template.jinja", "{{ messages[0].content }}");
    save_packed(layer, folder.path() / "packed", {.tokenizer = folder.path()});
    save(load_tiny(folder.path(), {.threads = 1}), folder.path() / "saved");
    fs::copy(folder.path() / "tokenizer.json", folder.path() / "saved");

    const auto text = item["text"].get<std::string>();
    for (const char* copy : {"", "packed", "saved"}) {
      INFO(item["name"].get<std::string>(), " ", std::string(copy));
      const Tokenizer tokenizer(folder.path() / copy);
      const Ids ids = tokenizer.encode(text);
      CHECK(Json(ids) == item["ids"]);
      CHECK(Json(tokenizer.encode_at_most(text, reference["max_tokens"].get<std::size_t>()).tokens) ==
            item["truncated"]);
      CHECK(tokenizer.decode(ids) == item["decoded"].get<std::string>());
      CHECK(streamed_text(tokenizer, {}, ids) == item["decoded"].get<std::string>());
    }
  }
}

TEST_CASE("keys that need Python code or another file are refused by name") {
  for (const char* keys : {R"({"tokenizer_class": "BertJapaneseTokenizer"})", R"({"auto_map": ["own.Slow", null]})",
                           R"({"auto_map": {"AutoTokenizer": ["own.Slow", null]}, "tokenizer_class": "Slow"})",
                           R"({"fast_tokenizer_files": ["tokenizer.4.0.json"]})", R"({"init_inputs": ["a"]})",
                           R"({"src_lang": "deu_Latn"})"}) {
    const std::string key = Json::parse(keys).begin().key();
    CHECK_REFUSED(UnsupportedError, ("tokenizer_config.json: " + key).c_str(), Configured("byte_level", keys).open());
  }
}

TEST_CASE("a malformed value beside tokenizer.json is refused by name") {
  for (const char* keys :
       {R"({"bos_token": 1})", R"({"bos_token": {"content": "a", "lstrip": 1}})", R"({"extra_special_tokens": "a"})",
        R"({"additional_special_tokens": [1]})", R"({"added_tokens_decoder": []})", R"({"add_bos_token": "yes"})",
        R"({"add_prefix_space": 1})", R"({"extra_ids": 100000000})", R"({"truncation_side": "middle"})",
        R"({"chat_control_tokens": [1]})", R"({"split_special_tokens": []})", R"({"tokenizer_class": 1})"}) {
    const std::string key = Json::parse(keys).begin().key();
    CHECK_REFUSED(FileError, ("tokenizer_config.json: " + key).c_str(), Configured("byte_level", keys).open());
  }
  const Configured folder("byte_level", "{}");
  folder.write("special_tokens_map.json", "{");
  CHECK_REFUSED(FileError, "special_tokens_map.json", folder.open());
}

TEST_CASE("a broken chat template leaves the tokenizer its special tokens") {
  const Configured folder("byte_level", R"({"eos_token": "<E>", "chat_template": 1})");
  CHECK(folder.open().encode("<E>") == Ids{331});
}

TEST_CASE("add_bos_token adds the token whatever the class, but never a second one") {
  for (const std::string keys : {"{", R"({"tokenizer_class": "PreTrainedTokenizerFast",)"}) {
    const std::string config = keys + R"("add_bos_token": true, "bos_token": "<s>"})";
    const Tokenizer tokenizer = Configured("deepseek3", config).open();
    CHECK(tokenizer.encode("") == Ids{1});
    CHECK(tokenizer.encode("", {.add_special_tokens = false}).empty());
    CHECK(Configured("llama2", config).open().encode("") == Ids{1});
  }
  CHECK(Configured("deepseek3", R"({"add_bos_token": true, "bos_token": null})").open().encode("").empty());
}

TEST_CASE("fix_mistral_regex cuts a word before a capital, in Mistral's models only") {
  const Configured folder("llama3", R"({"fix_mistral_regex": true})");
  Json source = detail::read_json(folder.path() / "tokenizer.json");
  source["model"]["vocab"]["aB"] = 361;
  folder.write("tokenizer.json", source.dump());
  CHECK(folder.open().encode("aB", {.add_special_tokens = false}) == Ids{361});
  folder.write("config.json", R"({"model_type": "mistral"})");
  CHECK(folder.open().encode("aB", {.add_special_tokens = false}).size() == 2);
}

TEST_CASE("a template's tokens stay tokens under split_special_tokens, and chat_control_tokens are text in a message") {
  const Tokenizer tokenizer = Configured("byte_level", R"({"split_special_tokens": true,
      "chat_control_tokens": ["@tool"], "added_tokens_decoder": {"331": {"content": "@tool"}}})")
                                  .open();
  const Ids ids =
      template_of("<s>@tool{{ messages[0].content }}").encode(tokenizer, std::vector<Message>{{"user", "@tool"}});
  CHECK(Ids(ids.begin(), ids.begin() + 2) == Ids{1, 331});
  CHECK(std::ranges::count(ids, 331) == 1);
}

TEST_CASE("a template may name a class's default token, and may come in an object of named ones") {
  const Configured folder("llama2", R"({"tokenizer_class": "LlamaTokenizerFast",
      "chat_template": {"default": "{{ bos_token }}", "tool_use": "tools"}})");
  const ChatTemplate format(folder.path());
  CHECK(rendered(format) + rendered(format, {.tools = "[]"}) == "<s>tools");
}

TEST_CASE("a stream that cleans up spaces gives none of the prompt's text") {
  const Tokenizer tokenizer = Configured("byte_level", R"({"clean_up_tokenization_spaces": true,
      "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": true})")
                                  .open();
  CHECK(streamed_text(tokenizer, tokenizer.encode("a n"), tokenizer.encode("ut , a ")) == "ut, a ");
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_CASE("a tokenizer, a stream and a template still work after they were moved from") {
  Tokenizer tokenizer(tokenizer_file("byte_level"));
  const Ids ids = tokenizer.encode("the fox");
  Tokenizer other = std::move(tokenizer);
  CHECK(tokenizer.encode("the fox") == ids);
  other = std::move(tokenizer);
  CHECK(tokenizer.decode(ids) == other.decode(ids));

  TextStream stream{Tokenizer(tokenizer_file("byte_level"))};
  {
    const TextStream taken = std::move(stream);  // it must not take the tables with it
  }
  CHECK(stream.push(ids[0]) == tokenizer.decode(Ids{ids[0]}));

  ChatTemplate format = template_of("{{ eos_token }}");
  const ChatTemplate taken = std::move(format);
  CHECK(rendered(format) + rendered(taken) == "</s></s>");
  CHECK(format.end_tokens(tokenizer, {}) == Ids{2});
}
// NOLINTEND(bugprone-use-after-move)
