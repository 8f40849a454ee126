// Runs an automaton as a deterministic one, whose states and table are filled in as they are needed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "automaton.hpp"

namespace gatefold::detail::schema {

/// A state is a set of items. An item is a node, and the state to go on in when that node's part has ended. Items that
/// enter the same part together share one such state, so nested alternatives do not multiply.
class Walker {
 public:
  using State = std::uint32_t;
  static constexpr State refused = 0;  ///< it has no items, and also stands for the end of the outermost part

  /// The automaton must outlive it.
  [[gnu::cold]] Walker(const Automaton& automaton, NodeId first) : automaton_(&automaton) {
    intern({});
    start_ = intern({item(first, refused)});
  }

  [[nodiscard]] State start() const { return start_; }

  /// How many states it has met.
  [[nodiscard]] std::size_t size() const { return states_.size(); }

  State after(State state, std::uint8_t byte) {
    const State known = table_[std::size_t{states_[state].row} * 256 + byte];
    return known != unknown ? known : find_after(state, byte);
  }

  /// Whether the text may end here.
  bool is_complete(State state) {
    const Items& all = closure(state);
    return !all.empty() && all.front() == item(done, refused);
  }

  /// A state that allows the same texts of fewer than `twin_length` characters.
  [[gnu::noinline]] State twin(State state) {
    Items twins = *states_[state].items;
    for (std::uint64_t& one : twins) one = item((*automaton_)[node_of(one)].twin, static_cast<State>(one));
    return intern(std::move(twins));
  }

 private:
  using Items = std::vector<std::uint64_t>;
  static constexpr State unknown = UINT32_MAX;

  struct Entry {
    const Items* items;
    Items closure{};
    std::uint32_t row = 0;  // of the table; row 0 knows nothing, for the states that have not been left yet
  };

  static std::uint64_t item(NodeId node, State next) { return std::uint64_t{node} << 32U | next; }
  static NodeId node_of(std::uint64_t item) { return static_cast<NodeId>(item >> 32U); }

  [[gnu::noinline]] State intern(Items items) {
    std::ranges::sort(items);
    items.erase(std::unique(items.begin(), items.end()), items.end());
    const auto [entry, is_new] = numbers_.try_emplace(std::move(items), static_cast<State>(states_.size()));
    if (is_new) states_.push_back({&entry->first});
    return entry->second;
  }

  /// Adds an item or, if its part has ended, those that go on after it.
  void add(std::uint64_t one, Items& items) const {
    if (node_of(one) != done || static_cast<State>(one) == refused) return items.push_back(one);
    const Items& outer = *states_[static_cast<State>(one)].items;
    items.insert(items.end(), outer.begin(), outer.end());
  }

  /// The items that wait for a byte, or that have ended the outermost part, in their order.
  [[gnu::noinline]] const Items& closure(State state) {
    if (states_[state].row != 0) return states_[state].closure;
    std::set<std::uint64_t> seen;
    for (Items open = *states_[state].items; !open.empty();) {
      std::map<NodeId, Items> calls;
      while (!open.empty()) {
        const std::uint64_t one = open.back();
        open.pop_back();
        if (!seen.insert(one).second) continue;
        if (node_of(one) == done) add(one, open);
        for (const auto& [part, next] : (*automaton_)[node_of(one)].moves)
          (part == done ? open : calls[part]).push_back(item(next, static_cast<State>(one)));
      }
      for (auto& [part, outer] : calls) open.push_back(item(part, intern(std::move(outer))));
    }
    Items waiting;
    for (const std::uint64_t one : seen) {
      if (one == item(done, refused) || !(*automaton_)[node_of(one)].edges.empty()) waiting.push_back(one);
    }
    table_.resize(table_.size() + 256, unknown);
    states_[state].row = static_cast<std::uint32_t>(table_.size() / 256 - 1);
    return states_[state].closure = std::move(waiting);
  }

  /// It also fills the table for the neighbouring bytes that no edge tells from this one.
  [[gnu::noinline]] State find_after(State state, std::uint8_t byte) {
    Items next;
    std::size_t first = 0;
    std::size_t end = 256;
    for (const std::uint64_t one : closure(state)) {
      for (const Edge& edge : (*automaton_)[node_of(one)].edges) {
        for (const std::size_t border : {std::size_t{edge.first}, std::size_t{edge.last} + 1}) {
          if (border <= byte) first = std::max(first, border);
          if (border > byte) end = std::min(end, border);
        }
        if (edge.first <= byte && byte <= edge.last) add(item(edge.target, static_cast<State>(one)), next);
      }
    }
    const State found = intern(std::move(next));
    std::fill_n(&table_[std::size_t{states_[state].row} * 256 + first], end - first, found);
    return found;
  }

  const Automaton* automaton_;
  std::map<Items, State> numbers_;
  std::vector<Entry> states_;
  std::vector<State> table_ = std::vector<State>(256, unknown);
  State start_ = refused;
};

}  // namespace gatefold::detail::schema
