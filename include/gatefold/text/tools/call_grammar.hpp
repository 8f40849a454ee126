// The filter that makes a reply call a tool, with arguments that fit its schema.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../schema/token_mask.hpp"
#include "../tokenizer.hpp"
#include "tool_set.hpp"

namespace gatefold::detail {

[[gnu::cold]] inline schema::NodeId call_grammar(schema::JsonGrammar& grammar, const ToolSyntax& syntax, Tool& tool) {
  const schema::Schema& parameters = tool.enforce();
  schema::Compiler compiler(grammar);
  const schema::NodeId start = grammar.add();
  schema::NodeId node = start;
  const auto append = [&](schema::NodeId part) {
    const schema::NodeId next = grammar.add();
    grammar.move(std::exchange(node, next), part, next);
  };
  for (std::string_view rest = syntax.call; !rest.empty();) {
    const auto [text, word] = next_placeholder(rest);
    append(grammar.marks(text));
    if (word == "$name") append(grammar.word(tool.name));
    if (word == "$name" && !syntax.id_mark.empty()) {
      const schema::NodeId id = grammar.texts(schema::Dfa::of_pattern(U"[A-Za-z0-9]{9}", true), false);
      append(grammar.any_of({schema::done, grammar.marks(syntax.id_mark, id)}));
    }
    if (word == "$call")
      append(grammar.word(concat(R"({"name": )", Json(tool.name).dump(), R"(, ")", syntax.arguments_key, R"(": )")));
    if (word == "$call" || word == "$json") append(compiler.compile_object(parameters));
    if (word == "$call") append(grammar.word("}"));
    if (word == "$arguments") append(compiler.compile_arguments(parameters, argument_form(syntax)));
  }
  grammar.move(node, schema::done, schema::done);
  if (!grammar.can_end(start)) fail<InputError>("its schema allows no arguments");
  return start;
}

/// With `has_channels` it covers the reasoning too, since gpt-oss names the tool in the header that ends that.
[[gnu::cold]] inline LogitFilter call_filter(const ToolSyntax& syntax, std::span<Tool> tools, const ToolChoice& choice,
                                             const Tokenizer& tokenizer, std::span<const Token> ends,
                                             bool has_channels) {
  using schema::done;
  schema::JsonGrammar grammar(tokenizer.codec(), {syntax.quote, syntax.python});
  const schema::NodeId call = grammar.add();
  for (Tool& tool : tools) {
    try {
      if (std::ranges::count(tools, tool.name, &Tool::name) > 1) fail<InputError>("two tools have that name");
      if (choice.name.empty() || tool.name == choice.name)
        grammar.move(call, done, call_grammar(grammar, syntax, tool));
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>("the tool ", excerpt(tool.name), ": ", error.what());
    } catch (const InputError& error) {
      fail<InputError>("the tool ", excerpt(tool.name), ": ", error.what());
    }
  }
  if (grammar[call].moves.empty())
    fail<InputError>("tool_choice names ", excerpt(choice.name), ", which is not among the tools");

  const schema::NodeId after = grammar.any_of({grammar.marks(syntax.close)});
  const schema::NodeId calls = grammar.then(call, after);
  if (choice.name.empty() && !syntax.between.empty()) grammar.move(after, grammar.marks(syntax.between), calls);
  const schema::NodeId opened = grammar.marks(syntax.open, grammar.marks(syntax.before, calls));
  schema::NodeId lead = grammar.any_of({done, grammar.word("\n"), grammar.word("\n\n")});  // as after reasoning
  if (has_channels) {
    const schema::NodeId thought = grammar.raw_string(schema::Dfa::of_length(0, schema::unbounded), "<|end|>");
    lead = grammar.any_of({done, grammar.marks("<|channel|>analysis<|message|>",
                                               grammar.then(thought, grammar.marks("<|start|>assistant")))});
  }
  return schema::filter_of(grammar, grammar.then(lead, opened), tokenizer.codec(), ends, "the tool call");
}

}  // namespace gatefold::detail
