// Converts text to token ids and back, with a checkpoint's tokenizer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/copied_on_move.hpp"
#include "../core/error.hpp"
#include "../core/inline.hpp"
#include "../core/token.hpp"
#include "tokenizer/codec.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "../checkpoint/tokenizer_source.hpp"
#include "tokenizer/read_json.hpp"
#endif

namespace gatefold {
namespace detail {

std::shared_ptr<const TextCodec> read_tokenizer(const std::filesystem::path& path);

std::shared_ptr<const TextCodec> unpack_tokenizer(std::span<const std::byte> packed);

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE std::shared_ptr<const TextCodec> read_tokenizer(const std::filesystem::path& path) {
  return read_tokenizer_json(tokenizer_at(path));
}

GATEFOLD_INLINE std::shared_ptr<const TextCodec> unpack_tokenizer(std::span<const std::byte> packed) {
  return read_tokenizer_json(tokenizer_of(PackedFile(packed)));
}
#endif

}  // namespace detail

/// Options of `Tokenizer::encode` and `Tokenizer::encode_at_most`.
struct EncodeOptions {
  /// Whether to put the tokenizer's special tokens, such as Llama's `<s>`, around the text. A special token written in
  /// the text is recognised either way, unless the checkpoint sets `split_special_tokens`.
  bool add_special_tokens = true;
};

/// The result of `Tokenizer::encode_at_most` and `Tokenizer::encode_pair`.
struct EncodedText {
  std::vector<Token> tokens;         ///< The ids that are kept.
  bool truncated = false;            ///< Whether ids were dropped from the text.
  std::vector<Token> token_types{};  ///< For a pair: the type of each id, for `ForwardOptions::token_types`.
};

namespace detail {

[[gnu::cold]] inline EncodedText encode_pair(const TextCodec& codec, std::string_view first, std::string_view second,
                                             std::size_t max_tokens) {
  if (codec.pair.empty()) fail<UnsupportedError>("the tokenizer has no template for a pair of texts");
  const std::size_t special = codec.pair.size() - 2;
  if (special > max_tokens)
    fail<InputError>("max_tokens is ", max_tokens, ", but the special tokens alone take ", special);
  std::vector<Token> texts[2];
  codec.encode_plain(first, texts[0]);
  codec.encode_plain(second, texts[1]);
  const std::size_t room = max_tokens - special;
  const std::size_t shorter = texts[0].size() > texts[1].size() ? 1 : 0;
  std::size_t kept[2];
  kept[shorter] = std::min(texts[shorter].size(), room / 2);
  kept[1 - shorter] = std::min(texts[1 - shorter].size(), room - kept[shorter]);

  EncodedText result{.tokens = {}, .truncated = texts[0].size() + texts[1].size() > room};
  for (const PairPart& part : codec.pair) {
    const std::size_t index = part.kind == PairPart::Kind::first ? 0 : 1;
    std::span<const Token> ids =
        codec.truncates_start ? std::span(texts[index]).last(kept[index]) : std::span(texts[index]).first(kept[index]);
    if (part.kind == PairPart::Kind::token) ids = {&part.token, 1};
    result.tokens.insert(result.tokens.end(), ids.begin(), ids.end());
    result.token_types.resize(result.tokens.size(), part.type);
  }
  return result;
}

}  // namespace detail

/// Options of `Tokenizer::decode` and `TextStream`.
struct DecodeOptions {
  /// Whether to leave special tokens out of the text.
  bool skip_special_tokens = true;
};

/// A checkpoint's tokenizer. It is immutable: copies share their tables, and threads may share one. It still works
/// after being moved from.
class Tokenizer {
 public:
  /// Reads `path`: a checkpoint's folder, its tokenizer.json, a GGUF file or a packed model. Throws `FileError` if the
  /// file is missing or malformed, and `UnsupportedError` if it asks for something that is not implemented.
  explicit Tokenizer(const std::filesystem::path& path) : codec_(detail::read_tokenizer(path)) {}

  /// Reads the tokenizer of a packed model that is already in memory.
  explicit Tokenizer(std::span<const std::byte> packed) : codec_(detail::unpack_tokenizer(packed)) {}

  /// The ids that transformers gives for `text`, without padding or truncation. Throws `InputError`, with the byte
  /// offset, if `text` is not UTF-8.
  [[nodiscard]] std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const {
    return encode_at_most(text, SIZE_MAX, options).tokens;
  }

  /// Like `encode`, but truncates to at most `max_tokens` ids, as transformers does: at the end of the text, or at its
  /// start if the checkpoint truncates on the left. The special tokens around the text are kept, and count toward the
  /// limit. Also throws `InputError` if those alone exceed it.
  [[nodiscard]] EncodedText encode_at_most(std::string_view text, std::size_t max_tokens,
                                           EncodeOptions options = {}) const {
    std::vector<Token> ids;
    std::span<const Token> suffix;
    if (options.add_special_tokens) {
      ids = codec_->prefix;
      suffix = codec_->suffix;
    }
    if (const std::size_t special = ids.size() + suffix.size(); special > max_tokens) {
      fail<InputError>("max_tokens is ", max_tokens, ", but the special tokens alone take ", special);
    }
    const auto text_start = static_cast<std::ptrdiff_t>(ids.size());
    codec_->encode_plain(text, ids);
    const bool truncated = ids.size() > max_tokens - suffix.size();
    if (truncated) {
      const auto excess = static_cast<std::ptrdiff_t>(ids.size() + suffix.size() - max_tokens);
      const auto first = codec_->truncates_start ? ids.begin() + text_start : ids.end() - excess;
      ids.erase(first, first + excess);
    }
    ids.insert(ids.end(), suffix.begin(), suffix.end());
    return {.tokens = std::move(ids), .truncated = truncated};
  }

  /// The ids and token types that transformers gives for a pair of texts, such as a question and a passage. If there
  /// are more than `max_tokens`, the longer text loses its ids first. Throws as `encode_at_most` does, and
  /// `UnsupportedError` if the tokenizer has no template for pairs.
  [[nodiscard]] EncodedText encode_pair(std::string_view first, std::string_view second,
                                        std::size_t max_tokens = SIZE_MAX) const {
    return detail::encode_pair(*codec_, first, second, max_tokens);
  }

  /// The text of `tokens`, always valid UTF-8: bytes that form no character become U+FFFD. Throws `InputError` for an
  /// id that is negative or not below `size()`.
  [[nodiscard]] std::string decode(std::span<const Token> tokens, DecodeOptions options = {}) const {
    std::string text;
    detail::Detokenizer state(codec_->decoding);
    for (const Token token : tokens) push(token, options, state, text);
    state.finish(text);
    return text;
  }

  /// The highest id plus one, added tokens included. A model's embedding may be padded to more rows than this.
  [[nodiscard]] std::size_t size() const { return codec_->entries.size(); }

  /// The id of a vocabulary entry, written as in the file, such as `<|im_end|>` or `▁the`; empty if there is none.
  [[nodiscard]] std::optional<Token> find(std::string_view piece) const { return codec_->find(piece); }

  /// @private
  const detail::TextCodec& codec() const { return *codec_; }

 private:
  friend class TextStream;

  void push(Token token, DecodeOptions options, detail::Detokenizer& state, std::string& text) const {
    using Kind = detail::VocabularyEntry::Kind;
    const detail::VocabularyEntry& entry = codec_->entry(token);
    if (entry.kind == Kind::unused || (entry.kind == Kind::special && options.skip_special_tokens)) return;
    state.push(entry.piece, text);
  }

  detail::CopiedOnMove<std::shared_ptr<const detail::TextCodec>> codec_;
};

/// Decodes tokens one at a time, each in constant time. All the pieces together equal the result of
/// `Tokenizer::decode`.
class TextStream {
 public:
  /// Continues after the tokens `before`, usually the prompt. Their text is not returned, but the new text keeps its
  /// leading space, and can complete a character that they began. Throws `InputError` for an id out of range.
  explicit TextStream(Tokenizer tokenizer, std::span<const Token> before = {}, DecodeOptions options = {})
      : tokenizer_(std::move(tokenizer)), options_(options), state_(tokenizer_.codec_->decoding) {
    for (const Token token : before) push(token);
    state_.drop_held_text();
  }

  /// The characters that `token` completes: possibly none, and never part of one. Throws `InputError` for an id out
  /// of range, which leaves the stream as it was.
  std::string push(Token token) {
    std::string text;
    tokenizer_.push(token, options_, state_, text);
    return text;
  }

  /// Ends the text, and returns anything that was held back, with U+FFFD for an unfinished character.
  std::string finish() {
    std::string text;
    state_.finish(text);
    return text;
  }

  /// @private
  void keep_blanks(bool at_start) { state_.keep_blanks(at_start); }

 private:
  Tokenizer tokenizer_;
  DecodeOptions options_;
  detail::Detokenizer state_;
};

}  // namespace gatefold
