// The syntax tree of a parsed template.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "value.hpp"

namespace gatefold::detail::jinja {

/// The comments list a node's parts.
enum class Form : std::uint8_t {
  literal,    // it has a value
  variable,   // it has a name
  list,       // items
  tuple,      // items
  mapping,    // keys and values in turns
  attribute,  // owner; the value is the name
  index,      // owner, index
  slice,      // owner, start, stop, step
  keyword,    // an argument's value, or perhaps a parameter's default
  call,       // arguments
  method,     // owner, arguments
  filter,     // subject, arguments
  test,       // subject, arguments
  negation,   // operand
  operation,  // left, right
  compare,    // left, right, and perhaps a further comparison, whose left is this right
  both,       // left, right
  either,     // left, right
  choice,     // condition, then, otherwise
  capture,    // a block, whose output is the value

  block,     // statements
  output,    // expression
  branch,    // conditions and blocks in turns
  loop,      // target, items, condition, block, block for no items
  assign,    // target, expression
  macro,     // parameters, block
  leave,     // break
  next_item  // continue
};

struct Node {
  Form form;
  std::size_t line;
  std::string name;
  Value value;
  std::vector<const Node*> parts;

  const Node& operator[](std::size_t index) const { return *parts[index]; }
};

/// Owns the nodes, so that however deep the tree is, nothing recurses to destroy it.
struct Syntax {
  std::deque<Node> nodes;
  const Node* root = nullptr;

  Syntax() = default;
  Syntax(const Syntax&) = delete;
  Syntax& operator=(const Syntax&) = delete;
  ~Syntax() = default;
};

}  // namespace gatefold::detail::jinja
