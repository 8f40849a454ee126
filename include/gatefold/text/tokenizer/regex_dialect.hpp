// Translates regular expressions from Oniguruma's syntax, which `tokenizers` uses, to PCRE2's.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "../../core/error.hpp"
#include "unicode.hpp"

namespace gatefold::detail {

[[noreturn]] inline void refuse_regex_syntax(std::string_view construct) {
  fail<UnsupportedError>("the regex construct ", construct, " is not supported");
}

/// The start of `text` up to and including the first of the characters `ends`; or all of it.
inline std::string_view up_to_any(std::string_view text, std::string_view ends) {
  const auto at = text.find_first_of(ends);
  return at == std::string_view::npos ? text : text.substr(0, at + 1);
}

/// Translates the escape that `rest` starts with, and gives its length.
inline std::size_t translate_regex_escape(std::string_view rest, std::string& result) {
  if (rest.size() < 2) fail<FileError>("the regex ends in a backslash");
  const char name = rest[1];
  const auto is_one_of = [](char c, std::string_view set) { return set.find(c) != std::string_view::npos; };
  if (name == 's' || name == 'S') {
    // PCRE2's own \s also matches U+180E, which left White_Space in Unicode 6.3.
    result += name == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
    return 2;
  }
  std::string_view escape = rest.substr(0, 1 + first_char(rest.substr(1)).size);
  if (is_one_of(name, "pPx") && rest.substr(2).starts_with('{')) {
    escape = up_to_any(rest, "}");
    // General categories only: by the name of a script, PCRE2 also matches characters that it shares with others.
    const bool category = escape.size() > 4 && escape.size() <= 6 && is_one_of(escape[3], "CLMNPSZ");
    if (name != 'x' && !category) refuse_regex_syntax(escape);
  } else if (((name >= 'a' && name <= 'z') || (name >= 'A' && name <= 'Z') || (name >= '0' && name <= '9')) &&
             !is_one_of(name, "dDfnrtAz")) {
    refuse_regex_syntax(escape);
  }
  result += escape;
  return escape.size();
}

/// Gives the PCRE2 pattern that matches what `pattern` matches in Oniguruma. Throws `UnsupportedError` for syntax
/// that the two may read differently.
inline std::string translate_regex(std::string_view pattern) {
  std::string result;
  bool in_class = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    if (rest[0] == '\\') {
      rest.remove_prefix(translate_regex_escape(rest, result));
      continue;
    }
    std::size_t size = 1;
    if (in_class) {
      if (rest[0] == '[') refuse_regex_syntax("[ within a class");
      if (rest.starts_with("&&")) refuse_regex_syntax("&&");
      in_class = rest[0] != ']';
    } else if (rest[0] == '[') {
      in_class = true;
      if (rest.substr(size).starts_with('^')) ++size;
      if (rest.substr(size).starts_with(']')) ++size;
    } else if (rest.starts_with("(?") || rest.starts_with("(*")) {
      const std::string_view opening = up_to_any(rest, ":=!>)");
      if (opening != "(?:" && opening != "(?i:" && opening != "(?=" && opening != "(?!" && opening != "(?<=" &&
          opening != "(?<!" && opening != "(?>") {
        refuse_regex_syntax(opening);
      }
    } else if (rest[0] == '{') {
      // In Oniguruma, {n,m}+ is not possessive and {n}? is not lazy. PCRE2 reads {,m} and blanks by its version.
      const std::string_view count = up_to_any(rest, "}");
      const std::string_view after = rest.substr(count.size(), 1);
      const bool exact = count.find(',') == std::string_view::npos;
      if (after == "+" || (after == "?" && exact)) refuse_regex_syntax(rest.substr(0, count.size() + 1));
      if (count.starts_with("{,") || count.find_first_not_of("0123456789,}", 1) != std::string_view::npos) {
        refuse_regex_syntax(count);
      }
    }
    result += rest.substr(0, size);
    rest.remove_prefix(size);
  }
  return result;
}

}  // namespace gatefold::detail
