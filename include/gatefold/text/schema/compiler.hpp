// Compiles a JSON Schema into a grammar that allows only values that are valid under it.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "alternatives.hpp"
#include "json_grammar.hpp"

namespace gatefold::detail::schema {

/// How a tool's arguments are written, if not as a JSON object: `before` key `between` value `after`.
struct ArgumentForm {
  std::string_view before;
  std::string_view between;
  std::string_view after;
  std::string_view separator;
  bool raw_strings;  ///< whether a value that is a string has no quotes
};

/// Its functions give the first node of a part, and throw `InputError` or `UnsupportedError`.
class Compiler {
 public:
  /// A longer limit counts as this one, since each character or item is a state.
  static constexpr std::size_t max_count = 50'000;
  static constexpr std::size_t max_pattern_length = 2'500;

  explicit Compiler(JsonGrammar& grammar) : grammar_(grammar) {}

  NodeId compile(const Schema& root) { return completed(value({&root})); }

  /// The same for its objects alone.
  [[gnu::cold]] NodeId compile_object(const Schema& root) {
    const NodeId start = grammar_.add();
    for (Alternative& one : alternatives_.of({&root})) {
      one.types &= Types::object;
      add_alternative(start, one, {&root}, {});
    }
    return completed(start);
  }

  /// The same, written as a tool's arguments.
  [[gnu::cold]] NodeId compile_arguments(const Schema& root, const ArgumentForm& form) {
    const NodeId start = grammar_.add();
    for (Alternative& one : alternatives_.of({&root})) {
      one.types &= Types::object;
      if (one.types == 0) continue;
      if (one.choices != nullptr) refuse_keyword(one.path(), "enum", " for all arguments at once");
      alternatives_.keep_apart(one);
      grammar_.move(start, done, properties(one, &form));
    }
    return completed(start);
  }

 private:
  [[gnu::cold]] NodeId completed(NodeId start) {
    while (!open_.empty()) {
      const auto [node, schemas] = std::move(open_.back());
      open_.pop_back();
      for (Alternative& one : alternatives_.of(schemas)) add_alternative(node, one, schemas, {});
    }
    return start;
  }

  /// It is filled in later, so a schema may contain itself.
  [[gnu::cold]] NodeId value(Schemas schemas) {
    std::set<const Schema*> seen;
    std::erase_if(schemas, [&](const Schema* schema) { return !seen.insert(schema).second; });
    const auto [entry, is_new] = values_.try_emplace(schemas);
    if (is_new) open_.emplace_back(entry->second = grammar_.add(), std::move(schemas));
    return entry->second;
  }

  /// With an `ending`, that follows the value, and strings are written as they are.
  [[gnu::cold]] void add_alternative(NodeId node, Alternative& one, const Schemas& schemas, std::string_view ending) {
    const NodeId next = grammar_.marks(ending);
    if (one.choices != nullptr) {
      for (const Value& choice : *one.choices) {
        if ((type_of(choice) & one.types) == 0 || !validator_.is_valid(choice, schemas)) continue;
        const bool raw = !ending.empty() && choice.is(Type::string);
        grammar_.move(node, done, raw ? grammar_.raw_constant(choice.text(), ending) : grammar_.constant(choice, next));
      }
      return;
    }
    alternatives_.keep_apart(one);
    const unsigned types = one.written_types();
    if (types == Types::all && one.hinted_types == 0 && ending.empty())
      return void(grammar_.move(node, grammar_.any_value(), next));
    if ((types & Types::null) != 0) grammar_.move(node, grammar_.constant(Value::none()), next);
    for (const bool truth : {false, true}) {
      if ((types & Types::boolean) != 0) grammar_.move(node, grammar_.constant(Value::of(truth)), next);
    }
    if ((types & Types::number) != 0) grammar_.move(node, number(one.number, (types & Types::fraction) == 0), next);
    if ((types & Types::string) != 0) grammar_.move(node, string(one, ending), done);
    if ((types & Types::array) != 0) grammar_.move(node, grammar_.enclosed("[]", items(one)), next);
    if ((types & Types::object) != 0) grammar_.move(node, grammar_.enclosed("{}", properties(one, nullptr)), next);
  }

  [[gnu::cold]] NodeId number(const NumberRule& rule, bool integers) {
    NodeId& known = scalars_[concat(integers ? "integer " : "number ", rule.least, " ", rule.most, " ",
                                    rule.least_integer, " ", rule.most_integer, " ", rule.multiple_of)];
    if (known == dead) known = grammar_.texts(numbers_of(rule, integers), false);
    return known;
  }

  static Count limited(Count count, std::size_t limit) {
    return {count.least, count.most == unbounded ? unbounded : std::min(count.most, std::max(count.least, limit))};
  }

  [[gnu::cold]] Dfa texts_of(const Alternative& one, bool raw) {
    const Count length = limited(one.length, one.patterns.empty() && !raw ? max_count : max_pattern_length);
    try {
      Dfa all = Dfa::of_length(0, unbounded);
      for (const Dfa* pattern : one.patterns) (all = all & *pattern).trim();
      all = all & Dfa::of_length(length.least, length.most);
      validator_.spend(all.states.size());
      return all;
    } catch (const InputError& error) {
      fail<InputError>("the schema at ", excerpt(one.path()), ": with its patterns and lengths together, ",
                       error.what());
    }
  }

  [[gnu::cold]] NodeId string(const Alternative& one, std::string_view ending) {
    std::string key = concat("string ", one.length.least, " ", one.length.most, " ", ending);
    for (const Dfa* pattern : one.patterns) key += concat(" ", std::bit_cast<std::uintptr_t>(pattern));
    NodeId& known = scalars_[key];
    if (known != dead) return known;
    const Dfa texts = texts_of(one, !ending.empty() || grammar_.has_raw_strings());
    return known = ending.empty() ? grammar_.string(texts) : grammar_.raw_string(texts, ending);
  }

  [[gnu::cold]] NodeId items(const Alternative& one) {
    std::size_t alike = 0;
    for (const Schema* member : one.members) alike = std::max(alike, member->prefix_items.size());
    if (one.unique_items && one.items.most > 1) return unique_items(one, alike);
    return grammar_.list([&](std::size_t index) { return value(one.item(index)); }, alike,
                         limited(one.items, max_count), grammar_.comma);
  }

  /// An automaton cannot remember earlier items, but it can allow each of some choices once, in their order.
  [[gnu::cold]] NodeId unique_items(const Alternative& one, std::size_t alike) {
    const Schemas item = one.item(0);
    std::vector<Member> all;
    std::set<std::string> seen;
    bool possible = alike == 0 && one.items.least <= 1;
    for (const Alternative& way : alternatives_.of(item)) {
      possible = possible && way.choices != nullptr;
      for (std::size_t at = 0; possible && at < way.choices->size(); ++at) {
        const Value& choice = (*way.choices)[at];
        if (validator_.is_valid(choice, item) && seen.insert(canonical_text(choice)).second)
          all.push_back({grammar_.constant(choice), false});
      }
    }
    if (!possible || all.size() > one.items.most)
      refuse_keyword(one.path(), "uniqueItems", ", unless the items are of an enum and their number is free");
    return grammar_.members(all, grammar_.comma, one.items.least == 0);
  }

  /// What follows the key of an argument.
  [[gnu::cold]] NodeId argument(const Schemas& schemas, const ArgumentForm& form) {
    if (!form.raw_strings)
      return grammar_.marks(form.between, grammar_.then(value(schemas), grammar_.marks(form.after)));
    const NodeId node = grammar_.add();
    for (Alternative& one : alternatives_.of(schemas)) add_alternative(node, one, schemas, form.after);
    return grammar_.marks(form.between, node);
  }

  /// Beyond ASCII, a pattern that fails here may match in another dialect, and its schema would then apply.
  [[gnu::cold]] static void check_matches_are_sure(const Alternative& one, const Text& key) {
    if (std::ranges::all_of(key, [](char32_t code) { return code < 128; })) return;
    for (const Schema* member : one.members) {
      for (const auto& [pattern, own] : member->pattern_properties) {
        if (!pattern->matches(codes_of(key)))
          refuse_keyword(one.path(), "patternProperties", " beside a named key that is not ASCII");
      }
    }
  }

  /// Those of an enum in `propertyNames`, if any number of them may come. Written like named keys, none comes twice.
  [[gnu::cold]] std::vector<Text> listed_keys(const Alternative& one) {
    std::set<Text> seen;
    std::vector<Text> keys;
    for (const Alternative& name : alternatives_.of(one.property_names)) {
      if (name.choices == nullptr) return {};
      for (const Value& key : *name.choices) {
        if (key.is(Type::string) && seen.insert(key.text()).second) keys.push_back(key.text());
      }
    }
    return keys.size() <= one.properties.most ? keys : std::vector<Text>();
  }

  /// The keys that the schema names, in its order. Only if it names none are there others.
  [[gnu::cold]] NodeId properties(const Alternative& one, const ArgumentForm* form) {
    const NodeId separator = form != nullptr ? grammar_.marks(form->separator) : grammar_.comma;
    std::vector<Text> keys = one.written_keys();
    if (keys.empty() && !one.names_keys) keys = listed_keys(one);
    if (keys.empty() && !one.names_keys) return free_properties(one, form, separator);
    const std::set<jinja::TextView> required(one.required.begin(), one.required.end());
    if (one.properties.least > std::max<std::size_t>(required.size(), 1))
      refuse_keyword(one.path(), "minProperties", " beyond the required keys");
    if (one.properties.most < keys.size())
      refuse_keyword(one.path(), "maxProperties", " below the number of named keys");
    std::vector<Member> all;
    for (const Text& key : keys) {
      check_matches_are_sure(one, key);
      NodeId part = dead;
      if (validator_.is_valid(Value(key), one.property_names)) {
        part = form != nullptr ? grammar_.marks(form->before,
                                                grammar_.word(jinja::to_utf8(key), argument(one.property(key), *form)))
                               : grammar_.key(key, grammar_.then(value(one.property(key)), done));
      }
      all.push_back({part, required.contains(key)});
    }
    return grammar_.members(all, separator, one.properties.least == 0);
  }

  /// A key may come twice, and then counts once.
  [[gnu::cold]] NodeId free_properties(const Alternative& one, const ArgumentForm* form, NodeId separator) {
    if (one.properties.least > 1) refuse_keyword(one.path(), "minProperties", " above 1, as a key could come twice");
    Schemas values;
    const Dfa* pattern = nullptr;
    for (const Schema* member : one.members) {
      for (const auto& [keys, own] : member->pattern_properties) {
        if (std::exchange(pattern, keys) != nullptr)
          refuse_keyword(one.path(), "patternProperties", " with several patterns");
        values.push_back(own);
      }
      if (member->pattern_properties.empty() && member->other_properties != nullptr)
        values.push_back(member->other_properties);
    }
    const NodeId keys = grammar_.add();
    for (Alternative& name : alternatives_.of(one.property_names)) {
      if (pattern != nullptr) name.patterns.push_back(pattern);
      add_keys(keys, name, one.property_names, form);
    }
    const NodeId entry =
        grammar_.then(keys, form != nullptr ? argument(values, *form) : grammar_.then(value(values), done));
    return grammar_.list([&](std::size_t) { return entry; }, 0, limited(one.properties, max_count), separator);
  }

  [[gnu::cold]] void add_keys(NodeId node, Alternative& name, const Schemas& schemas, const ArgumentForm* form) {
    name.types &= Types::string;
    if (name.types == 0) return;
    const Dfa texts = texts_of(name, true);
    if (name.choices == nullptr) {
      alternatives_.keep_apart(name);
      grammar_.move(node, done,
                    form != nullptr ? grammar_.marks(form->before, grammar_.texts(texts & grammar_.plain_keys(), false))
                                    : grammar_.key(texts));
      return;
    }
    for (const Value& key : *name.choices) {
      if (!key.is(Type::string) || !texts.matches(codes_of(key.text())) || !validator_.is_valid(key, schemas)) continue;
      grammar_.move(node, done,
                    form != nullptr ? grammar_.marks(form->before, grammar_.word(jinja::to_utf8(key.text())))
                                    : grammar_.key(key.text(), done));
    }
  }

  JsonGrammar& grammar_;
  Validator validator_;
  Alternatives alternatives_{validator_};
  std::map<Schemas, NodeId> values_;
  std::map<std::string, NodeId> scalars_;
  std::vector<std::pair<NodeId, Schemas>> open_;
};

}  // namespace gatefold::detail::schema
