// Multiplies `allOf`, `anyOf`, `oneOf` and `$ref` out into alternatives, each of which is one plain rule.
#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "document.hpp"

namespace gatefold::detail::schema {

/// A value that fits the plain keywords of all its `members`.
struct Alternative : Rule {
  Schemas members{};
  std::vector<std::pair<const Schema*, const Schema*>>
      branches{};  ///< each `oneOf`'s schema, and the branch that was taken

  [[nodiscard]] std::string path() const { return members.empty() ? "#" : members.back()->path; }

  [[nodiscard]] Schemas item(std::size_t index) const {
    Schemas all;
    for (const Schema* member : members) member->add_item(index, all);
    return all;
  }

  [[nodiscard]] Schemas property(const Text& key) const {
    Schemas all;
    for (const Schema* member : members) member->add_property(key, all);
    return all;
  }

  /// Without a `type`, keywords such as `properties` say what is meant.
  [[nodiscard]] unsigned written_types() const {
    return types == Types::all && hinted_types != 0 ? hinted_types : types;
  }

  /// An object that is written has only these keys, if there are any or if it has `properties`.
  [[nodiscard, gnu::cold]] std::vector<Text> written_keys() const {
    std::vector<Text> all;
    std::set<jinja::TextView> seen;
    for (const std::vector<Text>* list : {&keys, &required}) {
      for (const Text& key : *list) {
        if (seen.insert(key).second) all.push_back(key);
      }
    }
    return all;
  }

  [[gnu::cold]] void add(const Schema& schema) {
    members.push_back(&schema);
    types &= schema.types;
    hinted_types |= schema.hinted_types;
    const NumberRule& own = schema.number;
    number = {std::max(number.least, own.least), std::min(number.most, own.most),
              std::max(number.least_integer, own.least_integer), std::min(number.most_integer, own.most_integer),
              common_multiple(number.multiple_of, own.multiple_of, schema.path)};
    length = length & schema.length;
    items = items & schema.items;
    properties = properties & schema.properties;
    unique_items |= schema.unique_items;
    names_keys |= schema.names_keys;
    patterns.insert(patterns.end(), schema.patterns.begin(), schema.patterns.end());
    keys.insert(keys.end(), schema.keys.begin(), schema.keys.end());
    required.insert(required.end(), schema.required.begin(), schema.required.end());
    property_names.insert(property_names.end(), schema.property_names.begin(), schema.property_names.end());
    if (choices == nullptr) choices = schema.choices;
  }
};

class Alternatives {
 public:
  explicit Alternatives(Validator& validator) : validator_(&validator) {}

  /// The ways to fit all of these schemas.
  [[gnu::cold]] std::vector<Alternative> of(const Schemas& schemas) {
    std::vector<Alternative> all(1);
    for (const Schema* schema : schemas) expand(all, *schema, 0);
    return all;
  }

  /// Makes sure that nothing written for it fits a second branch of a `oneOf`. For that it may require a key that tells
  /// objects apart, such as a tag with a default. Throws `UnsupportedError` if it finds no proof.
  [[gnu::cold]] void keep_apart(Alternative& own) {
    for (const Schema* member : own.members) {  // a reader such as pydantic chooses the branch by this key alone
      if (member->tag && std::ranges::count(own.keys, *member->tag) != 0) own.required.push_back(*member->tag);
    }
    for (const auto& [parent, taken] : own.branches) {
      for (const Schema* branch : parent->one_of) {
        for (const Alternative& other : branch != taken ? of({branch}) : std::vector<Alternative>()) {
          if (!are_apart(own, other, 0) && !require_tag(own, other)) {
            refuse_keyword(parent->path, "oneOf",
                           concat(", as a value might fit both ", excerpt(taken->path), " and ", excerpt(branch->path),
                                  "; anyOf allows that"));
          }
        }
      }
    }
  }

 private:
  [[gnu::cold]] void expand(std::vector<Alternative>& all, const Schema& schema, std::size_t depth) {
    if (all.empty()) return;  // the work below is counted for each of them
    if (depth > jinja::max_nesting) {
      fail<InputError>("the schema at ", excerpt(schema.path),
                       " refers to itself without a property or an item between, ", "or through more than ",
                       jinja::max_nesting, " references");
    }
    for (Alternative& one : all) {
      validator_->spend(16 + one.members.size() + schema.keys.size());
      if (std::ranges::count(one.members, &schema) == 0) one.add(schema);
    }
    std::erase_if(all, [](const Alternative& one) { return one.types == 0; });
    for (const Schema* part : schema.all_of) expand(all, *part, depth + 1);
    for (const Schemas* branches : {&schema.any_of, &schema.one_of}) {
      const std::vector<Alternative> before = branches->empty() ? std::vector<Alternative>() : std::exchange(all, {});
      for (const Schema* branch : *branches) {
        std::vector<Alternative> some = before;
        for (Alternative& one : some) {
          validator_->spend(one.keys.size());
          if (branches == &schema.one_of) one.branches.emplace_back(&schema, branch);
        }
        expand(some, *branch, depth + 1);
        for (Alternative& one : some) all.push_back(std::move(one));
        jinja::check_limit(all.size(), 10'000, "alternatives for one value");
      }
    }
  }

  /// Whether `a` has choices, and none of them fits `b`.
  [[gnu::cold]] bool has_no_choice_for(const Alternative& a, const Alternative& b) {
    if (a.choices == nullptr) return false;
    return std::ranges::none_of(*a.choices, [&](const Value& choice) {
      return validator_->may_be_valid(choice, a.members) && validator_->may_be_valid(choice, b.members);
    });
  }

  /// Whether it is sure that nothing written for `own` is valid under `other`.
  [[gnu::cold]] bool are_apart(const Alternative& own, const Alternative& other, std::size_t depth) {
    if (own.choices != nullptr) return has_no_choice_for(own, other);
    if (has_no_choice_for(other, own)) return true;
    const auto widened = [](unsigned types) { return (types & Types::number) != 0 ? types | Types::number : types; };
    unsigned shared = widened(own.written_types()) & widened(other.types);
    if (own.number.most < other.number.least || other.number.most < own.number.least) shared &= ~Types::number;
    if ((own.length & other.length).is_empty()) shared &= ~Types::string;
    if ((own.items & other.items).is_empty()) shared &= ~Types::array;
    if ((shared & Types::array) != 0 && own.items.least != 0 && are_apart(own.item(0), other.item(0), depth))
      shared &= ~Types::array;
    if ((shared & Types::object) != 0 && are_objects_apart(own, other, depth)) shared &= ~Types::object;
    return shared == 0;
  }

  [[gnu::cold]] bool are_apart(const Schemas& own, const Schemas& other, std::size_t depth) {
    if (depth == 3) return false;
    const std::vector<Alternative> others = of(other);
    for (const Alternative& a : of(own)) {
      for (const Alternative& b : others) {
        if (!are_apart(a, b, depth + 1)) return false;
      }
    }
    return true;
  }

  [[gnu::cold]] bool are_objects_apart(const Alternative& own, const Alternative& other, std::size_t depth) {
    const std::vector<Text> keys = own.written_keys();
    for (const Text& key : other.required) {
      validator_->spend(1 + keys.size() / 8);
      if ((own.names_keys || !keys.empty()) && std::ranges::count(keys, key) == 0) return true;
    }
    for (const std::size_t start : {std::size_t{2}, depth}) {  // a tag is quick to find, and usually settles it
      for (const Text& key : own.required) {
        if (start >= depth && are_apart(own.property(key), other.property(key), start)) return true;
      }
    }
    return false;
  }

  [[gnu::cold]] bool require_tag(Alternative& own, const Alternative& other) {
    for (const Text& key : own.keys) {
      if (!are_apart(own.property(key), other.property(key), 2)) continue;
      own.required.push_back(key);
      return are_apart(own, other, 0);
    }
    return false;
  }

  Validator* validator_;
};

}  // namespace gatefold::detail::schema
