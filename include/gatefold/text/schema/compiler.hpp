// Compiles a JSON Schema into an automaton that accepts only JSON that is valid under it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "../jinja/access.hpp"
#include "../jinja/print.hpp"
#include "../jinja/read_json.hpp"
#include "json_grammar.hpp"

namespace gatefold::detail::schema {

/// It reads a schema into a template's values, since those keep the order of `properties`.
class Compiler {
  using Type = jinja::Type;
  using Value = jinja::Value;

 public:
  explicit Compiler(JsonGrammar& grammar) : grammar_(&grammar) {}

  /// Returns the first node. Throws `InputError` or `UnsupportedError`.
  [[gnu::cold]] NodeId compile(std::string_view text) {
    const NodeId start = value(jinja::read_value(text, "the schema"), "#");
    if (start == dead) fail<InputError>("the schema allows no value");
    return grammar_->after_blank(start);  // for many tokenizers a text opens with a blank
  }

 private:
  struct Property {
    std::string key;  // as JSON, with its colon
    NodeId value;
    bool required;
  };

  [[gnu::noinline]] static std::string json_of(const Value& value) { return jinja::to_utf8(jinja::Printer()(value)); }

  [[noreturn]] static void refuse(const std::string& path, std::string_view keyword, const Value& found,
                                  std::string_view expected) {
    fail<InputError>("the schema at ", excerpt(path), ": ", keyword, " is ", excerpt(json_of(found), 80), "; expected ",
                     expected);
  }

  /// The keyword's list or mapping, which is empty if the keyword is missing.
  [[gnu::cold]] static Value container(const Value& schema, const std::string& path, std::string_view keyword,
                                       Type type) {
    const Value* found = schema.find(keyword);
    if (found == nullptr) return Value(jinja::Values(), type);
    if (!found->is(type)) refuse(path, keyword, *found, type == Type::list ? "an array" : "an object");
    return *found;
  }

  [[gnu::cold]] static void check_keywords(const Value& schema, const std::string& path) {
    for (std::size_t i = 0; i < schema.items().size(); i += 2) {
      const std::string keyword = jinja::to_utf8(schema.items()[i].text());
      if (jinja::is_one_of(keyword, {"type", "enum", "properties", "required", "additionalProperties", "items"}))
        continue;
      // These have no bearing on what is valid.
      if (jinja::is_one_of(keyword, {"title", "description", "default", "examples", "$schema", "$id", "$comment"}))
        continue;
      fail<UnsupportedError>(
          "the schema at ", excerpt(path), ": the keyword ", excerpt(keyword),
          " is not implemented; there are type, enum, properties, required, additionalProperties and items");
    }
  }

  /// The names that `type` gives, each between blanks. Without it, `properties` and `items` say what is meant.
  [[gnu::cold]] static std::string types_of(const Value& schema, const std::string& path) {
    constexpr std::string_view all = " object array string number integer boolean null ";
    const Value* type = schema.find("type");
    if (type == nullptr) {
      if (schema.find("enum") != nullptr) return std::string(all);
      if (schema.find("properties") != nullptr || schema.find("required") != nullptr) return " object ";
      return std::string(schema.find("items") != nullptr ? " array " : all);
    }
    std::string types;
    for (const Value& name : type->is_array() ? type->items() : jinja::Values{*type}) {
      const std::string word = concat(" ", jinja::to_utf8(name.text()), " ");
      if (word.find(' ', 1) + 1 != word.size() || all.find(word) == std::string_view::npos)
        refuse(path, "type", *type, concat("one or more of", all.substr(0, all.size() - 1)));
      types += word;
    }
    return types;
  }

  /// Gives `dead` if no value is valid.
  [[gnu::cold]] NodeId value(const Value& schema, const std::string& path) {
    if (schema.is(Type::boolean)) return schema.truth() ? grammar_->anything : dead;
    if (!schema.is(Type::mapping)) refuse(path, "it", schema, "an object or a boolean");
    check_keywords(schema, path);
    const std::string types = types_of(schema, path);
    const auto if_allowed = [&](std::string_view type, NodeId node) {
      return types.find(type) != std::string::npos ? node : dead;
    };
    const NodeId start = grammar_->one_of(
        {if_allowed("object", object(schema, path)),
         if_allowed("array", grammar_->array_of(inner(schema, path, "items"))), if_allowed("string", grammar_->string),
         if_allowed("number", grammar_->number), if_allowed("integer", grammar_->integer),
         if_allowed("boolean", grammar_->boolean), if_allowed("null", grammar_->null)});
    return schema.find("enum") != nullptr ? enumeration(schema, path) : start;
  }

  NodeId inner(const Value& schema, const std::string& path, std::string_view keyword) {
    const Value* found = schema.find(keyword);
    return found != nullptr ? value(*found, concat(path, "/", keyword)) : grammar_->anything;
  }

  [[gnu::cold]] NodeId enumeration(const Value& schema, const std::string& path) {
    const Value choices = container(schema, path, "enum", Type::list);
    const NodeId start = grammar_->add();
    for (const Value& choice : choices.items()) {
      if (is_valid(choice, schema, false)) grammar_->add_word(start, json_of(choice), done);
    }
    return grammar_->one_of({start});
  }

  /// For the choices of an enum, which must also fit the keywords beside it. The schema has been checked.
  [[gnu::cold]] bool is_valid(const Value& choice, const Value& schema, bool with_enum = true) {
    budget_.spend(jinja::Budget::step + schema.weight());
    if (schema.is(Type::boolean)) return schema.truth();
    if (const Value* all = schema.find("enum"); with_enum && all != nullptr && !is_among(choice, *all)) return false;
    if (schema.find("type") != nullptr && !has_type(choice, types_of(schema, ""))) return false;
    if (const Value* items = schema.find("items"); items != nullptr && choice.is_array())
      return std::ranges::all_of(choice.items(), [&](const Value& item) { return is_valid(item, *items); });
    if (!choice.is(Type::mapping)) return true;
    const Value properties = container(schema, "", "properties", Type::mapping);
    for (std::size_t i = 0; i < choice.items().size(); i += 2) {
      const Value* own = jinja::look_up(properties, choice.items()[i], budget_);
      if (own == nullptr) own = schema.find("additionalProperties");
      if (own != nullptr && !is_valid(choice.items()[i + 1], *own)) return false;
    }
    const Value required = container(schema, "", "required", Type::list);
    return std::ranges::all_of(required.items(),
                               [&](const Value& key) { return jinja::contains(choice, key, budget_); });
  }

  [[gnu::cold]] bool is_among(const Value& choice, const Value& choices) {
    const auto [entry, is_new] = texts_of_enums_.try_emplace(&choices);
    for (std::size_t i = 0; is_new && i < choices.items().size(); ++i)
      entry->second.insert(json_of(choices.items()[i]));
    const std::string text = json_of(choice);
    budget_.spend(text.size());
    return entry->second.contains(text);
  }

  static bool has_type(const Value& choice, std::string_view types) {
    const auto has = [&](std::string_view type) { return types.find(type) != std::string_view::npos; };
    if (choice.is(Type::boolean)) return has("boolean");
    if (choice.is_number()) return has("number") || (has("integer") && choice.number() == std::floor(choice.number()));
    if (choice.is(Type::string)) return has("string");
    if (choice.is(Type::none)) return has("null");
    return has(choice.is_array() ? "array" : "object");
  }

  /// The keys that the schema names, in its order. Only if it names none are there others.
  [[gnu::cold]] NodeId object(const Value& schema, const std::string& path) {
    const NodeId other = inner(schema, path, "additionalProperties");
    const Value described = container(schema, path, "properties", Type::mapping);
    const Value listed = container(schema, path, "required", Type::list);
    std::set<jinja::TextView> required;  // those that are not among the properties yet
    for (const Value& key : listed.items()) {
      if (!key.is(Type::string)) refuse(path, "required", listed, "an array of strings");
      required.insert(key.text());
    }
    std::vector<Property> properties;
    for (const Value& pair : jinja::pairs_of(described)) {
      const Value& key = pair.items()[0];
      const NodeId node = value(pair.items()[1], concat(path, "/properties/", jinja::to_utf8(key.text())));
      properties.push_back({json_of(key) + ":", node, required.erase(key.text()) != 0});
    }
    for (const Value& key : listed.items()) {
      if (required.erase(key.text()) != 0) properties.push_back({json_of(key) + ":", other, true});
    }
    return properties.empty() && schema.find("properties") == nullptr ? grammar_->object_of(other) : object(properties);
  }

  /// It is built from the end. At each place come the keys up to the next that is required.
  [[gnu::cold]] NodeId object(const std::vector<Property>& properties) {
    JsonGrammar& grammar = *grammar_;
    NodeId keys = dead;
    NodeId close = done;
    for (std::size_t i = properties.size(); i-- > 0;) {
      const Property& property = properties[i];
      if (property.value == dead && property.required) return dead;
      if (property.value == dead) continue;
      const NodeId after = grammar.link(grammar.link(grammar.add(), ",", grammar.after_blank(keys)), "}", close);
      if (property.required) close = keys = dead;
      keys = grammar.with_word(keys, property.key, grammar.after_blank(grammar.through(property.value, after)));
    }
    return grammar.link(grammar.add(), "{", grammar.link(grammar.add(keys), "}", close));
  }

  JsonGrammar* grammar_;
  jinja::Budget budget_;
  std::map<const Value*, std::set<std::string>> texts_of_enums_;
};

}  // namespace gatefold::detail::schema
