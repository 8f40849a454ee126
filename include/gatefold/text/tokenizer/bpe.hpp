// Byte-pair encoding of one word.
#pragma once

#include <algorithm>
#include <array>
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
#include "byte_alphabet.hpp"
#include "byte_pieces.hpp"
#include "merge_queue.hpp"
#include "merge_table.hpp"
#include "unicode.hpp"
#include "vocabulary.hpp"

namespace gatefold::detail {

struct BpeOptions {
  std::optional<std::string> unknown;  ///< Stands for a character that has no id. Without it, such a one is dropped.
  bool fuse_unknown = false;           ///< One id for a whole run of such characters.
  bool byte_fallback = false;          ///< First try to spell such a character with the pieces <0x00> to <0xFF>.
  bool ignore_merges = false;          ///< A word that is in the vocabulary is taken whole.
};

/// Starts from characters, and joins the pair of lowest rank, leftmost first, until none is left.
class BpeModel final : public WordModel {
 public:
  BpeModel(PieceIndex pieces, MergeTable merges, BpeOptions options)
      : pieces_(std::move(pieces)),
        merges_(std::move(merges)),
        options_(std::move(options)),
        bytes_(pieces_, options_.byte_fallback) {
    for (char32_t code = 0; code < char_ids_.size(); ++code) {
      std::string piece;
      append_char(piece, code);
      char_ids_[code] = pieces_.find(piece);
    }
  }

  std::optional<Token> find(std::string_view piece) const override { return pieces_.find(piece); }

  void encode(std::string_view word, std::vector<Token>& ids) const override {
    if (const auto whole = options_.ignore_merges ? pieces_.find(word) : std::nullopt) {
      ids.push_back(*whole);
      return;
    }
    if (word.size() >= UINT32_MAX)
      fail<InputError>("the text has a word of ", word.size(), " bytes; the limit is 4 GiB");
    const std::size_t first = ids.size();
    append_characters(word, ids);
    const std::span<Token> symbols = std::span(ids).subspan(first);
    if (symbols.size() <= short_word) {
      merge_by_scanning(symbols);
    } else {
      merge_by_queue(symbols);
    }
    ids.erase(std::remove(ids.begin() + static_cast<std::ptrdiff_t>(first), ids.end(), none), ids.end());
  }

  void encode_bytes(std::string_view bytes, std::vector<Token>& ids) const override {
    if (options_.ignore_merges || bytes.size() > short_word) return encode(spell_bytes(bytes), ids);
    std::array<Token, short_word> symbols;
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      const std::optional<Token>& id = char_ids_[byte_alphabet.code_of[static_cast<std::uint8_t>(bytes[at])]];
      if (!id) return encode(spell_bytes(bytes), ids);
      symbols[at] = *id;
    }
    merge_by_scanning(std::span(symbols).first(bytes.size()));
    std::size_t kept = 0;
    for (const Token id : std::span(symbols).first(bytes.size())) {
      symbols[kept] = id;
      kept += id != none ? 1 : 0;
    }
    ids.insert(ids.end(), symbols.data(), symbols.data() + kept);
  }

 private:
  using Merge = MergeTable::Merge;

  static constexpr Token none = -1;
  /// Nearly all words of prose and code are this short, and then a quadratic scan beats allocating a queue.
  static constexpr std::size_t short_word = 64;

  void append_characters(std::string_view word, std::vector<Token>& ids) const {
    // As in `tokenizers`, the id for an unknown character waits for the next known one, so bytes may overtake it.
    bool unknown_waits = false;
    while (!word.empty()) {
      const Utf8Char next = first_char(word);
      const std::string_view character = word.substr(0, next.size);
      word.remove_prefix(next.size);
      if (const auto id = next.code < char_ids_.size() ? char_ids_[next.code] : pieces_.find(character)) {
        if (std::exchange(unknown_waits, false)) append_unknown(ids);
        ids.push_back(*id);
      } else if (!bytes_.append(character, ids)) {
        if (unknown_waits && !options_.fuse_unknown) append_unknown(ids);
        unknown_waits = true;
      }
    }
    if (unknown_waits) append_unknown(ids);
  }

  void append_unknown(std::vector<Token>& ids) const {
    if (!options_.unknown) return;
    const auto id = pieces_.find(*options_.unknown);
    if (!id) fail<InputError>("the text has a character that the vocabulary lacks, as it lacks its own unk_token");
    ids.push_back(*id);
  }

  /// Merges in place, and leaves `none` where a symbol has gone.
  void merge_by_scanning(std::span<Token> symbols) const {
    constexpr std::uint64_t no_merge = UINT64_MAX;
    std::array<std::uint64_t, short_word> pairs;  // the rank and the place of a symbol's merge with the next one
    std::array<Token, short_word> joined;
    std::array<std::uint8_t, short_word + 1> before;
    std::array<std::uint8_t, short_word> after;
    const std::size_t size = symbols.size();
    const auto look_up = [&](std::size_t at) {
      const Merge* merge = after[at] < size ? merges_.find(symbols[at], symbols[after[at]]) : nullptr;
      pairs[at] = merge != nullptr ? (std::uint64_t{merge->rank} << 8U) | at : no_merge;
      joined[at] = merge != nullptr ? merge->joined : none;
    };
    for (std::size_t at = 0; at < size; ++at) {
      after[at] = static_cast<std::uint8_t>(at + 1);
      before[at + 1] = static_cast<std::uint8_t>(at);
      look_up(at);
    }
    while (true) {
      std::uint64_t best = no_merge;
      for (std::size_t at = 0; at < size; ++at) best = std::min(best, pairs[at]);
      if (best == no_merge) return;
      const auto at = static_cast<std::uint8_t>(best);
      const std::size_t gone = after[at];
      symbols[at] = joined[at];
      symbols[gone] = none;
      pairs[gone] = no_merge;
      after[at] = after[gone];
      before[after[at]] = at;
      look_up(at);
      if (at > 0) look_up(before[at]);
    }
  }

  /// The same in O(n log n). With Llama 2's tokenizer, a whole text is one word.
  void merge_by_queue(std::span<Token> symbols) const {
    struct Links {
      std::uint32_t before;  // Out of range where there is no neighbour.
      std::uint32_t after;
    };
    const auto size = static_cast<std::uint32_t>(symbols.size());
    std::vector<Links> links(size);
    MergeQueue queue;

    const auto pair_at = [&](std::uint32_t at) -> const Merge* {
      if (at >= size || symbols[at] == none || links[at].after >= size) return nullptr;
      return merges_.find(symbols[at], symbols[links[at].after]);
    };
    const auto offer = [&](std::uint32_t at) {
      if (const Merge* merge = pair_at(at)) queue.push({at, merge->rank});
    };
    for (std::uint32_t at = 0; at < size; ++at) {
      links[at] = {at - 1, at + 1};
      offer(at);
    }
    while (const auto next = queue.pop()) {
      const std::uint32_t at = next->at;
      const Merge* merge = pair_at(at);
      if (!merge || merge->rank != next->rank) continue;  // One of the two has merged since.
      const std::uint32_t gone = links[at].after;
      symbols[at] = merge->joined;
      symbols[gone] = none;
      links[at].after = links[gone].after;
      if (links[at].after < size) links[links[at].after].before = at;
      offer(links[at].before);
      offer(at);
    }
  }

  PieceIndex pieces_;
  MergeTable merges_;
  BpeOptions options_;
  BytePieces bytes_;
  std::array<std::optional<Token>, ByteAlphabet::end> char_ids_{};  // Spares most characters the hashing.
};

}  // namespace gatefold::detail
