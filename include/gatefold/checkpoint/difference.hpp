// Says in one line how a type differs from what a file holds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "../core/function_ref.hpp"
#include "../io/json.hpp"
#include "../module/structure.hpp"

namespace gatefold::detail {

/// The difference that is nearest the root, or none. A part without a kind may stand for any other, and need not have
/// that one's parts. A file need not state each size, as the shapes of its parameters are checked too.
[[gnu::cold]] inline std::optional<std::string> first_difference(const Structure& type, const Structure& file,
                                                                 std::string_view place,
                                                                 FunctionRef<bool(std::string_view)> is_exempt) {
  std::optional<std::string> text;
  std::size_t best = SIZE_MAX;
  const auto note = [&](std::string_view name, std::string_view in_type, std::string_view in_file) {
    const std::size_t depth = name.empty() ? 0 : 1 + static_cast<std::size_t>(std::ranges::count(name, '.'));
    const std::size_t rank = 2 * depth + (in_type == "absent" || in_file == "absent" ? 1 : 0);
    if (rank >= best || is_exempt(name)) return;
    best = rank;
    text = concat(name.empty() ? "the model" : excerpt(name), " is ", in_type, " in the type, but ",
                  in_file.empty() ? "a layer of the user's own" : excerpt(in_file), " in ", place,
                  name.ends_with("activation")
                      ? " (0 is relu, 1 silu, 2 gelu, 3 gelu_tanh, 4 tanh, 5 sigmoid and 6 squared_relu)"
                      : "");
  };
  for (const auto& [name, own] : type) {
    const auto stored = file.find(name);
    if (own.empty() || (stored != file.end() && stored->second == own)) continue;
    if (stored != file.end()) {
      note(name, own, stored->second);
    } else if (own.find_first_not_of("0123456789") != std::string::npos && !type.is_users(name)) {
      note(name, own, "absent");
    }
  }
  for (const auto& [name, stored] : file) {
    if (!type.contains(name) && !type.is_users(name)) note(name, "absent", stored);
  }
  return text;
}

/// The end of a message about a type that does not fit.
inline std::string type_hint(std::string_view type) {
  return type.empty() ? "" : concat("; its type is: using Model = ", type, ";");
}

}  // namespace gatefold::detail
