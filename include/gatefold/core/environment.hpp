// Paths in environment variables.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

namespace gatefold::detail {

/// Empty if the variable is not set. Its name is ASCII.
inline std::filesystem::path environment_path(std::string_view variable) {
#ifdef _WIN32
  // `getenv` would put question marks for the characters that the code page lacks.
  const wchar_t* value = _wgetenv(std::wstring(variable.begin(), variable.end()).c_str());
#else
  const char* value = std::getenv(std::string(variable).c_str());
#endif
  return value != nullptr ? value : std::filesystem::path();
}

}  // namespace gatefold::detail
