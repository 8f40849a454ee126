// JSON's grammar, and the variants of it in which models call tools. The only whitespace allowed is one space after a
// comma or a colon, so that a model cannot fill its answer with whitespace.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "../../core/function_ref.hpp"
#include "schema.hpp"
#include "text_grammar.hpp"
#include "token_trie.hpp"

namespace gatefold::detail::schema {

/// How values differ from JSON's.
struct Notation {
  std::string_view quote{};  ///< if set, it stands around strings, which have no escapes, and keys have no quotes
  bool python = false;       ///< whether True, False and None are allowed too
};

/// An entry of a list in which each may come once, in a fixed order.
struct Member {
  NodeId part;
  bool required;
};

/// Each function gives the first node of a part.
class JsonGrammar : public TextGrammar {
 public:
  static constexpr std::size_t max_free_depth = 16;

  /// The tokenizer's control tokens stand for themselves in `marks`.
  explicit JsonGrammar(const TextCodec& codec, Notation notation = {})
      : comma(word(",", after_blank(done))), codec_(&codec), notation_(notation) {}

  NodeId comma;

  [[nodiscard]] bool has_raw_strings() const { return !notation_.quote.empty(); }

  NodeId after_blank(NodeId next) { return link_each(any_of({next}), " ", next); }

  /// A text that a chat template would write.
  NodeId marks(std::string_view text, NodeId next = done) { return word(with_control_tokens(*codec_, text), next); }

  /// A text in which `ending` does not occur, and then that ending.
  [[gnu::cold]] NodeId raw_string(Dfa dfa, std::string_view ending) {
    std::u32string pattern = UR"((?![\s\S]*)";
    for (const char32_t code : jinja::from_utf8(without_last_blanks(without_first_blanks(ending))))
      pattern += codes_of(code < 0x80 ? jinja::hex_escape('x', code, 2, 0) : Text{code});
    return then(texts(dfa & Dfa::of_pattern(pattern + UR"()[\s\S]*)", true), false), marks(ending));
  }

  [[gnu::cold]] NodeId string(const Dfa& dfa) {
    if (!notation_.quote.empty()) return marks(notation_.quote, raw_string(dfa, notation_.quote));
    return word("\"", then(texts(dfa, true), word("\"")));
  }

  /// Any key of that set, and its colon.
  [[gnu::cold]] NodeId key(const Dfa& dfa) {
    return then(notation_.quote.empty() ? string(dfa) : texts(dfa & plain_keys(), false), word(":", after_blank(done)));
  }

  [[gnu::cold]] NodeId key(const Text& name, NodeId next) {
    next = word(":", after_blank(next));
    return !notation_.quote.empty() && plain_keys().matches(codes_of(name)) ? word(jinja::to_utf8(name), next)
                                                                            : constant(Value(name), next);
  }

  [[gnu::cold]] const Dfa& plain_keys() {
    if (plain_keys_.states.empty()) plain_keys_ = Dfa::of_pattern(UR"([A-Za-z_][\w.-]*)", true);
    return plain_keys_;
  }

  [[gnu::cold]] NodeId constant(const Value& value, NodeId next = done) {
    if (value.is_array() || value.is(Type::mapping)) {
      next = word(value.is_array() ? "]" : "}", next);
      for (std::size_t at = value.items().size(); at != 0;) {
        next = constant(value.items()[--at], next);
        if (!value.is_array()) next = key(value.items()[--at].text(), next);
        if (at != 0) next = then(comma, next);
      }
      return word(value.is_array() ? "[" : "{", next);
    }
    if (value.is(Type::string) && !notation_.quote.empty())
      return marks(notation_.quote, raw_constant(value.text(), notation_.quote, next));
    const NodeId json = word(json_of(value), next);
    if (!notation_.python || (!value.is(Type::boolean) && !value.is(Type::none))) return json;
    return any_of({json, word(jinja::to_utf8(jinja::represented(value)), next)});
  }

  [[gnu::cold]] NodeId raw_constant(const Text& value, std::string_view ending, NodeId next = done) {
    const std::string text = jinja::to_utf8(value);
    const bool holds_ending = text.find(without_last_blanks(without_first_blanks(ending))) != std::string::npos;
    return holds_ending ? dead : word(text, marks(ending, next));
  }

  /// So many items. Those from `alike` on are all the same part.
  [[gnu::cold]] NodeId list(FunctionRef<NodeId(std::size_t)> item, std::size_t alike, Count count, NodeId separator) {
    if (count.is_empty()) return dead;
    const std::size_t last = count.most != unbounded ? count.most : std::max({alike, count.least, std::size_t{1}});
    const NodeId usual = item(alike);
    NodeId next = any_of({done});
    if (count.most == unbounded) move(next, separator, then(usual, next));
    for (std::size_t index = last; index-- > 0;) {
      const NodeId own = then(index < alike ? item(index) : usual, next);
      next = index == 0 ? own : then(separator, own);
      if (index >= count.least) move(next, done, done);
    }
    return next;
  }

  [[gnu::cold]] NodeId members(const std::vector<Member>& all, NodeId separator, bool may_be_empty = true) {
    NodeId choice = dead;  // of the members up to the next that is required
    bool may_end = true;
    for (std::size_t index = all.size(); index-- > 0;) {
      const NodeId after = then(separator, choice);
      if (may_end) move(after, done, done);
      choice = move(any_of({all[index].required ? dead : choice}), all[index].part, after);
      may_end = may_end && !all[index].required;
    }
    return any_of({choice, may_end && may_be_empty ? done : dead});
  }

  NodeId enclosed(std::string_view brackets, NodeId part) {
    return word(brackets.substr(0, 1), then(part, word(brackets.substr(1))));
  }

  [[gnu::cold]] NodeId any_value() {
    if (any_value_ != dead) return any_value_;
    const Dfa any_text = Dfa::of_length(0, unbounded);
    const NodeId any_key = key(any_text);
    const NodeId scalar = any_of({string(any_text), texts(numbers_of({}, false), false), constant(Value::of(true)),
                                  constant(Value::of(false)), constant(Value::none())});
    any_value_ = scalar;
    for (std::size_t depth = 0; depth < max_free_depth; ++depth) {
      const NodeId inner = any_value_;
      any_value_ = any_of({scalar, enclosed("[]", list([&](std::size_t) { return inner; }, 0, {}, comma)),
                           enclosed("{}", list([&](std::size_t) { return then(any_key, inner); }, 0, {}, comma))});
    }
    return any_value_;
  }

 private:
  const TextCodec* codec_;
  Notation notation_;
  Dfa plain_keys_;
  NodeId any_value_ = dead;
};

}  // namespace gatefold::detail::schema
