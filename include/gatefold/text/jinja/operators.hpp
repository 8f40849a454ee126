// Arithmetic and comparisons, as Python has them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "../../core/finite.hpp"
#include "print.hpp"
#include "value.hpp"

namespace gatefold::detail::jinja {

[[noreturn]] inline void refuse_operands(std::string_view sign, const Value& a, const Value& b) {
  if (a.is(Type::undefined) || b.is(Type::undefined)) refuse_value(a.is(Type::undefined) ? a : b, "an operand");
  fail<InputError>("the operator ", sign, " does not take ", a.type_name(), " and ", b.type_name());
}

/// The value of a key, or null.
inline const Value* look_up(const Value& mapping, const Value& key, Budget& budget) {
  budget.spend_on_search(mapping.items().size(), key.text().size());
  return mapping.find(key);
}

[[gnu::cold]] inline bool equal(const Value& a, const Value& b, Budget& budget) {
  budget.spend(Budget::item + std::min(a.text().size(), b.text().size()));
  if (a.is_whole() && b.is_whole()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.type() != b.type() || a.items().size() != b.items().size()) return false;
  if (a.is_nothing()) return true;
  if (a.is(Type::string)) return a.text() == b.text();
  const bool keyed = a.is(Type::mapping);
  if (!keyed && !a.is_array()) return &a.items() == &b.items() && a.integer() == b.integer();
  for (std::size_t i = 0; i < a.items().size(); ++i) {
    const Value* other = keyed ? look_up(b, a.items()[i++], budget) : &b.items()[i];
    if (other == nullptr || !equal(a.items()[i], *other, budget)) return false;
  }
  return true;
}

[[gnu::cold]] inline bool less(const Value& a, const Value& b, Budget& budget) {
  budget.spend(Budget::item + std::min(a.text().size(), b.text().size()));
  if (a.is_whole() && b.is_whole()) return a.integer() < b.integer();
  if (a.is_number() && b.is_number()) return a.number() < b.number();
  if (a.is(Type::string) && b.is(Type::string)) return a.text().compare(b.text()) < 0;
  if (!a.is_array() || a.type() != b.type()) refuse_operands("<", a, b);
  for (std::size_t i = 0; i < a.items().size() && i < b.items().size(); ++i) {
    if (!equal(a.items()[i], b.items()[i], budget)) return less(a.items()[i], b.items()[i], budget);
  }
  return a.items().size() < b.items().size();
}

[[gnu::cold]] inline bool contains(const Value& whole, const Value& part, Budget& budget) {
  if (whole.is(Type::mapping)) return look_up(whole, part, budget) != nullptr;
  if (whole.is(Type::string)) {
    budget.spend_on_search(whole.text().size(), string_of(part).size());
    return whole.text().find(part.text()) != Text::npos;
  }
  const Values items = elements_of(whole, budget);
  return std::ranges::any_of(items, [&](const Value& item) { return equal(item, part, budget); });
}

[[gnu::cold]] inline bool compare(std::string_view sign, const Value& a, const Value& b, Budget& budget) {
  if (sign == "==" || sign == "!=") return equal(a, b, budget) == (sign == "==");
  if (sign.ends_with("in")) return contains(b, a, budget) == (sign == "in");
  return (sign[0] == '<' ? less(a, b, budget) : less(b, a, budget)) || (sign.size() == 2 && equal(a, b, budget));
}

/// Python's integers have no limit, so one that outgrows ours is refused.
inline void check_magnitude(double number, bool whole) {
  if (whole ? !(std::abs(number) < 9e18) : !is_finite(number))
    fail<UnsupportedError>("a number beyond 64 bits is not implemented");
}

[[gnu::cold]] inline Value arithmetic(std::string_view sign, const Value& a, const Value& b) {
  const double x = a.number();
  const double y = b.number();
  const bool divides = sign[0] == '/' || sign == "%";
  if (divides && y == 0) fail<InputError>("division by zero");
  double real = divides ? x / y : x * y;
  if (sign == "+" || sign == "-") real = sign == "+" ? x + y : x - y;
  if (sign == "**") real = std::pow(x, y);
  const bool whole = a.is_whole() && b.is_whole() && sign != "/" && !(sign == "**" && y < 0);
  check_magnitude(real, whole);
  if (!whole) {
    const double rest = divides ? std::fmod(x, y) : 0;
    const double modulus = rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
    if (sign == "//") return Value::real(std::round((x - modulus) / y));
    return Value::real(sign == "%" ? std::copysign(modulus, y) : real);
  }
  const std::int64_t i = a.integer();
  const std::int64_t j = b.integer();
  if (divides) {
    const std::int64_t borrow = i % j != 0 && (i < 0) != (j < 0) ? 1 : 0;
    return Value::whole(sign == "%" ? i % j + borrow * j : i / j - borrow);
  }
  if (sign == "+" || sign == "-") return Value::whole(sign == "+" ? i + j : i - j);
  if (sign == "*") return Value::whole(i * j);
  std::int64_t power = 1;
  for (std::int64_t left = j < 64 ? j : 2 + j % 2; left > 0; --left) power *= i;  // only -1, 0 and 1 get so far
  return Value::whole(power);
}

/// A string that is added to one that the filter `safe` has marked is escaped for HTML, as in Jinja.
[[gnu::cold]] inline Text escaped(const Value& string) {
  if (string.integer() != 0) return string.text();
  constexpr const char* entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  Text text;
  for (const char32_t& character : string.text()) {
    const std::size_t index = TextView(U"&<>'\"").find(character);
    append(text, index == Text::npos ? Text(1, character) : from_utf8(entities[index], character & typed_bit));
  }
  return text;
}

[[gnu::cold]] inline Value repeated(const Value& value, std::int64_t times) {
  Text text;
  Values items;
  for (; times > 0 && value.truth(); --times) {
    append(text, value.text());
    check_limit(items.size() + value.items().size(), max_items, "items in a list");
    for (const Value& item : value.items()) items.push_back(item);
  }
  return value.is_array() ? Value(std::move(items), value.type()) : Value(text);
}

[[gnu::cold]] inline Value operate(std::string_view sign, const Value& a, const Value& b) {
  if (sign == "~") return Value(printed(a) + printed(b));
  if (a.is_number() && b.is_number()) return arithmetic(sign, a, b);
  if (sign == "+" && a.is(Type::string) && b.is(Type::string)) {
    if (a.integer() == 0 && b.integer() == 0) return Value(a.text() + b.text());
    return Value(escaped(a) + escaped(b)).as(Type::string, 1);
  }
  if (sign == "+" && a.is_array() && a.type() == b.type()) {
    Values items = a.items();
    for (const Value& item : b.items()) items.push_back(item);
    return Value(std::move(items), a.type());
  }
  if (sign == "*" && (a.is_whole() || b.is_whole())) {
    const Value& other = a.is_whole() ? b : a;
    if (other.is_array() || other.is(Type::string)) return repeated(other, (a.is_whole() ? a : b).integer());
  }
  refuse_operands(sign, a, b);
}

}  // namespace gatefold::detail::jinja
