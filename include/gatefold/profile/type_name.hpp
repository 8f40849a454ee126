// Reads the name of a type from the signature that a compiler gives to `PartScope`'s constructor.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace gatefold::detail {

/// g++ ends that signature with "[with L = T]" and clang with "[L = T]". MSVC has "PartScope<T>(…)" in it.
inline std::string type_in_signature(std::string_view signature) {
  const bool bracketed = signature.ends_with(']');
  const std::size_t first = bracketed ? signature.find("L = ") + 4 : signature.find('<') + 1;
  std::string name(signature.substr(first, signature.rfind(bracketed ? "]" : ">(") - first));
  for (const std::string_view noise : {"{anonymous}::", "(anonymous namespace)::", "`anonymous namespace'::"}) {
    for (std::size_t at = 0; (at = name.find(noise)) != std::string::npos;) name.erase(at, noise.size());
  }
  for (const std::string_view keyword : {"struct ", "class "}) {
    if (name.starts_with(keyword)) name.erase(0, keyword.size());
  }
  for (std::size_t at = 0; (at = name.find("> >")) != std::string::npos;) name.erase(at + 1, 1);
  return name;
}

}  // namespace gatefold::detail
