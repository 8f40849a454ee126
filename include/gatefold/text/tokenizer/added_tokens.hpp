// Finds added tokens, such as <|im_start|>, in the text before it is split into words.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "../../core/function_ref.hpp"
#include "../../core/token.hpp"
#include "pre_tokenizer.hpp"
#include "typed_ranges.hpp"
#include "unicode.hpp"

namespace gatefold::detail {

struct AddedToken {
  Token id = 0;
  bool single_word = false;  ///< It does not count next to a word character.
  bool lstrip = false;       ///< It swallows the blanks before it.
  bool rstrip = false;       ///< It swallows the blanks after it.
};

/// A trie that finds the leftmost token, and of those the longest.
class AddedTokenFinder {
 public:
  /// `content` must not be empty.
  void add(std::string_view content, AddedToken token) {
    starts_[static_cast<std::uint8_t>(content[0])] = true;
    std::size_t node = 0;
    for (const char byte : content) {
      std::size_t next = child(node, byte);
      if (next == 0) {
        next = nodes_.size();
        nodes_.push_back({.byte = byte, .first_child = 0, .sibling = nodes_[node].first_child, .token = {}});
        nodes_[node].first_child = next;
      }
      node = next;
    }
    nodes_[node].token = token;
  }

  /// Appends each token's id to `ids`, and gives the text between tokens to `between`, all in order. A token for
  /// which `is_text` holds at those bytes of the part is passed over.
  void split(TextPart part, std::vector<Token>& ids, TextPartSink between,
             FunctionRef<bool(Token, ByteRange)> is_text) const {
    const std::string_view text = part.text;
    std::size_t done = 0;
    std::size_t blanks_end = 0;  // Kept so that tokens made of blanks do not scan one run again and again.
    for (std::size_t at = 0; at < text.size() && nodes_.size() > 1;) {
      at = next_start(text, at);
      const Match match = longest(text.substr(at));
      if (match.size == 0 || is_text(match.token.id, {at, at + match.size})) {
        ++at;
        continue;
      }
      std::size_t begin = at;
      std::size_t end = at + match.size;
      // As in `tokenizers`, the search goes on from here, even if the match is rejected or swallows more.
      at = end;
      if (match.token.single_word && touches_word(text, begin, end)) continue;
      if (match.token.lstrip)
        begin = begin <= done ? done : done + without_last_blanks(text.substr(done, begin - done)).size();
      if (match.token.rstrip)
        end = blanks_end = text.size() - without_first_blanks(text.substr(std::max(end, blanks_end))).size();
      if (done < begin) between(part.slice(done, begin));
      if (begin < end) ids.push_back(match.token.id);
      done = std::max(begin, end);
    }
    if (done < text.size()) between(part.slice(done, text.size()));
  }

 private:
  struct Node {
    char byte = 0;
    std::size_t first_child = 0;  // 0, the root, stands for none.
    std::size_t sibling = 0;
    std::optional<AddedToken> token;
  };

  struct Match {
    std::size_t size = 0;
    AddedToken token;
  };

  std::size_t child(std::size_t node, char byte) const {
    std::size_t next = nodes_[node].first_child;
    while (next != 0 && nodes_[next].byte != byte) next = nodes_[next].sibling;
    return next;
  }

  /// The next byte that a token may start with, or the text's end. Often all tokens start with the same one.
  std::size_t next_start(std::string_view text, std::size_t at) const {
    const Node& first = nodes_[nodes_[0].first_child];
    if (first.sibling == 0) return std::min(text.find(first.byte, at), text.size());
    const auto may_start = [this](char byte) { return starts_[static_cast<std::uint8_t>(byte)]; };
    return static_cast<std::size_t>(std::find_if(text.data() + at, text.data() + text.size(), may_start) - text.data());
  }

  Match longest(std::string_view text) const {
    Match match;
    std::size_t node = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
      node = child(node, text[at]);
      if (node == 0) break;
      if (const auto& token = nodes_[node].token) match = {at + 1, *token};
    }
    return match;
  }

  static bool touches_word(std::string_view text, std::size_t begin, std::size_t end) {
    return (begin > 0 && is_word_char(last_char(text.substr(0, begin)).code)) ||
           (end < text.size() && is_word_char(first_char(text.substr(end)).code));
  }

  std::vector<Node> nodes_{1};
  std::array<bool, 256> starts_{};
};

}  // namespace gatefold::detail
