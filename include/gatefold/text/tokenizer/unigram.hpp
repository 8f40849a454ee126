// SentencePiece's Unigram model, which encodes a word as its likeliest sequence of pieces.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/error.hpp"
#include "../../core/token.hpp"
#include "byte_pieces.hpp"
#include "piece_trie.hpp"
#include "unicode.hpp"
#include "vocabulary.hpp"

namespace gatefold::detail {

struct UnigramOptions {
  std::optional<Token> unknown;  ///< Stands for a whole run of characters that have no piece.
  bool byte_fallback = false;    ///< First try to spell such a run with the pieces <0x00> to <0xFF>.
};

/// Takes the pieces whose scores have the highest sum. Of equal sums, the one with the longer last piece wins.
class UnigramModel final : public WordModel {
 public:
  /// `scores` are by id, and must not be empty.
  UnigramModel(PieceTrie pieces, std::vector<double> scores, UnigramOptions options)
      : pieces_(std::move(pieces)),
        scores_(std::move(scores)),
        unknown_(options.unknown),
        unknown_score_(std::ranges::min(scores_) - unknown_penalty),
        bytes_(pieces_, options.byte_fallback) {}

  std::optional<Token> find(std::string_view piece) const override { return pieces_.find(piece); }

  void encode(std::string_view word, std::vector<Token>& ids) const override {
    const std::vector<Path> best = best_paths(word);
    const auto reverse_from = [&](std::size_t first) {
      std::reverse(ids.begin() + static_cast<std::ptrdiff_t>(first), ids.end());
    };
    // A path is read from its end, so the ids are appended backwards.
    const std::size_t first = ids.size();
    for (std::size_t at = word.size(); at > 0;) {
      const std::size_t end = at;
      while (at > 0 && best[at].last_id == unknown_) at -= best[at].last_size;
      if (at == end) {
        ids.push_back(best[at].last_id);
        at -= best[at].last_size;
      } else {
        const std::size_t run = ids.size();
        append_unknown(word.substr(at, end - at), ids);
        reverse_from(run);
      }
    }
    reverse_from(first);
  }

 private:
  static constexpr double unknown_penalty = 10;  // SentencePiece's.

  /// The best way to spell a word up to some byte.
  struct Path {
    double score = 0;
    std::uint32_t last_size = 0;  // 0 until a way is found.
    Token last_id = 0;
  };

  /// By the byte at which they end (Viterbi's algorithm).
  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (std::size_t at = 0; at < word.size();) {
      const auto improves = [&](std::size_t size, double score) {
        return best[at + size].last_size == 0 || best[at].score + score > best[at + size].score;
      };
      const auto extend = [&](std::size_t size, double score, Token id) {
        best[at + size] = {best[at].score + score, static_cast<std::uint32_t>(size), id};
      };
      const std::size_t char_size = first_char(word.substr(at)).size;
      bool known = false;
      pieces_.for_each_prefix(PieceTrie::root, word.substr(at), [&](std::size_t size, Token id) {
        const double score = scores_[static_cast<std::size_t>(id)];
        if (improves(size, score)) extend(size, score, id);
        known = known || size == char_size;
      });
      if (!known && improves(char_size, unknown_score_)) extend(char_size, unknown_score_, unknown());
      at += char_size;
    }
    return best;
  }

  /// A run can be a piece, as when the text spells out <unk>.
  void append_unknown(std::string_view run, std::vector<Token>& ids) const {
    const auto id = pieces_.find(run);
    if (id || !bytes_.append(run, ids)) ids.push_back(id.value_or(unknown()));
  }

  Token unknown() const {
    if (!unknown_) fail<InputError>("the text has a character that the vocabulary lacks, and there is no unk_id");
    return *unknown_;
  }

  PieceTrie pieces_;
  std::vector<double> scores_;
  std::optional<Token> unknown_;
  double unknown_score_;
  BytePieces bytes_;
};

}  // namespace gatefold::detail
