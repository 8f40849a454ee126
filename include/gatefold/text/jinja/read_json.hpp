// Reads JSON into a template's values. Unlike `Json`, they keep the order of keys.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../io/json.hpp"
#include "value.hpp"

namespace gatefold::detail::jinja {

/// Takes the events of nlohmann's parser.
class ValueReader {
 public:
  explicit ValueReader(char32_t mark) : mark_(mark) {}

  bool null() { return add(Value::none()); }
  bool boolean(bool truth) { return add(Value::of(truth)); }
  bool number_integer(std::int64_t number) { return add(Value::whole(number)); }
  bool string(const std::string& text) { return add(Value(from_utf8(text, mark_))); }
  bool key(const std::string& text) { return string(text); }
  bool start_object(std::size_t size) { return start_array(size); }
  bool end_array() { return add(Value(close())); }
  static bool binary(const Json::binary_t&) { return false; }

  bool number_unsigned(std::uint64_t number) {
    if (number > INT64_MAX) return add(Value::real(static_cast<double>(number), concat(number)));
    return number_integer(static_cast<std::int64_t>(number));
  }

  bool number_float(double number, std::string_view text) {
    return add(Value::real(number, text.find_first_not_of("-0123456789") == std::string_view::npos ? text : ""));
  }

  bool start_array(std::size_t) {
    check_limit(open_.size(), max_nesting, "levels of nesting");
    open_.emplace_back();
    return true;
  }

  bool end_object() {
    const Values items = close();
    Values pairs;
    std::map<TextView, std::size_t> places;  // `Value::set` would compare every two keys
    for (std::size_t i = 0; i < items.size(); i += 2) {
      const auto [place, is_new] = places.try_emplace(items[i].text(), pairs.size());
      check_limit(places.size(), max_keys, "keys in a mapping");
      if (is_new) pairs.insert(pairs.end(), {items[i], Value()});
      pairs[place->second + 1] = items[i + 1];
    }
    return add(Value(std::move(pairs), Type::mapping));
  }

  static bool parse_error(std::size_t, const std::string&, const std::exception& error) {
    fail<InputError>("not valid JSON: ", excerpt(error.what()));
  }

  const Value& result() const { return open_.front().front(); }

 private:
  [[gnu::noinline]] bool add(const Value& value) {
    open_.back().push_back(value);
    return true;
  }

  Values close() {
    Values items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  char32_t mark_;
  std::vector<Values> open_{1};
};

/// Each character of its strings gets `mark`. Throws `InputError`, with a message that opens with `subject`.
[[gnu::cold]] inline Value read_value(std::string_view json, std::string_view subject, char32_t mark = 0) try {
  if (json.find('\0') != std::string_view::npos) fail<InputError>("has zero bytes; expected JSON in UTF-8");
  ValueReader reader(mark);
  Json::sax_parse(json, &reader);
  return reader.result();
} catch (const InputError& error) {
  fail<InputError>(subject, ": ", error.what());
}

}  // namespace gatefold::detail::jinja
