// Masks the logits of tokens whose bytes the schema's automaton would reject.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../../core/finite.hpp"
#include "../tokenizer/codec.hpp"
#include "compiler.hpp"

namespace gatefold::detail::schema {

/// It keeps no state between calls, but reads the answer so far anew, which takes nanoseconds for each byte.
///
/// Outside strings, few first bytes are possible, and tokens are sorted so that all with a refused start are passed
/// over at once. Inside a string nearly all tokens are possible, so those that stay inside it are found beforehand.
class TokenMask {
 public:
  [[gnu::cold]] TokenMask(std::string_view schema, const TextCodec& codec, std::span<const Token> ends)
      : start_(Compiler(grammar_).compile(schema)),
        ends_(ends.begin(), ends.end()),
        bytes_(codec.entries.size()),
        stays_inside_(codec.entries.size()) {
    if (ends.empty()) fail<InputError>("a schema needs an end token, with which a whole answer can stop");
    if (codec.decoding.continuation || !codec.decoding.separator.empty())
      fail<UnsupportedError>("a schema cannot be held with a tokenizer that puts blanks between its pieces");
    const Detokenizer decoder(codec.decoding);
    Walker walker(grammar_);
    const NodeId inside = grammar_.follow(grammar_.string, '"');
    for (std::size_t id = 0; id < bytes_.size(); ++id) {
      const VocabularyEntry& entry = codec.entries[id];
      if (entry.kind != VocabularyEntry::Kind::ordinary || entry.control || is_end(id)) continue;
      bytes_[id] = decoder.bytes_of(entry.piece);
      if (!bytes_[id].empty()) sorted_.push_back(id);
    }
    std::ranges::sort(sorted_, [&](std::size_t a, std::size_t b) { return bytes_[a] < bytes_[b]; });
    for (const std::size_t id : sorted_) {
      stays_inside_[id] = walker.after({inside}, bytes_[id]).node == inside ? 1 : 0;
      if (stays_inside_[id] == 0) leaving_.push_back(id);
    }
  }

  void apply(std::span<float> logits, std::span<const Token> generated) const {
    Walker walker(grammar_);
    const State state = replay(walker, generated);
    const bool inside = grammar_[state.node].in_string;
    std::vector<std::uint8_t> allowed = inside ? stays_inside_ : std::vector<std::uint8_t>();
    allowed.resize(std::max(logits.size(), bytes_.size()));
    allow(walker, state, inside ? leaving_ : sorted_, 0, allowed);
    if (walker.is_complete(state)) {
      for (const Token end : ends_) {
        if (const auto id = static_cast<std::size_t>(end); id < logits.size()) allowed[id] = 1;
      }
    }
    if (std::ranges::find(std::span(allowed).first(logits.size()), 1) == std::span(allowed).first(logits.size()).end())
      fail<InputError>("no token of the model can continue the answer under the schema");
    for (std::size_t id = 0; id < logits.size(); ++id) logits[id] = allowed[id] != 0 ? logits[id] : minus_infinity;
  }

 private:
  bool is_end(std::size_t id) const { return std::ranges::find(ends_, static_cast<Token>(id)) != ends_.end(); }

  State replay(Walker& walker, std::span<const Token> generated) const {
    State state{start_};
    for (const Token token : generated) {
      const auto id = static_cast<std::size_t>(token);
      if (is_end(id))
        fail<InputError>("generation went on after token ", token, ", which the schema takes for the end");
      state = id < bytes_.size() && !bytes_[id].empty() ? walker.after(state, bytes_[id]) : State();
      if (state.node == dead) fail<InputError>("token ", token, " has left the schema");
    }
    return state;
  }

  /// `ids` are sorted, and share their first `depth` bytes, which have led to `state`.
  void allow(Walker& walker, State state, std::span<const std::size_t> ids, std::size_t depth,
             std::vector<std::uint8_t>& allowed) const {
    while (!ids.empty()) {
      const std::string_view bytes = std::string_view(bytes_[ids[0]]).substr(depth);
      if (bytes.empty() || ids.size() == 1 || depth == max_depth) {
        if (walker.after(state, bytes).node != dead) allowed[ids[0]] = 1;
        ids = ids.subspan(1);
        continue;
      }
      const auto same_byte = [&](std::size_t id) { return bytes_[id][depth] == bytes[0]; };
      const auto count = static_cast<std::size_t>(std::ranges::partition_point(ids, same_byte) - ids.begin());
      if (const State next = walker.after(state, static_cast<std::uint8_t>(bytes[0])); next.node != dead)
        allow(walker, next, ids.first(count), depth + 1, allowed);
      ids = ids.subspan(count);
    }
  }

  static constexpr std::size_t max_depth = 64;  // of the recursion; the rest of a longer token is read alone

  JsonGrammar grammar_;
  NodeId start_;
  std::vector<Token> ends_;
  std::vector<std::string> bytes_;  // by id, and empty for a token that is never part of an answer
  std::vector<std::uint8_t> stays_inside_;
  std::vector<std::size_t> sorted_;
  std::vector<std::size_t> leaving_;  // the sorted ones that do not stay inside a string
};

}  // namespace gatefold::detail::schema
