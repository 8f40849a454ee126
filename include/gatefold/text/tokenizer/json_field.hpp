// A value in tokenizer.json, with accessors whose errors give its path in the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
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

/// A value in a JSON document. A missing member counts as null. A value of the wrong type gives `FileError`.
class TokenizerField {
 public:
  /// `document` must outlive it and the fields that it gives.
  explicit TokenizerField(const Json& document) : document_(&document), value_(&document) {}

  bool is_null() const { return value_ == nullptr || value_->is_null(); }
  bool is_string() const { return value_ != nullptr && value_->is_string(); }
  bool is_list() const { return value_ != nullptr && value_->is_array(); }
  bool is_zero() const { return value_ != nullptr && value_->is_number() && value_->get<double>() == 0; }

  TokenizerField operator[](std::string_view key) const {
    const Json::object_t& members = object();
    const auto found = members.find(key);
    if (found != members.end()) return within(&found->second);
    TokenizerField missing = within(nullptr);
    missing.parent_ = value_;
    missing.key_ = key;
    return missing;
  }

  /// The items of a list of two. `what` describes that list.
  std::pair<TokenizerField, TokenizerField> pair(std::string_view what) const {
    const Json::array_t& items = array();
    if (items.size() != 2) malformed("is not ", what);
    return {within(&items.front()), within(&items.back())};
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

  double number() const {
    return value_ != nullptr && value_->is_number() ? value_->get<double>() : as<Json::number_float_t>("a number");
  }

  /// A whole number from 0 to `end` - 1.
  std::size_t number_below(std::size_t end) const {
    const std::uint64_t number = as<Json::number_unsigned_t>("a whole number from 0 up");
    if (number >= end) malformed("is ", number, ", but must be below ", end);
    return static_cast<std::size_t>(number);
  }

  void for_each_item(FunctionRef<void(const TokenizerField&)> visit) const {
    for (const Json& item : array()) visit(within(&item));
  }

  void for_each_member(FunctionRef<void(const std::string&, const TokenizerField&)> visit) const {
    for (const auto& [key, value] : object()) visit(key, within(&value));
  }

  template <class... Parts>
  [[noreturn]] void malformed(const Parts&... cause) const {
    fail<FileError>(path(), " ", cause...);
  }

  /// Throws `UnsupportedError`.
  [[noreturn]] void refuse(std::string_view what) const {
    fail<UnsupportedError>(path(), ": ", what, " is not supported");
  }

 private:
  TokenizerField within(const Json* value) const {
    TokenizerField field(*document_);
    field.value_ = value;
    return field;
  }

  /// Only an error needs the path, so it is found by a search and not carried along with each piece and merge.
  std::string path() const {
    std::string text = path_between(*document_, value_ ? value_ : parent_).value_or("");
    if (!value_) text += step_to(key_);
    return text.starts_with('.') ? text.substr(1) : text;
  }

  static std::optional<std::string> path_between(const Json& from, const Json* to) {
    if (&from == to) return "";
    if (!from.is_structured()) return std::nullopt;
    std::size_t index = 0;
    for (auto item = from.begin(); item != from.end(); ++item, ++index) {
      if (const auto rest = path_between(*item, to)) {
        return (from.is_array() ? concat("[", index, "]") : step_to(item.key())) + *rest;
      }
    }
    return std::nullopt;
  }

  static std::string step_to(std::string_view key) {
    const bool plain =
        !key.empty() && key.size() < 60 &&
        key.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_") == std::string_view::npos;
    return plain ? concat(".", key) : concat("[", quote_piece(key), "]");
  }

  template <class T>
  const T& as(std::string_view expected) const {
    if (!value_) malformed("is missing");
    const T* value = value_->get_ptr<const T*>();
    if (!value || (std::is_same_v<T, Json::number_unsigned_t> && !value_->is_number_unsigned())) {
      malformed("is a JSON ", value_->type_name(), ", not ", expected);
    }
    return *value;
  }

  const Json* document_;
  const Json* value_;
  const Json* parent_ = nullptr;  // With `key_`, where a missing member would be.
  std::string key_;
};

}  // namespace gatefold::detail
