// A grammar over bytes, as a nondeterministic automaton with a stack. A part such as "any string" is built once and
// used anywhere, within itself too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/error.hpp"

namespace gatefold::detail::schema {

using NodeId = std::uint32_t;
inline constexpr NodeId dead = 0;  // takes no byte, and never ends
inline constexpr NodeId done = 1;  // ends a part, and goes on after the place that used it

/// Two nodes are twins if they allow the same texts of fewer characters than this.
inline constexpr std::size_t twin_length = 16;

struct Edge {
  std::uint8_t first;
  std::uint8_t last;
  NodeId target;
};

/// Goes through a part, and then to `next`. The part `done` is the empty text.
struct Move {
  NodeId part;
  NodeId next;
};

struct Node {
  std::vector<Edge> edges{};
  std::vector<Move> moves{};
  NodeId twin = dead;  ///< the first of its twins, which shares its masks; see `twin_length`
};

/// The functions that return a node give the first of a new part.
class Automaton {
 public:
  static constexpr std::size_t max_nodes = 1'000'000;
  static constexpr std::size_t max_links = 8'000'000;

  const Node& operator[](NodeId id) const { return nodes_[id]; }

  [[gnu::noinline]] NodeId add() {
    if (nodes_.size() == max_nodes) fail<InputError>("the schema needs more than the limit of ", max_nodes, " states");
    nodes_.push_back({.twin = static_cast<NodeId>(nodes_.size())});
    return nodes_.back().twin;
  }

  /// These three return `from`.
  [[gnu::noinline]] NodeId link(NodeId from, unsigned first, unsigned last, NodeId target) {
    count_link();
    nodes_[from].edges.push_back({static_cast<std::uint8_t>(first), static_cast<std::uint8_t>(last), target});
    return from;
  }

  [[gnu::noinline]] NodeId link_each(NodeId from, std::string_view bytes, NodeId target) {
    for (const char byte : bytes) link(from, static_cast<std::uint8_t>(byte), static_cast<std::uint8_t>(byte), target);
    return from;
  }

  [[gnu::noinline]] NodeId move(NodeId from, NodeId part, NodeId next) {
    count_link();
    nodes_[from].moves.push_back({part, next});
    return from;
  }

  void set_twin(NodeId id, NodeId twin) { nodes_[id].twin = twin; }

  [[gnu::noinline]] NodeId word(std::string_view bytes, NodeId next = done) {
    for (std::size_t at = bytes.size(); at-- > 0;) next = link_each(add(), bytes.substr(at, 1), next);
    return next;
  }

  NodeId then(NodeId part, NodeId next) { return move(add(), part, next); }

  [[gnu::noinline]] NodeId any_of(std::initializer_list<NodeId> ways) {
    const NodeId start = add();
    for (const NodeId way : ways) move(start, done, way);
    return start;
  }

  [[nodiscard]] bool can_end(NodeId start) const { return nodes_that_end()[start]; }

  /// Removes every way that cannot reach its end, so that no answer gets stuck. Returns whether `start` can.
  [[gnu::cold]] bool prune(NodeId start) {
    const std::vector<bool> ends = nodes_that_end();
    for (Node& node : nodes_) {
      std::erase_if(node.edges, [&](const Edge& edge) { return !ends[edge.target]; });
      std::erase_if(node.moves, [&](const Move& move) { return !ends[move.part] || !ends[move.next]; });
    }
    return ends[start];
  }

 private:
  void count_link() {
    if (++links_ > max_links) fail<InputError>("the schema needs more than the limit of ", max_links, " transitions");
  }

  [[nodiscard, gnu::cold]] std::vector<bool> nodes_that_end() const {
    std::vector<std::vector<Move>> waiting(nodes_.size());  // if a node and `part` end, so does `next`
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      for (const Edge& edge : nodes_[id].edges) waiting[edge.target].push_back({done, id});
      for (const auto& [part, next] : nodes_[id].moves) {
        if (part != done) waiting[part].push_back({next, id});
        waiting[next].push_back({part, id});
      }
    }
    std::vector<bool> ends(nodes_.size());
    ends[done] = true;
    for (std::vector<NodeId> found{done}; !found.empty();) {
      const NodeId node = found.back();
      found.pop_back();
      for (const auto& [other, id] : waiting[node]) {
        if (ends[id] || !ends[other]) continue;
        ends[id] = true;
        found.push_back(id);
      }
    }
    return ends;
  }

  std::vector<Node> nodes_{Node(), Node{.twin = done}};
  std::size_t links_ = 0;
};

}  // namespace gatefold::detail::schema
