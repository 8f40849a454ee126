// Converts a reply into the assistant message that is appended to the conversation.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "../../core/inline.hpp"
#include "../tokenizer.hpp"
#include "message.hpp"
#include "reply.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "../jinja/read_json.hpp"
#endif

namespace gatefold::detail {

Message turn_of(const Reply& reply, const Tokenizer& tokenizer);

#ifndef GATEFOLD_COMPILED_TEXT
/// Control tokens in a reply stay tokens only if the model wrote each as one. Otherwise a user could have it spell one.
[[gnu::cold]] inline bool wrote_control_tokens(const Reply& reply, const Tokenizer& tokenizer) {
  std::vector<Token> written = reply.tokens;
  if (reply.finish == Finish::end_token) written.pop_back();
  bool any = false;
  for (const std::string* text : {&reply.reasoning, &reply.text}) {
    std::vector<Token> spelled;
    tokenizer.codec().encode(*text, {}, spelled);
    for (const Token token : spelled) {
      if (!tokenizer.codec().entry(token).control) continue;
      const auto found = std::ranges::find(written, token);
      if (found == written.end()) return false;
      written.erase(found);
      any = true;
    }
  }
  return any;
}

/// The `Message::fields` of a reply that has a recipient. Arguments that are no JSON, as when they were cut short,
/// become a string.
[[gnu::cold]] inline std::string tool_call_fields(const Reply& reply) {
  constexpr std::string_view prefix = "functions.";  // the template writes it
  const std::string name = reply.recipient.substr(reply.recipient.starts_with(prefix) ? prefix.size() : 0);
  const auto with = [&](std::string_view arguments) {
    return concat(R"({"tool_calls": [{"type": "function", "function": {"name": )", Json(name).dump(),
                  R"(, "arguments": )", arguments, "}}]}");
  };
  try {
    jinja::read_value(reply.text, "");  // alone, so that it cannot close our brackets
    jinja::read_value(with(reply.text), "");
    return with(reply.text);
  } catch (const InputError&) {
    return with(Json(reply.text).dump());
  }
}

[[gnu::cold]] GATEFOLD_INLINE Message turn_of(const Reply& reply, const Tokenizer& tokenizer) {
  const bool calls = !reply.recipient.empty();
  return {.role = "assistant",
          .content = calls ? "" : reply.text,
          .reasoning = reply.reasoning,
          .fields = calls ? tool_call_fields(reply) : "",
          .control_tokens = wrote_control_tokens(reply, tokenizer)};
}
#endif

}  // namespace gatefold::detail
