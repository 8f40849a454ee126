// Jinja's tests, as in `value is defined`.
#pragma once

#include <string_view>
#include <utility>

#include "access.hpp"
#include "call.hpp"

namespace gatefold::detail::jinja {

[[gnu::cold]] inline bool apply_test(const Value& value, const Call& call) {
  static constexpr std::pair<std::string_view, Type> types[] = {
      {"undefined", Type::undefined}, {"none", Type::none},        {"boolean", Type::boolean},
      {"integer", Type::integer},     {"float", Type::real},       {"string", Type::string},
      {"mapping", Type::mapping},     {"callable", Type::function}};
  for (const auto& [name, type] : types) {
    if (call.is(name)) return value.is(type);
  }
  if (call.is("defined")) return !value.is(Type::undefined);
  if (call.is("number")) return value.is_number();
  if (call.is("true") || call.is("false")) return value.is(Type::boolean) && value.truth() == (call.name == "true");
  if (call.is("sequence") || call.is("iterable")) {
    return value.is_array() || value.is(Type::string) || value.is(Type::mapping) || value.is(Type::undefined) ||
           (call.name == "iterable" && (value.is(Type::generator) || value.is(Type::loop)));
  }
  if (call.is("odd") || call.is("even")) return (integer_of(value) % 2 == 0) == (call.name == "even");
  if (call.name == "divisibleby") return !operate("%", value, call({"num"})[0]).truth();
  if (call.name == "sameas") {
    const Value other = call({"other"})[0];
    if (!other.is(Type::boolean) && !other.is(Type::none)) call.refuse("test, for other values than constants,");
    return value.type() == other.type() && value.truth() == other.truth();
  }
  static constexpr std::pair<std::string_view, std::string_view> comparisons[] = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};
  for (const auto& [name, sign] : comparisons) {
    if (call.name == name || call.name == sign) return compare(sign, value, call({"other"})[0], *call.budget);
  }
  call.refuse("test");
}

}  // namespace gatefold::detail::jinja
