// Reading the steps `Sequence` and `Replace`, which several stages of tokenizer.json share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "../../core/function_ref.hpp"
#include "json_field.hpp"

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

/// `growth` is the factor by which the stage's Replace steps so far can lengthen a text. It has a limit, because a few
/// steps that feed each other could fill all memory.
inline void count_growth(const TokenizerField& step, std::size_t factor, std::size_t& growth) {
  if (factor > 256 / growth) step.refuse("a Replace that lengthens text more than 256 times");
  growth *= std::max<std::size_t>(factor, 1);
}

/// The String that a Replace looks for.
inline std::string read_replace_pattern(const TokenizerField& step, std::size_t& growth) {
  if (!step["pattern"]["Regex"].is_null()) step.refuse("Replace with a Regex");
  std::string pattern = step["pattern"]["String"].string();
  if (pattern.empty()) step.refuse("Replace with an empty String");
  count_growth(step, (step["content"].string().size() + pattern.size() - 1) / pattern.size(), growth);
  return pattern;
}

}  // namespace gatefold::detail
