// Reads PEFT's adapter_config.json. A key that changes what a LoRA computes is either honoured or named in an error.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "../../io/regex_matcher.hpp"
#include "../config.hpp"

namespace gatefold::detail {

class PeftConfig {
 public:
  [[gnu::cold]] explicit PeftConfig(Config keys) : keys_(std::move(keys)) {
    if (keys_.text("peft_type", "") != "LORA") keys_.unsupported("peft_type", "LORA");
    keys_.require("bias", "none");
    // The other ways to initialise an adapter, such as PiSSA, also change the model's own weights.
    const Json start = keys_.json().value("init_lora_weights", Json());
    if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal")
      keys_.unsupported("init_lora_weights", "gaussian, eva and orthogonal; PEFT can save the others as a plain LoRA");
    for (const auto& [key, value] : keys_.json().get_ref<const Json::object_t&>()) {
      if (!value.empty() && value != false && !is_known(key)) keys_.unsupported(key);
    }
  }

  /// Whether `target_parameters` names this tensor.
  [[nodiscard, gnu::cold]] bool targets_parameter(const std::string& tensor) const {
    const Json names = keys_.json().value("target_parameters", Json());
    return std::ranges::any_of(names, [&](const Json& name) {
      if (!name.is_string()) keys_.refuse("target_parameters", "a list of names");
      return concat(".", tensor).ends_with(concat(".", name.get<std::string>()));
    });
  }

  /// `target` is the name of a module, or of one of `target_parameters`.
  [[nodiscard]] std::size_t rank(const std::string& target) const {
    const Config ranks = keys_.object("rank_pattern");
    return ranks.size(key_for(ranks, target), keys_.size("r", 8));
  }

  /// What the adapter's output is multiplied by.
  [[nodiscard]] double scale(const std::string& target, std::size_t rank) const {
    const Config alphas = keys_.object("alpha_pattern");
    const double alpha = alphas.number(key_for(alphas, target), keys_.number("lora_alpha", 8));
    return alpha / (keys_.flag("use_rslora") ? std::sqrt(static_cast<double>(rank)) : static_cast<double>(rank));
  }

 private:
  /// These keys are read here, choose the tensors that the file then has, or matter only in training.
  static bool is_known(std::string_view key) {
    constexpr std::string_view known =
        " peft_type bias init_lora_weights r lora_alpha use_rslora rank_pattern alpha_pattern target_parameters"
        " target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out"
        " task_type auto_mapping peft_version base_model_name_or_path revision inference_mode lora_dropout"
        " megatron_core qalora_group_size eva_config loftq_config runtime_config merge_weights ";
    return known.find(concat(" ", key, " ")) != std::string_view::npos;
  }

  /// The first key that, as a regular expression, matches the last dotted words of the target. PEFT writes them sorted.
  [[gnu::cold]] static std::string key_for(const Config& patterns, const std::string& target) {
    const auto wide = [](const std::string& text) { return std::u32string(text.begin(), text.end()); };
    for (const auto& [key, value] : patterns.json().get_ref<const Json::object_t&>()) {
      const std::string end = key.substr(key.find_last_of(".^$*+?()[]{}\\") + 1);
      if (key.find_first_of("|\\") == std::string::npos && !target.ends_with(end)) continue;  // there may be thousands
      try {
        if (regex::Matcher(wide(concat("(.*\\.)?(", key, ")")), true).matches(wide(target))) return key;
      } catch (const Error& error) {
        fail<UnsupportedError>(patterns.subject(), ": the pattern ", excerpt(key), ": ", error.what());
      }
    }
    return "";
  }

  Config keys_;
};

}  // namespace gatefold::detail
