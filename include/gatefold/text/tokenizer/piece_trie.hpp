// A trie that finds the vocabulary entries that are prefixes of a text.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/error.hpp"
#include "../../core/token.hpp"
#include "codec.hpp"

namespace gatefold::detail {

/// A trie of bytes, laid out breadth first so that the children of a node are neighbours.
class PieceTrie {
 public:
  using Node = std::uint32_t;
  static constexpr Node root = 0;

  /// `entries` are by id. If a piece is listed twice, the later one holds. Throws `UnsupportedError` for a piece so
  /// long that a search from each character of a text would no longer take linear time.
  explicit PieceTrie(std::span<const VocabularyEntry> entries) {
    constexpr std::size_t longest = 1024;
    std::vector<std::pair<std::string_view, Token>> sorted;
    for (std::size_t id = 0; id < entries.size(); ++id) {
      if (entries[id].piece.size() > longest) {
        fail<UnsupportedError>("piece ", id, " has more than ", longest, " bytes, which is not supported");
      }
      if (entries[id].kind != VocabularyEntry::Kind::unused)
        sorted.emplace_back(entries[id].piece, static_cast<Token>(id));
    }
    std::ranges::sort(sorted);

    struct Branch {
      std::size_t begin;  // The sorted pieces that go through a node.
      std::size_t end;
      std::size_t depth;
    };
    std::vector<Branch> branches = {{0, sorted.size(), 0}};
    bytes_ += '\0';
    for (std::size_t node = 0; node < branches.size(); ++node) {
      auto [at, end, depth] = branches[node];
      Token id = none;
      for (; at < end && sorted[at].first.size() == depth; ++at) id = sorted[at].second;
      nodes_.push_back({static_cast<Node>(branches.size()), id});
      while (at < end) {
        const std::size_t begin = at;
        const char byte = sorted[at].first[depth];
        while (at < end && sorted[at].first[depth] == byte) ++at;
        branches.push_back({begin, at, depth + 1});
        bytes_ += byte;
      }
    }
    nodes_.push_back({static_cast<Node>(branches.size()), none});
  }

  /// The node that `text` leads to, if a piece starts with it.
  std::optional<Node> descend(std::string_view text) const {
    Node node = root;
    for (const char byte : text) {
      node = child(node, byte);
      if (node == root) return std::nullopt;
    }
    return node;
  }

  std::optional<Token> find(std::string_view piece) const {
    const auto node = descend(piece);
    if (!node || nodes_[*node].id == none) return std::nullopt;
    return nodes_[*node].id;
  }

  /// Calls `found(size, id)`, shortest first, for each start of `text` that leads from `node` to a piece.
  template <class Found>
  void for_each_prefix(Node node, std::string_view text, const Found& found) const {
    for (std::size_t at = 0; at < text.size(); ++at) {
      node = child(node, text[at]);
      if (node == root) return;
      if (nodes_[node].id != none) found(at + 1, nodes_[node].id);
    }
  }

 private:
  static constexpr Token none = -1;

  struct Links {
    Node first_child;  // The next node's is where the children end.
    Token id;
  };

  /// The root if there is none.
  Node child(Node node, char byte) const {
    const Node first = nodes_[node].first_child;
    const std::size_t at = std::string_view(bytes_).substr(first, nodes_[node + 1].first_child - first).find(byte);
    return at == std::string_view::npos ? root : first + static_cast<Node>(at);
  }

  std::vector<Links> nodes_;
  std::string bytes_;  // By node, the byte that leads to it.
};

}  // namespace gatefold::detail
