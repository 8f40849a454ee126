// The `Precompiled` normaliser: SentencePiece's table of replacements, applied as `tokenizers` applies it.
#pragma once

#include <utf8proc.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "../../core/error.hpp"
#include "unicode.hpp"

namespace gatefold::detail {

/// The table is the size of a trie in bytes, that trie, and the replacements, each ended by a zero byte. The trie is
/// a double array of little-endian 32-bit units: the child of a node for a byte is at the node's base XOR that byte.
class Charsmap {
 public:
  /// Checks every unit, so that no look-up can leave the table. Throws `FileError` with the cause alone.
  explicit Charsmap(std::string_view table) {
    if (table.size() < 4) fail<FileError>("it is cut short");
    const std::size_t trie_bytes = word_at(table, 0);
    table.remove_prefix(4);
    if (trie_bytes > table.size()) fail<FileError>("it has ", table.size(), " bytes for a trie of ", trie_bytes);
    if (trie_bytes == 0 || trie_bytes % 4 != 0) fail<FileError>("its trie has ", trie_bytes, " bytes");
    for (std::size_t at = 0; at < trie_bytes; at += 4) units_.push_back(word_at(table, at));
    replacements_ = table.substr(trie_bytes);
    check_replacements();
    for (std::size_t node = 0; node < units_.size(); ++node) {
      if (node == 0 || (units_[node] & is_value) == 0) check_node(node);
    }
  }

  /// `text` must be valid UTF-8.
  std::string apply(std::string_view text) const {
    std::string result;
    result.reserve(text.size());
    std::size_t begin = 0;  // Of the grapheme cluster.
    utf8proc_int32_t last = 0;
    utf8proc_int32_t state = 0;
    for (std::size_t at = 0; at < text.size();) {
      const Utf8Char next = first_char(text.substr(at));
      const auto code = static_cast<utf8proc_int32_t>(next.code);
      const bool ascii = (last | code) < 0x80 && last != '\r';  // Of those, only CR LF is one cluster.
      if (ascii) state = 0;
      if (at > 0 && (ascii || utf8proc_grapheme_break_stateful(last, code, &state))) {
        append_cluster(text.substr(begin, at - begin), result);
        begin = at;
      }
      last = code;
      at += next.size;
    }
    append_cluster(text.substr(begin), result);
    return result;
  }

 private:
  static constexpr std::uint32_t is_value = 1U << 31U;  // The other bits are then an offset into the replacements.
  static constexpr std::uint32_t ends_key = 1U << 8U;   // The unit at the node's base is then a value.

  static std::uint32_t word_at(std::string_view bytes, std::size_t at) {
    std::uint32_t word = 0;
    for (std::size_t i = 4; i-- > 0;) word = (word << 8U) | static_cast<std::uint8_t>(bytes[at + i]);
    return word;
  }

  std::size_t base_of(std::size_t node) const {
    const std::size_t distance = units_[node] >> 10U;
    return node ^ ((units_[node] & (1U << 9U)) != 0 ? distance << 8U : distance);
  }

  std::size_t value_of(std::size_t node) const { return units_[base_of(node)] & ~is_value; }

  void check_replacements() const {
    constexpr std::size_t longest = 256;  // Bounds how much a text grows. SentencePiece's own rules need 33 bytes.
    std::size_t size = 0;
    for (std::string_view rest = replacements_; !rest.empty();) {
      const Utf8Char next = first_char(rest);
      if (next.status != Utf8Char::Status::whole) fail<FileError>("a replacement is not valid UTF-8");
      size = next.code == 0 ? 0 : size + next.size;
      if (size > longest) fail<FileError>("a replacement has more than ", longest, " bytes");
      rest.remove_prefix(next.size);
    }
    if (size != 0) fail<FileError>("its last replacement is cut short");
  }

  void check_node(std::size_t node) const {
    if ((base_of(node) | 0xFFU) >= units_.size()) fail<FileError>("unit ", node, " points outside the trie");
    if ((units_[node] & ends_key) == 0) return;
    const std::size_t value = value_of(node);
    if (value >= replacements_.size() ||
        first_char(std::string_view(replacements_).substr(value)).status != Utf8Char::Status::whole) {
      fail<FileError>("unit ", node, " points to no replacement");
    }
  }

  /// Appends the replacement of the shortest key that `text` starts with, if there is one.
  bool append_replacement(std::string_view text, std::string& result) const {
    std::size_t node = 0;
    for (const char character : text) {
      const auto byte = static_cast<std::uint8_t>(character);
      node = base_of(node) ^ byte;
      if (byte == 0 || (units_[node] & (is_value | 0xFFU)) != byte) return false;
      if ((units_[node] & ends_key) != 0) {
        result += &replacements_[value_of(node)];
        return true;
      }
    }
    return false;
  }

  /// Unlike SentencePiece, `tokenizers` replaces all of a cluster of up to five bytes even if a key matches only its
  /// start, and looks up a longer one character by character.
  void append_cluster(std::string_view cluster, std::string& result) const {
    if (cluster.size() <= 5 && append_replacement(cluster, result)) return;
    if (cluster.size() == 1) return result.push_back(cluster[0]);
    while (!cluster.empty()) {
      const std::string_view character = cluster.substr(0, first_char(cluster).size);
      if (!append_replacement(character, result)) result += character;
      cluster.remove_prefix(character.size());
    }
  }

  std::vector<std::uint32_t> units_;
  std::string replacements_;
};

}  // namespace gatefold::detail
