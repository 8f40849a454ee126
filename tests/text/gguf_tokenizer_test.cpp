// llama.cpp's names for the ways to cut words, against the ids that `tokenizers` gave with each family's own regexes.
#include <doctest/doctest.h>

#include <cstddef>
#include <filesystem>
#include <gatefold/checkpoint/gguf/generation.hpp>
#include <gatefold/checkpoint/gguf/tokenizer.hpp>
#include <gatefold/checkpoint/hf/generation_keys.hpp>
#include <gatefold/text/tokenizer/read_json.hpp>
#include <string>
#include <vector>

#include "support/numbers.hpp"

namespace {

using gatefold::detail::Json;
using Ids = std::vector<gatefold::Token>;

Json family_file(const char* family, const char* file) {
  return gatefold::detail::read_json(std::filesystem::path(GATEFOLD_FIXTURES) / "tokenizers" / family / file);
}

/// A fixture's vocabulary as a GGUF file would hold it, under the name `words`.
auto as_gguf(const char* family, const char* words) {
  const Json source = family_file(family, "tokenizer.json");
  Json keys = {{"tokenizer.ggml.model", "gpt2"}, {"tokenizer.ggml.pre", words}, {"tokenizer.ggml.bos_token_id", 1}};
  for (const auto& [piece, id] : source.at("model").at("vocab").items()) {
    keys["tokenizer.ggml.tokens"][id.get<std::size_t>()] = piece;
    keys["tokenizer.ggml.token_type"][id.get<std::size_t>()] = id < source.at("added_tokens").size() ? 3 : 1;
  }
  for (const Json& pair : source.at("model").at("merges")) {
    keys["tokenizer.ggml.merges"].push_back(pair[0].get<std::string>() + " " + pair[1].get<std::string>());
  }
  return gatefold::detail::read_tokenizer_json({gatefold::detail::GgufTokenizer({keys, words}).json, words});
}

Ids ids_from(const gatefold::detail::TextCodec& codec, const std::string& text) {
  Ids ids = codec.prefix;
  codec.encode(text, {}, ids);
  return ids;
}

/// The keys of a tiny vocabulary, with more keys whose names lack "tokenizer.ggml.".
gatefold::Config tiny_keys(const char* vocabulary, const char* more) {
  Json keys;
  for (const Json& part : {Json::parse(vocabulary), Json::parse(more)}) {
    for (const auto& [name, value] : part.items()) keys["tokenizer.ggml." + name] = value;
  }
  return {keys, "the file"};
}

auto tiny_codec(const char* vocabulary, const char* more) {
  return gatefold::detail::read_tokenizer_json({gatefold::detail::GgufTokenizer(tiny_keys(vocabulary, more)).json, ""});
}

std::string text_from(const gatefold::detail::TextCodec& codec, const Ids& ids) {
  std::string text;
  gatefold::detail::Detokenizer state(codec.decoding);
  for (const gatefold::Token id : ids) state.push(codec.entry(id).piece, text);
  state.finish(text);
  return text;
}

/// Ids 3 and 4 are the bytes of U+00E9, and 5 and 6 those of U+0301.
constexpr const char* byte_pieces = R"({"model": "gpt2", "pre": "gpt-2", "merges": [], "bos_token_id": 7,
    "eos_token_id": 8, "tokens": ["e", "E", "\u0120", "\u00c3", "\u00a9", "\u00cc", "\u0123", "<s>", "</s>", "."],
    "token_type": [1, 1, 1, 1, 1, 1, 1, 3, 3, 1]})";
constexpr const char* sentence_pieces = R"({"model": "llama", "token_type": [2, 3, 3, 1, 1, 1, 1, 1],
    "tokens": ["<unk>", "<s>", "</s>", "\u2581", "a", "b", "\u2581a", "ab"], "scores": [0, 0, 0, 0, 0, 0, -1, -2]})";

}  // namespace

TEST_CASE("a GGUF file's name for the way to cut words gives its family's ids") {
  const auto check = [](const char* family, const char* words) {
    const auto codec = as_gguf(family, words);
    const Json reference = family_file(family, "reference.json");
    for (const Json& sample : reference.at("encoded")) {
      const auto text = sample.at("text").get<std::string>();
      INFO(std::string(words), ": ", text);
      CHECK(ids_from(*codec, text) == sample.at("bare_ids").get<Ids>());
    }
  };
  check("o200k", "gpt-4o");
  check("deepseek3", "deepseek-v3");
  check("llama3", "glm4");
  check("byte_level", "gpt-2");
}

TEST_CASE("glm4 takes a word of the vocabulary whole, and chatglm-bpe only by its merges") {
  CHECK(ids_from(*as_gguf("llama3", "glm4"), " rests").size() == 1);
  CHECK(ids_from(*as_gguf("llama3", "chatglm-bpe"), " rests").size() > 1);
}

TEST_CASE("a GGUF file's padding tokens have no text, and its scores may be missing") {
  const Json keys = Json::parse(R"({"tokenizer.ggml.model": "llama", "tokenizer.ggml.add_space_prefix": false,
      "tokenizer.ggml.tokens": ["a", "<s>", "[PAD2]", "aa"], "tokenizer.ggml.token_type": [1, 3, 5, 1]})");
  const auto codec = gatefold::detail::read_tokenizer_json({gatefold::detail::GgufTokenizer({keys, ""}).json, ""});
  CHECK(ids_from(*codec, "aaa") == Ids{1, 3, 0});
  CHECK(codec->entry(2).piece.empty());
}

TEST_CASE("each key of a GGUF vocabulary is honoured, or changes nothing") {
  constexpr const char* inert = R"({"add_sep_token": true, "seperator_token_id": 0, "padding_token_id": 0,
      "cls_token_id": 0, "mask_token_id": 0, "unknown_token_id": 0, "token_type_count": 2, "clean_spaces": true,
      "remove_extra_whitespaces": true, "precompiled_charsmap": [0], "dna_auto_tags": true, "fim_pre_token_id": 0,
      "fim_suf_token_id": 0, "fim_mid_token_id": 0, "prefix_token_id": 0, "suffix_token_id": 0, "middle_token_id": 0})";
  const struct {
    const char* vocabulary;
    const char* keys;
    const char* text;
    Ids ids;
    const char* decoded;
  } cases[] = {
      {byte_pieces, "{}", "e\u0301", {0, 5, 6}, "e\u0301"},
      {byte_pieces, R"({"pre": "qwen2"})", "e\u0301", {3, 4}, "\u00e9"},
      {byte_pieces, R"({"pre": "deepseek-r1-qwen"})", "e\u0301", {3, 4}, "\u00e9"},
      {byte_pieces, R"({"pre": "qwen35"})", "e\u0301", {3, 4}, "\u00e9"},
      {byte_pieces, R"({"pre": "olmo"})", "e\u0301", {3, 4}, "\u00e9"},
      {byte_pieces, R"({"pre": "mpt"})", "e\u0301", {3, 4}, "\u00e9"},
      {byte_pieces, R"({"pre": "command-r"})", "e\u0301", {3, 4}, "\u00e9"},
      {byte_pieces, R"({"normalizer.nfc": true})", "e\u0301", {3, 4}, "\u00e9"},
      {byte_pieces, R"({"pre": "qwen2", "normalizer.nfc": false})", "e\u0301", {0, 5, 6}, "e\u0301"},
      {byte_pieces, R"({"normalizer.lowercase": true})", "E", {0}, "e"},
      {byte_pieces, R"({"add_bos_token": true})", "E", {7, 1}, "<s>E"},
      {byte_pieces, R"({"add_bos_token": true, "bos_token_id": 8})", "E", {8, 1}, "</s>E"},
      {byte_pieces, R"({"add_space_prefix": true})", "E", {1}, "E"},
      {byte_pieces, inert, "E  .", {1, 2, 2, 9}, "E  ."},
      {sentence_pieces, "{}", "ab</s>a", {1, 6, 5, 2, 6}, "<s> ab</s> a"},
      {sentence_pieces, R"({"scores": [0, 0, 0, 0, 0, 0, -2, -1]})", "ab", {1, 3, 7}, "<s> ab"},
      {sentence_pieces, R"({"add_bos_token": false, "add_eos_token": true})", "a", {6, 2}, "a</s>"},
      {sentence_pieces, R"({"add_bos_token": false, "add_space_prefix": false})", " a</s>a", {6, 2, 4}, " a</s>a"},
      {sentence_pieces, R"({"metaspace.prepend_scheme": "first"})", "a</s>a", {1, 6, 2, 4}, "<s> a</s>a"},
      {sentence_pieces, R"({"metaspace.prepend_scheme": "first"})", " a", {1, 6}, "<s> a"},
      {sentence_pieces, R"({"metaspace.prepend_scheme": "always"})", " a", {1, 3, 6}, "<s>  a"},
      {sentence_pieces, inert, "a  b", {1, 6, 3, 3, 5}, "<s> a  b"},
  };
  for (const auto& [vocabulary, keys, text, expected, decoded] : cases) {
    const std::string subject = keys;
    INFO(subject);
    const auto codec = tiny_codec(vocabulary, keys);
    Ids ids = ids_from(*codec, text);
    ids.insert(ids.end(), codec->suffix.begin(), codec->suffix.end());
    CHECK(ids == expected);
    CHECK(text_from(*codec, ids) == decoded);
  }
}

TEST_CASE("the other keys of a GGUF vocabulary are refused by name") {
  using gatefold::UnsupportedError;
  CHECK_REFUSED(UnsupportedError, "tokenizer.ggml.model", tiny_codec(byte_pieces, R"({"model": "rwkv"})"));
  CHECK_REFUSED(UnsupportedError, "strip_accents", tiny_codec(byte_pieces, R"({"normalizer.strip_accents": true})"));
  CHECK_REFUSED(UnsupportedError, "prepend_scheme",
                tiny_codec(byte_pieces, R"({"metaspace.prepend_scheme": "first"})"));
  CHECK_REFUSED(gatefold::FileError, "prepend_scheme",
                tiny_codec(sentence_pieces, R"({"metaspace.prepend_scheme": "twice"})"));
  const Json sampling = gatefold::detail::gguf_sampling(tiny_keys(byte_pieces, R"({"suppress_tokens": [1]})"));
  CHECK_REFUSED(UnsupportedError, "suppress_tokens", gatefold::detail::refuse_lacking_generation({sampling, ""}));
}

TEST_CASE("a GGUF file's user-defined piece decodes to its own text, even if a byte is spelled alike") {
  // As a piece of the model, U+00C3 is the first byte of U+00E9.
  const auto codec = tiny_codec(byte_pieces, R"({"tokens": ["\u00c3", "\u00a9", "se\u00f1or", "\u00c3", "\u0120"],
                                                 "token_type": [1, 1, 4, 4, 4]})");
  const std::string text = "se\u00f1or\u00e9\u00c3\u0120";
  CHECK(ids_from(*codec, text) == Ids{2, 0, 1, 3, 4});
  CHECK(text_from(*codec, ids_from(*codec, text)) == text);
  CHECK(codec->find("se\u00f1or") == 2);
}

TEST_CASE("each of a GGUF file's equal pieces decodes to its text, and the last is encoded") {
  const auto bytes = tiny_codec(byte_pieces, R"({"tokens": ["a", "b", "ab", "<s>", "ab", "<s>", "ab"],
                                                 "token_type": [1, 1, 1, 3, 1, 3, 1], "merges": ["a b"]})");
  CHECK(text_from(*bytes, {2, 3, 4, 5, 6}) == "ab<s>ab<s>ab");
  CHECK(ids_from(*bytes, "ab<s>") == Ids{6, 5});
  CHECK(bytes->entry(3).kind == gatefold::detail::VocabularyEntry::Kind::special);
  const auto pieces =
      tiny_codec(sentence_pieces, R"({"tokens": ["<unk>", "<s>", "</s>", "\u2581", "a", "b", "ab", "ab"]})");
  CHECK(text_from(*pieces, {6, 7}) == "abab");
  CHECK(ids_from(*pieces, "ab") == Ids{1, 3, 7});
}

TEST_CASE("a GGUF file's character BPE, Unigram and WordPiece give their ids and their text") {
  const auto gemma = tiny_codec(R"({"model": "gemma4", "bos_token_id": 1, "token_type": [2, 3, 1, 1, 1, 1, 1, 6, 6],
      "tokens": ["<unk>", "<bos>", "\u2581", "a", "b", "ab", "\u2581ab", "<0xC3>", "<0xA9>"],
      "merges": ["a b", "\u2581 ab"]})",
                                "{}");
  CHECK(ids_from(*gemma, "ab ab\u00e9") == Ids{1, 5, 6, 7, 8});
  CHECK(text_from(*gemma, {6, 7, 8}) == " ab\u00e9");

  const auto unigram = tiny_codec(sentence_pieces, R"({"model": "t5", "unknown_token_id": 0, "eos_token_id": 2,
      "scores": [0, 0, 0, -3, -3, -3, -1, -9], "remove_extra_whitespaces": true})");
  CHECK(ids_from(*unigram, "ab   a?") == Ids{6, 5, 6, 0});
  CHECK(unigram->suffix == Ids{2});
  CHECK(text_from(*unigram, {6, 5, 6}) == "ab a");

  const auto words = tiny_codec(R"({"model": "bert", "cls_token_id": 1, "seperator_token_id": 2,
      "tokens": ["[UNK]", "[CLS]", "[SEP]", "\u2581a", "b", "\u2581,"], "token_type": [3, 3, 3, 1, 1, 1]})",
                                "{}");
  CHECK(ids_from(*words, "\u00c1b, b") == Ids{1, 3, 4, 5, 0});
  CHECK(words->suffix == Ids{2});
  CHECK(text_from(*words, {3, 4, 5, 3}) == "ab, a");
}
