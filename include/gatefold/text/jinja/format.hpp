// Fills values into a string, as Python's `str.format` and `%` do.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "../../io/file.hpp"
#include "access.hpp"
#include "format_spec.hpp"

namespace gatefold::detail::jinja {

/// One call of `str.format`, or one use of `%`.
class Formatter {
 public:
  /// `named` is a mapping, if there are any.
  Formatter(Values positional, Value named, Budget& budget)
      : positional_(std::move(positional)), named_(std::move(named)), budget_(&budget) {}

  /// For fields such as `{}`, `{0.name}` and `{size!r:>8}`.
  Value with_braces(const Value& pattern) { return Value(fill_braces(text_of(pattern), true)); }

  /// For fields such as `%s`, `%5.2f` and `%(name)s`.
  [[gnu::cold]] Value with_percent(const Value& pattern) {
    Text out;
    TextView rest = text_of(pattern);
    while (copy_until(rest, U"%", out)) {
      if (rest.starts_with(U"%%")) {
        append(out, rest.substr(0, 1));
        rest.remove_prefix(2);
      } else {
        rest.remove_prefix(1);
        append(out, percent_field(rest));
      }
    }
    if (next_ < positional_.size() && !named_.is(Type::mapping))
      fail<InputError>("the format string takes ", next_, " of its ", positional_.size(), " values");
    return Value(out);
  }

 private:
  TextView text_of(const Value& pattern) {
    if (pattern.integer() != 0) fail<UnsupportedError>("a format string that is marked as safe is not implemented");
    budget_->spend(pattern.weight());
    return pattern.text();
  }

  /// Moves the text before the first of `signs` to `out`, and says whether there is such a sign.
  bool copy_until(TextView& rest, TextView signs, Text& out) {
    budget_->spend(Budget::step);
    const std::size_t end = std::min(rest.find_first_of(signs), rest.size());
    append(out, rest.substr(0, end));
    rest.remove_prefix(end);
    return !rest.empty();
  }

  /// Removes and gives the text before `closing`, which it removes too.
  static TextView take_until(TextView& rest, char32_t closing) {
    const std::size_t end = rest.find(closing);
    if (end == Text::npos) fail<InputError>("a field of the format string has no end");
    const TextView inside = rest.substr(0, end);
    rest.remove_prefix(end + 1);
    return inside;
  }

  /// Paid for at once, since a precision may cut most of it off.
  Value paid(const Text& text) {
    budget_->spend(text.size());
    return Value(text);
  }

  /// `s` stands for Python's `str`, and `r` for `repr`.
  Value converted(const Value& value, char32_t conversion) {
    return paid(conversion == 'r' ? represented(value) : printed(value));
  }

  const Value& at(std::size_t index) const {
    if (index >= positional_.size())
      fail<InputError>("the format string needs ", index + 1, " values, but has ", positional_.size());
    return positional_[index];
  }

  const Value& named(TextView name) const {
    const Value* found = named_.is(Type::mapping) ? look_up(named_, Value(name), *budget_) : nullptr;
    if (found == nullptr) fail<InputError>("the format string has no value for ", excerpt(to_utf8(name)));
    return *found;
  }

  static bool is_index(TextView name) { return !name.empty() && name.find_first_not_of(U"0123456789") == Text::npos; }

  [[gnu::cold]] Text fill_braces(TextView rest, bool outermost) {
    Text out;
    while (copy_until(rest, U"{}", out)) {
      if (rest.starts_with(U"{{") || rest.starts_with(U"}}")) {
        append(out, rest.substr(0, 1));
        rest.remove_prefix(2);
        continue;
      }
      if (take_one_of(rest, U"{") == 0) fail<InputError>("the format string has a single }");
      std::size_t end = 0;
      for (std::size_t open = 1; end < rest.size(); ++end) {
        if (code_of(rest[end]) == '{') ++open;
        if (code_of(rest[end]) == '}' && --open == 0) break;
      }
      if (end == rest.size()) fail<InputError>("a field of the format string has no end");
      append(out, brace_field(rest.substr(0, end), outermost));
      rest.remove_prefix(end + 1);
    }
    return out;
  }

  [[gnu::cold]] Text brace_field(TextView field, bool outermost) {
    Value value = take_value(field);
    if (take_one_of(field, U"!") != 0) {
      const char32_t conversion = take_one_of(field, U"sr");
      if (conversion == 0) fail<UnsupportedError>("the conversion !", excerpt(to_utf8(field)), " is not implemented");
      value = converted(value, conversion);
    }
    if (!field.empty() && take_one_of(field, U":") == 0)
      fail<InputError>("unexpected ", excerpt(to_utf8(field)), " in a field of the format string");
    const Text spec = outermost ? fill_braces(field, false) : Text(field);
    return paid(spec.empty() ? printed(value) : formatted(value, parse_format_spec(spec))).text();
  }

  /// Removes a field's name, with its attributes and indices.
  [[gnu::cold]] Value take_value(TextView& field) {
    const auto take_word = [&] {
      const TextView word = field.substr(0, field.find_first_of(U".[!:"));
      field.remove_prefix(word.size());
      return word;
    };
    TextView name = take_word();
    numbered_ = numbered_ || is_index(name);
    Value value;
    if (name.empty()) {
      value = at(next_++);
    } else {
      value = is_index(name) ? at(take_count(name)) : named(name);
    }
    if (numbered_ && next_ > 0) fail<InputError>("the format string mixes {} with numbered fields");
    while (const char32_t sign = take_one_of(field, U".[")) {
      budget_->spend(Budget::step);
      TextView key = sign == '.' ? take_word() : take_until(field, U']');
      value = member(value, sign == '[' && is_index(key) ? Value::count(take_count(key)) : Value(key), sign == '.',
                     *budget_);
    }
    return value;
  }

  [[gnu::cold]] Text percent_field(TextView& rest) {
    Value value = take_one_of(rest, U"(") != 0 ? named(take_until(rest, U')')) : at(next_++);
    FormatSpec spec;
    while (const char32_t flag = take_one_of(rest, U"-+ 0")) {
      if (flag == '-') spec.align = U'<';
      if (flag == '0') spec.zeros = true;
      if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    }
    spec.zeros = spec.zeros && spec.align == 0;
    spec.width = take_count(rest);
    if (take_one_of(rest, U".") != 0) spec.precision = take_count(rest);
    spec.type = take_one_of(rest, U"srdioxXeEfFgG");
    if (spec.type == 0)
      fail<UnsupportedError>("the format %", excerpt(to_utf8(rest.substr(0, 1))), " is not implemented");
    if (spec.type == 's' || spec.type == 'r') {
      value = converted(value, spec.type);
      spec = {.align = spec.align != 0 ? U'<' : U'>', .width = spec.width, .precision = spec.precision};
    }
    if (spec.type == 'i') spec.type = U'd';
    if (spec.type == 'd' && value.is(Type::real)) {
      check_magnitude(value.number(), true);
      value = Value::whole(static_cast<std::int64_t>(value.number()));
    }
    return paid(formatted(value, spec)).text();
  }

  Values positional_;
  Value named_;
  Budget* budget_;
  std::size_t next_ = 0;   // for a field without a name
  bool numbered_ = false;  // whether a field had a number
};

/// `pattern % values`
[[gnu::cold]] inline Value percent_formatted(const Value& pattern, const Value& values, Budget& budget) {
  budget.spend(values.weight());
  return Formatter(values.is(Type::tuple) ? values.items() : Values{values}, values, budget).with_percent(pattern);
}

}  // namespace gatefold::detail::jinja
