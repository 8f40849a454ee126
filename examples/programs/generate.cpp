// Streams the continuation of a prompt, or holds a conversation.
#include <future>
#include <iostream>
#include <optional>

#include "chatting.hpp"
#include "many_prompts.hpp"
#include "program.hpp"

namespace {

/// A line for each token: its id and log-probability, and then the same for each of the likeliest.
void print_scores(const gf::Generation& result) {
  for (const gf::TokenScores& scores : result.log_probabilities) {
    std::cout << scores.chosen.token << ' ' << scores.chosen.log_probability;
    for (const auto& [token, score] : scores.likeliest) std::cout << '\t' << token << ' ' << score;
    std::cout << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  Program program(
      "generate",
      "Continues or answers a prompt. Sampling defaults come from the checkpoint's generation_config.json.");
  std::optional<std::string> prompt;
  gf::GenerateOptions options;
  std::optional<std::size_t> context;
  std::optional<std::size_t> top_k;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> penalty;
  std::optional<std::uint64_t> seed;
  bool print_ids = false;
  std::filesystem::path schema;
  std::optional<std::string> pattern;
  std::vector<std::string> choices;
  program.flags.add_option("--prompt", prompt, "The text to continue, or with --chat to answer");
  program.flags
      .add_option("--max-tokens", options.max_tokens,
                  "The maximum number of new tokens (default: the checkpoint's limit, if any)")
      ->check(is_count)
      ->default_str("");
  program.flags
      .add_option("--context", context,
                  "The context length in tokens (default: the length that the model was trained on)")
      ->check(is_count);
  program.flags.add_option("--temperature", temperature, "The sampling temperature; 0 is greedy");
  program.flags.add_option("--top-k", top_k, "Keeps this many of the likeliest tokens; 0 keeps all")->check(is_count);
  program.flags.add_option("--top-p", top_p, "Keeps the likeliest tokens whose probabilities add up to this");
  program.flags.add_option("--min-p", min_p, "Drops tokens below this fraction of the likeliest token's probability");
  program.flags.add_option("--repetition-penalty", penalty, "Above 1, makes earlier tokens less likely");
  program.flags.add_option("--seed", seed, "The same seed gives the same text (default: a random one)");
  program.flags.add_flag("--print-ids", print_ids, "Prints the new tokens' ids in place of their text");
  program.flags
      .add_option_function<std::string>(
          "--stop", [&](const std::string& text) { options.stop_strings.push_back(text); },
          "A stop string; may be given several times")
      ->trigger_on_parse();
  program.flags.add_option("--json-schema", schema, "A file with the JSON Schema that the answer must fit");
  program.flags.add_option("--regex", pattern, "A regular expression that the whole answer must match")
      ->excludes("--json-schema");
  program.flags
      .add_option_function<std::string>(
          "--choice", [&](const std::string& text) { choices.push_back(text); },
          "One of the only answers allowed; may be given several times")
      ->trigger_on_parse()
      ->excludes("--json-schema", "--regex");
  program.flags
      .add_option("--log-probabilities", options.log_probabilities,
                  "Prints the log-probabilities of each token and of the N likeliest, in place of the text")
      ->check(is_count)
      ->excludes("--print-ids");
  std::filesystem::path speculate = "lookup";
  program.flags.add_option("--speculate", speculate,
                           "Where drafts come from: none, lookup (the context), or the path of a smaller model");
  Chatting chatting(program.flags);
  ManyPrompts many(program.flags);

  return program.run(argc, argv, [&] {
    if (!prompt && !chatting.wanted() && !many.wanted())
      throw gf::InputError("--prompt is required, unless --chat or --prompts is given");
    if (many.wanted() && program.flags.count("--speculate") != 0 && speculate != "none")
      throw gf::InputError("--prompts answers in a batch, which does not speculate; leave --speculate out");
    const bool has_draft_model = speculate != "none" && speculate != "lookup";
    if (has_draft_model && !exists(speculate))
      throw gf::InputError("--speculate takes none, lookup or a model's path, and there is no \"" + utf8_of(speculate) +
                           '"');
    const std::optional<gf::AnyModel> draft_model =
        has_draft_model ? std::optional(program.load_draft_model(speculate)) : std::nullopt;
    program.check_outputs({}, {schema, many.file(), chatting.template_file(), chatting.tools_file()});
    // Parsing a tokenizer keeps one core busy for about as long as a packed model takes to open. Doing both at
    // once takes some 10 MB more, which counts when experts are streamed.
    const std::launch when = program.streams() ? std::launch::deferred : std::launch::async;
    auto parsing = std::async(when, [&] { return program.tokenizer(); });
    const gf::AnyModel model = program.load();
    const gf::Tokenizer tokenizer = parsing.get();
    gf::Sampling& sampling = options.sampling;
    if (temperature) sampling.temperature = *temperature;
    if (top_k) sampling.top_k = *top_k;
    if (top_p) sampling.top_p = *top_p;
    if (min_p) sampling.min_p = *min_p;
    if (penalty) sampling.repetition_penalty = *penalty;
    if (seed) sampling.seed = *seed;
    static_cast<void>(gf::recommended_sampling(model.info));  // no flag stands for a method that it refuses
    sampling = gf::recommended_sampling(model.info, sampling);
    if (!schema.empty())
      options.filter = gf::json_schema_filter(gf::load_text(schema), tokenizer, model.info.end_tokens);
    if (pattern) options.filter = gf::regex_filter(*pattern, tokenizer, model.info.end_tokens);
    if (!choices.empty()) options.filter = gf::choice_filter(choices, tokenizer, model.info.end_tokens);
    options.tool_choice = chatting.tool_choice();

    if (many.wanted()) return many.run(program, model, tokenizer, chatting, context, options);

    options.drafter = speculate == "lookup" ? gf::lookup_drafter : gf::Drafter();
    if (draft_model) {
      gf::SessionOptions unadapted = program.session(context);
      unadapted.lora = {};
      options.drafter = gf::model_drafter(gf::Session{*draft_model, unadapted}, gf::Tokenizer(speculate), tokenizer);
    }

    const bool streams = !print_ids && !options.log_probabilities;
    const auto stream = [&](std::string_view text) {
      return !streams || static_cast<bool>(std::cout << text << std::flush);
    };
    const auto conclude = [&](const gf::Generation& result) {
      print_scores(result);
      if (!options.log_probabilities) print_line(print_ids ? result.tokens : std::vector<gf::Token>());
      if (options.filter && result.finish != gf::Finish::end_token && std::cout)
        throw gf::InputError(
            "the answer was cut short by --max-tokens, --context or --stop, so it may not fit the schema, the pattern "
            "or the choices");
      if (result.finish == gf::Finish::context_full)
        std::cerr << "generate: the context is full, so the answer ends here; --context sets a larger one\n";
    };
    if (!prompt || chatting.wanted()) {
      chatting.run(program, model, tokenizer, prompt, context, options, stream, conclude);
      return;
    }
    options.progress = progress_bar("reading the prompt");
    gf::Session session{model, program.session_for(model, tokenizer.encode(*prompt).size(), context)};
    conclude(gf::generate(session, tokenizer, *prompt, options, stream));
  });
}
