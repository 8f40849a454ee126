// Runs a tokenizer's stages in order, whichever file format they were read from.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/error.hpp"
#include "../../core/system.hpp"
#include "../../core/token.hpp"
#include "added_tokens.hpp"
#include "codec.hpp"
#include "normalizer.hpp"
#include "pre_tokenizer.hpp"
#include "unicode.hpp"
#include "vocabulary.hpp"
#include "word_cache.hpp"

namespace gatefold::detail {

/// The members are in the order in which encoding uses them.
struct TokenizerPipeline final : TextCodec {
  AddedTokenFinder added_before_normalizing;
  std::vector<NormalizerStep> normalizer;
  AddedTokenFinder added_after_normalizing;
  PreTokenizerSteps pre_tokenizer;
  std::unique_ptr<const WordModel> model;
  PieceIndex added_ids;

  void encode(std::string_view text, std::span<const ByteRange> typed, std::vector<Token>& ids) const override {
    run(text, typed, false, ids);
  }

  void encode_plain(std::string_view text, std::vector<Token>& ids) const override {
    run(text, {}, splits_special_tokens, ids);
  }

  std::optional<Token> find(std::string_view piece) const override {
    const auto added = added_ids.find(piece);
    return added ? added : model->find(piece);
  }

 private:
  /// The state of one call, from the pre-tokenizer on.
  class Encoding {
   public:
    Encoding(const TokenizerPipeline& pipeline, std::size_t text_bytes, bool typed, std::vector<Token>& ids)
        : pipeline_(pipeline), typed_(typed), ids_(ids), known_(text_bytes, ids) {
      for (std::size_t step = 0; step < pipeline.pre_tokenizer.size(); ++step) {
        if (pipeline.pre_tokenizer[step]->cuts()) after_cuts_ = step + 1;
      }
      if (!typed && !pipeline.pre_tokenizer.empty() && pipeline.pre_tokenizer.back()->spells_bytes())
        spelling_step_ = pipeline.pre_tokenizer.size() - 1;
    }

    /// Takes a part through the steps from one on. Once it is short, or is cut no further, it may be known already.
    void look_up(std::size_t step, const TextPart& part) {
      if (!may_be_known(step, part)) return pass_on(step, part);
      const WordCache::Word word = known_.prepare(part.text, part.text.size(), step);
      append_words(step, {&word, 1});
    }

   private:
    /// The size of the longest part that the cache takes before this step.
    std::size_t longest_known(std::size_t step) const {
      return step < after_cuts_ ? WordCache::short_word : WordCache::longest;
    }

    bool may_be_known(std::size_t step, const TextPart& part) const {
      return !part.leads && known_.has_slots() && !part.text.empty() && part.text.size() <= longest_known(step);
    }

    /// The words that a step cuts off wait in a row, while their slots come from memory.
    [[gnu::noinline]] void pass_on(std::size_t step, const TextPart& part) {
      if (step >= after_cuts_ || part.text.empty()) return encode_anew(step, part);
      const PreTokenizerStep& own = *pipeline_.pre_tokenizer[step];
      if (!own.cuts()) return own.apply(part, [&](const TextPart& changed) { look_up(step + 1, changed); });
      if (!known_.has_slots()) return encode_anew(step, part);
      std::array<WordCache::Word, WordCache::row> row;
      std::size_t waiting = 0;
      const auto flush = [&](std::size_t count) { append_words(step + 1, std::span(row).first(count)); };
      const auto add_run = [&](std::span<const std::size_t> bounds) {
        const TextPart whole = part;  // these copies stay in registers
        const std::size_t longest = longest_known(step + 1);
        std::size_t count = waiting;
        for (std::size_t word = 1; word < bounds.size(); ++word) {
          const std::size_t begin = bounds[word - 1];
          const std::size_t size = bounds[word] - begin;
          if (size == 0 || size > longest || (begin == 0 && whole.leads)) [[unlikely]] {
            flush(std::exchange(count, 0));
            pass_on(step + 1, whole.slice(begin, begin + size));
            continue;
          }
          row[count++] = known_.prepare({&whole.text[begin], whole.text.size() - begin}, size, step + 1);
          if (count == WordCache::row) flush(std::exchange(count, 0));
        }
        waiting = count;
      };
      if (!own.cut_into_runs(part.text, add_run)) {
        own.apply(part, [&](const TextPart& smaller) {
          const auto begin = static_cast<std::size_t>(smaller.text.data() - part.text.data());
          add_run(std::array{begin, begin + smaller.text.size()});
        });
      }
      flush(waiting);
    }

    void append_words(std::size_t step, std::span<const WordCache::Word> words) {
      known_.append(words, [&](std::string_view text) { encode_anew(step, {text}); });
    }

    [[gnu::noinline]] void encode_anew(std::size_t step, const TextPart& part) {
      if (part.text.empty()) return;
      if (step == spelling_step_) return pipeline_.model->encode_bytes(part.text, ids_);
      if (step < pipeline_.pre_tokenizer.size())
        return pipeline_.pre_tokenizer[step]->apply(part, [&](const TextPart& next) { encode_anew(step + 1, next); });
      const std::size_t first = ids_.size();
      pipeline_.model->encode(part.text, ids_);
      if (typed_) pipeline_.spell_out_controls(part.text, first, ids_);
    }

    const TokenizerPipeline& pipeline_;
    bool typed_;
    std::vector<Token>& ids_;
    WordCache known_;
    std::size_t after_cuts_ = 0;
    std::optional<std::size_t> spelling_step_;  // the last step, if the model can do its work
  };

  void run(std::string_view text, std::span<const ByteRange> typed, bool split_special, std::vector<Token>& ids) const {
    require_utf8(text);
    ids.reserve(ids.size() + text.size() / 3);
    prefer_large_pages(ids.data(), ids.capacity() * sizeof(Token));
    Encoding encoding(*this, text.size(), !typed.empty(), ids);
    const auto is_split = [&](Token id) { return split_special && entry(id).kind == VocabularyEntry::Kind::special; };
    const auto encode_words = [&](TextPart part) { encoding.look_up(0, part); };
    const auto encode_part = [&](TextPart part) {
      const std::string rewritten = normalizer.empty() ? "" : normalize_text(normalizer, part.text);
      const std::string_view normal = normalizer.empty() ? part.text : rewritten;
      const auto start = static_cast<std::size_t>(part.text.data() - text.data());
      std::vector<ByteRange> moved;  // found only when needed, which is rare
      added_after_normalizing.split({normal, part.leads}, ids, encode_words, [&](Token id, ByteRange bytes) {
        if (is_split(id)) return true;
        if (!entry(id).control) return false;
        if (moved.empty()) moved = after_normalizing(part.text, start, typed, normal == part.text);
        return !overlapping(moved, bytes).empty();
      });
    };
    added_before_normalizing.split({.text = text, .leads = true}, ids, encode_part, [&](Token id, ByteRange bytes) {
      return is_split(id) || (entry(id).control && !overlapping(typed, bytes).empty());
    });
  }

  /// Where the typed ranges of a part, which begins at `start`, lie once it is normalised.
  [[gnu::cold]] std::vector<ByteRange> after_normalizing(std::string_view part, std::size_t start,
                                                         std::span<const ByteRange> typed, bool unchanged) const {
    const auto place = [&](std::size_t at) {
      const std::string_view before = part.substr(0, std::max(at, start) - start);
      return unchanged || before.empty() ? before.size() : normalize_text(normalizer, before).size();
    };
    std::vector<ByteRange> ranges;
    for (const ByteRange& range : overlapping(typed, {start, start + part.size()}))
      ranges.push_back({place(range.begin), place(range.end)});
    return ranges;
  }

  /// Some vocabularies reach a control token by merges too. Each from `first` on becomes its single characters.
  void spell_out_controls(std::string_view word, std::size_t first, std::vector<Token>& ids) const {
    const auto is_spelled = [&](Token id) {
      return entry(id).control && word.find(entry(id).piece) != std::string_view::npos;
    };
    const auto own = std::span(ids).subspan(first);
    if (std::ranges::none_of(own, is_spelled)) return;
    const std::vector<Token> found(own.begin(), own.end());
    ids.resize(first);
    for (const Token id : found) {
      std::string_view rest = is_spelled(id) ? entry(id).piece : std::string_view();
      if (rest.empty()) ids.push_back(id);
      for (; !rest.empty(); rest.remove_prefix(first_char(rest).size))
        model->encode(rest.substr(0, first_char(rest).size), ids);
    }
  }
};

}  // namespace gatefold::detail
