// Jinja's filters, as in `value | upper`.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "format.hpp"
#include "methods.hpp"
#include "print.hpp"
#include "read_json.hpp"
#include "tests.hpp"

namespace gatefold::detail::jinja {

/// Unless `exact`, strings are compared in small letters.
inline Value sort_key(const Value& item, const Value& path, bool exact, Budget& budget) {
  const Value key = member_at(item, path, budget);
  budget.spend(Budget::step + key.weight());
  return key.is(Type::string) && !exact ? Value(lowered(key.text())) : key;
}

/// Equal items keep their order. Lists in templates are short, so it sorts by insertion.
[[gnu::cold]] inline Values sorted(Values items, const Value& path, bool exact, bool falling, Budget& budget) {
  Values keys;
  for (std::size_t i = 0; i < items.size(); ++i) {
    keys.push_back(sort_key(items[i], path, exact, budget));
    for (std::size_t j = i; j > 0 && less(keys[falling ? j - 1 : j], keys[falling ? j : j - 1], budget); --j) {
      std::swap(keys[j], keys[j - 1]);
      std::swap(items[j], items[j - 1]);
    }
  }
  return items;
}

[[gnu::cold]] inline Value with_sorted_keys(const Value& value, Budget& budget) {
  budget.spend(Budget::step);
  if (!value.is_array() && !value.is(Type::mapping)) return value;
  Values items;
  if (value.is_array()) {
    for (const Value& item : value.items()) items.push_back(with_sorted_keys(item, budget));
  } else {
    for (const Value& pair : sorted(pairs_of(value), Value::whole(0), true, false, budget)) {
      items.push_back(pair.items()[0]);
      items.push_back(with_sorted_keys(pair.items()[1], budget));
    }
  }
  return Value(std::move(items), value.type());
}

/// A string, or a number of blanks.
inline Text indentation(const Value& width) {
  return width.is(Type::string) ? width.text() : repeated(Value(TextView(U" ")), integer_of(width)).text();
}

/// transformers' own, which unlike Jinja's keeps the order of keys and escapes nothing for HTML.
[[gnu::cold]] inline Value to_json(const Value& value, const Call& call) {
  const Values given = call({"ensure_ascii", "indent", "separators", "sort_keys"});
  Printer printer;
  printer.ascii = given[0].truth();
  if (!given[1].is_nothing()) {
    printer.indent = indentation(given[1]);
    call.budget->spend(printer.indent->size());
    printer.comma = U",";
  }
  if (!given[2].is_nothing()) {
    if (!given[2].is_array() || given[2].items().size() != 2) refuse_value(given[2], "two separators");
    printer.comma = string_of(given[2].items()[0]);
    printer.colon = string_of(given[2].items()[1]);
  }
  return Value(printer(given[3].truth() ? with_sorted_keys(value, *call.budget) : value));
}

[[gnu::cold]] inline Value indented(const Text& text, const Call& call) {
  const Values given = call({"width", "first", "blank"});
  const Text margin = indentation(given[0].is_nothing() ? Value::whole(4) : given[0]);
  call.budget->spend(margin.size());
  Text result = given[1].truth() ? margin : Text();
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (line_ends.find(text[i]) == Text::npos) {
      result += text[i];
      continue;
    }
    const bool last = i + 1 == text.size();
    if (code_of(text[i]) == '\r' && (last || code_of(text[i + 1]) == '\n')) continue;
    result.push_back(U'\n' | (text[i] & typed_bit));
    if (given[2].truth() || (!last && line_ends.find(text[i + 1]) == Text::npos)) append(result, margin);
  }
  return Value(result);
}

/// The filters `int` and `float`.
[[gnu::cold]] inline Value to_number(const Value& value, const Call& call) {
  const bool whole = call.name == "int";
  Value fallback = call({"default"})[0];
  if (value.is(Type::undefined)) refuse_value(value, "a number");
  Value number = value;
  if (value.is(Type::string)) {
    // JSON's numbers are Python's, but for a plus and leading zeros.
    std::string digits = to_utf8(strip(value.text(), Sides::both));
    if (digits.starts_with('+')) digits.erase(0, 1);
    const std::size_t first = digits.starts_with('-') ? 1 : 0;
    const std::size_t zeros = std::min(digits.find_first_not_of('0', first), digits.size()) - first;
    const bool digit_follows = digits[first + zeros] >= '1' && digits[first + zeros] <= '9';
    if (zeros > 0) digits.erase(first, digit_follows ? zeros : zeros - 1);
    try {
      if (digits.find_first_not_of("+-.0123456789eE") == std::string::npos) number = read_value(digits, "a number");
    } catch (const InputError&) {
      call.budget->spend(100 * Budget::step);  // an exception takes about that long
    }
  }
  if (!number.is_number() && !fallback.is(Type::undefined)) return fallback;
  if (!number.is_number()) number = Value::whole(0);
  if (!whole) return Value::real(number.number());
  if (number.is_whole()) return Value::whole(number.integer());
  check_magnitude(number.number(), true);
  return Value::whole(static_cast<std::int64_t>(number.number()));
}

[[gnu::cold]] inline Value rounded(const Value& value, const Call& call) {
  const Values given = call({"precision", "method"});
  if (!value.is_number()) refuse_value(value, "a number");
  const std::int64_t digits = given[0].is_nothing() ? 0 : integer_of(given[0]);
  if (digits < 0) fail<UnsupportedError>("rounding to tens or more is not implemented");
  const std::string method = given[1].is_nothing() ? "common" : to_utf8(string_of(given[1]));
  if (method == "common") {
    if (value.is_whole()) return Value::whole(value.integer());
    // Through its decimal digits, since scaling would round once more.
    const FormatSpec spec{.precision = static_cast<std::size_t>(digits), .type = U'f'};
    const double number = read_value(to_utf8(formatted(value, spec)), "a number").number();
    return Value::real(std::copysign(number, value.number()));
  }
  if (method != "ceil" && method != "floor") refuse_value(given[1], "common, ceil or floor");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double scaled = value.number() * scale;
  check_magnitude(scaled, true);
  const auto whole = static_cast<std::int64_t>(method == "ceil" ? std::ceil(scaled) : std::floor(scaled));
  return Value::real(static_cast<double>(whole) / scale);
}

[[gnu::cold]] inline Value summed(const Values& items, const Call& call) {
  const Values given = call({"attribute", "start"});
  Value sum = given[1].is(Type::undefined) ? Value::whole(0) : given[1];
  for (const Value& item : items) {
    sum = operate("+", sum, member_at(item, given[0], *call.budget));
    call.budget->spend(Budget::step + sum.weight());
  }
  return sum;
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
[[gnu::cold]] inline Value selected(const Value& value, const Call& call) {
  const std::size_t first = call.name.ends_with("attr") ? 1 : 0;
  if (call.positional.size() < first) fail<InputError>(call.name, " needs the name of an attribute");
  const bool tested = call.positional.size() > first;
  std::string name;
  const Call test = tested ? call.inner(first, name) : call;
  Values kept;
  for (const Value& item : value.truth() ? elements_of(value, *call.budget) : Values()) {
    call.budget->spend(Budget::step);
    const Value subject = first == 0 ? item : member_at(item, call.positional[0], *call.budget);
    if ((tested ? apply_test(subject, test) : subject.truth()) == call.name.starts_with("select")) kept.push_back(item);
  }
  return Value(std::move(kept), Type::generator);
}

inline Value apply_filter(const Value& value, const Call& call);

[[gnu::cold]] inline Value mapped(const Value& value, const Call& call) {
  Values items = value.truth() ? elements_of(value, *call.budget) : Values();
  if (call.positional.empty()) {
    const Values given = call({"attribute", "default"});
    for (Value& item : items) {
      item = member_at(item, given[0], *call.budget);
      if (item.is(Type::undefined) && !given[1].is_nothing()) item = given[1];
    }
  } else {
    check_limit(call.positional.size(), max_nesting, "arguments");  // each may name `map` again
    std::string name;
    const Call filter = call.inner(0, name);
    for (Value& item : items) {
      item = apply_filter(item, filter);
      call.budget->spend(Budget::step + item.weight());
    }
  }
  return Value(std::move(items), Type::generator);
}

[[gnu::cold]] inline Value sequence_filter(const Value& value, const Call& call) {
  Budget& budget = *call.budget;
  if (is_one_of(call.name, {"select", "reject", "selectattr", "rejectattr"})) return selected(value, call);
  if (call.name == "map") return mapped(value, call);
  if (call.is("items")) return Value(value.is(Type::undefined) ? Values() : pairs_of(value), Type::generator);
  if (call.name == "dictsort") {
    const Values given = call({"case_sensitive", "by", "reverse"});
    const Value part = Value::whole(given[1].text() == U"value" ? 1 : 0);
    return Value(sorted(pairs_of(value), part, given[0].truth(), given[2].truth(), budget));
  }
  if (!is_one_of(call.name, {"list", "first", "last", "reverse", "join", "sort", "unique", "min", "max", "sum"}))
    call.refuse("filter");

  Values items = elements_of(value, budget);
  if (call.is("list")) return Value(std::move(items));
  if (call.is("first")) return items.empty() ? Value() : items.front();
  if (call.is("last")) return items.empty() ? Value() : items.back();
  if (call.is("reverse")) {
    std::ranges::reverse(items);
    return value.is(Type::string) ? joined(items, {}) : Value(std::move(items), Type::generator);
  }
  if (call.name == "join") {
    const Values given = call({"d", "attribute"});
    for (Value& item : items) item = member_at(item, given[1], budget);
    return joined(items, printed(given[0]));
  }
  if (call.name == "sum") return summed(items, call);
  if (call.name == "sort") {
    const Values given = call({"reverse", "case_sensitive", "attribute"});
    return Value(sorted(std::move(items), given[2], given[1].truth(), given[0].truth(), budget));
  }
  const Values given = call({"case_sensitive", "attribute"});
  if (call.name != "unique") {
    return items.empty() ? Value() : sorted(items, given[1], given[0].truth(), call.name == "max", budget).front();
  }
  Value seen = new_mapping();
  Values kept;
  for (const Value& item : items) {
    const Value key = sort_key(item, given[1], given[0].truth(), budget);
    if (look_up(seen, key, budget) == nullptr) kept.push_back(item);
    seen.set(key, Value());
  }
  return Value(std::move(kept), Type::generator);
}

[[gnu::cold]] inline Value apply_filter(const Value& value, const Call& call) {
  if (call.is("length") || call.is("count")) {
    if (value.is(Type::string)) return Value::count(value.text().size());
    if (value.is(Type::mapping)) return Value::count(value.items().size() / 2);
    if (!value.is_array() && !value.is(Type::undefined)) refuse_value(value, "something with a length");
    return Value::count(value.items().size());
  }
  if (call.name == "default" || call.name == "d") {
    const Values given = call({"default_value", "boolean"});
    if (given[1].truth() ? value.truth() : !value.is(Type::undefined)) return value;
    return call.positional.empty() && given[0].is(Type::undefined) ? Value(TextView()) : given[0];
  }
  call.budget->spend(value.weight());
  if (call.name == "tojson") return to_json(value, call);
  if (call.is("string")) return value.is(Type::string) ? value : Value(printed(value));
  if (call.is("safe")) return Value(printed(value)).as(Type::string, 1);
  if (call.is("escape") || call.is("e"))
    return Value(escaped(value.is(Type::string) ? value : Value(printed(value)))).as(Type::string, 1);
  if (call.name == "format") {
    const Value pattern = value.is(Type::string) ? value : Value(printed(value));
    return percent_formatted(pattern, call.keywords.truth() ? call.keywords : Value(call.positional, Type::tuple),
                             *call.budget);
  }
  if (call.name == "round") return rounded(value, call);
  if (call.name == "indent") return indented(string_of(value), call);
  if (call.name == "int" || call.name == "float") return to_number(value, call);
  if (call.is("abs")) return less(value, Value::whole(0), *call.budget) ? operate("-", Value::whole(0), value) : value;
  if (call.is("title")) {
    const Text text = printed(value);
    return Value(with_case(text, [&](std::size_t i) {
      return i == 0 || is_space(text[i - 1]) || TextView(U"-({[<").find(text[i - 1]) != Text::npos;
    }));
  }
  if (!is_one_of(call.name, {"trim", "upper", "lower", "capitalize", "replace"})) return sequence_filter(value, call);
  Call method = call;
  if (call.name == "trim") method.name = "strip";
  const Value result = string_method(printed(value), method);
  return value.is(Type::string) && call.name != "replace" ? result.as(Type::string, value.integer()) : result;
}

}  // namespace gatefold::detail::jinja
