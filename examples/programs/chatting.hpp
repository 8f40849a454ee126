// The flags of `generate --chat`, and its conversation.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "program.hpp"

inline nlohmann::json json_of(const gf::ToolCall& call) {
  return {{"name", call.name}, {"arguments", nlohmann::json::parse(call.arguments)}};
}

class Chatting {
 public:
  explicit Chatting(CLI::App& flags) {
    CLI::Option* chat = flags.add_flag(
        "--chat", wanted_, "Uses the chat template to answer --prompt or, without it, each line of standard input");
    flags.add_option("--system", system_, "The system message")->needs(chat);
    flags.add_option("--chat-template", template_, "A Jinja file to use in place of the checkpoint's")->needs(chat);
    flags.add_option("--tools", tools_, "A file with a JSON array of tools")->needs(chat);
    flags.add_option("--tool-choice", tool_choice_, "auto, required, or the name of the tool that the reply must call")
        ->needs("--tools");
    flags.add_flag("--drop-oldest", drops_, "Drops the oldest turns when the context is full")->needs(chat);
    flags.add_option("--variables", variables_, "A JSON object of the template's variables")->needs(chat);
    flags.add_option("--date", date_, "Today's date for the template, such as 2025-01-31")->needs(chat);
    flags
        .add_flag("--control-tokens", control_tokens_, "Encodes text such as <|im_end|> in messages as control tokens")
        ->needs(chat);
  }

  [[nodiscard]] bool wanted() const { return wanted_; }
  [[nodiscard]] const std::filesystem::path& template_file() const { return template_; }
  [[nodiscard]] const std::filesystem::path& tools_file() const { return tools_; }

  [[nodiscard]] gf::ChatTemplate chat_template(const gf::AnyModel& model) const {
    return gf::ChatTemplate(model.info, text_in(template_));
  }

  [[nodiscard]] gf::TemplateOptions template_options() const {
    return {.tools = text_in(tools_), .variables = variables_, .now = date()};
  }

  [[nodiscard]] gf::ToolChoice tool_choice() const {
    return {.required = tool_choice_ != "auto",
            .name = tool_choice_ == "auto" || tool_choice_ == "required" ? "" : tool_choice_};
  }

  /// The system message if there is one, and then the prompt if there is one.
  [[nodiscard]] std::vector<gf::Message> opening(const std::optional<std::string>& prompt) const {
    std::vector<gf::Message> messages;
    if (system_) messages.push_back(message("system", *system_));
    if (prompt) messages.push_back(message("user", *prompt));
    return messages;
  }

  /// Each answer goes to `stream` and then to `conclude`, a line of JSON for each call after it, and reasoning to
  /// stderr.
  void run(const Program& program, const gf::AnyModel& model, const gf::Tokenizer& tokenizer,
           const std::optional<std::string>& prompt, std::optional<std::size_t> context, gf::GenerateOptions options,
           const std::function<bool(std::string_view)>& stream,
           const std::function<void(const gf::Generation&)>& conclude) const {
    if (prompt && prompt->empty()) throw gf::InputError("the prompt is empty");
    const gf::ChatTemplate format = chat_template(model);
    const gf::TemplateOptions settings = template_options();
    std::vector<gf::Message> messages = opening(prompt);
    const std::size_t tokens = prompt ? format.encode(tokenizer, messages, settings).size() : 0;
    gf::Session session{model, program.session_for(model, tokens, context)};
    gf::Chat chat{session, tokenizer, format, settings};
    chat.messages = std::move(messages);
    if (drops_) chat.when_full = gf::WhenFull::drop_oldest;

    const auto answer = [&] {
      options.progress = progress_bar("reading the prompt");
      bool thinking = false;
      const gf::Reply reply = chat.reply(options, [&](std::string_view text, gf::ReplyPart part) {
        if (std::exchange(thinking, part == gf::ReplyPart::reasoning) && !thinking) std::cerr << '\n';
        if (thinking) std::cerr << text;
        return part != gf::ReplyPart::answer || stream(text);
      });
      if (thinking) std::cerr << '\n';
      if (!reply.recipient.empty() && reply.calls.empty()) std::cerr << "\nto " << reply.recipient << '\n';
      if (!reply.dropped.empty()) std::cerr << "generate: dropped the " << reply.dropped.size() << " oldest messages\n";
      for (const auto& [text, error] : reply.malformed_calls)
        std::cerr << "generate: a malformed call (" << error << "): " << text << '\n';
      for (const char* gap = reply.text.empty() ? "" : "\n"; const gf::ToolCall& call : reply.calls)
        stream(std::exchange(gap, "\n") + json_of(call).dump());
      conclude(reply);
    };
    if (prompt) return answer();
    for (std::string line; std::cout.flush() && read_turn(line);) {
      chat.messages.push_back(message("user", line));
      try {
        answer();
      } catch (const gf::Error&) {
        std::cerr << '\n';  // the error gets a line of its own
        throw;
      }
    }
  }

 private:
  [[nodiscard]] gf::Message message(const std::string& role, const std::string& content) const {
    return {.role = role, .content = content, .control_tokens = control_tokens_};
  }

  static std::string text_in(const std::filesystem::path& file) {
    if (file.empty()) return "";
    std::string text = gf::load_text(file);
    if (text.empty()) throw gf::FileError(utf8_of(file) + ": is empty");
    return text;
  }

  /// Asks for a line until one is not blank. Returns false at the end of the input.
  static bool read_turn(std::string& line) {
    while (std::cerr << "> " && std::cin.peek() != EOF) {
      line.clear();
      for (char byte = 0; std::cin.get(byte) && byte != '\n' && byte != '\r';) line += byte;
      if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
      if (line.find_first_not_of(" \t") != std::string::npos) return true;
    }
    std::cerr << '\n';
    return false;
  }

  [[nodiscard]] std::optional<std::chrono::local_seconds> date() const {
    if (date_.empty()) return std::nullopt;
    const auto number = [&](std::size_t at) { return std::stoi(date_.substr(at)); };
    std::string shape = date_;
    std::ranges::replace_if(shape, [](char c) { return c >= '0' && c <= '9'; }, '0');
    if (shape == "0000-00-00") {
      const auto day = std::chrono::year(number(0)) / number(5) / number(8);
      if (day.ok()) return std::chrono::local_days(day);
    }
    throw gf::InputError("--date takes a day such as 2025-01-31, not \"" + date_ + "\"");
  }

  bool wanted_ = false;
  bool control_tokens_ = false;
  std::optional<std::string> system_;
  std::filesystem::path template_;
  std::filesystem::path tools_;
  std::string tool_choice_ = "auto";
  bool drops_ = false;
  std::string variables_;
  std::string date_;
};
