// A language model that says what a test dictates.
#pragma once

#include <algorithm>
#include <gatefold/text.hpp>
#include <string>
#include <vector>

#include "chat.hpp"

namespace gatefold::test {

/// Each row makes the script's next token the likeliest, and after the script the end token.
struct ScriptHead {
  static constexpr std::size_t input_width = 8;
  static constexpr std::size_t output_width = 1024;
  static inline std::vector<Token> script;
  static inline std::size_t next = 0;

  static void forward(Input<8> /*x*/, Output<output_width> y, Pass /*pass*/) {
    std::fill_n(y.data(), y.size(), 0.0F);
    y.data()[next < script.size() ? script[next] : 2] = 1;
    ++next;
  }
};

struct ScriptedReply {
  Decoder<Embedding<1024, 8>, Identity<8>, Identity<8>, ScriptHead> model;
  Tokenizer tokenizer{tokenizer_file("byte_level")};
  std::string source = "assistant:";
  std::string question = "Hi";
  TemplateOptions template_options;
  GenerateOptions options;
  std::string streamed;  // with a bar wherever the part changes

  ScriptedReply() { seed(model, 1); }

  Reply operator()(const std::vector<Token>& script) {
    ScriptHead::script = script;
    ScriptHead::next = 0;
    streamed.clear();
    ReplyPart last = ReplyPart::reasoning;
    const auto on_text = [&](std::string_view text, ReplyPart part) {
      if (tokenizer.encode(text).empty()) throw InputError("a piece is empty");  // or it is not UTF-8
      streamed += (std::exchange(last, part) == part ? "" : "|") + std::string(text);
      return true;
    };
    GenerateOptions own = options;
    own.drafter = nullptr;
    own.max_tokens = std::min(own.max_tokens, script.size() + 1);
    Session session{model, {.threads = 1}};
    return Chat(session, tokenizer, template_of(source), template_options).say(question, own, on_text);
  }

  Reply operator()(const std::string& text) { return (*this)(tokenizer.encode(text, {.add_special_tokens = false})); }
};

}  // namespace gatefold::test
