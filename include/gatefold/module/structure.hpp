// The kinds and sizes of a model's parts, by name.
#pragma once

#include <charconv>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "../core/error.hpp"

namespace gatefold::detail {

/// The `top_k` of a router without a kind, which need not be that of a checkpoint's router.
inline constexpr std::string_view users_top_k = "own_top_k";

/// Under a part's name stands its kind, or an empty text if it has none. Under that name and a further word stand its
/// sizes. Packed files hold this table.
struct Structure : std::map<std::string, std::string, std::less<>> {
  /// Empty for a part that is absent or has no kind.
  [[nodiscard]] std::string_view kind_of(std::string_view name) const {
    const auto found = find(name);
    return found != end() ? std::string_view(found->second) : "";
  }

  /// 0 for a size that is absent or is no number.
  [[nodiscard]] std::size_t size_of(std::string_view name) const {
    const std::string_view digits = kind_of(name);
    std::size_t size = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), size);
    return size;
  }

  /// Whether the name lies within a part that has no kind. That is free to do without a checkpoint's tensors.
  [[nodiscard]] bool is_users(std::string_view name) const {
    for (std::size_t length = 1; length <= name.size(); ++length) {
      if (length < name.size() && name[length] != '.') continue;
      const auto part = find(name.substr(0, length));
      if (part != end() && part->second.empty()) return true;
    }
    return false;
  }
};

}  // namespace gatefold::detail
