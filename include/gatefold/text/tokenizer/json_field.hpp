// A place in tokenizer.json, whose errors say where it is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "../../core/error.hpp"
#include "../../core/function_ref.hpp"
#include "../../io/json.hpp"
#include "unicode.hpp"

namespace gatefold::detail {

/// Text from a file, fit for a message: in quotes, on one line, and short.
inline std::string quote_piece(std::string_view text) {
  std::string result = "\"";
  while (!text.empty() && result.size() < 60) {
    const Utf8Char next = first_char(text);
    result +=
        next.code < 0x20 ? concat("<", static_cast<unsigned>(next.code), ">") : std::string(text.substr(0, next.size));
    text.remove_prefix(next.size);
  }
  return result + (text.empty() ? "\"" : "...\"");
}

/// A JSON value and its path. A missing member counts as null. A value of the wrong type gives `FileError`.
class TokenizerField {
 public:
  TokenizerField(const Json* value, std::string path) : value_(value), path_(std::move(path)) {}

  bool is_null() const { return value_ == nullptr || value_->is_null(); }
  bool is_string() const { return value_ != nullptr && value_->is_string(); }
  bool is_zero() const { return value_ != nullptr && value_->is_number() && value_->get<double>() == 0; }

  TokenizerField operator[](std::string_view key) const {
    const Json::object_t& members = object();
    const auto found = members.find(key);
    return {found == members.end() ? nullptr : &found->second, concat(path_, path_.empty() ? "" : ".", key)};
  }

  const Json::object_t& object() const { return as<Json::object_t>("an object"); }
  const Json::array_t& array() const { return as<Json::array_t>("a list"); }
  const std::string& string() const { return as<Json::string_t>("a string"); }
  bool boolean(bool otherwise) const { return is_null() ? otherwise : as<Json::boolean_t>("true or false"); }

  /// A string of one character.
  const std::string& character() const {
    const std::string& text = string();
    if (text.empty() || first_char(text).size != text.size())
      malformed("is ", quote_piece(text), ", not one character");
    return text;
  }

  /// A whole number from 0 to `end` - 1.
  std::size_t number_below(std::size_t end) const {
    const std::uint64_t number = as<Json::number_unsigned_t>("a whole number from 0 up");
    if (number >= end) malformed("is ", number, ", but must be below ", end);
    return static_cast<std::size_t>(number);
  }

  void for_each_item(FunctionRef<void(const TokenizerField&)> visit) const {
    const Json::array_t& items = array();
    for (std::size_t i = 0; i < items.size(); ++i) visit({&items[i], concat(path_, "[", i, "]")});
  }

  template <class... Parts>
  [[noreturn]] void malformed(const Parts&... cause) const {
    fail<FileError>(path_, " ", cause...);
  }

  /// Throws `UnsupportedError`.
  [[noreturn]] void refuse(std::string_view what) const {
    fail<UnsupportedError>(path_, ": ", what, " is not supported");
  }

 private:
  template <class T>
  const T& as(std::string_view expected) const {
    if (!value_) malformed("is missing");
    const T* value = value_->get_ptr<const T*>();
    if (!value || (std::is_same_v<T, Json::number_unsigned_t> && !value_->is_number_unsigned())) {
      malformed("is a JSON ", value_->type_name(), ", not ", expected);
    }
    return *value;
  }

  const Json* value_;
  std::string path_;
};

}  // namespace gatefold::detail
