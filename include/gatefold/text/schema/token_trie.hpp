// A vocabulary as a trie of its tokens' bytes, in the order in which a mask walks it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "../tokenizer/codec.hpp"
#include "automaton.hpp"

namespace gatefold::detail::schema {

/// A grammar spells a control token with a byte that UTF-8 lacks, and then its id.
inline constexpr char control_byte = '\xFF';

inline std::string control_bytes(std::size_t id) {
  return {control_byte, static_cast<char>(id >> 24U), static_cast<char>(id >> 16U), static_cast<char>(id >> 8U),
          static_cast<char>(id)};
}

/// The text, with `control_bytes` for each control token that it spells.
[[gnu::cold]] inline std::string with_control_tokens(const TextCodec& codec, std::string_view text) {
  std::vector<Token> tokens;
  if (!text.empty()) codec.encode(text, {}, tokens);
  std::string bytes;
  for (const Token token : tokens) {
    const VocabularyEntry& entry = codec.entry(token);
    const std::size_t at = entry.control ? text.find(entry.piece) : std::string_view::npos;
    if (at == std::string_view::npos) continue;
    bytes.append(text.substr(0, at)).append(control_bytes(static_cast<std::size_t>(token)));
    text.remove_prefix(at + entry.piece.size());
  }
  return bytes.append(text);
}

struct TokenTrie {
  static constexpr std::size_t max_bytes = 255;  ///< a longer token is never allowed

  /// The nodes below it follow it.
  struct Node {
    std::uint32_t token;  ///< that ends here, or the number of tokens
    std::uint32_t end;    ///< the first node that is not below it
    std::uint8_t byte;
    std::uint8_t depth;  ///< of its parent
  };

  std::vector<std::string> bytes;  ///< by id, and empty for a token that is never part of an answer
  std::vector<Node> short_tokens;  ///< with fewer than `twin_length` characters
  std::vector<Node> long_tokens;

  [[gnu::cold]] explicit TokenTrie(const TextCodec& codec) : bytes(codec.entries.size()) {
    const Detokenizer decoder(codec.decoding);
    std::vector<std::size_t> ids[2];
    for (std::size_t id = 0; id < bytes.size(); ++id) {
      const VocabularyEntry& entry = codec.entries[id];
      if (entry.kind == VocabularyEntry::Kind::ordinary) bytes[id] = decoder.bytes_of(entry.piece);
      if (bytes[id].size() > max_bytes || bytes[id].find(control_byte) != std::string::npos) bytes[id].clear();
      if (entry.control) bytes[id] = control_bytes(id);
      std::size_t characters = 1;  // it may begin inside one
      for (const char byte : bytes[id]) characters += (static_cast<unsigned char>(byte) & 0xC0U) != 0x80 ? 1 : 0;
      if (!bytes[id].empty()) ids[characters < twin_length ? 0 : 1].push_back(id);
    }
    short_tokens = trie_of(ids[0]);
    long_tokens = trie_of(ids[1]);
  }

  /// Each tokenizer makes its own once. Throws `UnsupportedError` if its text is not its pieces, one after the other.
  [[gnu::cold]] static std::shared_ptr<const TokenTrie> of(const TextCodec& codec) {
    if (codec.decoding.continuation || !codec.decoding.separator.empty())
      fail<UnsupportedError>("an answer cannot be constrained with a tokenizer that puts blanks between its pieces");
    const std::scoped_lock lock(codec.trie_mutex);
    if (!codec.trie) codec.trie = std::make_shared<const TokenTrie>(codec);
    return codec.trie;
  }

 private:
  [[nodiscard, gnu::cold]] std::vector<Node> trie_of(std::vector<std::size_t>& ids) const {
    std::ranges::sort(ids, [&](std::size_t a, std::size_t b) { return bytes[a] < bytes[b]; });
    std::vector<Node> nodes;
    std::vector<std::size_t> path;
    const auto go_up_to = [&](std::size_t depth) {
      for (; path.size() > depth; path.pop_back()) nodes[path.back()].end = static_cast<std::uint32_t>(nodes.size());
    };
    for (const std::size_t id : ids) {
      const std::string& own = bytes[id];
      std::size_t shared = 0;  // two tokens with the same bytes each get a last node
      while (shared < path.size() && shared + 1 < own.size() &&
             nodes[path[shared]].byte == static_cast<std::uint8_t>(own[shared]))
        ++shared;
      for (go_up_to(shared); shared < own.size(); ++shared) {
        path.push_back(nodes.size());
        nodes.push_back({static_cast<std::uint32_t>(bytes.size()), 0, static_cast<std::uint8_t>(own[shared]),
                         static_cast<std::uint8_t>(shared)});
      }
      nodes.back().token = static_cast<std::uint32_t>(id);
    }
    go_up_to(0);
    return nodes;
  }
};

}  // namespace gatefold::detail::schema
