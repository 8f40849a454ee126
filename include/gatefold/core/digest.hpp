// Tells data apart that differ by accident.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "random.hpp"

namespace gatefold::detail {

/// It does not resist an attacker. Stored files hold its values, so it must never change.
class Digest {
 public:
  void add(std::uint64_t number) { value_ = random_bits(value_, number); }

  void add(std::span<const std::byte> bytes) {
    add(bytes.size());
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(std::uint64_t)) {
      std::uint64_t word = 0;
      std::memcpy(&word, bytes.data() + at, std::min(sizeof word, bytes.size() - at));
      add(word);
    }
  }

  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }

  [[nodiscard]] std::uint64_t value() const { return value_; }

  [[nodiscard]] std::string text() const {
    char digits[16];
    return {digits, std::to_chars(digits, digits + sizeof digits, value_, 16).ptr};
  }

 private:
  std::uint64_t value_ = 0;
};

}  // namespace gatefold::detail
