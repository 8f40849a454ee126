// The first stage of encoding, which rewrites text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "nfc.hpp"
#include "unicode.hpp"

namespace gatefold::detail {

struct NormalizerStep {
  enum class Kind { nfc, prepend, replace };
  Kind kind = Kind::nfc;
  std::string content;  ///< What is prepended, or what takes the place of `pattern`.
  std::string pattern;
};

inline std::string normalize_text(const std::vector<NormalizerStep>& steps, std::string_view original) {
  std::string text(original);
  for (const NormalizerStep& step : steps) {
    switch (step.kind) {
      case NormalizerStep::Kind::nfc:
        text = to_nfc(text);
        break;
      case NormalizerStep::Kind::prepend:
        if (!text.empty()) text.insert(0, step.content);
        break;
      case NormalizerStep::Kind::replace:
        text = replace_all(text, step.pattern, step.content);
        break;
    }
  }
  return text;
}

}  // namespace gatefold::detail
