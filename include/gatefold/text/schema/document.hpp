// Reads a JSON Schema and all that it refers to. A keyword is enforced, or is an annotation, or is refused by name.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>

#include "../jinja/access.hpp"
#include "../jinja/read_json.hpp"
#include "formats.hpp"
#include "schema.hpp"

namespace gatefold::detail::schema {

[[noreturn]] inline void refuse_keyword(const std::string& path, std::string_view keyword, std::string_view why) {
  fail<UnsupportedError>("the schema at ", excerpt(path), ": the keyword ", excerpt(keyword), " cannot be enforced",
                         why);
}

/// A multiple of both, of which 0 stands for none.
inline std::int64_t common_multiple(std::int64_t a, std::int64_t b, const std::string& path) {
  constexpr std::int64_t largest = 4096;  // each remainder is a state for each digit
  const std::int64_t both = a == 0 || b == 0 ? a + b : std::lcm(a, b);
  if (both > largest) refuse_keyword(path, "multipleOf", concat(" above ", largest));
  return both;
}

/// It takes a template's values, since those keep the order of `properties`.
class Document {
 public:
  /// Unless `strict`, it reads only as much as tells the types of values. Throws `InputError` or `UnsupportedError`.
  [[gnu::cold]] explicit Document(Value root, bool strict = true) : root_(std::move(root)), strict_(strict) {
    schema_of(root_, "#");
    for (std::size_t next = 0; next < schemas_.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
      schema_ = &schemas_[next].second;
      read(*schemas_[next].first);
    }
  }

  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;
  ~Document() = default;

  [[nodiscard]] const Schema& root() const { return schemas_.front().second; }

 private:
  /// It is read later, so that references may form long chains and cycles.
  [[gnu::cold]] const Schema* schema_of(const Value& source, std::string path) {
    Schema*& schema = by_source_[&source];
    if (schema == nullptr) (schema = &schemas_.emplace_back(&source, Schema()).second)->path = std::move(path);
    return schema;
  }

  const Schema* part(const Value& source, std::string_view name = {}) {
    return schema_of(source, concat(schema_->path, "/", keyword_, name.empty() ? "" : "/", name));
  }

  void expect(bool holds, const Value& found, std::string_view expected) const {
    if (holds) return;
    fail<InputError>("the schema at ", excerpt(schema_->path), ": ", keyword_, " is ", excerpt(json_of(found), 80),
                     "; expected ", expected);
  }

  [[gnu::cold]] void read(const Value& source) {
    keyword_ = "it";
    if (source.is(Type::boolean)) {
      schema_->types = source.truth() ? Types::all : 0;
      return;
    }
    expect(source.is(Type::mapping), source, "an object or a boolean");
    for (std::size_t at = 0; at < source.items().size(); at += 2) {
      keyword_ = jinja::to_utf8(source.items()[at].text());
      const Value& value = source.items()[at + 1];
      if (read_structure(value) || !strict_ || is_annotation()) continue;
      if (read_string(value, source)) {
        schema_->hinted_types |= Types::string;
      } else if (read_number(value, source)) {
        schema_->hinted_types |= Types::number;
      } else if (read_array(value, source)) {
        schema_->hinted_types |= Types::array;
      } else if (read_object(value)) {
        schema_->hinted_types |= Types::object;
      } else if (keyword_ == "not" && (value.is(Type::boolean) || (value.is(Type::mapping) && value.items().empty()))) {
        schema_->types = value.is(Type::mapping) || value.truth() ? 0 : schema_->types;
      } else {
        refuse_keyword(schema_->path, keyword_, ", or is not one of JSON Schema's");
      }
    }
  }

  /// These have no bearing on what is valid. An inner `$id` would move the references below it, which `resolve`
  /// refuses.
  [[nodiscard]] bool is_annotation() const {
    return keyword_.starts_with("x-") || jinja::is_one_of(keyword_, {"title",
                                                                     "description",
                                                                     "default",
                                                                     "examples",
                                                                     "example",
                                                                     "deprecated",
                                                                     "readOnly",
                                                                     "writeOnly",
                                                                     "nullable",
                                                                     "contentMediaType",
                                                                     "contentEncoding",
                                                                     "contentSchema",
                                                                     "markdownDescription",
                                                                     "$schema",
                                                                     "$id",
                                                                     "id",
                                                                     "$comment",
                                                                     "$anchor",
                                                                     "$defs",
                                                                     "definitions"});
  }

  [[gnu::cold]] Schemas list(const Value& value) {
    expect(value.is_array(), value, "an array");
    Schemas all;
    for (const Value& item : value.items()) all.push_back(part(item, concat(all.size())));
    return all;
  }

  [[gnu::cold]] bool read_structure(const Value& value) {
    Schema& schema = *schema_;
    if (keyword_ == "type") {
      schema.types &= types_of(value);
    } else if (keyword_ == "$ref") {
      schema.all_of.push_back(resolve(value));
    } else if (keyword_ == "allOf") {
      for (const Schema* one : list(value)) schema.all_of.push_back(one);
    } else if (keyword_ == "anyOf" || keyword_ == "oneOf") {
      expect(!value.items().empty(), value, "an array of one or more schemas");
      (keyword_ == "anyOf" ? schema.any_of : schema.one_of) = list(value);
    } else if (keyword_ == "discriminator") {
      const Value* name = value.is(Type::mapping) ? value.find("propertyName") : nullptr;
      if (name != nullptr && name->is(Type::string)) schema.tag = name->text();
    } else if (keyword_ == "enum" || keyword_ == "const") {
      expect(keyword_ == "const" || value.is_array(), value, "an array");
      set_choices(keyword_ == "const" ? constants_.emplace_back(1, value) : value.items());
    } else if (keyword_ == "properties") {
      expect(value.is(Type::mapping), value, "an object");
      schema.names_keys = true;
      schema.hinted_types |= Types::object;
      for (std::size_t at = 0; at < value.items().size(); at += 2) {
        const Text& key = schema.keys.emplace_back(value.items()[at].text());
        schema.named_properties[key] = part(value.items()[at + 1], jinja::to_utf8(key));
      }
    } else {
      return false;
    }
    return true;
  }

  [[gnu::cold]] void set_choices(const jinja::Values& choices) {
    std::set<std::string> texts;
    for (const Value& choice : choices) {
      std::string text = canonical_text(choice);
      if (schema_->choices == nullptr || schema_->choice_texts.contains(text)) texts.insert(std::move(text));
    }
    schema_->choices = &choices;
    schema_->choice_texts = std::move(texts);
  }

  [[nodiscard, gnu::cold]] unsigned types_of(const Value& value) const {
    constexpr std::pair<jinja::TextView, unsigned> names[] = {
        {U"object", Types::object}, {U"array", Types::array},     {U"string", Types::string},
        {U"number", Types::number}, {U"integer", Types::integer}, {U"boolean", Types::boolean},
        {U"null", Types::null}};
    unsigned all = 0;
    for (const Value& name : value.is_array() ? value.items() : jinja::Values{value}) {
      unsigned own = 0;
      for (const auto& [known, bits] : names) own |= name.text() == known ? bits : 0;
      expect(own != 0, value, "one or more of object array string number integer boolean null");
      all |= own;
    }
    return all;
  }

  /// Follows a JSON pointer within this document.
  [[gnu::cold]] const Schema* resolve(const Value& reference) {
    expect(reference.is(Type::string), reference, "a string");
    const std::string written = jinja::to_utf8(reference.text());
    if (written != "#" && !written.starts_with("#/"))
      refuse_keyword(schema_->path, "$ref", concat(" for ", excerpt(written), ", as it does not begin with #/"));
    if (has_inner_id(root_, false)) refuse_keyword(schema_->path, "$ref", " in a schema with a $id below its top");
    std::string pointer;
    for (std::size_t at = 1; at < written.size(); ++at) {
      unsigned byte = static_cast<unsigned char>(written[at]);
      if (byte == '%' && at + 2 < written.size() &&
          std::from_chars(&written[at + 1], &written[at + 3], byte, 16).ptr == &written[at + 3])
        at += 2;
      pointer += static_cast<char>(byte);
    }
    const Value* found = &root_;
    for (std::size_t at = 1, end = 0; at <= pointer.size(); at = end + 1) {
      end = std::min(pointer.find('/', at), pointer.size());
      const std::string word = replace_all(replace_all(pointer.substr(at, end - at), "~1", "/"), "~0", "~");
      std::size_t index = SIZE_MAX;
      std::from_chars(word.data(), word.data() + word.size(), index);
      const Value* inner = found->is_array() && index < found->items().size() ? &found->items()[index] : nullptr;
      found = found->is(Type::mapping) ? found->find(word) : inner;
      expect(found != nullptr, reference, "a place that the schema has");
    }
    return schema_of(*found, written);
  }

  [[gnu::cold]] bool has_inner_id(const Value& value, bool inner) {
    if (!inner && std::exchange(searched_for_ids_, true)) return false;
    const Value* id = inner && value.is(Type::mapping) ? value.find("$id") : nullptr;
    if (id != nullptr && id->is(Type::string)) return true;
    return std::ranges::any_of(value.items(), [this](const Value& item) { return has_inner_id(item, true); });
  }

  [[gnu::cold]] const Dfa* pattern(const Text& text, bool whole) {
    const auto [entry, is_new] = patterns_.try_emplace((whole ? U"^" : U" ") + text);
    const auto subject = [&] {
      return concat("the schema at ", excerpt(schema_->path), ": the pattern ", excerpt(jinja::to_utf8(text), 80),
                    ": ");
    };
    try {
      if (is_new) entry->second = Dfa::of_pattern(codes_of(text), whole);
      pattern_states_ += is_new ? entry->second.states.size() : 0;
      jinja::check_limit(pattern_states_, Dfa::max_states, "states in all patterns");
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>(subject(), error.what());
    } catch (const InputError& error) {
      fail<InputError>(subject(), error.what());
    }
    return &entry->second;
  }

  /// Reads "minItems" or "maxItems", say, for the `noun` "Items".
  [[gnu::cold]] bool read_count(const Value& value, std::string_view noun, Count& count) const {
    if (keyword_ != concat("min", noun) && keyword_ != concat("max", noun)) return false;
    expect(type_of(value) == Types::integer && value.number() >= 0, value, "a whole number that is not negative");
    const auto number = static_cast<std::size_t>(std::min(value.number(), 2e9));
    count = count & (keyword_.starts_with("min") ? Count{.least = number} : Count{.most = number});
    return true;
  }

  [[gnu::cold]] bool read_string(const Value& value, const Value& source) {
    if (keyword_ != "pattern" && keyword_ != "format") return read_count(value, "Length", schema_->length);
    expect(value.is(Type::string), value, "a string");
    if (keyword_ == "pattern") {
      schema_->patterns.push_back(pattern(value.text(), false));
      return true;
    }
    const std::string name = jinja::to_utf8(value.text());
    const std::optional<std::string> known = format_pattern(name);
    // Writers such as zod put a pattern beside each format of their own.
    if (!known && source.find("pattern") == nullptr)
      refuse_keyword(schema_->path, "format", concat(" for ", excerpt(name)));
    if (known && !known->empty()) {
      const Dfa* texts = pattern(jinja::from_utf8(*known), true);
      // zod has also given these formats to times without seconds or an offset. Its pattern then says what is meant.
      const Value* own = name.ends_with("time") ? source.find("pattern") : nullptr;
      if (own == nullptr || !own->is(Type::string) || !(*texts & *pattern(own->text(), false)).is_empty())
        schema_->patterns.push_back(texts);
    }
    if (name == "int32") {
      schema_->number.bound(-0x1p31, nullptr, 1, false);
      schema_->number.bound(0x1p31, nullptr, -1, true);
    }
    return true;
  }

  [[gnu::cold]] bool read_number(const Value& value, const Value& source) {
    if (!jinja::is_one_of(keyword_, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}))
      return false;
    const bool exclusive = keyword_.starts_with("exclusive");
    if (exclusive && value.is(Type::boolean)) return true;  // draft 4 says so of the bound beside it
    expect((type_of(value) & Types::number) != 0, value, "a number");
    if (keyword_ == "multipleOf") {
      expect(value.number() > 0, value, "a number above 0");
      if (type_of(value) != Types::integer)
        refuse_keyword(schema_->path, keyword_, " for a fraction, which doubles do not hold exactly");
      schema_->number.multiple_of =
          common_multiple(0, static_cast<std::int64_t>(std::min(value.number(), 2e9)), schema_->path);
      return true;
    }
    const bool lower = keyword_.ends_with("inimum");
    const Value* flag = source.find(lower ? "exclusiveMinimum" : "exclusiveMaximum");
    const std::int64_t whole = value.integer();
    schema_->number.bound(value.number(), value.is(Type::integer) ? &whole : nullptr, lower ? 1 : -1,
                          exclusive || (flag != nullptr && flag->is(Type::boolean) && flag->truth()));
    return true;
  }

  [[gnu::cold]] bool read_array(const Value& value, const Value& source) {
    if (keyword_ == "prefixItems" || (keyword_ == "items" && value.is_array())) {  // the second is of older drafts
      schema_->prefix_items = list(value);
    } else if (keyword_ == "items" || keyword_ == "additionalItems") {
      const Value* items = source.find("items");
      if (keyword_ == "items" || (items != nullptr && items->is_array())) schema_->other_items = part(value);
    } else if (keyword_ == "uniqueItems") {
      expect(value.is(Type::boolean), value, "true or false");
      schema_->unique_items = value.truth();
    } else {
      return read_count(value, "Items", schema_->items);
    }
    return true;
  }

  [[gnu::cold]] bool read_object(const Value& value) {
    if (keyword_ == "required") {
      expect(value.is_array(), value, "an array");
      for (const Value& key : value.items()) {
        expect(key.is(Type::string), value, "an array of strings");
        schema_->required.push_back(key.text());
      }
    } else if (keyword_ == "additionalProperties") {
      schema_->other_properties = part(value);
    } else if (keyword_ == "propertyNames") {
      schema_->property_names = {part(value)};
    } else if (keyword_ == "patternProperties") {
      expect(value.is(Type::mapping), value, "an object");
      for (std::size_t at = 0; at < value.items().size(); at += 2) {
        const Text& text = value.items()[at].text();
        schema_->pattern_properties.emplace_back(pattern(text, false),
                                                 part(value.items()[at + 1], jinja::to_utf8(text)));
      }
    } else {
      return read_count(value, "Properties", schema_->properties);
    }
    return true;
  }

  Value root_;
  bool strict_;
  std::deque<std::pair<const Value*, Schema>> schemas_;
  std::map<const Value*, Schema*> by_source_;
  std::deque<jinja::Values> constants_;
  std::map<Text, Dfa> patterns_;
  std::size_t pattern_states_ = 0;
  bool searched_for_ids_ = false;
  Schema* schema_ = nullptr;  // that is being read
  std::string keyword_;       // likewise
};

}  // namespace gatefold::detail::schema
