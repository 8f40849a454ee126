// BERT's WordPiece model, which encodes a word by greedy longest match.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/error.hpp"
#include "../../core/token.hpp"
#include "piece_trie.hpp"
#include "unicode.hpp"
#include "vocabulary.hpp"

namespace gatefold::detail {

struct WordPieceOptions {
  std::string unknown;           ///< Stands for a whole word that cannot be spelled.
  std::string continuation;      ///< What the pieces after a word's first start with, usually ##.
  std::size_t longest_word = 0;  ///< In characters. A longer one is unknown.
};

/// Takes the longest piece that fits, again and again, and never steps back.
class WordPieceModel final : public WordModel {
 public:
  WordPieceModel(PieceTrie pieces, const WordPieceOptions& options)
      : pieces_(std::move(pieces)),
        unknown_(pieces_.find(options.unknown)),
        continuation_(pieces_.descend(options.continuation)),
        longest_word_(options.longest_word) {}

  std::optional<Token> find(std::string_view piece) const override { return pieces_.find(piece); }

  void encode(std::string_view word, std::vector<Token>& ids) const override {
    const std::size_t first = ids.size();
    if (count_chars(word) <= longest_word_ && append_pieces(word, ids)) return;
    if (!unknown_) fail<InputError>("the text has a word that the vocabulary lacks, as it lacks its own unk_token");
    ids.resize(first);
    ids.push_back(*unknown_);
  }

 private:
  /// Whether the pieces reached the end of `word`.
  bool append_pieces(std::string_view word, std::vector<Token>& ids) const {
    for (std::optional start = PieceTrie::root; start && !word.empty(); start = continuation_) {
      std::pair<std::size_t, Token> longest;
      pieces_.for_each_prefix(*start, word, [&](std::size_t size, Token id) { longest = {size, id}; });
      if (longest.first == 0) break;
      ids.push_back(longest.second);
      word.remove_prefix(longest.first);
    }
    return word.empty();
  }

  PieceTrie pieces_;
  std::optional<Token> unknown_;
  std::optional<PieceTrie::Node> continuation_;
  std::size_t longest_word_;
};

}  // namespace gatefold::detail
