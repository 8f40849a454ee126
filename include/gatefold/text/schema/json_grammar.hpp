// JSON's grammar, as parts of an automaton. The only whitespace allowed is one space after a comma or a colon, so that
// a model cannot fill its answer with whitespace.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string_view>

#include "automaton.hpp"

namespace gatefold::detail::schema {

/// Each function gives the first node of a part. That of a value has edges alone, so that several can be merged.
class JsonGrammar : public Automaton {
 public:
  static constexpr std::size_t max_digits = 18;  // so that an integer fits 64 bits, and every number is finite
  static constexpr std::size_t max_free_depth = 16;

  JsonGrammar() : string(make_string()), integer(make_number(false)), number(make_number(true)) {
    boolean = words({"true", "false"});
    null = words({"null"});
    const NodeId scalar = anything = one_of({string, number, boolean, null});
    for (std::size_t depth = 0; depth < max_free_depth; ++depth)
      anything = one_of({scalar, array_of(anything), object_of(anything)});
  }

  NodeId string;
  NodeId integer;
  NodeId number;
  NodeId boolean;
  NodeId null;
  NodeId anything;

  /// Values of different types, which their first byte tells apart.
  [[gnu::cold]] NodeId one_of(std::initializer_list<NodeId> values) {
    const NodeId start = add();
    for (const NodeId value : values) {
      for (const Edge& edge : (*this)[value].edges) link(start, edge.first, edge.last, edge.target);
    }
    return (*this)[start].edges.empty() ? dead : start;
  }

  NodeId after_blank(NodeId next) { return next == dead ? dead : link(add(next), " ", next); }

  NodeId array_of(NodeId item) { return list_of(item, "[", "]"); }

  /// With any keys.
  NodeId object_of(NodeId value) {
    return list_of(value == dead ? dead : through(string, link(add(), ":", after_blank(value))), "{", "}");
  }

 private:
  [[gnu::cold]] NodeId list_of(NodeId item, std::string_view open, std::string_view close) {
    const NodeId after_item = link(add(), close, done);
    const NodeId items = through(item, after_item);
    link(after_item, ",", after_blank(items));
    return link(add(), open, link(add(items), close, done));
  }

  NodeId words(std::initializer_list<std::string_view> all) {
    const NodeId start = add();
    for (const std::string_view word : all) add_word(start, word, done);
    return start;
  }

  /// Up to `count` further digits.
  [[gnu::cold]] NodeId more_digits(std::size_t count, NodeId next) {
    NodeId node = next;
    while (count-- > 0) node = link(add(next), '0', '9', node);
    return node;
  }

  [[gnu::cold]] NodeId make_number(bool real) {
    NodeId rest = done;
    if (real) {
      const NodeId power = link(add(), '0', '9', more_digits(1, done));
      const NodeId exponent = link(add(done), "eE", link(add(power), "+-", power));
      rest = link(add(exponent), ".", link(add(), '0', '9', more_digits(max_digits - 1, exponent)));
    }
    const NodeId positive = link(link(add(), "0", rest), '1', '9', more_digits(max_digits - 1, rest));
    return link(one_of({positive}), "-", positive);
  }

  NodeId hex_digit(NodeId next) { return link(add(), "0123456789abcdefABCDEF", next); }

  /// Valid UTF-8, in which an escaped surrogate has its partner.
  [[gnu::cold]] NodeId make_string() {
    const NodeId inside = add();
    mark_in_string(inside);
    const NodeId two_digits = hex_digit(hex_digit(inside));
    const NodeId low_surrogate = add();
    add_word(low_surrogate, "\\u", link(add(), "dD", link(add(), "cdefCDEF", two_digits)));
    const NodeId after_d = link(link(add(), '0', '7', two_digits), "89abAB", hex_digit(hex_digit(low_surrogate)));
    const NodeId code = link(link(add(), "dD", after_d), "0123456789abcefABCEF", hex_digit(two_digits));
    link(inside, "\"", done);
    link(inside, "\\", link(link(add(), "\"\\/bfnrt", inside), "u", code));
    link(inside, 0x20, 0x7F, inside);

    const NodeId one_more = link(add(), 0x80, 0xBF, inside);
    const NodeId two_more = link(add(), 0x80, 0xBF, one_more);
    link(inside, 0xC2, 0xDF, one_more);
    link(inside, "\xE0", link(add(), 0xA0, 0xBF, one_more));
    link(inside, "\xED", link(add(), 0x80, 0x9F, one_more));
    link(inside, 0xE1, 0xEF, two_more);
    link(inside, "\xF0", link(add(), 0x90, 0xBF, two_more));
    link(inside, 0xF1, 0xF3, link(add(), 0x80, 0xBF, two_more));
    link(inside, "\xF4", link(add(), 0x80, 0x8F, two_more));
    return link(add(), "\"", inside);
  }
};

}  // namespace gatefold::detail::schema
