// A logit filter that constrains an answer to a JSON Schema.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "../core/inline.hpp"
#include "generate.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "schema/token_mask.hpp"
#endif

namespace gatefold {
namespace detail {

LogitFilter compile_schema(std::string_view text, const Tokenizer& tokenizer, std::span<const Token> end_tokens);

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE LogitFilter compile_schema(std::string_view text, const Tokenizer& tokenizer,
                                           std::span<const Token> end_tokens) {
  const auto mask = std::make_shared<const schema::TokenMask>(text, tokenizer.codec(), end_tokens);
  return [mask](std::span<float> logits, std::span<const Token> generated) { mask->apply(logits, generated); };
}
#endif

}  // namespace detail

/// Returns a filter for `GenerateOptions::filter`. It allows only tokens after which the answer can still become JSON
/// that is valid under `schema`, and allows `end_tokens` only once the JSON is complete. The filter is immutable, so
/// any number of calls and threads may share it.
///
/// The keywords are `type`, `enum`, `properties`, `required`, `additionalProperties` and `items`, and annotations such
/// as `description`. Throws `UnsupportedError` for any other, and `InputError` if the schema is malformed or allows no
/// value.
inline LogitFilter json_schema_filter(std::string_view schema, const Tokenizer& tokenizer,
                                      std::span<const Token> end_tokens) {
  return detail::compile_schema(schema, tokenizer, end_tokens);
}

}  // namespace gatefold
