// Says what a GGUF file's vocabulary says as tokenizer.json would, with the meaning that llama.cpp gives it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/finite.hpp"
#include "../config.hpp"
#include "../hf/tokenizer_overrides.hpp"
#include "pre_tokenizers.hpp"

namespace gatefold::detail {

class GgufTokenizer {
 public:
  explicit GgufTokenizer(const Config& keys) : keys_(&keys) {
    const std::string model = keys.text("tokenizer.ggml.model", "none");
    if (!has_word(" gpt2 llama gemma4 t5 bert ", model))
      keys.unsupported("tokenizer.ggml.model", "gpt2, llama, gemma4, t5 and bert");
    read_pieces();
    read_normalizer(model == "gpt2" && has_word(gguf_nfc_names, keys.text("tokenizer.ggml.pre", "")));
    bool bos = model != "t5";
    if (model == "gpt2") bos = read_byte_level();
    if (model == "llama") read_sentence_piece();
    if (model == "gemma4") read_character_merges();
    if (model == "t5") read_unigram();
    if (model == "bert") read_word_piece();
    Json& around = json["post_processor"];
    around["type"] = "TemplateProcessing";
    const auto add = [&](const std::string& name, bool usually, std::size_t usual_id, const std::string& id_name) {
      if (!keys.flag(concat("tokenizer.ggml.add_", name, "_token"), usually)) return;
      const std::string key = concat("tokenizer.ggml.", id_name, "_token_id");
      if (model == "gpt2" && keys.find(key) == nullptr) keys.refuse(key, "the id of the token that is to be added");
      around["special_tokens"][name]["ids"][0] = keys.size(key, usual_id, 0);
      around["single"].emplace_back()["SpecialToken"]["id"] = name;
    };
    const bool bert = model == "bert";
    add("bos", bos, bert ? 101 : 1, bert && keys.find("tokenizer.ggml.cls_token_id") != nullptr ? "cls" : "bos");
    around["single"].emplace_back()["Sequence"]["id"] = "A";
    bert ? add("sep", true, 102, "seperator") : add("eos", model == "t5", model == "t5" ? 1 : 2, "eos");  // sic
    if (!bert || around["single"].size() != 3) return;
    around["pair"] = around["single"];
    around["pair"].push_back({{"Sequence", {{"id", "B"}, {"type_id", 1U}}}});
    around["pair"].push_back({{"SpecialToken", {{"id", "sep"}, {"type_id", 1U}}}});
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
    if (keys_->text("tokenizer.ggml.model", "") == "bert") return;  // its own step does the rest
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

  /// Returns whether a text usually starts with a token.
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
  void read_sentence_piece() {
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
    mark_spaces();
    if (prepends_once()) set_prepend_scheme(json, "first");
    if (!keys_->flag("tokenizer.ggml.add_space_prefix", true)) set_prepend_scheme(json, "never");
  }

  /// As SentencePiece does, with a token for each byte of an unknown character.
  void mark_spaces() {
    json["model"]["byte_fallback"] = true;
    for (const Json& step : Json::parse(R"([{"type": "Prepend", "prepend": "\u2581"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}])"))
      json["normalizer"]["normalizers"].push_back(step);
    json["decoder"] = Json::parse(sentence_piece_decoder);
  }

  void read_character_merges() {
    json["model"]["merges"] = list("tokenizer.ggml.merges", &Json::is_string);
    mark_spaces();
    set_prepend_scheme(json, "never");
  }

  void read_unigram() {
    const Json& pieces = list("tokenizer.ggml.tokens", &Json::is_string);
    const Json& scores = list("tokenizer.ggml.scores", &Json::is_number, pieces.size());
    Json& model =
        json["model"] = {{"type", "Unigram"}, {"unk_id", keys_->size("tokenizer.ggml.unknown_token_id", 2, 0)}};
    for (std::size_t id = 0; id < pieces.size(); ++id) model["vocab"].push_back(Json::array_t{pieces[id], scores[id]});
    Json& steps = json["normalizer"]["normalizers"];
    if (const char* key = "tokenizer.ggml.precompiled_charsmap"; keys_->find(key) != nullptr) {
      std::string bytes;
      for (const Json& byte : list(key, &Json::is_number_integer)) bytes += static_cast<char>(byte.get<std::uint8_t>());
      steps.push_back({{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(bytes)}});
    }
    json["pre_tokenizer"] = json["decoder"] =
        Json::parse(R"({"type": "Metaspace", "replacement": "\u2581", "split": true})");
    set_prepend_scheme(json, keys_->flag("tokenizer.ggml.add_space_prefix", true) ? "always" : "never");
    if (!keys_->flag("tokenizer.ggml.remove_extra_whitespaces")) return;
    json["pre_tokenizer"] = {{"type", "Sequence"},
                             {"pretokenizers", {{{"type", "WhitespaceSplit"}}, json["pre_tokenizer"]}}};
  }

  /// The converter has put a mark before each piece that begins a word, and taken "##" off the others.
  void read_word_piece() {
    constexpr std::string_view mark = "\xe2\x96\x81";
    std::set<std::string> added;
    for (const Json& token : json["added_tokens"]) added.insert(token["content"].get<std::string>());
    Json vocabulary = Json::object();
    for (const auto& [piece, id] : json["model"]["vocab"].get_ref<const Json::object_t&>()) {
      const std::string continued = added.contains(piece) ? piece : "##" + piece;
      vocabulary[piece.starts_with(mark) ? piece.substr(mark.size()) : continued] = id;
    }
    json["model"] = {{"type", "WordPiece"},
                     {"unk_token", "[UNK]"},
                     {"continuing_subword_prefix", "##"},
                     {"max_input_chars_per_word", 100U}};
    json["model"]["vocab"] = std::move(vocabulary);
    const bool lowercase = keys_->flag("tokenizer.ggml.normalizer.lowercase", true);
    json["normalizer"]["normalizers"].push_back(
        {{"type", "BertNormalizer"},
         {"lowercase", lowercase},
         {"strip_accents", keys_->flag("tokenizer.ggml.normalizer.strip_accents", lowercase)}});
    json["pre_tokenizer"]["type"] = "BertPreTokenizer";
    json["decoder"] = {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}};
  }

  static std::string to_base64(std::string_view bytes) {
    constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const auto at = [&](std::size_t index) {
      return index < bytes.size() ? static_cast<unsigned char>(bytes[index]) : 0U;
    };
    std::string text;
    for (std::size_t bit = 0; bit < 8 * bytes.size(); bit += 6)
      text += digits[(at(bit / 8) << 8U | at(bit / 8 + 1)) >> (10 - bit % 8) & 63U];
    return text;
  }

  const Config* keys_;
};

}  // namespace gatefold::detail
