// Recognises UTF-16, so that an error can name it. Windows PowerShell and Notepad write it.
#pragma once

#include <string_view>

namespace gatefold::detail {

/// By a byte order mark, or by two first characters that each have one zero byte.
inline bool looks_like_utf16(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return true;
  if (text.size() < 4) return false;
  const auto zero = [&](std::size_t at) { return text[at] == '\0'; };
  return zero(0) != zero(1) && zero(0) == zero(2) && zero(1) == zero(3);
}

}  // namespace gatefold::detail
