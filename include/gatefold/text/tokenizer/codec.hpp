// The interface through which `Tokenizer` uses its implementation.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../../core/error.hpp"
#include "../../core/token.hpp"
#include "detokenizer.hpp"
#include "typed_ranges.hpp"

namespace gatefold::detail {

/// What an id stands for.
struct VocabularyEntry {
  enum class Kind { unused, ordinary, special };
  Kind kind = Kind::unused;
  std::string piece;

  /// Whether it is special, or an added tag. DeepSeek's roles and Qwen's `<tool_call>` are not marked as special.
  bool control = false;
};

inline VocabularyEntry& grow_to_entry(std::vector<VocabularyEntry>& entries, std::size_t id) {
  entries.resize(std::max(entries.size(), id + 1));
  return entries[id];
}

namespace schema {
struct TokenTrie;
}  // namespace schema

/// A part of the template for a pair of texts: a special token, or one of the two texts.
struct PairPart {
  enum class Kind { token, first, second };
  Kind kind;
  Token type;
  Token token = 0;
};

struct TextCodec {
  std::vector<Token> prefix;  ///< The special tokens that go before a text.
  std::vector<Token> suffix;
  std::vector<PairPart> pair{{PairPart::Kind::first, 0},
                             {PairPart::Kind::second, 1}};  ///< Empty if it has no template for pairs.
  std::vector<VocabularyEntry> entries;                     ///< By id.
  DecodingRules decoding;
  bool truncates_start = false;        ///< Whether a text that is too long loses its start, and not its end.
  bool splits_special_tokens = false;  ///< Whether `encode_plain` takes a special token for ordinary text.

  mutable std::shared_ptr<const schema::TokenTrie> trie;  ///< For filters, the first of which makes it.
  mutable std::mutex trie_mutex;

  TextCodec() = default;
  TextCodec(const TextCodec&) = delete;
  TextCodec& operator=(const TextCodec&) = delete;
  virtual ~TextCodec() = default;

  /// Appends the ids of `text`, without `prefix` and `suffix`. What touches a `typed` range gives no control token.
  virtual void encode(std::string_view text, std::span<const ByteRange> typed, std::vector<Token>& ids) const = 0;

  /// The same for a text that no chat template has written.
  virtual void encode_plain(std::string_view text, std::vector<Token>& ids) const = 0;

  virtual std::optional<Token> find(std::string_view piece) const = 0;

  const VocabularyEntry& entry(Token id) const {
    if (id < 0 || static_cast<std::size_t>(id) >= entries.size()) {
      fail<InputError>("token id ", id, " is out of range: the tokenizer has ", entries.size(), " ids");
    }
    return entries[static_cast<std::size_t>(id)];
  }
};

}  // namespace gatefold::detail
