// Byte fallback: the tokens <0x00> to <0xFF>, which encode characters that are not in the vocabulary.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "../../core/error.hpp"
#include "../../core/token.hpp"

namespace gatefold::detail {

class BytePieces {
 public:
  /// Finds them among `pieces` if `enabled`, and otherwise has none.
  template <class Pieces>
  BytePieces(const Pieces& pieces, bool enabled) {
    constexpr std::string_view hex = "0123456789ABCDEF";
    ids_.fill(none);
    for (std::size_t byte = 0; enabled && byte < ids_.size(); ++byte) {
      ids_[byte] = pieces.find(concat("<0x", hex.substr(byte / 16, 1), hex.substr(byte % 16, 1), ">")).value_or(none);
    }
  }

  /// Appends an id for each byte, or nothing unless all have one.
  bool append(std::string_view bytes, std::vector<Token>& ids) const {
    const auto id_of = [this](char byte) { return ids_[static_cast<std::uint8_t>(byte)]; };
    if (std::ranges::any_of(bytes, [&](char byte) { return id_of(byte) == none; })) return false;
    for (const char byte : bytes) ids.push_back(id_of(byte));
    return true;
  }

 private:
  static constexpr Token none = -1;

  std::array<Token, 256> ids_{};
};

}  // namespace gatefold::detail
