// One JSON Schema, after it has been read, and whether a value is valid under it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "../jinja/print.hpp"
#include "numbers.hpp"

namespace gatefold::detail::schema {

using jinja::Text;
using jinja::Type;
using jinja::Value;

inline std::u32string_view codes_of(const Text& text) { return {text.data(), text.size()}; }

/// Bits for the types of JSON. A "number" is an integer or a fraction.
struct Types {
  static constexpr unsigned null = 1, boolean = 2, integer = 4, fraction = 8, string = 16, array = 32, object = 64;
  static constexpr unsigned number = integer | fraction, all = 127;
};

/// Of characters, items or properties.
struct Count {
  std::size_t least = 0;
  std::size_t most = unbounded;

  [[nodiscard]] bool has(std::size_t count) const { return least <= count && count <= most; }
  [[nodiscard]] bool is_empty() const { return least > most; }
  Count operator&(const Count& other) const { return {std::max(least, other.least), std::min(most, other.most)}; }
};

struct Schema;
using Schemas = std::vector<const Schema*>;

/// The keywords that speak of a value itself. Those of several schemas combine into one such rule.
struct Rule {
  unsigned types = Types::all;
  unsigned hinted_types = 0;  ///< those that its other keywords speak of
  NumberRule number{};
  Count length{};
  std::vector<const Dfa*> patterns{};
  Count items{};
  bool unique_items = false;
  Count properties{};
  bool names_keys = false;
  std::vector<Text> keys{};  ///< of `properties`, in their order
  std::vector<Text> required{};
  Schemas property_names{};
  const jinja::Values* choices = nullptr;  ///< of `enum` or `const`
};

struct Schema : Rule {
  std::string path;
  std::set<std::string> choice_texts{};  ///< from `canonical_text`
  Schemas all_of{};                      ///< with `$ref`
  Schemas any_of{};
  Schemas one_of{};
  std::optional<Text> tag{};  ///< the key that `discriminator` names
  Schemas prefix_items{};
  const Schema* other_items = nullptr;
  std::map<Text, const Schema*> named_properties{};
  std::vector<std::pair<const Dfa*, const Schema*>> pattern_properties{};
  const Schema* other_properties = nullptr;

  /// These two add the schemas that a part of the value must fit.
  void add_item(std::size_t index, Schemas& schemas) const {
    const Schema* own = index < prefix_items.size() ? prefix_items[index] : other_items;
    if (own != nullptr) schemas.push_back(own);
  }

  [[gnu::cold]] void add_property(const Text& key, Schemas& schemas) const {
    const std::size_t before = schemas.size();
    if (const auto named = named_properties.find(key); named != named_properties.end())
      schemas.push_back(named->second);
    for (const auto& [pattern, own] : pattern_properties) {
      if (pattern->matches(codes_of(key))) schemas.push_back(own);
    }
    if (schemas.size() == before && other_properties != nullptr) schemas.push_back(other_properties);
  }
};

[[gnu::noinline]] inline std::string json_of(const Value& value) { return jinja::to_utf8(jinja::Printer()(value)); }

[[gnu::cold]] inline unsigned type_of(const Value& value) {
  if (value.is(Type::boolean)) return Types::boolean;
  if (value.is_number()) return value.number() == std::floor(value.number()) ? Types::integer : Types::fraction;
  if (value.is(Type::string)) return Types::string;
  if (value.is(Type::none)) return Types::null;
  return value.is_array() ? Types::array : Types::object;
}

/// Equal values have the same: 1 and 1.0, and objects whose keys differ in their order.
[[gnu::cold]] inline std::string canonical_text(const Value& value) {
  if (value.is(Type::real) && type_of(value) == Types::integer && std::abs(value.number()) < 0x1p63)
    return concat(static_cast<std::int64_t>(value.number()));
  if (!value.is_array() && !value.is(Type::mapping)) return json_of(value);
  std::vector<std::string> parts;
  for (const Value& part : value.is_array() ? value.items() : jinja::pairs_of(value))
    parts.push_back(canonical_text(part));
  if (!value.is_array()) std::ranges::sort(parts);
  std::string text = value.is_array() ? "[" : "{";
  for (const std::string& part : parts) text.append(part).append(",");
  return text + "]";
}

/// It bounds its work over all calls, and throws `InputError` beyond that.
class Validator {
 public:
  [[gnu::cold]] bool is_valid(const Value& value, const Schemas& all) { return count_valid(value, all) == all.size(); }

  /// The same, but patterns and formats are left out. Ours allow fewer texts than others do, so only this proves that a
  /// value is not valid.
  [[gnu::cold]] bool may_be_valid(const Value& value, const Schemas& all) {
    lenient_ = true;
    const bool valid = is_valid(value, all);
    lenient_ = false;
    return valid;
  }

  /// Counts other work against the same limit.
  void spend(std::size_t steps) { budget_.spend(steps * jinja::Budget::step); }

 private:
  [[gnu::cold]] std::size_t count_valid(const Value& value, const Schemas& schemas) {
    const jinja::Level level(depth_, jinja::max_depth);
    std::size_t count = 0;
    for (const Schema* schema : schemas) count += fits(value, *schema) ? 1U : 0U;
    return count;
  }

  [[gnu::cold]] bool fits(const Value& value, const Schema& schema) {
    spend(1);
    const unsigned type = type_of(value);
    if ((schema.types & type) == 0) return false;
    if (schema.choices != nullptr && !schema.choice_texts.contains(canonical_text(value))) return false;
    if ((type & Types::number) != 0 && !fits_number(value, schema.number)) return false;
    if (type == Types::array && !fits_array(value.items(), schema)) return false;
    if (type == Types::object && !fits_object(value, schema)) return false;
    if (type == Types::string && !schema.length.has(value.text().size())) return false;
    for (const Dfa* pattern : schema.patterns) {
      if (type == Types::string && !lenient_ && !pattern->matches(codes_of(value.text()))) return false;
    }
    return is_valid(value, schema.all_of) && (schema.any_of.empty() || count_valid(value, schema.any_of) != 0) &&
           (schema.one_of.empty() || fits_one(value, schema.one_of));
  }

  [[gnu::cold]] bool fits_one(const Value& value, const Schemas& branches) {
    if (count_valid(value, branches) == 0) return false;
    if (lenient_) return true;
    return std::ranges::count_if(branches, [&](const Schema* branch) { return may_be_valid(value, {branch}); }) == 1;
  }

  static bool fits_number(const Value& value, const NumberRule& rule) {
    if (value.is(Type::integer) && -NumberRule::largest <= value.integer() && value.integer() <= NumberRule::largest) {
      return rule.least_integer <= value.integer() && value.integer() <= rule.most_integer &&
             (rule.multiple_of == 0 || value.integer() % rule.multiple_of == 0);
    }
    return rule.least <= value.number() && value.number() <= rule.most &&
           (rule.multiple_of == 0 || std::fmod(value.number(), static_cast<double>(rule.multiple_of)) == 0);
  }

  [[gnu::cold]] bool fits_array(const jinja::Values& items, const Schema& schema) {
    std::set<std::string> seen;
    for (std::size_t index = 0; index < items.size(); ++index) {
      Schemas own;
      schema.add_item(index, own);
      if (!is_valid(items[index], own) || (schema.unique_items && !seen.insert(canonical_text(items[index])).second))
        return false;
    }
    return schema.items.has(items.size());
  }

  [[gnu::cold]] bool fits_object(const Value& object, const Schema& schema) {
    const jinja::Values& parts = object.items();
    spend(schema.required.size() * (1 + parts.size() / 32));
    for (const Text& key : schema.required) {
      if (object.find(Value(key)) == nullptr) return false;
    }
    for (std::size_t at = 0; at < parts.size(); at += 2) {
      Schemas own;
      schema.add_property(parts[at].text(), own);
      if (!is_valid(parts[at], schema.property_names) || !is_valid(parts[at + 1], own)) return false;
    }
    return schema.properties.has(parts.size() / 2);
  }

  jinja::Budget budget_;
  std::size_t depth_ = 0;
  bool lenient_ = false;
};

}  // namespace gatefold::detail::schema
