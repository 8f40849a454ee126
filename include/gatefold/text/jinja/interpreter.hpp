// Runs a parsed template.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "filters.hpp"
#include "format.hpp"
#include "functions.hpp"
#include "syntax.hpp"

namespace gatefold::detail::jinja {

/// The variables of the template, of one turn of a loop, or of one call of a macro.
struct Scope {
  struct Variable {
    std::string_view name;
    Value value;
    const Node* macro = nullptr;
  };

  Scope* outer = nullptr;
  std::vector<Variable> variables{};

  Variable* find(std::string_view name, Budget& budget) {
    budget.spend_on_search(variables.size(), name.size());
    for (Variable& variable : variables) {
      if (variable.name == name) return &variable;
    }
    return nullptr;
  }

  /// This one or the nearest around it that has the variable, or null.
  Scope* owner_of(std::string_view name, Budget& budget) {
    Scope* scope = this;
    while (scope != nullptr && scope->find(name, budget) == nullptr) scope = scope->outer;
    return scope;
  }

  [[gnu::noinline]] void set(Variable variable, Budget& budget) {
    Variable* old = find(variable.name, budget);
    (old != nullptr ? *old : variables.emplace_back()) = std::move(variable);
  }
};

/// One rendering. Throws `InputError` or `UnsupportedError`.
class Interpreter {
 public:
  /// `variables` is a mapping. `line` follows the work, so that the caller can say where it failed.
  Interpreter(Value variables, std::chrono::local_seconds now, std::size_t& line)
      : given_(std::move(variables)), now_(now), line_(&line) {}

  [[gnu::cold]] Text output_of(const Node& block, Scope* outer = nullptr) {
    Scope scope{outer};
    Text out;
    run(block, scope, out);
    return out;
  }

 private:
  enum class Flow : std::uint8_t { on, leave, next_item };

  Level enter(const Node& node) {
    *line_ = node.line;
    budget_.spend(Budget::step + node.name.size());
    return {depth_, max_depth};
  }

  [[gnu::cold]] Flow run(const Node& block, Scope& scope, Text& out) {
    for (const Node* statement : block.parts) {
      if (const Flow flow = run_statement(*statement, scope, out); flow != Flow::on) return flow;
    }
    return Flow::on;
  }

  [[gnu::cold]] Flow run_statement(const Node& node, Scope& scope, Text& out) {
    const Level level = enter(node);
    switch (node.form) {
      case Form::output: {
        const Text text = printed(evaluate(node[0], scope));
        budget_.spend(text.size());
        append(out, text);
        return Flow::on;
      }
      case Form::branch:
        for (std::size_t i = 0; i < node.parts.size(); i += 2) {
          if (evaluate(node[i], scope).truth()) return run(node[i + 1], scope, out);
        }
        return Flow::on;
      case Form::loop:
        return run_loop(node, scope, out);
      case Form::assign:
        assign(node[0], evaluate(node[1], scope), scope);
        return Flow::on;
      case Form::macro:
        scope.set({node.name, Value().as(Type::function), &node}, budget_);
        return Flow::on;
      default:
        return node.form == Form::leave ? Flow::leave : Flow::next_item;
    }
  }

  [[gnu::cold]] Flow run_loop(const Node& node, Scope& scope, Text& out) {
    Values items;
    for (const Value& item : elements_of(evaluate(node[1], scope), budget_)) {
      Scope turn{&scope};
      if (node.parts[2] != nullptr) assign(node[0], item, turn);
      if (node.parts[2] == nullptr || evaluate(node[2], turn).truth()) items.push_back(item);
    }
    const Value loop(std::move(items));
    bool completed = false;  // Jinja runs `else` unless a turn has reached its end
    for (std::int64_t index = 0; const Value& item : loop.items()) {
      budget_.spend(Budget::step);
      Scope turn{&scope};
      turn.set({"loop", loop.as(Type::loop, index++)}, budget_);
      assign(node[0], item, turn);
      const Flow flow = run(node[3], turn, out);
      if (flow == Flow::leave) break;
      completed = completed || flow == Flow::on;
    }
    Scope otherwise{&scope};
    return completed ? Flow::on : run(node[4], otherwise, out);
  }

  [[gnu::cold]] void assign(const Node& target, const Value& value, Scope& scope) {
    if (target.form == Form::variable) return scope.set({target.name, value}, budget_);
    if (target.form == Form::attribute) {
      Value space = evaluate(target[0], scope);
      if (!space.is(Type::space)) refuse_value(space, "a namespace to assign to");
      budget_.spend_on_search(space.items().size(), target.name.size());
      return space.set(target.value, value);
    }
    const Values items = elements_of(value, budget_);
    if (items.size() != target.parts.size())
      fail<InputError>("expected ", target.parts.size(), " values to unpack, found ", items.size());
    for (std::size_t i = 0; i < items.size(); ++i) assign(target[i], items[i], scope);
  }

  [[gnu::cold]] Value evaluate(const Node& node, Scope& scope) {
    const Level level = enter(node);
    switch (node.form) {
      case Form::literal:
        return node.value;
      case Form::variable:
        return variable(node, scope);
      case Form::call:
      case Form::method:
      case Form::filter:
      case Form::test:
        return call(node, scope);
      case Form::compare:
        return Value::of(holds(node, evaluate(node[0], scope), scope));
      case Form::both:
      case Form::either: {
        Value left = evaluate(node[0], scope);
        if (left.truth() == (node.form == Form::either)) return left;
        return evaluate(node[1], scope);
      }
      case Form::choice:
        return evaluate(node[evaluate(node[0], scope).truth() ? 1 : 2], scope);
      case Form::capture:
        return Value(output_of(node[0], &scope));
      default:
        Values parts;
        for (const Node* part : node.parts) parts.push_back(evaluate(*part, scope));
        return combine(node, std::move(parts));
    }
  }

  /// The value of a node that needs those of all its parts.
  [[gnu::cold, gnu::noinline]] Value combine(const Node& node, Values parts) {
    *line_ = node.line;
    switch (node.form) {
      case Form::attribute:
        return member(parts[0], node.value, true, budget_);
      case Form::index:
        return member(parts[0], parts[1], false, budget_);
      case Form::slice:
        return paid(slice(parts[0], parts[1], parts[2], parts[3]));
      case Form::negation:
        return Value::of(!parts[0].truth());
      case Form::operation:
        if (node.name == "%" && parts[0].is(Type::string)) return percent_formatted(parts[0], parts[1], budget_);
        return paid(operate(node.name, parts[0], parts[1]));
      case Form::mapping: {
        Value mapping = new_mapping();
        for (std::size_t i = 0; i < parts.size(); i += 2) {
          budget_.spend_on_search(i, parts[i].weight());
          mapping.set(parts[i], parts[i + 1]);
        }
        return mapping;
      }
      default:
        return Value(std::move(parts), node.form == Form::tuple ? Type::tuple : Type::list);
    }
  }

  Value paid(Value value) {
    budget_.spend(value.weight());
    return value;
  }

  [[gnu::cold, gnu::noinline]] Value variable(const Node& node, Scope& scope) {
    if (Scope* owner = scope.owner_of(node.name, budget_)) return owner->find(node.name, budget_)->value;
    const Value name(from_utf8(node.name));
    if (const Value* given = look_up(given_, name, budget_)) return *given;
    return name.as(is_function(node.name) ? Type::function : Type::undefined);
  }

  [[gnu::cold, gnu::noinline]] bool holds(const Node& node, const Value& left, Scope& scope) {
    const Level level = enter(node);
    const Value right = evaluate(node[1], scope);
    return compare(node.name, left, right, budget_) && (node.parts.size() == 2 || holds(node[2], right, scope));
  }

  [[gnu::cold, gnu::noinline]] Value call(const Node& node, Scope& scope) {
    const bool alone = node.form == Form::call;
    const Value subject = alone ? Value() : evaluate(node[0], scope);
    Call call{node.name, &budget_};
    for (std::size_t i = alone ? 0 : 1; i < node.parts.size(); ++i) {
      if (node[i].form == Form::keyword) {
        budget_.spend_on_search(i, node[i].name.size());
        call.keywords.set(node[i].name, evaluate(node[i][0], scope));
      } else {
        call.positional.push_back(evaluate(node[i], scope));
      }
    }
    *line_ = node.line;
    if (node.form == Form::test) return Value::of(apply_test(subject, call));
    if (!alone) return paid(node.form == Form::filter ? apply_filter(subject, call) : call_method(subject, call));
    Scope* owner = scope.owner_of(node.name, budget_);
    if (owner == nullptr) return paid(call_function(call, now_));
    const Node* macro = owner->find(node.name, budget_)->macro;
    if (macro == nullptr) fail<UnsupportedError>("calling the variable ", excerpt(node.name), " is not implemented");
    return call_macro(*macro, call, *owner);
  }

  /// A macro sees the variables around its definition, not those of its caller.
  [[gnu::cold, gnu::noinline]] Value call_macro(const Node& macro, const Call& call, Scope& around) {
    std::vector<std::string_view> names;
    for (std::size_t i = 0; i + 1 < macro.parts.size(); ++i) names.emplace_back(macro[i].name);
    const Values values = call.bind(names);
    Scope scope{&around};
    for (std::size_t i = 0; i < names.size(); ++i) {
      const bool given = i < call.positional.size() || call.keywords.find(names[i]) != nullptr;
      scope.set({names[i], given || macro[i].parts.empty() ? values[i] : evaluate(macro[i][0], scope)}, budget_);
    }
    return Value(output_of(*macro.parts.back(), &scope));
  }

  Value given_;
  std::chrono::local_seconds now_;
  std::size_t* line_;
  std::size_t depth_ = 0;
  Budget budget_;
};

}  // namespace gatefold::detail::jinja
