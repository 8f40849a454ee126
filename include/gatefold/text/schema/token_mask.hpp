// Masks the logits of the tokens whose bytes a grammar does not allow next.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/finite.hpp"
#include "../../core/memory.hpp"
#include "../generate_options.hpp"
#include "token_trie.hpp"
#include "walker.hpp"

namespace gatefold::detail::schema {

/// It knows nothing of any one answer, but reads the answer so far anew, which takes nanoseconds for each byte. What it
/// keeps, under a lock, are the states that it has met and their masks.
class TokenMask {
 public:
  /// `subject` names the grammar's source in messages. Throws `InputError` if no text is allowed.
  [[gnu::cold]] TokenMask(Automaton grammar, NodeId start, const TextCodec& codec, std::span<const Token> ends,
                          const char* subject)
      : grammar_(std::move(grammar)),
        start_(start),
        subject_(subject),
        ends_(ends.begin(), ends.end()),
        trie_(TokenTrie::of(codec)),
        walker_(grammar_, start) {
    if (!grammar_.prune(start)) fail<InputError>(subject, " allows no value");
    if (ends.empty()) fail<InputError>(subject, " needs an end token, with which a whole answer can stop");
  }

  void apply(std::span<float> logits, std::span<const Token> generated) {
    Bits allowed;
    bool complete = false;
    {
      const std::scoped_lock lock(mutex_);
      forget_if_large(generated.size());
      const Walker::State state = replay(generated);
      complete = walker_.is_complete(state);
      allowed = mask_of(walker_.twin(state), false);
      const Bits& long_ones = mask_of(state, true);
      for (std::size_t word = 0; word < allowed.size(); ++word) allowed[word] |= long_ones[word];
    }
    allowed.resize(divide_up(logits.size(), 64));
    for (const Token end : ends_) {
      const auto id = static_cast<std::size_t>(end);
      if (id < logits.size()) allowed[id / 64] = (allowed[id / 64] & ~bit_of(id)) | (complete ? bit_of(id) : 0);
    }
    if (logits.size() % 64 != 0) allowed.back() &= bit_of(logits.size()) - 1;
    if (std::ranges::count(allowed, 0U) == std::ssize(allowed))
      fail<InputError>("no token of the model can continue the answer under ", subject_);
    for (std::size_t word = 0; word < allowed.size(); ++word)
      mask_word(allowed[word], logits.subspan(64 * word, std::min<std::size_t>(64, logits.size() - 64 * word)));
  }

  /// Throws `InputError` if a token has another text there. One of the two may have more tokens.
  [[gnu::cold]] void check_vocabulary(const TextCodec& codec) const {
    const std::shared_ptr<const TokenTrie> other = TokenTrie::of(codec);
    for (std::size_t id = 0; other != trie_ && id < std::min(other->bytes.size(), trie_->bytes.size()); ++id) {
      if (other->bytes[id] != trie_->bytes[id] && !other->bytes[id].empty() && !trie_->bytes[id].empty())
        fail<InputError>("the filter was made with another tokenizer, whose token ", id, " has another text");
    }
  }

 private:
  using Bits = std::vector<std::uint64_t>;

  static std::uint64_t bit_of(std::size_t id) { return std::uint64_t{1} << (id % 64); }

  /// Its work follows the rarer kind of bit.
  static void mask_word(std::uint64_t allowed, std::span<float> logits) {
    if (logits.size() < 64 || std::popcount(allowed) > 32) {
      for (std::uint64_t left = ~allowed; static_cast<std::size_t>(std::countr_zero(left)) < logits.size();
           left &= left - 1)
        logits[static_cast<std::size_t>(std::countr_zero(left))] = minus_infinity;
      return;
    }
    std::array<float, 64> kept;
    kept.fill(minus_infinity);
    for (; allowed != 0; allowed &= allowed - 1) {
      const auto at = static_cast<std::size_t>(std::countr_zero(allowed));
      kept[at] = logits[at];
    }
    std::ranges::copy(kept, logits.begin());
  }

  /// The limits are some 20 MB of states, beyond those of the answer itself, and 5 MB of masks for 150,000 tokens.
  void forget_if_large(std::size_t tokens) {
    const bool many_states = walker_.size() > 50'000 + 100 * tokens;
    if (many_states) walker_ = Walker(grammar_, start_);
    if (many_states || masks_.size() > 256) masks_.clear();
  }

  Walker::State replay(std::span<const Token> generated) {
    Walker::State state = walker_.start();
    for (const Token token : generated) {
      if (std::ranges::count(ends_, token) != 0)
        fail<InputError>("generation went on after token ", token, ", which ", subject_, " takes for the end");
      const auto id = static_cast<std::size_t>(token);
      const std::string_view bytes = id < trie_->bytes.size() ? trie_->bytes[id] : std::string_view();
      for (const char byte : bytes) state = walker_.after(state, static_cast<std::uint8_t>(byte));
      if (bytes.empty() || state == Walker::refused) fail<InputError>("token ", token, " has left ", subject_);
    }
    return state;
  }

  const Bits& mask_of(Walker::State state, bool long_tokens) {
    const std::uint64_t key = 2 * std::uint64_t{state} + (long_tokens ? 1 : 0);
    if (const auto known = masks_.find(key); known != masks_.end()) return known->second;
    const std::span<const TokenTrie::Node> nodes = long_tokens ? trie_->long_tokens : trie_->short_tokens;
    const std::size_t no_token = trie_->bytes.size();
    Bits allowed(no_token / 64 + 1);
    std::array<Walker::State, TokenTrie::max_bytes + 1> path{state};
    for (std::size_t at = 0; at < nodes.size();) {
      const TokenTrie::Node node = nodes[at];
      const Walker::State next = path[node.depth + 1U] = walker_.after(path[node.depth], node.byte);
      if (next == Walker::refused) {
        at = node.end;
        continue;
      }
      allowed[node.token / 64] |= bit_of(node.token);
      ++at;
    }
    allowed.back() &= ~bit_of(no_token);
    return masks_[key] = std::move(allowed);
  }

  Automaton grammar_;
  NodeId start_;
  const char* subject_;
  std::vector<Token> ends_;
  std::shared_ptr<const TokenTrie> trie_;
  std::mutex mutex_;
  Walker walker_;
  std::map<std::uint64_t, Bits> masks_;
};

/// A `LogitFilter` that is known by its type.
struct MaskFilter {
  std::shared_ptr<TokenMask> mask;
  bool counts_first_blanks;  ///< whether an answer may no longer fit without the blanks at its start

  void operator()(std::span<float> logits, std::span<const Token> generated) const { mask->apply(logits, generated); }
};

/// Throws `InputError` if the filter is one of ours, and was made for another vocabulary.
inline void check_filter(const LogitFilter& filter, const TextCodec& codec) {
  if (const auto* own = filter.target<MaskFilter>()) own->mask->check_vocabulary(codec);
}

/// It takes the grammar over.
[[gnu::cold]] inline LogitFilter filter_of(Automaton& grammar, NodeId start, const TextCodec& codec,
                                           std::span<const Token> ends, const char* subject,
                                           bool counts_first_blanks = false) {
  return MaskFilter{std::make_shared<TokenMask>(std::move(grammar), start, codec, ends, subject), counts_first_blanks};
}

}  // namespace gatefold::detail::schema
