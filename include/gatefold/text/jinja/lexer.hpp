// Splits a template into lexemes, with Jinja's `trim_blocks` and `lstrip_blocks` on.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../io/file.hpp"
#include "read_json.hpp"
#include "value.hpp"

namespace gatefold::detail::jinja {

struct Lexeme {
  enum class Kind : std::uint8_t { text, literal, name, sign, end };
  Kind kind;
  std::string word;  ///< of a name or a sign; the borders of tags are signs
  Value value;       ///< of text or a literal
  std::size_t line;
};

/// Throws `FileError` or `UnsupportedError`.
class Lexer {
 public:
  /// `line` follows the reading, so that the caller can say where it failed. `source` has only "\n" for line ends.
  Lexer(TextView source, std::size_t& line) : rest_(source), line_(&line) {}

  [[gnu::cold]] std::vector<Lexeme> read() {
    if (rest_.ends_with(U'\n')) rest_.remove_suffix(1);
    while (!rest_.empty()) {
      read_text();
      if (rest_.empty()) break;
      const char32_t kind = take(2)[1];
      if (!skip(U"-")) skip(U"+");
      if (kind == '#') {
        read_comment();
      } else {
        read_tag(kind == '%');
      }
    }
    add(Lexeme::Kind::end, "the end of the template");
    return std::move(lexemes_);
  }

 private:
  [[gnu::noinline]] void add(Lexeme::Kind kind, std::string_view word, const Value& value = {}) {
    lexemes_.push_back({kind, std::string(word), value, *line_});
  }

  [[gnu::noinline]] TextView take(std::size_t size) {
    const TextView taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    *line_ += static_cast<std::size_t>(std::count(taken.begin(), taken.end(), U'\n'));
    if (!taken.empty()) line_starts_ = taken.back() == '\n';
    return taken;
  }

  [[gnu::noinline]] bool skip(TextView start) { return rest_.starts_with(start) && !take(start.size()).empty(); }
  void skip_blanks() { take(rest_.size() - strip(rest_, Sides::left).size()); }
  char32_t at(std::size_t index) const { return index < rest_.size() ? rest_[index] : 0; }

  static bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }

  void read_text() {
    std::size_t size = 0;
    while (size < rest_.size() && !(at(size) == '{' && TextView(U"{%#").find(at(size + 1)) != Text::npos)) ++size;
    TextView text = rest_.substr(0, size);
    if (at(size + 2) == '-') {
      text = strip(text, Sides::right);
    } else if (size < rest_.size() && at(size + 1) != '{' && at(size + 2) != '+') {
      const std::size_t last_line = text.rfind(U'\n') + 1;
      if ((last_line > 0 || line_starts_) && strip(text.substr(last_line), Sides::left).empty())
        text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Lexeme::Kind::text, "text", Value(text));
    take(size);
  }

  void read_comment() {
    const std::size_t end = rest_.find(U"#}");
    if (end == Text::npos) fail<FileError>("a comment has no end");
    take(end > 0 && (at(end - 1) == '-' || at(end - 1) == '+') ? end - 1 : end);
    close(U"#}");
  }

  /// Takes the end of a tag, and the blanks that go with it.
  bool close(TextView border) {
    const bool block = border[0] != '}';
    const char32_t sign = at(0) == '-' || (block && at(0) == '+') ? at(0) : 0;
    if (!rest_.substr(sign != 0 ? 1 : 0).starts_with(border)) return false;
    take(sign != 0 ? 3 : 2);
    if (sign == '-') skip_blanks();
    if (sign == 0 && block) skip(U"\n");
    return true;
  }

  [[gnu::cold]] void read_tag(bool block) {
    add(Lexeme::Kind::sign, block ? "{%" : "{{");
    const std::size_t first = lexemes_.size();
    int braces = 0;
    for (skip_blanks(); braces > 0 || !close(block ? U"%}" : U"}}"); skip_blanks()) {
      if (rest_.empty()) {
        *line_ = lexemes_[first - 1].line;
        fail<FileError>("a tag has no end");
      }
      if (at(0) == '{') ++braces;
      if (at(0) == '}') --braces;
      read_lexeme();
      // What follows it is not made of lexemes, so the parser would never get to name it.
      if (block && lexemes_[first].word == "raw") fail<UnsupportedError>("the statement raw is not implemented");
    }
    add(Lexeme::Kind::sign, block ? "%}" : "}}");
  }

  [[gnu::cold]] void read_lexeme() {
    if (at(0) == '"' || at(0) == '\'') return read_string();
    if (is_digit(at(0))) return read_number();
    std::size_t size = 0;
    while (is_word_char(at(size))) ++size;
    if (size > 0) return add(Lexeme::Kind::name, to_utf8(take(size)));
    for (const TextView sign : {U"==", U"!=", U"<=", U">=", U"//", U"**"}) {
      if (skip(sign)) return add(Lexeme::Kind::sign, to_utf8(sign));
    }
    const std::string sign = to_utf8(rest_.substr(0, 1));
    if (TextView(U"+-*/%~<>=()[]{}.,:|").find(at(0)) == Text::npos) fail<FileError>("unexpected ", excerpt(sign));
    take(1);
    add(Lexeme::Kind::sign, sign);
  }

  [[gnu::cold]] void read_number() {
    const auto after_digits = [&](std::size_t index) {
      while (is_digit(at(index)) || (at(index) == '_' && is_digit(at(index + 1)))) ++index;
      return index;
    };
    std::size_t size = after_digits(0);
    if (lexemes_.back().word != ".") {  // a.0.1 has two indices
      if (at(size) == '.' && is_digit(at(size + 1))) size = after_digits(size + 1);
      const std::size_t exponent = size + (at(size + 1) == '-' || at(size + 1) == '+' ? 2 : 1);
      if ((at(size) == 'e' || at(size) == 'E') && is_digit(at(exponent))) size = after_digits(exponent);
    }
    const std::string digits = replace_all(to_utf8(take(size)), "_", "");
    add(Lexeme::Kind::literal, "a number", read_value(digits, "a number"));
  }

  [[gnu::cold]] void read_string() {
    std::size_t end = 1;
    while (end < rest_.size() && at(end) != at(0)) end += at(end) == '\\' ? 2U : 1U;
    if (end >= rest_.size()) fail<FileError>("a string has no end");
    Text text;
    for (TextView body = take(end + 1).substr(1, end - 1); !body.empty();) {
      if (body[0] == '\\') {
        body.remove_prefix(unescape(body, text));
      } else {
        text += body[0];
        body.remove_prefix(1);
      }
    }
    add(Lexeme::Kind::literal, "a string", Value(text));
  }

  /// Appends what the escape at the start of `body` stands for, and returns its length.
  [[gnu::cold]] static std::size_t unescape(TextView body, Text& text) {
    if (const std::size_t named = TextView(U"\\'\"abfnrtv").find(body[1]); named != Text::npos) {
      text += U"\\'\"\a\b\f\n\r\t\v"[named];
      return 2;
    }
    if (body[1] == 'N') fail<UnsupportedError>("the escape \\N is not implemented");
    const std::size_t hex = TextView(U"xuU").find(body[1]);
    const bool octal = body[1] >= '0' && body[1] <= '7';
    if (hex == Text::npos && !octal) {
      if (body[1] != '\n') text += body.substr(0, 2);
      return 2;
    }
    const std::size_t start = octal ? 1 : 2;
    const std::size_t wanted = octal ? 3 : std::size_t{2} << hex;
    const std::string digits = to_utf8(body.substr(start, wanted));
    std::uint32_t code = 0;
    const char* const first = digits.data();
    const auto size =
        static_cast<std::size_t>(std::from_chars(first, first + digits.size(), code, octal ? 8 : 16).ptr - first);
    if ((!octal && size != wanted) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      fail<FileError>("the escape ", excerpt(to_utf8(body.substr(0, start + wanted))), " names no character");
    text += static_cast<char32_t>(code);
    return start + size;
  }

  TextView rest_;
  std::size_t* line_;
  bool line_starts_ = true;
  std::vector<Lexeme> lexemes_;
};

}  // namespace gatefold::detail::jinja
