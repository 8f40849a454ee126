// The normaliser: the first stage of encoding, which rewrites the text, for example into lower case.
#pragma once

#include <utf8proc.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "../../core/error.hpp"
#include "bert_chars.hpp"
#include "regex.hpp"
#include "unicode.hpp"

namespace gatefold::detail {

struct NormalizerStep {
  std::function<std::string(std::string_view)> rewrite;
  /// The step's name, if it can drop, join or split the first characters of a text. `tokenizers` traces offsets
  /// through the normaliser, and may then see the start of the text elsewhere than at the start of what is left.
  std::string moves_start{};
};

/// Throws `InputError` if the steps feed each other so that the text could fill all memory.
inline std::string normalize_text(const std::vector<NormalizerStep>& steps, std::string_view original) {
  constexpr std::size_t most_growth = 1024;  // NFKD, the most that real files do, lengthens text up to 11 times.
  std::string text(original);
  for (const NormalizerStep& step : steps) {
    text = step.rewrite(text);
    if (text.size() / most_growth > original.size()) {
      fail<InputError>("the tokenizer's normaliser lengthens the text more than ", most_growth, " times");
    }
  }
  return text;
}

/// What `write(result, code)` appends for each character of `text`. It must depend on nothing else, for an ASCII
/// character that it has once kept is copied from then on.
template <class Write>
std::string rewrite_chars(std::string_view text, const Write& write) {
  std::string result;
  result.reserve(text.size());
  std::array<bool, 256> kept{};
  while (true) {
    std::size_t run = 0;
    while (run < text.size() && kept[static_cast<std::uint8_t>(text[run])]) ++run;
    result += text.substr(0, run);
    text.remove_prefix(run);
    if (text.empty()) return result;
    const Utf8Char next = first_char(text);
    const std::size_t before = result.size();
    write(result, next.code);
    if (next.size == 1) kept[next.code] = result.size() == before + 1 && result.back() == text[0];
    text.remove_prefix(next.size);
  }
}

inline std::string drop_chars(std::string_view text, CharClass dropped) {
  return rewrite_chars(text, [dropped](std::string& result, char32_t code) {
    if (!dropped(code)) append_char(result, code);
  });
}

/// Character by character, so a final Σ becomes σ.
inline std::string to_lowercase(std::string_view text) {
  return rewrite_chars(text, [](std::string& result, char32_t code) {
    append_char(result, static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(code))));
    if (code == 0x130) append_char(result, 0x307);  // İ keeps its dot: the only lower case of two characters.
  });
}

/// Drops control characters, and makes each blank a space.
inline std::string clean_for_bert(std::string_view text) {
  return rewrite_chars(text, [](std::string& result, char32_t code) {
    if (!is_bert_noise(code)) append_char(result, is_blank_char(code) ? U' ' : code);
  });
}

inline std::string space_ideographs(std::string_view text) {
  return rewrite_chars(text, [](std::string& result, char32_t code) {
    const bool ideograph = is_bert_ideograph(code);
    if (ideograph) result += ' ';
    append_char(result, code);
    if (ideograph) result += ' ';
  });
}

inline std::string replace_matches(std::string_view text, const Regex& regex, std::string_view content) {
  std::string result;
  std::size_t done = 0;
  regex.for_each_match(text, [&](std::size_t begin, std::size_t end) {
    result.append(text.substr(done, begin - done)).append(content);
    done = end;
  });
  result += text.substr(done);
  return result;
}

}  // namespace gatefold::detail
