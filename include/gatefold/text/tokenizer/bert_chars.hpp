// The character classes that BERT's normaliser and pre-tokenizer treat specially.
#pragma once

#include "old_unicode.hpp"
#include "unicode.hpp"

namespace gatefold::detail {

/// What `clean_text` drops.
inline bool is_bert_noise(char32_t code) {
  return code == 0xFFFD || (is_control_char(code) && code != '\t' && code != '\n' && code != '\r');
}

/// What `handle_chinese_chars` sets between spaces. As in `tokenizers`, the first 256 of extension E are left out.
inline bool is_bert_ideograph(char32_t code) {
  static constexpr CodeRange ideographs[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                             {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                             {0x2F800, 0x2FA1F}};
  return is_within(code, ideographs);
}

/// What is a word by itself. That includes the symbols of ASCII, such as $ and +.
inline bool is_bert_punctuation(char32_t code) {
  static constexpr CodeRange ascii[] = {{'!', '/'}, {':', '@'}, {'[', '`'}, {'{', '~'}};
  return code < 0x80 ? is_within(code, ascii) : is_punctuation_char(code);
}

}  // namespace gatefold::detail
