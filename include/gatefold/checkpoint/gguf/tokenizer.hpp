// Says what a GGUF file's vocabulary says as tokenizer.json would, with the meaning that llama.cpp gives it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/finite.hpp"
#include "../config.hpp"
#include "../hf/tokenizer_overrides.hpp"

namespace gatefold::detail {

/// A file holds only a name for the way in which text is cut into words.
struct GgufWords {
  std::string_view names;        ///< between blanks
  std::string_view cuts[3];      ///< regexes, each of which cuts what those before it have left
  bool whole_words = false;      ///< a word that is in the vocabulary is one token, whatever the merges
  bool starts_with_bos = false;  ///< unless the file says otherwise
};

namespace words {
inline constexpr std::string_view three_digits =
    R"('(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view one_digit =
    R"('(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view tekken =
    R"([^\r\n\p{L}\p{N}]?(?:(?=[\p{L}\p{M}])[^a-z])*(?:(?=[\p{L}\p{M}])[^A-Z])+|)"
    R"([^\r\n\p{L}\p{N}]?(?:(?=[\p{L}\p{M}])[^a-z])+(?:(?=[\p{L}\p{M}])[^A-Z])*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view gpt4o = R"([^\r\n\p{L}\p{N}]?(?:(?=[\p{L}\p{M}])[^a-z])*(?:(?=[\p{L}\p{M}])[^A-Z])+)"
                                          R"((?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))?|)"
                                          R"([^\r\n\p{L}\p{N}]?(?:(?=[\p{L}\p{M}])[^a-z])+(?:(?=[\p{L}\p{M}])[^A-Z])*)"
                                          R"((?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))?|)"
                                          R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view han_and_kana = R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)";
inline constexpr std::string_view deepseek3 =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view gpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
}  // namespace words

/// The families whose own tokenizer.json brings text into NFC. Only newer converters say so in the file.
inline constexpr std::string_view gguf_nfc_names = " qwen2 deepseek-r1-qwen mpt olmo command-r ";

inline constexpr GgufWords gguf_words[] = {
    {" gpt-2 phi-2 mpt olmo ", {words::gpt2}},
    {" refact smollm starcoder command-r ", {R"(\p{N})", words::gpt2}},
    {" llama-bpe llama3 llama-v3 falcon3 ", {words::three_digits}, true, true},
    {" glm4 glm5 ", {words::three_digits}, true},
    {" dbrx smaug-bpe chatglm-bpe ", {words::three_digits}},
    {" qwen2 deepseek-r1-qwen stablelm2 ", {words::one_digit}},
    {" tekken pixtral ", {words::tekken}, true, true},
    {" gpt-4o llama4 ", {words::gpt4o}},
    {" deepseek-v3 ", {R"(\p{N}{1,3})", words::han_and_kana, words::deepseek3}},
};

class GgufTokenizer {
 public:
  explicit GgufTokenizer(const Config& keys) : keys_(&keys) {
    const std::string model = keys.text("tokenizer.ggml.model", "none");
    if (model != "gpt2" && model != "llama") keys.unsupported("tokenizer.ggml.model", "gpt2 and llama");
    read_pieces();
    read_normalizer(model == "gpt2" && has_word(gguf_nfc_names, keys.text("tokenizer.ggml.pre", "")));
    const bool bos = model == "gpt2" ? read_byte_level() : read_sentence_piece();

    Json& around = json["post_processor"];
    around["type"] = "TemplateProcessing";
    const auto add = [&](const std::string& name, bool usually, std::size_t usual_id) {
      if (!keys.flag(concat("tokenizer.ggml.add_", name, "_token"), usually)) return;
      const std::string key = concat("tokenizer.ggml.", name, "_token_id");
      if (model == "gpt2" && keys.find(key) == nullptr) keys.refuse(key, "the id of the token that is to be added");
      around["special_tokens"][name]["ids"][0] = keys.size(key, usual_id, 0);
      around["single"].emplace_back()["SpecialToken"]["id"] = name;
    };
    add("bos", bos, 1);
    around["single"].emplace_back()["Sequence"]["id"] = "A";
    add("eos", false, 2);
  }

  Json json;

 private:
  enum Type : std::uint8_t { normal = 1, unknown, control, user_defined, unused };

  static constexpr const char* prepend_scheme_key = "tokenizer.ggml.metaspace.prepend_scheme";

  static bool is_added(int type) { return type == unknown || type == control || type == user_defined; }

  /// An array of values that pass the test. With `size`, of so many.
  const Json& list(const char* key, bool (Json::*test)() const noexcept, std::size_t size = 0) const {
    const Json* items = keys_->find(key);
    if (items == nullptr || !items->is_array() || (size != 0 && items->size() != size) ||
        !std::all_of(items->begin(), items->end(), [&](const Json& item) { return (item.*test)(); })) {
      keys_->refuse(key, size != 0 ? "a number for each token" : "a list of strings");
    }
    return *items;
  }

  void read_pieces() {
    const Json& pieces = list("tokenizer.ggml.tokens", &Json::is_string);
    const char* const key = "tokenizer.ggml.token_type";
    const Json* types = keys_->find(key) != nullptr ? &list(key, &Json::is_number_integer, pieces.size()) : nullptr;
    const auto type_of = [&](std::size_t id) { return types != nullptr ? (*types)[id].get<int>() : normal; };
    Json& vocabulary = json["model"]["vocab"] = Json::object();
    json["model"]["type"] = "BPE";
    json["gatefold"]["literal_added_tokens"] = true;
    for (std::size_t id = 0; id < pieces.size(); ++id) {
      const auto& piece = pieces[id].get_ref<const std::string&>();
      const int type = type_of(id);
      if (type == unused) continue;
      // Of two equal pieces the later is encoded, but merges prefer a piece of the model to an added token.
      Json& known = vocabulary[piece];
      const bool taken = !known.is_null() && !is_added(type_of(known.get<std::size_t>()));
      if (taken && !is_added(type)) json["gatefold"]["repeated_pieces"].push_back(Json::array_t{piece, known});
      if (!taken || !is_added(type)) known = id;
      if (type == unknown) json["model"]["unk_token"] = piece;
      if (!is_added(type)) continue;
      Json& added = json["added_tokens"].emplace_back();
      added["id"] = id;
      added["content"] = piece;
      added["special"] = type != user_defined;
      added["normalized"] = false;
    }
  }

  void read_normalizer(bool usually_nfc) {
    Json& steps = json["normalizer"]["normalizers"] = Json::array();
    json["normalizer"]["type"] = "Sequence";
    if (keys_->flag("tokenizer.ggml.normalizer.nfc", usually_nfc)) steps.emplace_back()["type"] = "NFC";
    if (keys_->flag("tokenizer.ggml.normalizer.lowercase")) steps.emplace_back()["type"] = "Lowercase";
    if (keys_->flag("tokenizer.ggml.normalizer.strip_accents"))
      keys_->unsupported("tokenizer.ggml.normalizer.strip_accents");
  }

  /// Whether SentencePiece's space goes before the whole text only, and not after each added token too.
  [[nodiscard]] bool prepends_once() const {
    const std::string scheme = keys_->text(prepend_scheme_key, "always");
    if (!has_word(" always first never ", scheme)) keys_->refuse(prepend_scheme_key, "always, first or never");
    return scheme == "first";
  }

  /// This and the next return whether a text usually starts with a token.
  bool read_byte_level() {
    const std::string name = concat(" ", keys_->text("tokenizer.ggml.pre", ""), " ");
    if (name == "  ") keys_->refuse("tokenizer.ggml.pre", "the name of a way to cut words, as newer converters write");
    if (prepends_once()) keys_->unsupported(prepend_scheme_key);
    std::string known;
    for (const GgufWords& words : gguf_words) {
      known += words.names.substr(1);
      if (words.names.find(name) == std::string_view::npos) continue;
      json["model"]["merges"] = list("tokenizer.ggml.merges", &Json::is_string);
      json["model"]["ignore_merges"] = words.whole_words;
      Json& stage = json["pre_tokenizer"];
      stage["type"] = "Sequence";
      for (const std::string_view regex : words.cuts) {
        if (regex.empty()) break;
        stage["pretokenizers"].emplace_back(
            Json::parse(R"({"type": "Split", "behavior": "Isolated"})"))["pattern"]["Regex"] = regex;
      }
      stage["pretokenizers"].push_back(
          Json::parse(R"({"type": "ByteLevel", "add_prefix_space": false, "use_regex": false})"));
      json["decoder"]["type"] = "ByteLevel";
      return words.starts_with_bos;
    }
    known.pop_back();
    keys_->unsupported("tokenizer.ggml.pre", known);
  }

  /// SentencePiece joins the two neighbours that make the piece of the highest score. So every way to split a piece
  /// into two others is a merge.
  bool read_sentence_piece() {
    constexpr std::size_t longest_piece = 256;  // keeps the work linear; SentencePiece's own limit is 16 characters
    const Json& pieces = list("tokenizer.ggml.tokens", &Json::is_string);
    const char* const key = "tokenizer.ggml.scores";
    const Json* scores = keys_->find(key) != nullptr ? &list(key, &Json::is_number, pieces.size()) : nullptr;
    Json& model = json["model"];
    const Json& vocabulary = model["vocab"];
    std::multimap<double, std::string_view> by_score;
    for (std::size_t id = 0; id < pieces.size(); ++id) {
      const double score = scores != nullptr ? (*scores)[id].get<double>() : 0;
      if (is_nan(score)) keys_->refuse(key, "numbers");
      const auto& piece = pieces[id].get_ref<const std::string&>();
      if (const auto known = vocabulary.find(piece); known != vocabulary.end() && *known == id)
        by_score.emplace(-score, piece);
    }
    Json& merges = model["merges"] = Json::array();
    for (const auto& [score, piece] : by_score) {
      for (std::size_t cut = 1; cut < piece.size() && piece.size() <= longest_piece; ++cut) {
        if (!vocabulary.contains(piece.substr(0, cut)) || !vocabulary.contains(piece.substr(cut))) continue;
        merges.push_back(Json::array_t{piece.substr(0, cut), piece.substr(cut)});
      }
    }
    model["byte_fallback"] = true;
    for (const Json& step : Json::parse(R"([{"type": "Prepend", "prepend": "\u2581"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}])"))
      json["normalizer"]["normalizers"].push_back(step);
    json["decoder"] = Json::parse(sentence_piece_decoder);
    if (prepends_once()) set_prepend_scheme(json, "first");
    if (!keys_->flag("tokenizer.ggml.add_space_prefix", true)) set_prepend_scheme(json, "never");
    return true;
  }

  const Config* keys_;
};

}  // namespace gatefold::detail
