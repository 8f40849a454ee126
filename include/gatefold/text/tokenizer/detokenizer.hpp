// Decodes tokens back into text, one at a time.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/error.hpp"
#include "byte_alphabet.hpp"
#include "space_cleanup.hpp"
#include "unicode.hpp"

namespace gatefold::detail {

/// What a chain of decoders does, in the order of the members.
struct DecodingRules {
  struct Replacement {
    std::string pattern;
    std::string content;
    std::string content_in_first_piece;
  };

  /// How pieces spell bytes: not at all, in GPT-2's alphabet, or as <0xE4>.
  enum class Bytes { none, alphabet, fallback };

  /// WordPiece's ##. After the first piece, it is dropped from a piece's start, and a piece without it gets a space.
  std::optional<std::string> continuation;
  std::vector<Replacement> replacements;
  Bytes bytes = Bytes::none;
  std::string separator;  ///< Goes between pieces.
  std::string strip;      ///< A character that is dropped from the start of the text, up to `strip_count` times.
  std::size_t strip_count = 0;
  bool cleans_up_spaces = false;
};

/// The state of one text being decoded. It holds back at most the first three bytes of a character, and
/// the few characters that the clean-up of spaces may still change.
class Detokenizer {
 public:
  /// `rules` must outlive it.
  explicit Detokenizer(const DecodingRules& rules)
      : rules_(&rules), strips_left_(rules.strip_count), cleans_up_(rules.cleans_up_spaces) {}

  /// Appends to `text` the characters that `piece` completes.
  void push(std::string piece, std::string& text) {
    const std::size_t old_size = text.size();
    if (const auto& prefix = rules_->continuation; prefix && started_) {
      piece = piece.starts_with(*prefix) ? piece.substr(prefix->size()) : concat(" ", piece);
    }
    piece = replaced(std::move(piece), !started_);
    if (started_) text += rules_->separator;
    started_ = true;
    if (rules_->bytes == DecodingRules::Bytes::alphabet) {
      held_ += unspell_bytes(piece);
    } else if (const auto byte = rules_->bytes == DecodingRules::Bytes::fallback ? byte_of(piece) : std::nullopt) {
      held_ += *byte;
    } else {
      give_up_character(text);
      held_ += piece;
    }

    std::string_view rest = held_;
    while (!rest.empty()) {
      const Utf8Char next = first_char(rest);
      if (next.status == Utf8Char::Status::cut_short) break;
      if (next.status == Utf8Char::Status::whole) {
        emit(rest.substr(0, next.size), text);
      } else {
        emit_invalid(next.size, text);
      }
      rest.remove_prefix(next.size);
    }
    held_.erase(0, held_.size() - rest.size());
    clean_up(text, old_size, false);
  }

  /// The bytes of a piece that is not the first, if the rules put nothing between pieces.
  std::string bytes_of(const std::string& spelled) const {
    std::string piece = replaced(spelled, false);
    if (rules_->bytes == DecodingRules::Bytes::alphabet) return unspell_bytes(piece);
    const auto byte = rules_->bytes == DecodingRules::Bytes::fallback ? byte_of(piece) : std::nullopt;
    return byte ? std::string(1, *byte) : piece;
  }

  /// Appends all that was held back, and gives up on an unfinished character.
  void finish(std::string& text) {
    const std::size_t old_size = text.size();
    give_up_character(text);
    clean_up(text, old_size, true);
  }

  /// Drops the whole characters that are held back, for a text that continues a prompt.
  void drop_held_text() { cleanup_ = {}; }

  /// From now on it drops no blank within the text, and with `at_start` none before it either.
  void keep_blanks(bool at_start) {
    cleans_up_ = false;
    started_ |= at_start;
    if (at_start) strips_left_ = 0;
  }

 private:
  void give_up_character(std::string& text) {
    if (!held_.empty()) emit_invalid(held_.size(), text);
    held_.clear();
  }

  void clean_up(std::string& text, std::size_t from, bool last) {
    if (cleans_up_) text.replace(from, std::string::npos, cleanup_.push(text.substr(from), last));
  }

  std::string replaced(std::string piece, bool first) const {
    for (const DecodingRules::Replacement& rule : rules_->replacements) {
      piece = replace_all(piece, rule.pattern, first ? rule.content_in_first_piece : rule.content);
    }
    return piece;
  }

  static std::optional<char> byte_of(std::string_view piece) {
    if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
    std::uint8_t byte = 0;
    if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
    return static_cast<char>(byte);
  }

  void emit(std::string_view character, std::string& text) {
    if (strips_left_ > 0 && character == rules_->strip) {
      --strips_left_;
    } else {
      strips_left_ = 0;
      text += character;
    }
  }

  /// Byte fallback writes U+FFFD for each byte of a broken character, the byte alphabet once for all of them.
  void emit_invalid(std::size_t size, std::string& text) {
    const std::size_t count = rules_->bytes == DecodingRules::Bytes::fallback ? size : 1;
    for (std::size_t i = 0; i < count; ++i) emit("\xEF\xBF\xBD", text);
  }

  const DecodingRules* rules_;
  std::size_t strips_left_;
  bool cleans_up_;
  bool started_ = false;
  std::string held_;
  SpaceCleanup cleanup_;
};

}  // namespace gatefold::detail
