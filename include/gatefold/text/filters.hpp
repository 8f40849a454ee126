// Logit filters that hold an answer to a JSON Schema, a regular expression or a list of choices.
//
// Each allows only the tokens after which the answer can still become one that fits, and allows `end_tokens` only once
// it does. Any number of calls and threads may share a filter.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/inline.hpp"
#include "generate_options.hpp"
#include "tokenizer.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "schema/compiler.hpp"
#include "schema/token_mask.hpp"
#endif

namespace gatefold {

/// For `GenerateOptions::filter`: the answer is JSON that is valid under `schema`. Throws `UnsupportedError` with the
/// name of a keyword that cannot be enforced, and `InputError` if the schema is malformed or allows no value.
LogitFilter json_schema_filter(std::string_view schema, const Tokenizer& tokenizer, std::span<const Token> end_tokens);

/// The whole answer matches `pattern`, which has the syntax of a schema's. Throws as `json_schema_filter` does.
LogitFilter regex_filter(std::string_view pattern, const Tokenizer& tokenizer, std::span<const Token> end_tokens);

/// The answer is one of these texts. Throws `InputError` if there is none, or one is not UTF-8.
LogitFilter choice_filter(const std::vector<std::string>& choices, const Tokenizer& tokenizer,
                          std::span<const Token> end_tokens);

#ifndef GATEFOLD_COMPILED_TEXT
[[gnu::cold]] GATEFOLD_INLINE LogitFilter json_schema_filter(std::string_view schema, const Tokenizer& tokenizer,
                                                             std::span<const Token> end_tokens) {
  const detail::schema::Document document(detail::jinja::read_value(schema, "the schema"));
  detail::schema::JsonGrammar grammar(tokenizer.codec());
  const detail::schema::NodeId value = detail::schema::Compiler(grammar).compile(document.root());
  // For many tokenizers a text opens with a blank.
  return detail::schema::filter_of(grammar, grammar.after_blank(value), tokenizer.codec(), end_tokens, "the schema");
}

[[gnu::cold]] GATEFOLD_INLINE LogitFilter regex_filter(std::string_view pattern, const Tokenizer& tokenizer,
                                                       std::span<const Token> end_tokens) {
  using detail::schema::Dfa;
  detail::require_utf8(pattern, "the pattern");
  Dfa texts;
  try {
    texts = Dfa::of_pattern(detail::schema::codes_of(detail::jinja::from_utf8(pattern)), true) &
            Dfa::of_length(0, detail::regex::unbounded);
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("the pattern ", detail::excerpt(pattern, 80), ": ", error.what());
  } catch (const InputError& error) {
    fail<InputError>("the pattern ", detail::excerpt(pattern, 80), ": ", error.what());
  }
  detail::schema::TextGrammar grammar;
  return detail::schema::filter_of(grammar, grammar.texts(std::move(texts), false), tokenizer.codec(), end_tokens,
                                   "the pattern", true);
}

[[gnu::cold]] GATEFOLD_INLINE LogitFilter choice_filter(const std::vector<std::string>& choices,
                                                        const Tokenizer& tokenizer, std::span<const Token> end_tokens) {
  detail::schema::Automaton grammar;
  const detail::schema::NodeId start = grammar.add();
  for (const std::string& choice : choices) {
    detail::require_utf8(choice, "a choice");
    grammar.move(start, detail::schema::done, grammar.word(choice));
  }
  return detail::schema::filter_of(grammar, start, tokenizer.codec(), end_tokens, "the list of choices", true);
}
#endif

}  // namespace gatefold
