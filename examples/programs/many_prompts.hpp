// The flags of `generate --prompts`, and its answers.
#pragma once

#include <algorithm>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "chatting.hpp"
#include "program.hpp"

class ManyPrompts {
 public:
  explicit ManyPrompts(CLI::App& flags) {
    CLI::Option* file =
        flags.add_option("--prompts", file_, "A file with a prompt on each line; prints a line of JSON for each")
            ->excludes("--prompt", "--print-ids", "--log-probabilities");
    flags.add_option("--sequences", at_once_, "How many prompts are in progress at once")->check(is_count)->needs(file);
    flags.add_option("--batch", batch_, "The maximum number of prompts in a forward pass (default: all)")
        ->check(is_count)
        ->needs(file);
  }

  [[nodiscard]] bool wanted() const { return !file_.empty(); }
  [[nodiscard]] const std::filesystem::path& file() const { return file_; }

  /// Prints the answers in the order of the file, each as soon as it can. Blank lines are passed over.
  void run(const Program& program, const gf::AnyModel& model, const gf::Tokenizer& tokenizer, const Chatting& chatting,
           std::optional<std::size_t> context, gf::GenerateOptions options) {
    std::vector<std::string> prompts;
    std::size_t longest = 0;
    std::istringstream lines(read_prose(file_));
    for (std::string line; std::getline(lines, line);) {
      if (line.find_first_not_of(" \t") == std::string::npos) continue;
      longest = std::max(longest, tokenizer.encode(prompts.emplace_back(line)).size());
    }
    if (prompts.empty()) throw gf::InputError(utf8_of(file_) + ": is empty");

    std::map<std::size_t, std::string> waiting;
    std::size_t printed = 0;
    const auto print = [&](std::size_t index, const gf::Generation& answer, nlohmann::json line = {}) {
      line["prompt"] = prompts[index];
      line["text"] = answer.text;
      line["finish"] = name_of(answer.finish);
      waiting[index] = line.dump();
      for (; waiting.contains(printed); ++printed) std::cout << waiting.extract(printed).mapped() << '\n' << std::flush;
    };
    options.progress = progress_bar("answering");
    gf::Batch batch{model,
                    {.session = program.session_for(model, longest, context), .per_pass = batch_.value_or(SIZE_MAX)}};
    if (!chatting.wanted()) {
      gf::generate_many(batch, tokenizer, prompts, options, {.at_once = at_once_, .on_answer = print});
      return;
    }

    std::vector<std::vector<gf::Message>> conversations;
    conversations.reserve(prompts.size());
    for (const std::string& prompt : prompts) conversations.push_back(chatting.opening(prompt));
    const auto print_reply = [&](std::size_t index, const gf::Reply& reply) {
      nlohmann::json line;
      if (!reply.reasoning.empty()) line["reasoning"] = reply.reasoning;
      if (!reply.recipient.empty()) line["recipient"] = reply.recipient;
      for (const gf::ToolCall& call : reply.calls) line["calls"].push_back(json_of(call));
      for (const auto& [text, error] : reply.malformed_calls)
        line["malformed_calls"].push_back({{"text", text}, {"error", error}});
      print(index, reply, line);
    };
    gf::reply_many(batch, tokenizer, chatting.chat_template(model), conversations, chatting.template_options(), options,
                   {.at_once = at_once_, .on_answer = print_reply});
  }

 private:
  std::filesystem::path file_;
  std::size_t at_once_ = gf::GenerateManyOptions().at_once;
  std::optional<std::size_t> batch_;
};
