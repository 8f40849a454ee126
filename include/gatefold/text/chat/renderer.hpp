// Turns messages into a prompt with a checkpoint's templates, as transformers' `apply_chat_template` does.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../checkpoint/config.hpp"
#include "../../core/function_ref.hpp"
#include "../../models/families.hpp"
#include "../jinja/template.hpp"
#include "../tokenizer/typed_ranges.hpp"
#include "message.hpp"

namespace gatefold::detail {

/// `json`, which may be empty, must hold a mapping or a list, as `type` says.
[[gnu::cold]] inline jinja::Value read_argument(std::string_view json, jinja::Type type, std::string_view subject,
                                                char32_t mark) {
  jinja::Value empty(jinja::Values(), type);
  if (json.empty()) return empty;
  jinja::Value value = jinja::read_value(json, subject, mark);
  if (!value.is(type)) fail<InputError>(subject, ": expected ", empty.type_name(), ", found ", value.type_name());
  return value;
}

[[gnu::cold]] inline jinja::Value message_value(const Message& message, std::size_t index) {
  const std::string subject = concat("messages[", index, "]");
  const char32_t mark = message.control_tokens ? 0 : jinja::typed_bit;
  jinja::Value value = jinja::new_mapping();
  const auto set = [&](std::string_view key, std::string_view text, char32_t its_mark) {
    require_utf8(text, concat("the ", key, " of ", subject));
    value.set(key, jinja::Value(jinja::from_utf8(text, its_mark)));
  };
  // Some templates make a control token of the role, as in '<|' + role + '|>'.
  const bool word = message.role.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos;
  if (message.role.empty()) fail<InputError>(subject, " has no role");
  set("role", message.role, word ? 0 : mark);
  set("content", message.content, mark);
  if (!message.reasoning.empty()) {
    set("reasoning_content", message.reasoning, mark);
    set("thinking", message.reasoning, mark);
  }
  const jinja::Value fields = read_argument(message.fields, jinja::Type::mapping, "the fields of " + subject, mark);
  for (const jinja::Value& pair : jinja::pairs_of(fields)) value.set(pair.items()[0], pair.items()[1]);
  return value;
}

class ChatRenderer {
 public:
  /// `chat` is a `ModelInfo::chat_config`. A `source` that is not empty replaces its templates.
  [[gnu::cold]] ChatRenderer(const Config& chat, std::string_view source) : is_checkpoints_(source.empty()) {
    if (chat.find("error") != nullptr) fail<FileError>(chat.text("error", ""));
    const Config tokens = chat.object("tokens");
    for (const auto& [name, token] : tokens.json().get_ref<const Json::object_t&>())
      tokens_.set(name, jinja::Value(jinja::from_utf8(tokens.text(name, ""))));
    const Config templates = chat.object("templates");
    const std::string own = source.empty() ? templates.text("default", "") : std::string(source);
    if (own.empty()) {
      fail<UnsupportedError>(chat.subject(), " has no chat template; a model that was not tuned for chat has none");
    }
    plain_ = std::make_unique<jinja::Template>(own, "the chat template");
    if (source.empty() && templates.find("tool_use") != nullptr)
      for_tools_ = std::make_unique<jinja::Template>(templates.text("tool_use", ""), "the chat template tool_use");
    has_channels_ = own.find("<|channel|>") != std::string::npos;
    const std::string with_tools = for_tools_ ? templates.text("tool_use", "") : own;
    for (const ToolSyntax& syntax : known_tool_syntaxes) {
      if (!tool_syntax_ && with_tools.find(syntax.found_by) != std::string::npos) tool_syntax_ = syntax;
    }
  }

  [[gnu::cold]] TypedText render(std::span<const Message> messages, const TemplateOptions& options,
                                 std::chrono::local_seconds now) const {
    const jinja::Template& chosen = !options.tools.empty() && for_tools_ ? *for_tools_ : *plain_;
    const auto text = chosen.render(variables(messages, options), now);
    // Most templates pass over what they were not written for. Input is lost if the prompt is the same without it.
    const auto gives_same_prompt = [&](std::span<const Message> others, const TemplateOptions& other_options) {
      try {
        return chosen.render(variables(others, other_options), now) == text;
      } catch (const InputError&) {  // so the template does look at what was changed
        return false;
      }
    };
    if (!options.tool_syntax) refuse_lost_tools(messages, options, gives_same_prompt);
    if (is_checkpoints_) refuse_lost_roles(messages, options, gives_same_prompt);  // your own may pick its messages
    TypedText prompt;
    for (const char32_t character : text) {
      const std::size_t begin = prompt.text.size();
      append_char(prompt.text, jinja::code_of(character));
      if ((character & jinja::typed_bit) == 0) continue;
      if (prompt.typed.empty() || prompt.typed.back().end != begin) prompt.typed.push_back({begin, begin});
      prompt.typed.back().end = prompt.text.size();
    }
    return prompt;
  }

  bool has_channels() const { return has_channels_; }
  const std::optional<ToolSyntax>& tool_syntax() const { return tool_syntax_; }

 private:
  using PromptTest = FunctionRef<bool(std::span<const Message>, const TemplateOptions&)>;

  [[gnu::cold]] static void refuse_lost_roles(std::span<const Message> messages, const TemplateOptions& options,
                                              PromptTest gives_same_prompt) {
    std::set<std::string> roles;
    for (const Message& message : messages) {
      const bool stands_alone = !message.content.empty() && message.fields.find("\"content\"") == std::string::npos;
      if (stands_alone && message.role != "user" && message.role != "assistant") roles.insert(message.role);
    }
    for (const std::string& role : roles) {
      std::vector<Message> changed(messages.begin(), messages.end());
      for (Message& message : changed) {
        if (message.role == role) message.content = concat("?", message.content, "?");
      }
      if (gives_same_prompt(changed, options))
        fail<UnsupportedError>("the chat template has no place for a message with the role ", excerpt(role),
                               role == "tool" ? "; some have one only after a message with a call" : "");
    }
  }

  [[gnu::cold]] static void refuse_lost_tools(std::span<const Message> messages, TemplateOptions options,
                                              PromptTest gives_same_prompt) {
    if (read_argument(std::exchange(options.tools, {}), jinja::Type::list, "the tools", 0).items().empty()) return;
    if (gives_same_prompt(messages, options))
      fail<UnsupportedError>(
          "the chat template has no place for tools, so the model would not learn of them; if a message describes "
          "them, ",
          "set TemplateOptions::tool_syntax");
  }

  [[gnu::cold]] jinja::Value variables(std::span<const Message> messages, const TemplateOptions& options) const {
    using jinja::Type;
    using jinja::Value;
    if (messages.empty()) fail<InputError>("the conversation has no messages");
    jinja::Values turns;
    for (const Message& message : messages) turns.push_back(message_value(message, turns.size()));
    Value all(tokens_.items(), Type::mapping);
    all.set("messages", Value(turns));
    all.set("add_generation_prompt", Value::of(options.add_generation_prompt));
    all.set("documents", Value::none());
    all.set("tools", options.tools.empty() ? Value::none()
                                           : read_argument(options.tools, Type::list, "the tools", jinja::typed_bit));
    const Value given = read_argument(options.variables, Type::mapping, "the template's variables", jinja::typed_bit);
    for (const Value& pair : jinja::pairs_of(given)) {
      const std::string name = jinja::to_utf8(pair.items()[0].text());
      if (jinja::is_one_of(name, {"messages", "tools", "add_generation_prompt"}))
        fail<InputError>("the template's variables cannot hold ", name, ", which is given apart");
      const Value& value = pair.items()[1];
      const bool token = name.ends_with("_token") && value.is(Type::string);
      all.set(name, token ? Value(jinja::from_utf8(jinja::to_utf8(value.text()))) : value);
    }
    return all;
  }

  jinja::Value tokens_ = jinja::new_mapping();
  std::unique_ptr<const jinja::Template> plain_;
  std::unique_ptr<const jinja::Template> for_tools_;
  bool has_channels_ = false;
  std::optional<ToolSyntax> tool_syntax_;
  bool is_checkpoints_;
};

}  // namespace gatefold::detail
