// GPT-2's byte-level alphabet, which maps each of the 256 bytes to a printable character.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "unicode.hpp"

namespace gatefold::detail {

/// Printable Latin-1 stands for itself. The other 68 bytes get the characters from U+0100 on, in order.
struct ByteAlphabet {
  static constexpr char32_t end = 256 + 68;
  std::array<char32_t, 256> code_of{};
  std::array<int, end> byte_of{};  ///< -1 for a character outside the alphabet.

  constexpr ByteAlphabet() {
    byte_of.fill(-1);
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      code_of[byte] = printable ? byte : spare++;
      byte_of[code_of[byte]] = static_cast<int>(byte);
    }
  }
};

inline constexpr ByteAlphabet byte_alphabet;

inline std::string spell_bytes(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) append_char(text, byte_alphabet.code_of[static_cast<std::uint8_t>(byte)]);
  return text;
}

/// The bytes that `piece` spells. A piece with any other character, as an added token may have, stands for itself.
inline std::string unspell_bytes(std::string_view piece) {
  std::string bytes;
  for (std::size_t at = 0; at < piece.size();) {
    const Utf8Char next = first_char(piece.substr(at));
    if (next.code >= ByteAlphabet::end || byte_alphabet.byte_of[next.code] < 0) return std::string(piece);
    bytes += static_cast<char>(byte_alphabet.byte_of[next.code]);
    at += next.size;
  }
  return bytes;
}

}  // namespace gatefold::detail
