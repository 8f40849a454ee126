// An automaton over bytes, with a stack, so that a part such as "any string" is built once and used anywhere.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "../../core/error.hpp"

namespace gatefold::detail::schema {

using NodeId = std::uint32_t;
inline constexpr NodeId dead = 0;  // takes no byte, and never ends
inline constexpr NodeId done = 1;  // ends a part, and goes on after the place that used it

struct Edge {
  std::uint8_t first;
  std::uint8_t last;
  NodeId target;
};

/// A byte follows an edge if it can. Any other goes to `part`, if there is one, and otherwise or after that to `next`.
struct Node {
  std::vector<Edge> edges{};
  NodeId next = dead;
  NodeId part = dead;
  bool in_string = false;  ///< whether every character that needs no escape leads back here
};

class Automaton {
 public:
  static constexpr std::size_t max_nodes = 1'000'000;
  static constexpr std::size_t max_edges = 8'000'000;

  const Node& operator[](NodeId id) const { return nodes_[id]; }

  [[gnu::noinline]] NodeId add(NodeId next = dead, NodeId part = dead) {
    if (nodes_.size() == max_nodes) fail<InputError>("the schema needs more than the limit of ", max_nodes, " states");
    nodes_.push_back({.next = next, .part = part});
    return static_cast<NodeId>(nodes_.size() - 1);
  }

  /// Goes through `part`, and then to `next`.
  NodeId through(NodeId part, NodeId next) { return part == dead ? dead : add(next, part); }

  /// Returns `from`. An earlier edge wins over a later one.
  [[gnu::noinline]] NodeId link(NodeId from, unsigned first, unsigned last, NodeId target) {
    if (target == dead) return from;
    if (++edges_ > max_edges) fail<InputError>("the schema needs more than the limit of ", max_edges, " transitions");
    nodes_[from].edges.push_back({static_cast<std::uint8_t>(first), static_cast<std::uint8_t>(last), target});
    return from;
  }

  /// An edge for each of the bytes.
  [[gnu::noinline]] NodeId link(NodeId from, std::string_view bytes, NodeId target) {
    for (const char byte : bytes) link(from, static_cast<std::uint8_t>(byte), static_cast<std::uint8_t>(byte), target);
    return from;
  }

  /// Adds a word to the trie at `root`, after which it goes on at `target`.
  [[gnu::noinline]] void add_word(NodeId root, std::string_view word, NodeId target) {
    NodeId node = root;
    for (const char& byte : word) {
      NodeId child = follow(node, static_cast<std::uint8_t>(byte));
      if (child == dead) {
        child = add();
        link(node, {&byte, 1}, child);
      }
      node = child;
    }
    nodes_[node].next = target;
  }

  /// A new trie with the words of that at `root`, which stays as it is, and one more. The two share all nodes but those
  /// on that word's path. No word may begin with another.
  [[gnu::noinline]] NodeId with_word(NodeId root, std::string_view word, NodeId target) {
    const NodeId start = add();
    for (NodeId old = root, copy = start; !word.empty(); word.remove_prefix(1)) {
      const auto byte = static_cast<std::uint8_t>(word[0]);
      const NodeId child = word.size() == 1 ? target : add();
      link(copy, byte, byte, child);
      for (const Edge& edge : nodes_[old].edges) {
        if (edge.first != byte) link(copy, edge.first, edge.last, edge.target);
      }
      old = follow(old, byte);
      copy = child;
    }
    return start;
  }

  void mark_in_string(NodeId id) { nodes_[id].in_string = true; }

  NodeId follow(NodeId from, std::uint8_t byte) const {
    for (const Edge& edge : nodes_[from].edges) {
      if (edge.first <= byte && byte <= edge.last) return edge.target;
    }
    return dead;
  }

 private:
  std::vector<Node> nodes_{2};
  std::size_t edges_ = 0;
};

/// A place in an automaton, and the top of its stack.
struct State {
  NodeId node = dead;
  std::uint32_t frame = 0;
};

/// Moves states. Their stacks share their frames, so a state is two numbers and trying a byte changes nothing.
class Walker {
 public:
  explicit Walker(const Automaton& automaton) : automaton_(&automaton) {}

  /// Its node is `dead` if the byte cannot follow.
  State after(State state, std::uint8_t byte) {
    while (state.node != dead) {
      if (const NodeId target = automaton_->follow(state.node, byte); target != dead) return {target, state.frame};
      state = without_byte(state);
    }
    return state;
  }

  State after(State state, std::string_view bytes) {
    for (const char byte : bytes) state = after(state, static_cast<std::uint8_t>(byte));
    return state;
  }

  /// Whether the text may end here.
  bool is_complete(State state) {
    while (state.node != dead && (state.node != done || state.frame != 0)) state = without_byte(state);
    return state.node == done;
  }

 private:
  State without_byte(State state) {
    if (state.node == done) return frames_[state.frame];
    const Node& node = (*automaton_)[state.node];
    if (node.part == dead) return {node.next, state.frame};
    if (frames_.back().node != node.next || frames_.back().frame != state.frame)
      frames_.push_back({node.next, state.frame});
    return {node.part, static_cast<std::uint32_t>(frames_.size() - 1)};
  }

  const Automaton* automaton_;
  std::vector<State> frames_{1};  // where to go on after a part; after the outermost comes `dead`
};

}  // namespace gatefold::detail::schema
