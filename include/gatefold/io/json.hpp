// Reading JSON files.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "../core/error.hpp"
#include "file.hpp"

namespace gatefold::detail {

using Json = nlohmann::json;

/// Parses a file that holds one JSON object. Throws `FileError`.
inline Json read_json(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  refuse_lfs_pointer(path, text);
  try {
    Json json = Json::parse(text);
    if (!json.is_object()) fail<FileError>(shown(path), ": holds a JSON ", json.type_name(), ", not an object");
    return json;
  } catch (const Json::exception& error) {
    fail<FileError>(shown(path), ": is not valid JSON, or is cut short: ", error.what());
  }
}

}  // namespace gatefold::detail
