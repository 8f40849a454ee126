// Reading the pre-tokenizer, post-processor and decoder of tokenizer.json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bert_chars.hpp"
#include "gpt2_words.hpp"
#include "json_field.hpp"
#include "pipeline.hpp"
#include "read_steps.hpp"

namespace gatefold::detail {

/// "always", "first" or "never".
inline std::string read_prepend_scheme(const TokenizerField& metaspace) {
  const TokenizerField field = metaspace["prepend_scheme"];
  const bool prepends = metaspace["add_prefix_space"].boolean(true);  // The older spelling.
  if (field.is_null()) return prepends ? "always" : "never";
  const std::string& scheme = field.string();
  if (scheme != "always" && scheme != "first" && scheme != "never") field.refuse(quote_piece(scheme));
  if (!prepends && scheme != "never") field.malformed("contradicts add_prefix_space");
  return scheme;
}

inline CuttingStep::Behavior read_split_behavior(const TokenizerField& field) {
  const std::string& name = field.string();
  if (name == "Isolated") return CuttingStep::Behavior::isolated;
  if (name == "Removed") return CuttingStep::Behavior::removed;
  if (name == "Contiguous") return CuttingStep::Behavior::contiguous;
  if (name == "MergedWithPrevious") return CuttingStep::Behavior::merged_with_previous;
  if (name == "MergedWithNext") return CuttingStep::Behavior::merged_with_next;
  field.refuse(quote_piece(name));
}

inline PreTokenizerSteps read_pre_tokenizer(const TokenizerField& stage,
                                            const std::vector<NormalizerStep>& normalizer) {
  using Behavior = CuttingStep::Behavior;
  using Scope = PrefixStep::Scope;

  PreTokenizerSteps steps;
  // Each repeat of these two could double the text.
  bool has_byte_level = false;
  bool has_metaspace = false;
  const auto add = [&](std::unique_ptr<const PreTokenizerStep> step) { steps.push_back(std::move(step)); };
  for_each_step(stage, "pretokenizers", [&](const TokenizerField& step, const std::string& type) {
    if (type == "ByteLevel") {
      if (std::exchange(has_byte_level, true)) step.refuse("a second ByteLevel");
      if (step["add_prefix_space"].boolean(true)) add(std::make_unique<PrefixStep>(" ", Scope::every_part));
      if (step["use_regex"].boolean(true))
        add(std::make_unique<RegexStep>(Regex::pattern(gpt2_pattern), Behavior::isolated));
      add(std::make_unique<SpellBytesStep>());
    } else if (type == "Digits") {
      const bool each = step["individual_digits"].boolean(false);
      add(std::make_unique<CharClassStep>(is_number_char, each ? Behavior::isolated : Behavior::contiguous));
    } else if (type == "WhitespaceSplit") {
      add(std::make_unique<CharClassStep>(is_blank_char, Behavior::removed));
    } else if (type == "BertPreTokenizer") {
      add(std::make_unique<CharClassStep>(is_blank_char, Behavior::removed));
      add(std::make_unique<CharClassStep>(is_bert_punctuation, Behavior::isolated));
    } else if (type == "Split") {
      const TokenizerField pattern = step["pattern"];
      Regex regex = pattern["Regex"].is_null() ? Regex::literal(pattern["String"].string())
                                               : Regex::pattern(pattern["Regex"].string());
      add(std::make_unique<RegexStep>(std::move(regex), read_split_behavior(step["behavior"]),
                                      step["invert"].boolean(false)));
    } else if (type == "Metaspace") {
      if (std::exchange(has_metaspace, true)) step.refuse("a second Metaspace");
      const std::string marker = step["replacement"].character();
      const std::string scheme = read_prepend_scheme(step);
      for (const NormalizerStep& earlier : normalizer) {
        if (scheme == "first" && !earlier.moves_start.empty())
          step.refuse(R"(prepend_scheme "first" after )" + earlier.moves_start);
      }
      add(std::make_unique<MarkSpacesStep>(marker));
      if (scheme != "never")
        add(std::make_unique<PrefixStep>(marker, scheme == "first" ? Scope::leading_part : Scope::every_part));
      if (step["split"].boolean(true))
        add(std::make_unique<RegexStep>(Regex::literal(marker), Behavior::merged_with_next));
    } else {
      step.refuse(quote_piece(type));
    }
  });
  return steps;
}

inline void read_template(const TokenizerField& step, TokenizerPipeline& pipeline) {
  bool after_text = false;
  step["single"].for_each_item([&](const TokenizerField& item) {
    if (item["Sequence"].is_null()) {
      step["special_tokens"][item["SpecialToken"]["id"].string()]["ids"].for_each_item([&](const TokenizerField& id) {
        (after_text ? pipeline.suffix : pipeline.prefix)
            .push_back(static_cast<Token>(id.number_below(pipeline.entries.size())));
      });
    } else if (std::exchange(after_text, true) || item["Sequence"]["id"].string() != "A") {
      item.refuse("a second sequence in a template");
    }
  });
  if (!after_text) step.refuse("a template without the sequence A");
}

/// The pair stays empty unless its template has each text once.
inline void read_pair_template(const TokenizerField& step, TokenizerPipeline& pipeline) {
  pipeline.pair.clear();
  if (!step["pair"].is_list()) return;
  std::string texts;
  step["pair"].for_each_item([&](const TokenizerField& item) {
    const bool is_text = !item["Sequence"].is_null();
    const TokenizerField part = item[is_text ? "Sequence" : "SpecialToken"];
    const auto type = static_cast<Token>(part["type_id"].is_null() ? 0 : part["type_id"].number_below(INT32_MAX));
    if (is_text) {
      texts += part["id"].string();
      return pipeline.pair.push_back({texts.ends_with('A') ? PairPart::Kind::first : PairPart::Kind::second, type});
    }
    const TokenizerField token = step["special_tokens"][part["id"].string()];
    if (token.is_null()) return void(texts += '?');
    token["ids"].for_each_item([&](const TokenizerField& id) {
      pipeline.pair.push_back(
          {PairPart::Kind::token, type, static_cast<Token>(id.number_below(pipeline.entries.size()))});
    });
  });
  if (texts != "AB" && texts != "BA") pipeline.pair.clear();
}

/// The pair in which the second text has that type, these tokens before it, and the same suffix as the first.
inline void set_pair(TokenizerPipeline& pipeline, const std::vector<Token>& before_second, Token second_type) {
  pipeline.pair.clear();
  for (const PairPart::Kind text : {PairPart::Kind::first, PairPart::Kind::second}) {
    const bool first = text == PairPart::Kind::first;
    const Token type = first ? 0 : second_type;
    for (const Token token : first ? pipeline.prefix : before_second)
      pipeline.pair.push_back({PairPart::Kind::token, type, token});
    pipeline.pair.push_back({text, type});
    for (const Token token : pipeline.suffix) pipeline.pair.push_back({PairPart::Kind::token, type, token});
  }
}

/// Needs the whole vocabulary.
inline void read_post_processor(const TokenizerField& stage, TokenizerPipeline& pipeline) {
  const auto id_of = [&](const TokenizerField& token) {
    return static_cast<Token>(token.pair("a piece and its id").second.number_below(pipeline.entries.size()));
  };
  bool adds_tokens = false;
  for_each_step(stage, "processors", [&](const TokenizerField& step, const std::string& type) {
    if (type == "ByteLevel") return;  // It changes offsets only.
    if (type == "TemplateProcessing") {
      read_template(step, pipeline);
      read_pair_template(step, pipeline);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      pipeline.prefix = {id_of(step["cls"])};
      pipeline.suffix = {id_of(step["sep"])};
      type == "BertProcessing" ? set_pair(pipeline, {}, 1) : set_pair(pipeline, pipeline.suffix, 0);
    } else {
      step.refuse(quote_piece(type));
    }
    if (std::exchange(adds_tokens, true)) step.refuse("a second step that adds tokens");
  });
}

inline void read_word_piece_decoder(const TokenizerField& step, DecodingRules& rules) {
  rules.continuation = step["prefix"].string();
  if (!step["cleanup"].boolean(true)) return;
  // `tokenizers` applies these to each piece with its space, in this order, and never across pieces.
  constexpr std::pair<const char*, const char*> cleanups[] = {
      {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
      {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [from, to] : cleanups) rules.replacements.push_back({from, to, to});
}

inline DecodingRules read_decoder(const TokenizerField& stage) {
  // Only chains in this order can be streamed: a replacement in joined text could span any number of tokens.
  enum class Phase { start, pieces, bytes, joined, stripped };
  Phase phase = Phase::start;
  DecodingRules rules;
  std::size_t growth = 1;
  if (stage.is_null()) rules.separator = " ";
  for_each_step(stage, "decoders", [&](const TokenizerField& step, const std::string& type) {
    const auto advance = [&](bool allowed, Phase next) {
      if (!allowed) step.refuse(type + " at this place in the Sequence");
      phase = next;
    };
    if (type == "WordPiece") {
      advance(phase == Phase::start, Phase::pieces);
      read_word_piece_decoder(step, rules);
    } else if (type == "Replace") {
      advance(phase <= Phase::pieces, Phase::pieces);
      const std::string content = step["content"].string();
      rules.replacements.push_back({read_replace_pattern(step, growth), content, content});
    } else if (type == "Metaspace") {
      advance(phase <= Phase::pieces, Phase::pieces);
      const bool prepends = read_prepend_scheme(step) != "never";
      rules.replacements.push_back({step["replacement"].character(), " ", prepends ? "" : " "});
    } else if (type == "ByteFallback") {
      advance(phase <= Phase::pieces, Phase::bytes);
      rules.bytes = DecodingRules::Bytes::fallback;
    } else if (type == "ByteLevel") {
      advance(phase <= Phase::pieces, Phase::joined);
      rules.bytes = DecodingRules::Bytes::alphabet;
    } else if (type == "Fuse") {
      phase = std::max(phase, Phase::joined);
    } else if (type == "Strip") {
      advance(phase == Phase::joined, Phase::stripped);
      if (step["stop"].number_below(SIZE_MAX) != 0) step.refuse("Strip with a stop above 0");
      rules.strip = step["content"].character();
      rules.strip_count = step["start"].number_below(SIZE_MAX);
    } else {
      step.refuse(quote_piece(type));
    }
  });
  return rules;
}

}  // namespace gatefold::detail
