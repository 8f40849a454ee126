// The ways to cut text into words that a GGUF file can name.
#pragma once

#include <string_view>

namespace gatefold::detail {

/// A file holds only a name for the way in which text is cut into words.
struct GgufWords {
  std::string_view names;        ///< between blanks
  std::string_view cuts[3];      ///< regexes, each of which cuts what those before it have left
  bool whole_words = false;      ///< a word that is in the vocabulary is one token, whatever the merges
  bool starts_with_bos = false;  ///< unless the file says otherwise
};

namespace words {
inline constexpr std::string_view three_digits =
    R"('(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view one_digit =
    R"('(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view one_digit_with_marks =
    R"('(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view tekken =
    R"([^\r\n\p{L}\p{N}]?(?:(?=[\p{L}\p{M}])[^a-z])*(?:(?=[\p{L}\p{M}])[^A-Z])+|)"
    R"([^\r\n\p{L}\p{N}]?(?:(?=[\p{L}\p{M}])[^a-z])+(?:(?=[\p{L}\p{M}])[^A-Z])*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view gpt4o = R"([^\r\n\p{L}\p{N}]?(?:(?=[\p{L}\p{M}])[^a-z])*(?:(?=[\p{L}\p{M}])[^A-Z])+)"
                                          R"((?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))?|)"
                                          R"([^\r\n\p{L}\p{N}]?(?:(?=[\p{L}\p{M}])[^a-z])+(?:(?=[\p{L}\p{M}])[^A-Z])*)"
                                          R"((?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))?|)"
                                          R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view han_and_kana = R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)";
inline constexpr std::string_view deepseek3 =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view gpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
}  // namespace words

/// The families whose own tokenizer.json brings text into NFC. Only newer converters say so in the file.
inline constexpr std::string_view gguf_nfc_names = " qwen2 qwen35 modern-bert deepseek-r1-qwen mpt olmo command-r ";

inline constexpr GgufWords gguf_words[] = {
    {" gpt-2 phi-2 mpt olmo modern-bert roberta-bpe ", {words::gpt2}},
    {" refact smollm starcoder command-r ", {R"(\p{N})", words::gpt2}},
    {" llama-bpe llama3 llama-v3 falcon3 lfm2 ", {words::three_digits}, true, true},
    {" glm4 glm5 ", {words::three_digits}, true},
    {" dbrx smaug-bpe chatglm-bpe ", {words::three_digits}},
    {" qwen2 deepseek-r1-qwen stablelm2 ", {words::one_digit}},
    {" qwen35 ", {words::one_digit_with_marks}},
    {" tekken pixtral ", {words::tekken}, true, true},
    {" gpt-4o llama4 ", {words::gpt4o}},
    {" deepseek-v3 ", {R"(\p{N}{1,3})", words::han_and_kana, words::deepseek3}},
};

}  // namespace gatefold::detail
