// Typed access to a JSON file of settings, with errors that name the file and the key.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/error.hpp"
#include "../core/finite.hpp"
#include "../core/token.hpp"
#include "../io/json.hpp"

namespace gatefold {

/// A JSON value, with the interface of `nlohmann::json`.
using Json = detail::Json;

/// Typed access to the keys of a JSON object. A key that is null counts as missing. A value of the wrong type throws
/// `FileError`, with the file and the key.
class Config {
 public:
  /// The largest size that a key may give.
  static constexpr std::size_t max_size = std::numeric_limits<Token>::max();

  /// `subject` names the file in messages.
  Config(Json json, std::string subject) : json_(std::move(json)), subject_(std::move(subject)) {}

  /// The whole object.
  [[nodiscard]] const Json& json() const { return json_; }
  /// What names the file in messages.
  [[nodiscard]] const std::string& subject() const { return subject_; }

  /// The value, or null if the key is missing.
  [[nodiscard]] const Json* find(std::string_view key) const {
    const auto found = json_.find(key);
    return found == json_.end() || found->is_null() ? nullptr : &*found;
  }

  /// Throws `UnsupportedError` if the key is there with another value than the only one that we implement.
  void require(std::string_view key, const Json& only) const {
    if (find(key) != nullptr && *find(key) != only) unsupported(key, only.dump());
  }

  /// A whole number from `least` to `max_size`, or the fallback.
  [[nodiscard]] std::size_t size(std::string_view key, std::size_t fallback, std::size_t least = 1) const {
    const Json* value = find(key);
    return value == nullptr ? fallback : whole(key, *value, least);
  }

  /// One that must be there.
  [[nodiscard]] std::size_t size(std::string_view key) const {
    return whole(key, find(key) != nullptr ? *find(key) : Json(), 1);
  }

  /// A finite number, or the fallback.
  [[nodiscard]] double number(std::string_view key, double fallback) const {
    const Json* value = typed(key, &Json::is_number, "a number");
    if (value != nullptr && !is_finite(value->get<double>())) refuse(key, "a finite number");
    return value == nullptr ? fallback : value->get<double>();
  }

  /// A number above 0. Without a fallback the key must be there.
  [[nodiscard]] double positive(std::string_view key, double fallback = 0) const {
    const double value = number(key, fallback);
    if (value <= 0) refuse(key, "a number above 0");
    return value;
  }

  /// True or false, or the fallback.
  [[nodiscard]] bool flag(std::string_view key, bool fallback = false) const {
    const Json* value = typed(key, &Json::is_boolean, "true or false");
    return value == nullptr ? fallback : value->get<bool>();
  }

  /// A string, or the fallback.
  [[nodiscard]] std::string text(std::string_view key, std::string_view fallback) const {
    const Json* value = typed(key, &Json::is_string, "a string");
    return value == nullptr ? std::string(fallback) : value->get<std::string>();
  }

  /// The keys of a nested object, which may be missing.
  [[nodiscard]] Config object(std::string_view key) const {
    const Json* value = typed(key, &Json::is_object, "an object");
    return {value == nullptr ? Json::object() : *value, detail::concat(subject_, ": ", detail::excerpt(key))};
  }

  /// One id or a list of them, where -1 stands for none.
  [[nodiscard]] std::vector<Token> tokens(std::string_view key) const {
    std::vector<Token> ids;
    if (const Json* value = find(key)) {
      for (const Json& id : value->is_array() ? *value : Json::array({*value})) {
        if (!id.is_number() || id.get<double>() != -1) ids.push_back(static_cast<Token>(whole(key, id, 0)));
      }
    }
    return ids;
  }

  /// For a well-formed value that would change the results in a way that we do not implement.
  [[noreturn]] void unsupported(std::string_view key, std::string_view supported = {}) const {
    fail<UnsupportedError>(subject_, ": ", detail::excerpt(key), " is ", shown_value(key),
                           ", which gatefold does not implement", supported.empty() ? "" : "; it has ", supported);
  }

  /// Throws `FileError`, and says what the key holds and what was expected.
  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const {
    fail<FileError>(subject_, ": ", detail::excerpt(key), " is ", shown_value(key), "; expected ", expected);
  }

 private:
  [[nodiscard]] std::string shown_value(std::string_view key) const {
    return find(key) == nullptr ? "missing"
                                : detail::excerpt(find(key)->dump(-1, ' ', false, Json::error_handler_t::replace));
  }

  [[nodiscard]] const Json* typed(std::string_view key, bool (Json::*is_right)() const noexcept,
                                  std::string_view expected) const {
    const Json* value = find(key);
    if (value != nullptr && !(value->*is_right)()) refuse(key, expected);
    return value;
  }

  /// Some writers spell 4096 as 4096.0.
  [[nodiscard]] std::size_t whole(std::string_view key, const Json& value, std::size_t least) const {
    const double number = value.is_number() ? value.get<double>() : -1;
    if (number < static_cast<double>(least) || number > max_size || number != std::floor(number)) {
      refuse(key, detail::concat("a whole number from ", least, " to ", max_size));
    }
    return static_cast<std::size_t>(number);
  }

  Json json_;
  std::string subject_;
};

namespace detail {
inline Config read_config(const std::filesystem::path& file) { return {read_json(file), shown(file)}; }

}  // namespace detail
}  // namespace gatefold
