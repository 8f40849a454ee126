// The tools that a conversation offers, and the parts of a `ToolSyntax`.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../checkpoint/tool_syntax.hpp"
#include "../schema/compiler.hpp"

namespace gatefold::detail {

/// Takes the text before the next `$word` off a pattern, and that word. The word is empty at the pattern's end.
inline std::pair<std::string_view, std::string_view> next_placeholder(std::string_view& pattern) {
  const std::size_t start = std::min(pattern.find('$'), pattern.size());
  const std::size_t end = std::min(pattern.find_first_not_of("abcdefghijklmnopqrstuvwxyz", start + 1), pattern.size());
  const std::string_view whole = std::exchange(pattern, pattern.substr(end));
  return {whole.substr(0, start), whole.substr(start, end - start)};
}

[[gnu::cold]] inline schema::ArgumentForm argument_form(const ToolSyntax& syntax) {
  std::string_view rest = syntax.argument;
  const auto [before, key] = next_placeholder(rest);
  const auto [between, value] = next_placeholder(rest);
  const bool raw = value == "$text";
  if (key != "$key" || without_first_blanks(between).empty() ||
      (raw ? without_first_blanks(rest).empty() : value != "$value"))
    fail<InputError>("a ToolSyntax's argument must be $key, some text, and $value, or $text and some more text");
  return {before, between, rest, syntax.separator, raw};
}

/// Throws `InputError` for a syntax that cannot be read.
[[gnu::cold]] inline void check_syntax(const ToolSyntax& syntax) {
  std::string words;
  for (std::string_view rest = syntax.call; !rest.empty();) words += next_placeholder(rest).second;
  if (words == "$name$arguments") argument_form(syntax);
  if (words != "$name$arguments" && words != "$name$json" && words != "$call")
    fail<InputError>("a ToolSyntax's call must have $call, or $name and then $json or $arguments");
  if (syntax.open.empty() && syntax.call != "$call")
    fail<InputError>("a ToolSyntax without open must have the call $call");
}

class Tool {
 public:
  std::string name;

  Tool(std::string its_name, jinja::Value parameters) : name(std::move(its_name)), parameters_(std::move(parameters)) {}

  /// Reads all of its schema. Throws as `json_schema_filter` does.
  [[gnu::cold]] const schema::Schema& enforce() {
    document_ = std::make_shared<const schema::Document>(parameters_);
    enforced_ = true;
    return document_->root();
  }

  /// A syntax without quotes can make even enforced arguments read as other values than were meant.
  [[gnu::cold]] void check(const jinja::Value& arguments) const {
    if (enforced_ && !schema::Validator().may_be_valid(arguments, {&document_->root()}))
      fail<InputError>("the arguments do not fit the tool's schema");
  }

  /// Whether the argument may have that value. Unless the schema is enforced, only its type counts.
  [[gnu::cold]] bool allows(const std::string& key, const jinja::Value& value) {
    schema::Validator validator;
    for (const schema::Alternative& one : alternatives()) {
      if (validator.is_valid(value, one.property(jinja::from_utf8(key)))) return true;
    }
    return alternatives().empty();
  }

  [[gnu::cold]] bool is_always_string(const std::string& key) {
    schema::Validator validator;
    unsigned types = 0;
    for (const schema::Alternative& one : alternatives()) {
      for (const schema::Alternative& way : schema::Alternatives(validator).of(one.property(jinja::from_utf8(key))))
        types |= way.types;
    }
    return types == schema::Types::string;
  }

 private:
  /// There are none for a schema that cannot be read, with which a model may still call the tool.
  [[gnu::cold]] const std::vector<schema::Alternative>& alternatives() {
    if (std::exchange(expanded_, true)) return alternatives_;
    try {
      if (!document_) document_ = std::make_shared<const schema::Document>(parameters_, false);
      schema::Validator validator;
      alternatives_ = schema::Alternatives(validator).of({&document_->root()});
    } catch (const Error&) {
      alternatives_.clear();
    }
    return alternatives_;
  }

  jinja::Value parameters_;
  std::shared_ptr<const schema::Document> document_;
  std::vector<schema::Alternative> alternatives_;
  bool expanded_ = false;
  bool enforced_ = false;
};

/// Those of `TemplateOptions::tools` that have a name. Each is a function's description, or holds one as "function".
[[gnu::cold]] inline std::vector<Tool> read_tools(std::string_view json) {
  std::vector<Tool> tools;
  if (json.empty()) return tools;
  const auto member = [](const jinja::Value& value, std::string_view key) {
    const jinja::Value* found = value.is(jinja::Type::mapping) ? value.find(key) : nullptr;
    return found != nullptr ? *found : jinja::Value();
  };
  const jinja::Value all = jinja::read_value(json, "the tools");
  for (const jinja::Value& entry : all.items()) {
    const jinja::Value function = member(entry, "function").is_nothing() ? entry : member(entry, "function");
    if (!member(function, "name").is(jinja::Type::string)) continue;
    jinja::Value parameters = jinja::read_value(R"({"properties": {}})", "");
    for (const char* key : {"inputSchema", "input_schema", "parameters"}) {
      if (member(function, key).truth()) parameters = member(function, key);
    }
    tools.emplace_back(jinja::to_utf8(member(function, "name").text()), parameters);
  }
  return tools;
}

}  // namespace gatefold::detail
