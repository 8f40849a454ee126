// Finds the first stop string in streamed text.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/error.hpp"
#include "tokenizer/unicode.hpp"

namespace gatefold::detail {

/// The length of the longest end of `text` with which `wanted` begins.
inline std::size_t begun_at_end(std::string_view text, std::string_view wanted) {
  std::size_t size = std::min(text.size(), wanted.size());
  while (!text.ends_with(wanted.substr(0, size))) --size;
  return size;
}

/// The string that ends first wins, and of those the longest, so the cuts between pieces change nothing.
class StopStrings {
 public:
  /// Throws `InputError` for one that is empty or not UTF-8.
  explicit StopStrings(std::vector<std::string> strings) : strings_(std::move(strings)) {
    for (const std::string& string : strings_) {
      if (string.empty()) fail<InputError>("a stop string is empty");
      require_utf8(string, "a stop string");
    }
  }

  /// Returns the text that is now known to come before any of them. A `hidden` piece is searched like any other, but
  /// is never returned.
  std::string push(std::string_view piece, bool hidden = false) {
    if (found_) return {};
    held_ += piece;
    hidden_.resize(held_.size(), hidden);
    std::pair first{std::string::npos, std::string::npos};  // its end and its start
    std::size_t doubtful = 0;
    for (const std::string& string : strings_) {
      if (const std::size_t at = held_.find(string); at != std::string::npos)
        first = std::min(first, {at + string.size(), at});
      doubtful = std::max(doubtful, begun_at_end(held_, string));
    }
    found_ = first.first != std::string::npos;
    if (found_) held_.resize(first.second);
    return release(found_ ? held_.size() : held_.size() - doubtful);
  }

  /// Returns what was held back, as the text ends there.
  std::string finish() { return release(held_.size()); }

  [[nodiscard]] bool mentions(std::string_view text) const {
    return std::ranges::any_of(strings_,
                               [&](const std::string& string) { return string.find(text) != std::string::npos; });
  }

  [[nodiscard]] bool found() const { return found_; }

 private:
  std::string release(std::size_t bytes) {
    std::string shown;
    for (std::size_t at = 0; at < bytes; ++at) {
      if (!hidden_[at]) shown += held_[at];
    }
    held_.erase(0, bytes);
    hidden_.erase(hidden_.begin(), hidden_.begin() + static_cast<std::ptrdiff_t>(bytes));
    return shown;
  }

  std::vector<std::string> strings_;
  std::string held_;
  std::vector<bool> hidden_;  // for each byte of `held_`
  bool found_ = false;
};

}  // namespace gatefold::detail
