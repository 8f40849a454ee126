// Matches dotted names against patterns in which a `*` stands for a number.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../core/error.hpp"
#include "../module/inventory.hpp"

namespace gatefold::detail {

/// What a pattern finds at the start of a name.
struct Match {
  std::vector<std::size_t> numbers;
  std::string_view rest;
};

inline std::string_view next_word(std::string_view& name) {
  const std::string_view word = name.substr(0, name.find('.'));
  name.remove_prefix(std::min(word.size() + 1, name.size()));
  return word;
}

inline std::optional<Match> match_start(std::string_view pattern, std::string_view name) {
  Match match;
  while (!pattern.empty()) {
    const std::string_view wanted = next_word(pattern);
    std::string_view word = next_word(name);
    if (wanted.ends_with('*') && word.starts_with(wanted.substr(0, wanted.size() - 1))) {
      word.remove_prefix(wanted.size() - 1);
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), match.numbers.emplace_back());
      if (error != std::errc() || end != word.data() + word.size()) return std::nullopt;
    } else if (wanted != word) {
      return std::nullopt;
    }
  }
  match.rest = name;
  return match;
}

inline bool matches(std::string_view pattern, std::string_view name) {
  const auto match = match_start(pattern, name);
  return match && match->rest.empty();
}

inline bool starts_as_any(std::span<const std::string> patterns, std::string_view tensor) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const std::string& pattern) { return match_start(pattern, tensor).has_value(); });
}

/// `pattern` with its `*`s filled in, and the rest of the name. It takes the numbers that it uses out of `match`.
inline std::string fill_in(std::string_view pattern, Match& match) {
  std::string name;
  while (!pattern.empty()) {
    const std::string_view word = next_word(pattern);
    const bool numbered = word.ends_with('*') && !match.numbers.empty();
    name = joined(name, numbered ? concat(word.substr(0, word.size() - 1), match.numbers.front()) : word);
    if (numbered) match.numbers.erase(match.numbers.begin());
  }
  return joined(name, match.rest);
}

}  // namespace gatefold::detail
