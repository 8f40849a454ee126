// Parses a regular expression, in the syntax that JSON Schema, JavaScript and Python share.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/error.hpp"

namespace gatefold::detail::regex {

struct CharRange {
  char32_t first;
  char32_t last;

  bool operator==(const CharRange&) const = default;
};

using CharSet = std::vector<CharRange>;

inline constexpr char32_t last_code = 0x10FFFF;
inline constexpr std::size_t unbounded = SIZE_MAX;

/// The characters that the set lacks, as rising ranges.
inline CharSet complement(CharSet set) {
  std::ranges::sort(set, {}, &CharRange::first);
  CharSet others;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) others.push_back({next, first - 1});
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= last_code) others.push_back({next, last_code});
  return others;
}

/// A node of the syntax tree.
struct Expression {
  enum class Kind : std::uint8_t { character, sequence, choice, repeat, start, followed_by, not_followed_by };

  Kind kind;
  CharSet characters{};
  std::vector<Expression> parts{};
  std::size_t least = 0;
  std::size_t most = 0;
};

/// Dialects disagree on \d, \w, \s and the dot beyond ASCII. Where such a class allows a character, it has only what
/// all of them put in it, and where it forbids one, all that any of them does. So what we match, they all match.
class Parser {
  using Kind = Expression::Kind;

 public:
  explicit Parser(std::u32string_view pattern) : rest_(pattern), size_(pattern.size()) {}

  /// Throws `InputError` if it is malformed, and `UnsupportedError` for what no finite automaton can do.
  [[gnu::cold]] Expression parse() {
    Expression whole = choice(0);
    if (!rest_.empty()) malformed("a ) that closes nothing");
    return whole;
  }

 private:
  [[noreturn]] void malformed(std::string_view what) const {
    fail<InputError>("it has ", what, " near character ", size_ - rest_.size());
  }

  [[noreturn]] static void refuse(std::string_view what) { fail<UnsupportedError>(what, " cannot be enforced"); }

  bool take(std::u32string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  char32_t next() {
    if (rest_.empty()) malformed("an unfinished group, class or escape");
    return std::exchange(rest_, rest_.substr(1))[0];
  }

  [[gnu::cold]] Expression choice(std::size_t depth) {
    if (depth > 64) malformed("groups deeper than the limit of 64");
    Expression all{Kind::choice};
    do {
      Expression sequence{Kind::sequence};
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') sequence.parts.push_back(repeated(atom(depth)));
      all.parts.push_back(std::move(sequence));
    } while (take(U"|"));
    return all;
  }

  static Expression around(Kind kind, Expression part) {
    Expression outer{kind};
    outer.parts.push_back(std::move(part));
    return outer;
  }

  /// Reads digits, if there are any.
  bool number(std::size_t& value) {
    const std::size_t digits = std::min(rest_.find_first_not_of(U"0123456789"), rest_.size());
    if (digits > 6) malformed("a count beyond the limit of 999999");
    if (digits != 0) value = 0;
    for (std::size_t at = 0; at < digits; ++at) value = 10 * value + (next() - '0');
    return digits != 0;
  }

  /// Reads {n}, {n,} or {n,m}. Any other brace is an ordinary character.
  bool counts(std::size_t& least, std::size_t& most) {
    const std::u32string_view before = rest_;
    if (take(U"{,")) refuse("a count such as {,3}, which dialects read differently,");
    if (take(U"{") && number(least)) {
      most = take(U",") ? unbounded : least;
      number(most);
      if (least > most) malformed("a count whose bounds are out of order");
      if (take(U"}")) return true;
    }
    rest_ = before;
    return false;
  }

  [[gnu::cold]] Expression repeated(Expression part) {
    std::size_t least = 0;
    std::size_t most = unbounded;
    if (take(U"+")) {
      least = 1;
    } else if (take(U"?")) {
      most = 1;
    } else if (!take(U"*") && !counts(least, most)) {
      return part;
    }
    if (take(U"+")) refuse("a possessive quantifier");
    take(U"?");  // a lazy one matches the same texts
    Expression loop = around(Kind::repeat, std::move(part));
    loop.least = least;
    loop.most = most;
    return loop;
  }

  [[gnu::cold]] Expression atom(std::size_t depth) {
    const char32_t first = next();
    if (first == '(') return group(depth);
    if (first == '^') return {Kind::start};
    if (first == '$') return around(Kind::not_followed_by, {Kind::character, {{0, last_code}}});
    if (first == '*' || first == '+' || first == '?') malformed("nothing to repeat");
    if (first == '[') return {Kind::character, bracketed()};
    if (first == '\\') return {Kind::character, escape(forbids_, false)};
    if (first != '.') return {Kind::character, {{first, first}}};
    return {Kind::character, complement(forbids_ ? CharSet{{10, 10}} : CharSet{{10, 10}, {13, 13}, {0x2028, 0x2029}})};
  }

  [[gnu::cold]] Expression group(std::size_t depth) {
    if (take(U"?<=") || take(U"?<!")) refuse("a lookbehind");
    if (take(U"?<") || take(U"?P<")) {
      while (next() != '>') continue;
    }
    Kind kind = Kind::sequence;
    if (take(U"?=")) {
      kind = Kind::followed_by;
    } else if (take(U"?!")) {
      kind = Kind::not_followed_by;
    } else if (!take(U"?:") && take(U"?")) {
      refuse("a flag such as (?i), or another special group,");
    }
    const bool outside = std::exchange(forbids_, forbids_ != (kind == Kind::not_followed_by));
    Expression inner = around(kind, choice(depth + 1));
    forbids_ = outside;
    if (!take(U")")) malformed("a ( that is not closed");
    return inner;
  }

  [[gnu::cold]] CharSet bracketed() {
    const bool negated = take(U"^");
    if (rest_.starts_with(U']'))
      refuse("a class that begins with ], which dialects read differently unless it is \\],");
    const auto item = [&] {
      const char32_t first = next();
      return first == '\\' ? escape(forbids_ != negated, true) : CharSet{{first, first}};
    };
    const auto is_single = [](const CharSet& set) { return set.size() == 1 && set[0].first == set[0].last; };
    CharSet all;
    while (!take(U"]")) {
      CharSet some = item();
      if (is_single(some) && !rest_.starts_with(U"-]") && take(U"-")) {
        const CharSet end = item();
        if (!is_single(end) || end[0].last < some[0].first) malformed("a range that is out of order");
        some[0].last = end[0].last;
      }
      all.insert(all.end(), some.begin(), some.end());
    }
    return negated ? complement(all) : complement(complement(all));  // which merges the ranges
  }

  [[gnu::cold]] static CharSet class_of(char32_t letter, bool wide) {
    if (letter == 's') {
      CharSet blanks{{9, 13},          {32, 32},         {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                     {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
      if (wide) blanks.insert(blanks.end(), {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}});
      return blanks;
    }
    CharSet set{{'0', '9'}};
    if (letter == 'w') set.insert(set.end(), {{'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
    if (wide) set.push_back({letter == 'w' ? U'\xAA' : U'\u0660', last_code});  // from the first such letter or digit
    return set;
  }

  char32_t hexadecimal(std::size_t digits) {
    std::string text;
    while (text.size() < digits) text += static_cast<char>(std::min<char32_t>(next(), 127));
    std::uint32_t code = 0;
    if (text.empty() || std::from_chars(text.data(), text.data() + digits, code, 16).ptr != text.data() + digits ||
        digits > 6 || code > last_code)
      malformed("a bad hexadecimal escape");
    return code;
  }

  char32_t unicode_escape() {
    if (take(U"{")) {
      const char32_t code = hexadecimal(rest_.find(U'}'));
      next();
      return code;
    }
    const char32_t code = hexadecimal(4);
    if (code < 0xD800 || code > 0xDBFF || !take(U"\\u")) return code;
    return 0x10000 + ((code & 0x3FFU) << 10U) + (hexadecimal(4) & 0x3FFU);
  }

  [[gnu::cold]] CharSet escape(bool wide, bool in_brackets) {
    char32_t code = next();
    if (code == 'd' || code == 'w' || code == 's') return class_of(code, wide);
    if (code == 'D' || code == 'W' || code == 'S') return complement(class_of(code + ('a' - 'A'), !wide));
    if (code >= '1' && code <= '9') refuse("a backreference");
    if (code == '0' && !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9') refuse("an octal escape");
    if (const std::size_t at = std::u32string_view(U"0tnvfr").find(code); at != std::u32string_view::npos) {
      code = U"\0\t\n\v\f\r"[at];
    } else if (code == 'b' && in_brackets) {
      code = '\b';
    } else if (code == 'x' || code == 'u') {
      code = code == 'x' ? hexadecimal(2) : unicode_escape();
    } else if ((code | 0x20U) >= 'a' && (code | 0x20U) <= 'z') {
      refuse(std::string("the escape \\") + static_cast<char>(code));
    }
    return {{code, code}};
  }

  std::u32string_view rest_;
  std::size_t size_;
  bool forbids_ = false;  // within a negative lookahead
};

}  // namespace gatefold::detail::regex
