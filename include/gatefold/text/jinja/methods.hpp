// The methods of strings, lists and mappings.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>

#include "access.hpp"
#include "call.hpp"
#include "format.hpp"

namespace gatefold::detail::jinja {

/// How often to split or replace: without end, unless a number says otherwise.
inline std::size_t most_times(const Value& count) {
  return count.is_nothing() || integer_of(count) < 0 ? SIZE_MAX : static_cast<std::size_t>(count.integer());
}

/// Without a separator, it splits at runs of blanks.
[[gnu::cold]] inline Values split(TextView text, const Text* separator, std::size_t cuts, Budget& budget) {
  if (separator != nullptr && separator->empty()) fail<InputError>("the separator is empty");
  Values parts;
  for (;; --cuts) {
    budget.spend(Budget::step);
    if (separator == nullptr) text = strip(text, Sides::left);
    if (separator == nullptr && text.empty()) return parts;
    std::size_t end = text.size();
    if (cuts > 0 && separator != nullptr) end = std::min(end, text.find(*separator));
    if (cuts > 0 && separator == nullptr)
      end = static_cast<std::size_t>(std::ranges::find_if(text, is_space) - text.begin());
    parts.emplace_back(text.substr(0, end));
    if (end == text.size()) return parts;
    text.remove_prefix(end + (separator != nullptr ? separator->size() : 0));
  }
}

[[gnu::cold]] inline Value joined(const Values& parts, TextView separator) {
  Text text;
  for (TextView before; const Value& part : parts) {
    append(text, std::exchange(before, separator));
    append(text, printed(part));
  }
  return Value(text);
}

[[gnu::cold]] inline Value split_method(Text text, const Call& call) {
  const Values given = call({"sep", "maxsplit"});
  Text separator = given[0].is_nothing() ? Text() : string_of(given[0]);
  const bool backwards = call.name == "rsplit";
  if (backwards) {
    std::ranges::reverse(text);
    std::ranges::reverse(separator);
  }
  Values parts = split(text, given[0].is_nothing() ? nullptr : &separator, most_times(given[1]), *call.budget);
  if (!backwards) return Value(std::move(parts));
  const auto reversed = [](const Value& value) { return slice(value, Value::none(), Value::none(), Value::whole(-1)); };
  for (Value& part : parts) part = reversed(part);
  return reversed(Value(std::move(parts)));
}

[[gnu::cold]] inline Value split_lines(TextView text, const Call& call) {
  const bool keep_ends = call({"keepends"})[0].truth();
  Values lines;
  while (!text.empty()) {
    call.budget->spend(Budget::step);
    const std::size_t end = std::min(text.find_first_of(line_ends), text.size());
    const std::size_t next = std::min(end + (text.substr(end).starts_with(U"\r\n") ? 2 : 1), text.size());
    lines.emplace_back(text.substr(0, keep_ends ? next : end));
    text.remove_prefix(next);
  }
  return Value(std::move(lines));
}

/// `partition` and `rpartition`.
[[gnu::cold]] inline Value partitioned(TextView text, const Call& call) {
  const Text separator = string_of(call({"sep"})[0]);
  if (separator.empty()) fail<InputError>("the separator is empty");
  const bool backwards = call.name == "rpartition";
  std::size_t at = backwards ? text.rfind(separator) : text.find(separator);
  const std::size_t size = at == Text::npos ? 0 : separator.size();
  if (at == Text::npos) at = backwards ? 0 : text.size();
  return Value(Values{Value(text.substr(0, at)), Value(text.substr(at, size)), Value(text.substr(at + size))},
               Type::tuple);
}

/// `find`, `index`, their forms from the right, and `count`.
[[gnu::cold]] inline Value searched(TextView text, const Call& call) {
  const Values given = call({"sub", "start", "end"});
  const Text& part = string_of(given[0]);
  const auto place = [&](const Value& bound, std::size_t otherwise) {
    if (bound.is_nothing()) return otherwise;
    const std::int64_t index = integer_of(bound);
    const auto size = static_cast<std::int64_t>(text.size());
    return static_cast<std::size_t>(index < 0 ? std::max<std::int64_t>(index + size, 0) : std::min(index, size + 1));
  };
  const std::size_t start = place(given[1], 0);
  const TextView within = text.substr(0, place(given[2], text.size()));
  std::size_t found = call.name.starts_with('r') ? within.rfind(part) : within.find(part, start);
  if (call.name == "count") {
    std::size_t count = 0;
    for (; found != Text::npos; found = within.find(part, found + std::max<std::size_t>(part.size(), 1))) ++count;
    return Value::count(count);
  }
  if (found != Text::npos && found >= start) return Value::count(found);
  if (call.name.ends_with("index")) fail<InputError>("the string does not hold ", excerpt(to_utf8(part)));
  return Value::whole(-1);
}

/// `isdigit` and its kin. Digits are decimal ones, of any script.
[[gnu::cold]] inline bool is_of_kind(TextView text, const Call& call) {
  const auto count = [&](utf8proc_category_t first, utf8proc_category_t last) {
    return std::ranges::count_if(text, [&](char32_t each) { return has_category(code_of(each), first, last); });
  };
  const auto all = [&](std::ptrdiff_t found) { return found > 0 && found == std::ssize(text); };
  const auto letters = count(UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
  const auto with_a_case = count(UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
  if (call.is("isalpha")) return all(letters);
  if (call.is("isalnum")) return all(letters + count(UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO));
  if (call.is("isdigit") || call.is("isdecimal")) return all(count(UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND));
  if (call.is("isspace")) return all(std::ranges::count_if(text, is_space));
  if (!call.is("isupper") && !call.is("islower")) call.refuse("method");
  const utf8proc_category_t wanted = call.name == "isupper" ? UTF8PROC_CATEGORY_LU : UTF8PROC_CATEGORY_LL;
  return with_a_case > 0 && count(wanted, wanted) == with_a_case;
}

[[gnu::cold]] inline Value string_method(const Text& text, const Call& call) {
  const std::string_view name = call.name;
  Budget& budget = *call.budget;
  std::size_t pattern = 0;
  for (const Values* all : {&call.positional, &call.keywords.items()}) {
    for (const Value& argument : *all) pattern = std::max(pattern, argument.text().size());
  }
  if (name == "startswith" || name == "endswith") {
    const Value affix = call({"affix"})[0];
    const Values choices = affix.is(Type::tuple) ? affix.items() : Values{affix};
    return Value::of(std::ranges::any_of(choices, [&](const Value& choice) {
      budget.spend(Budget::item + choice.weight());
      return name == "endswith" ? text.ends_with(string_of(choice)) : text.starts_with(string_of(choice));
    }));
  }
  budget.spend_on_search(text.size(), pattern);
  if (is_one_of(name, {"strip", "lstrip", "rstrip"})) {
    const Value characters = call({"chars"})[0];
    const Sides one_side = name == "lstrip" ? Sides::left : Sides::right;
    return Value(strip(text, name == "strip" ? Sides::both : one_side,
                       characters.is_nothing() ? nullptr : &string_of(characters)));
  }
  if (name == "split" || name == "rsplit") return split_method(text, call);
  if (name == "replace") {
    const Values given = call({"old", "new", "count"});
    if (string_of(given[0]).empty()) fail<UnsupportedError>("replacing the empty string is not implemented");
    return joined(split(text, &given[0].text(), most_times(given[2]), budget), string_of(given[1]));
  }
  if (is_one_of(name, {"find", "rfind", "index", "rindex", "count"})) return searched(text, call);
  if (name == "partition" || name == "rpartition") return partitioned(text, call);
  if (name == "splitlines") return split_lines(text, call);
  if (name == "removeprefix" || name == "removesuffix") {
    const Text affix = string_of(call({"affix"})[0]);
    if (name == "removeprefix") return Value(TextView(text).substr(text.starts_with(affix) ? affix.size() : 0));
    return Value(TextView(text).substr(0, text.size() - (text.ends_with(affix) ? affix.size() : 0)));
  }
  if (name.starts_with("is")) return Value::of(is_of_kind(text, call));
  if (name == "join") {
    const Values parts = elements_of(call({"iterable"})[0], budget);
    for (const Value& part : parts) string_of(part);
    return joined(parts, text);
  }
  if (call.is("lower")) return Value(lowered(text));
  if (!call.is("upper") && !call.is("capitalize") && !call.is("title")) call.refuse("method");
  return Value(with_case(text, [&](std::size_t i) {
    if (i == 0 || name == "upper") return true;
    return name == "title" && !has_category(code_of(text[i - 1]), UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
  }));
}

/// `index` and `count` of a list or a tuple.
[[gnu::cold]] inline Value searched(const Values& items, const Call& call) {
  const Value wanted = call({"value"})[0];
  const auto is_wanted = [&](const Value& item) { return equal(item, wanted, *call.budget); };
  if (call.name == "count") return Value::whole(std::ranges::count_if(items, is_wanted));
  const auto found = std::ranges::find_if(items, is_wanted);
  if (found == items.end()) fail<InputError>("the list does not hold the value whose index is asked for");
  return Value::whole(found - items.begin());
}

[[gnu::cold]] inline Value call_method(const Value& owner, const Call& call) {
  if (owner.is(Type::string)) {
    if (call.name == "format") return Formatter(call.positional, call.keywords, *call.budget).with_braces(owner);
    if (call.name == "format_map") return Formatter({}, call({"mapping"})[0], *call.budget).with_braces(owner);
    return string_method(owner.text(), call);
  }
  if (owner.is_array() && (call.name == "index" || call.name == "count")) return searched(owner.items(), call);
  if ((owner.is(Type::list) || owner.is(Type::mapping)) && call.is("copy")) return owner;
  if (owner.is_nothing()) refuse_value(owner, concat("something with the method ", excerpt(call.name)));
  if (owner.is(Type::mapping)) {
    if (call.name == "get") {
      const Values given = call({"key", "default"});
      if (const Value* found = look_up(owner, given[0], *call.budget)) return *found;
      return call.positional.size() > 1 ? given[1] : Value::none();
    }
    if (call.is("items")) return Value(pairs_of(owner));
    if (call.is("keys")) return Value(elements_of(owner, *call.budget));
    if (call.is("values")) return slice(owner.as(Type::list), Value::whole(1), Value::none(), Value::whole(2));
  }
  fail<UnsupportedError>("the method ", excerpt(call.name), " of ", owner.type_name(), " is not implemented");
}

}  // namespace gatefold::detail::jinja
