// Limits on a template's time and memory. A checkpoint's template is untrusted code, so all of its work is counted.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/error.hpp"

namespace gatefold::detail::jinja {

inline constexpr std::size_t max_characters = 16'000'000;  // of any string, the output included
inline constexpr std::size_t max_items = 1'000'000;        // of a list
inline constexpr std::size_t max_keys = 10'000;            // of a mapping, which is searched from its start
inline constexpr std::size_t max_nesting = 64;             // of values, of brackets and of blocks
inline constexpr std::size_t max_depth = 256;              // of calls and operations within each other

inline void check_limit(std::size_t found, std::size_t limit, const char* what) {
  if (found > limit) fail<InputError>("the limit of ", limit, " ", what, " is passed");
}

/// The work of one rendering, in characters that are read or written. It bounds memory too.
class Budget {
 public:
  static constexpr std::uint64_t item = 8;   // to copy a value
  static constexpr std::uint64_t step = 32;  // to make one, or to evaluate a node

  void spend(std::uint64_t work) {
    if (work > left_) fail<InputError>("the limit of ", total / step, " steps is passed");
    left_ -= work;
  }

  /// A search may compare all of a pattern at each position. Short patterns seldom get past their first character.
  void spend_on_search(std::uint64_t text, std::uint64_t pattern) { spend(text * (1 + pattern / 32)); }

 private:
  static constexpr std::uint64_t total = 160'000'000;

  std::uint64_t left_ = total;
};

/// Counts a level of recursion while it lives.
class Level {
 public:
  Level(std::size_t& depth, std::size_t limit) : depth_(&depth) {
    check_limit(depth + 1, limit, "levels of nesting");
    ++depth;
  }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { --*depth_; }

 private:
  std::size_t* depth_;
};

}  // namespace gatefold::detail::jinja
