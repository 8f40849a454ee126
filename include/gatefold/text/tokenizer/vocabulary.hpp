// The map from vocabulary pieces to ids, and the interface of BPE, WordPiece and Unigram.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "../../core/token.hpp"
#include "byte_alphabet.hpp"

namespace gatefold::detail {

/// Finds a piece's id.
class PieceIndex {
 public:
  void reserve(std::size_t pieces) { ids_.reserve(2 * pieces); }  // short chains, as each link is a cache miss

  void set(std::string_view piece, Token id) { ids_.insert_or_assign(std::string(piece), id); }

  std::optional<Token> find(std::string_view piece) const {
    const auto found = ids_.find(piece);
    if (found == ids_.end()) return std::nullopt;
    return found->second;
  }

 private:
  struct Hash {
    using is_transparent = void;
    std::size_t operator()(std::string_view piece) const { return std::hash<std::string_view>{}(piece); }
  };

  std::unordered_map<std::string, Token, Hash, std::equal_to<>> ids_;
};

/// Turns one word into ids. Each kind of vocabulary has its own way.
class WordModel {
 public:
  virtual ~WordModel() = default;
  virtual void encode(std::string_view word, std::vector<Token>& ids) const = 0;
  virtual std::optional<Token> find(std::string_view piece) const = 0;

  /// Encodes the word that the byte-level alphabet makes of these bytes.
  virtual void encode_bytes(std::string_view bytes, std::vector<Token>& ids) const { encode(spell_bytes(bytes), ids); }
};

}  // namespace gatefold::detail
