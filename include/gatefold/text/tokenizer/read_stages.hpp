// Reading the normaliser, pre-tokenizer, post-processor and decoder of tokenizer.json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/function_ref.hpp"
#include "json_field.hpp"
#include "pipeline.hpp"

namespace gatefold::detail {

using StageVisitor = FunctionRef<void(const TokenizerField& step, const std::string& type)>;

/// Visits the steps of a stage: none, one, or those of a Sequence, which lists them under `list_key`.
inline void for_each_step(const TokenizerField& stage, std::string_view list_key, StageVisitor visit) {
  // Reading and encoding both recurse, so a file must not choose the depth. Real ones have fewer than ten steps.
  constexpr int most_steps = 64;
  int steps = 0;
  const auto walk = [&](const auto& self, const TokenizerField& step) -> void {
    if (++steps > most_steps) stage.refuse(concat("a Sequence of ", most_steps, " steps or more"));
    const std::string& type = step["type"].string();
    if (type == "Sequence") {
      step[list_key].for_each_item([&](const TokenizerField& inner) { self(self, inner); });
    } else {
      visit(step, type);
    }
  };
  if (!stage.is_null()) walk(walk, stage);
}

/// `growth` is the factor by which the stage's steps so far can lengthen a text. It has a limit, because a few steps
/// that feed each other could fill all memory.
inline std::string read_replace_pattern(const TokenizerField& step, std::size_t& growth) {
  if (!step["pattern"]["Regex"].is_null()) step.refuse("Replace with a Regex");
  std::string pattern = step["pattern"]["String"].string();
  if (pattern.empty()) step.refuse("Replace with an empty String");
  const std::size_t factor = (step["content"].string().size() + pattern.size() - 1) / pattern.size();
  if (factor > 256 / growth) step.refuse("a Replace that lengthens text more than 256 times");
  growth *= std::max<std::size_t>(factor, 1);
  return pattern;
}

inline std::vector<NormalizerStep> read_normalizer(const TokenizerField& stage) {
  std::vector<NormalizerStep> steps;
  std::size_t growth = 1;
  for_each_step(stage, "normalizers", [&](const TokenizerField& step, const std::string& type) {
    if (type == "NFC") {
      steps.push_back({NormalizerStep::Kind::nfc, "", ""});
    } else if (type == "Prepend") {
      steps.push_back({NormalizerStep::Kind::prepend, step["prepend"].string(), ""});
    } else if (type == "Replace") {
      std::string pattern = read_replace_pattern(step, growth);
      steps.push_back({NormalizerStep::Kind::replace, step["content"].string(), std::move(pattern)});
    } else {
      step.refuse(quote_piece(type));
    }
  });
  return steps;
}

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

/// Whether a step can drop the first character of a text, or fold it into the next. `tokenizers` traces offsets
/// through the normaliser, and would no longer count what is left as the start.
inline bool moves_start(const NormalizerStep& step) {
  return step.kind == NormalizerStep::Kind::replace &&
         (step.content.empty() || first_char(step.pattern).size != step.pattern.size());
}

inline PreTokenizerSteps read_pre_tokenizer(const TokenizerField& stage,
                                            const std::vector<NormalizerStep>& normalizer) {
  using Behavior = CuttingStep::Behavior;
  using Scope = PrefixStep::Scope;
  constexpr std::string_view gpt2_words =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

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
        add(std::make_unique<RegexStep>(Regex::pattern(gpt2_words), Behavior::isolated));
      add(std::make_unique<SpellBytesStep>());
    } else if (type == "Digits") {
      add(std::make_unique<DigitsStep>(step["individual_digits"].boolean(false) ? Behavior::isolated
                                                                                : Behavior::contiguous));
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
      if (scheme == "first" && std::ranges::any_of(normalizer, moves_start)) {
        step.refuse(R"(prepend_scheme "first" after a Replace that deletes or joins characters)");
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

/// Needs the whole vocabulary.
inline void read_post_processor(const TokenizerField& stage, TokenizerPipeline& pipeline) {
  bool has_template = false;
  for_each_step(stage, "processors", [&](const TokenizerField& step, const std::string& type) {
    if (type == "TemplateProcessing") {
      if (std::exchange(has_template, true)) step.refuse("a second TemplateProcessing");
      read_template(step, pipeline);
    } else if (type != "ByteLevel") {  // That one changes offsets only.
      step.refuse(quote_piece(type));
    }
  });
}

inline DecodingRules read_decoder(const TokenizerField& stage) {
  // Only chains in this order can be streamed: a replacement in joined text could span any number of tokens.
  enum class Phase { pieces, bytes, joined, stripped };
  Phase phase = Phase::pieces;
  DecodingRules rules;
  std::size_t growth = 1;
  if (stage.is_null()) rules.separator = " ";
  for_each_step(stage, "decoders", [&](const TokenizerField& step, const std::string& type) {
    const auto advance = [&](bool allowed, Phase next) {
      if (!allowed) step.refuse(type + " at this place in the Sequence");
      phase = next;
    };
    if (type == "Replace") {
      advance(phase == Phase::pieces, Phase::pieces);
      const std::string content = step["content"].string();
      rules.replacements.push_back({read_replace_pattern(step, growth), content, content});
    } else if (type == "Metaspace") {
      advance(phase == Phase::pieces, Phase::pieces);
      const bool prepends = read_prepend_scheme(step) != "never";
      rules.replacements.push_back({step["replacement"].character(), " ", prepends ? "" : " "});
    } else if (type == "ByteFallback") {
      advance(phase == Phase::pieces, Phase::bytes);
      rules.bytes = DecodingRules::Bytes::fallback;
    } else if (type == "ByteLevel") {
      advance(phase == Phase::pieces, Phase::joined);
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
