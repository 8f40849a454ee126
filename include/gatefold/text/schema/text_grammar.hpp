// Turns sets of texts into parts of an automaton: as they are, in UTF-8, or with the escapes of a JSON string.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/random.hpp"
#include "../tokenizer/unicode.hpp"
#include "automaton.hpp"
#include "dfa.hpp"

namespace gatefold::detail::schema {

class TextGrammar : public Automaton {
 public:
  [[gnu::cold]] NodeId texts(Dfa dfa, bool escaped) {
    dfa.trim();
    const NodeId first = add();
    for (std::size_t index = 1; index < dfa.states.size(); ++index) add();
    for (NodeId node = first; const Dfa::State& state : dfa.states) {
      std::map<std::uint64_t, std::u32string> sets;  // by target: the first and the last of each range
      for (const auto& [from, to, target] : state.steps) sets[target] += {from, to};
      for (const auto& [target, set] : sets) move(node, character(set, escaped), first + static_cast<NodeId>(target));
      if (state.accepts) move(node, done, done);
      ++node;
    }
    find_twins(dfa, first);
    return first;
  }

 private:
  /// Most states of a long count look the same to a token. A digest of what may follow each state tells which.
  [[gnu::cold]] void find_twins(const Dfa& dfa, NodeId first) {
    std::vector<std::uint64_t> digests(dfa.states.size());
    for (std::size_t length = 0; length < twin_length; ++length) {
      const std::vector<std::uint64_t> shorter = digests;
      for (std::uint64_t* digest = digests.data(); const Dfa::State& state : dfa.states) {
        *digest = state.accepts ? 1 : 2;
        for (const auto& [from, to, target] : state.steps)
          *digest = random_bits(random_bits(*digest, std::uint64_t{from} << 32U | to),
                                shorter[static_cast<std::size_t>(target)]);
        ++digest;
      }
    }
    std::map<std::uint64_t, std::uint64_t> twins;
    for (NodeId node = first; const std::uint64_t digest : digests) {
      set_twin(node, static_cast<NodeId>(twins.try_emplace(digest, node).first->second));
      ++node;
    }
  }

  [[gnu::cold]] NodeId character(const std::u32string& set, bool escaped) {
    NodeId& start = characters_[(escaped ? U"\\" : U" ") + set];
    if (start != dead) return start;
    start = add();
    for (std::size_t at = 0; at < set.size(); at += 2) {
      const auto add_between = [&](char32_t first, char32_t last) {
        add_utf8(start, std::max(first, set[at]), std::min(last, set[at + 1]));
      };
      add_between(escaped ? ' ' : 0, escaped ? '!' : '\\');
      if (escaped) add_between('#', '[');
      add_between(']', 0xD7FF);
      add_between(0xE000, last_code);
    }
    if (escaped) link_each(start, "\\", escapes(set));
    return start;
  }

  /// What may follow a backslash.
  [[gnu::cold]] NodeId escapes(const std::u32string& set) {
    const NodeId start = add();
    if (set == std::u32string{0, 0xD7FF, 0xE000, last_code})
      return link_each(link_each(start, "\"\\/bfnrt", done), "u", any_code());
    for (std::size_t at = 0; at < set.size(); at += 2) {
      for (char32_t code = set[at]; code <= std::min(set[at + 1], U'\\'); ++code) {
        if (const std::size_t named = std::u32string_view(U"\"\\\b\f\n\r\t").find(code); named != std::string::npos) {
          link_each(start, std::string_view("\"\\bfnrt").substr(named, 1), done);
        } else if (code < ' ') {
          link_each(start, "u", word(std::string{'0', '0', code < 16 ? '0' : '1', "0123456789abcdef"[code % 16]}));
        }
      }
    }
    return start;
  }

  /// The digits of \u, where a surrogate has its partner.
  [[gnu::cold]] NodeId any_code() {
    const auto digit = [this](NodeId next) { return link_each(add(), "0123456789abcdefABCDEF", next); };
    const NodeId two_digits = digit(digit(done));
    const NodeId low = word("\\u", link_each(add(), "dD", link_each(add(), "cdefCDEF", two_digits)));
    const NodeId after_d = link_each(link(add(), '0', '7', two_digits), "89abAB", digit(digit(low)));
    return link_each(link_each(add(), "dD", after_d), "0123456789abcefABCEF", digit(two_digits));
  }

  /// Halves a range until its characters have one length, and each of their bytes is a range of its own.
  [[gnu::cold]] void add_utf8(NodeId from, char32_t first, char32_t last) {
    if (first > last) return;
    const auto halve = [&](char32_t middle) {
      add_utf8(from, first, middle);
      add_utf8(from, middle + 1, last);
    };
    for (const char32_t longest : {U'\x7F', U'\x7FF', U'\xFFFF'}) {
      if (first <= longest && longest < last) return halve(longest);
    }
    for (char32_t low = 0x3F; last > 0x7F && (first | low) != (last | low); low = low << 6U | 0x3FU) {
      if ((first & low) != 0) return halve(first | low);
      if ((last & low) != low) return halve((last & ~low) - 1);
    }
    std::string least;
    std::string most;
    append_char(least, first);
    append_char(most, last);
    NodeId next = done;
    for (std::size_t at = least.size(); at-- > 0;)
      next =
          link(at == 0 ? from : add(), static_cast<std::uint8_t>(least[at]), static_cast<std::uint8_t>(most[at]), next);
  }

  std::map<std::u32string, NodeId> characters_;
};

}  // namespace gatefold::detail::schema
