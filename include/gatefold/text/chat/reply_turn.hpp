// Converts a reply into the assistant's message, in a form that the chat template shows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../../core/random.hpp"
#include "../chat_template.hpp"
#include "../jinja/read_json.hpp"
#include "reply.hpp"

namespace gatefold::detail {

/// Control tokens in a message stay tokens only if the model wrote each as one. Otherwise a user could have it spell
/// one.
[[gnu::cold]] inline bool wrote_control_tokens(const Reply& reply, const Message& turn, const Tokenizer& tokenizer) {
  std::vector<Token> written = reply.tokens;
  if (reply.finish == Finish::end_token) written.pop_back();
  bool any = false;
  for (const std::string* text : {&turn.reasoning, &turn.content, &turn.fields}) {
    std::vector<Token> spelled;
    tokenizer.codec().encode(*text, {}, spelled);
    for (const Token token : spelled) {
      if (!tokenizer.codec().entry(token).control) continue;
      const auto found = std::ranges::find(written, token);
      // The marks around a call are among the written ones, and must not vouch for what its arguments spell.
      if (found == written.end() || !turn.fields.empty()) return false;
      written.erase(found);
      any = true;
    }
  }
  return any;
}

/// Nine letters and digits, as Mistral's templates demand.
inline std::string call_id(std::uint64_t bits) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  std::string id;
  for (; id.size() < 9; bits /= letters.size()) id += letters[static_cast<std::size_t>(bits % letters.size())];
  return id;
}

[[gnu::cold]] inline std::string tool_call_fields(std::span<const ToolCall> calls, bool as_strings, bool null_content) {
  std::string list;
  for (const ToolCall& call : calls) {
    list += concat(list.empty() ? "" : ", ", R"({"id": )", Json(call.id).dump(),
                   R"(, "type": "function", "function": {"name": )", Json(call.name).dump(), R"(, "arguments": )",
                   as_strings ? Json(call.arguments).dump() : call.arguments, "}}");
  }
  return concat(null_content ? R"({"content": null, )" : "{", R"("tool_calls": [)", list, "]}");
}

/// Whether the template takes the message, and writes its calls.
[[gnu::cold]] inline bool shows_calls(const ChatFormat& format, const Message& turn, const ToolCall& call,
                                      const TemplateOptions& options) try {
  std::vector<Message> probe{{"user", "?"}, turn, tool_result(call, "?")};
  const std::string with = render_chat(format, probe, options).text;
  probe[1].fields = replace_all(turn.fields, R"("function": {"name": ")", R"("function": {"name": "_)");
  return with != render_chat(format, probe, options).text;
} catch (const Error&) {
  return false;
}

/// gpt-oss has addressed a tool of its own, such as "python", or its call is malformed. What is no JSON becomes a
/// string.
[[gnu::cold]] inline std::string recipient_fields(const Reply& reply, const std::string& body) {
  constexpr std::string_view prefix = "functions.";  // the template writes it
  const ToolCall call{reply.recipient.substr(reply.recipient.starts_with(prefix) ? prefix.size() : 0), body};
  try {
    jinja::read_value(body, "");  // alone, so that it cannot close our brackets
    jinja::read_value(tool_call_fields({&call, 1}, false, false), "");
    return tool_call_fields({&call, 1}, false, false);
  } catch (const InputError&) {
    return tool_call_fields({&call, 1}, true, false);
  }
}

/// `written` is the answer with its calls, as the model wrote them.
[[gnu::cold]] inline Message turn_of(const Reply& reply, const std::string& written, const ChatFormat& format,
                                     const TemplateOptions& options) {
  Message turn{.role = "assistant", .content = reply.text, .reasoning = reply.reasoning};
  if (reply.calls.empty() && !reply.recipient.empty())
    return {"assistant", "", reply.reasoning, recipient_fields(reply, written)};
  if (reply.calls.empty() && reply.malformed_calls.empty()) return turn;
  for (const MalformedCall& call : reply.malformed_calls) turn.content += call.text;
  for (const bool as_strings : {false, true}) {  // DeepSeek's own templates want strings, and some of them no content
    turn.fields = tool_call_fields(reply.calls, as_strings, as_strings && turn.content.empty());
    if (!reply.calls.empty() && shows_calls(format, turn, reply.calls.front(), options)) return turn;
  }
  return {"assistant", written, reply.reasoning};
}

}  // namespace gatefold::detail
