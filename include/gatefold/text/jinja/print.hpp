// Values as text, the way Python's `str` and `json.dumps` write them.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "value.hpp"

namespace gatefold::detail::jinja {

inline std::string real_text(double number) {
  char digits[64];
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(digits, std::to_chars(digits, digits + sizeof digits, number, format).ptr);
  return fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

/// Writes JSON, or with `python` what `repr` does.
class Printer {
 public:
  bool python = false;
  bool ascii = false;
  std::optional<Text> indent{};
  Text comma = U", ";
  Text colon = U": ";

  Text operator()(const Value& value) {
    out_.clear();
    write(value, 0);
    return out_;
  }

 private:
  void put(TextView text) { append(out_, text); }

  [[gnu::cold]] void write(const Value& value, std::size_t depth) {
    if (value.is(Type::none)) return put(python ? U"None" : U"null");
    if (value.is(Type::boolean) && value.truth()) return put(python ? U"True" : U"true");
    if (value.is(Type::boolean)) return put(python ? U"False" : U"false");
    if (value.is(Type::integer)) return put(from_utf8(concat(value.integer())));
    if (value.is(Type::real)) return put(value.text().empty() ? from_utf8(real_text(value.number())) : value.text());
    if (value.is(Type::string)) return write_string(value.text());
    if (value.is_array() || value.is(Type::mapping)) return write_items(value, depth);
    if (!python) refuse_value(value, "something that JSON can hold");
    if (!value.is(Type::undefined)) fail<UnsupportedError>("printing ", value.type_name(), " is not implemented");
    put(U"Undefined");
  }

  void new_line(std::size_t depth) {
    if (!indent) return;
    put(U"\n");
    while (depth-- > 0) put(*indent);
  }

  [[gnu::cold]] void write_items(const Value& value, std::size_t depth) {
    const bool keyed = value.is(Type::mapping);
    const bool tuple = python && value.is(Type::tuple);
    TextView brackets = tuple ? U"()" : U"[]";
    if (keyed) brackets = U"{}";
    const Values& items = value.items();
    put(brackets.substr(0, 1));
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i > 0) put(comma);
      new_line(depth + 1);
      if (keyed) {
        const TextView quote = python || items[i].is(Type::string) ? U"" : U"\"";
        put(quote);
        write(items[i++], depth);
        put(quote);
        put(colon);
      }
      write(items[i], depth + 1);
    }
    if (tuple && items.size() == 1) put(U",");
    if (!items.empty()) new_line(depth);
    put(brackets.substr(1));
  }

  [[gnu::cold]] void write_string(TextView text) {
    const bool single = python && (text.find(U'\'') == Text::npos || text.find(U'"') != Text::npos);
    const TextView quote = single ? U"'" : U"\"";
    const TextView named = python ? U"\\\n\r\t" : U"\\\n\r\t\b\f";
    put(quote);
    for (const char32_t& character : text) {
      const char32_t code = code_of(character);
      const char32_t mark = character & typed_bit;
      if (const std::size_t index = named.find(code); index != Text::npos || code == quote[0]) {
        put(Text{U'\\' | mark, (code == quote[0] ? code : U"\\nrtbf"[index]) | mark});
      } else if (python ? is_printable(code) : code >= ' ' && (!ascii || code < 0x7F)) {
        put({&character, 1});
      } else if (python && code <= 0xFF) {
        put(hex_escape('x', code, 2, mark));
      } else if (code <= 0xFFFF) {
        put(hex_escape('u', code, 4, mark));
      } else if (python) {
        put(hex_escape('U', code, 8, mark));
      } else {
        put(hex_escape('u', 0xD7C0 + (code >> 10U), 4, mark));
        put(hex_escape('u', 0xDC00 + (code & 0x3FFU), 4, mark));
      }
    }
    put(quote);
  }

  static bool is_printable(char32_t code) {
    return code == ' ' || has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
  }

  Text out_;
};

/// Python's `repr`.
[[gnu::noinline]] inline Text represented(const Value& value) {
  Printer printer;
  printer.python = true;
  return printer(value);
}

/// What `{{ value }}` writes.
[[gnu::noinline]] inline Text printed(const Value& value) {
  if (value.is(Type::string)) return value.text();
  return value.is(Type::undefined) ? Text() : represented(value);
}

}  // namespace gatefold::detail::jinja
