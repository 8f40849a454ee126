// Reading JSON files.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "../core/error.hpp"
#include "file.hpp"
#include "json_value.hpp"
#include "limits.hpp"

namespace gatefold::detail {

/// A tighter limit for the lists and objects at one depth, of which the outermost is 1.
struct JsonLimit {
  std::size_t depth = 0;
  std::size_t entries = max_entries;
  std::string_view what = "entries in a list or an object";
};

/// Where the string that opens at `at` is closed, or the end of the text.
inline std::size_t closing_quote(std::string_view text, std::size_t at) {
  ++at;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2U : 1U;
  return at;
}

/// Python writes `Infinity`, which JSON lacks, as for a `model_max_length` without a limit. It becomes a huge number.
inline void respell_infinity(std::string& text) {
  constexpr std::string_view word = "Infinity";
  if (text.find(word) == std::string::npos) return;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      at = closing_quote(text, at);
    } else if (text[at] == 'I' && text.compare(at, word.size(), word) == 0) {
      text.replace(at, word.size(), "1e308   ");
    }
  }
}

/// Throws `FileError` if the text is past a limit, and otherwise gives the entries of its outermost list or object.
/// Parsed, a text takes up to thirty times its size, so this counts brackets and commas first.
inline std::size_t check_json_limits(std::string_view text, std::string_view subject,
                                     std::initializer_list<JsonLimit> tighter = {}) {
  check_size(text.size(), max_header_bytes, subject);
  std::array<JsonLimit, max_json_depth + 1> limits{};
  for (const JsonLimit& limit : tighter) limits.at(limit.depth) = limit;
  std::array<std::size_t, max_json_depth + 1> entries{};
  std::size_t depth = 0;
  std::size_t values = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') {
      at = closing_quote(text, at);
    } else if ((byte == ']' || byte == '}') && depth > 0) {
      --depth;
    } else if (byte == '[' || byte == '{' || byte == ',') {
      if (byte != ',' && depth == max_json_depth)
        fail<FileError>(subject, " nests JSON deeper than the limit of ", max_json_depth);
      if (byte != ',') entries[++depth] = 0;
      if (++entries[depth] > limits[depth].entries) {
        fail<FileError>(subject, " has more than the limit of ", limits[depth].entries, " ", limits[depth].what,
                        ", at byte ", at);
      }
      if (++values > max_values) fail<FileError>(subject, " has more than the limit of ", max_values, " values");
    }
  }
  return entries[1];
}

/// Parses one JSON object, or one array, that has passed `check_json_limits`.
inline Json parse_checked_json(std::string_view text, std::string_view subject, Json::value_t type) {
  refuse_utf16(subject, text);
  // The parser would take a zero byte for the end of the text.
  if (text.find('\0') != std::string_view::npos) fail<FileError>(subject, " holds zero bytes; expected JSON in UTF-8");
  try {
    Json json = Json::parse(text);
    if (json.type() != type)
      fail<FileError>(subject, " holds a JSON ", json.type_name(), ", not an ", Json(type).type_name());
    return json;
  } catch (const Json::exception& error) {
    fail<FileError>(subject, " is not valid JSON, or is cut short: ", excerpt(error.what()));
  }
}

/// Throws `FileError`, with a message that opens with `subject`.
inline Json parse_json_object(std::string_view text, std::string_view subject) {
  check_json_limits(text, subject);
  return parse_checked_json(text, subject, Json::value_t::object);
}

/// Parses a file that holds one JSON object, or one array. Throws `FileError`.
inline Json read_json(const std::filesystem::path& path, Json::value_t type = Json::value_t::object,
                      std::initializer_list<JsonLimit> tighter = {}) {
  std::string text = read_file(path);
  refuse_lfs_pointer(path, text);
  check_json_limits(text, shown(path) + ":", tighter);
  respell_infinity(text);
  return parse_checked_json(text, shown(path) + ":", type);
}

}  // namespace gatefold::detail
