// Runs a regular expression as a deterministic automaton, whose states are found as they are needed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "regex_parser.hpp"

namespace gatefold::detail::regex {

/// A state is a set of threads. A thread is a place in the expression, and the lookaheads that it has passed and that
/// are still undecided, each of which is again a state.
class Matcher {
 public:
  using State = std::uint32_t;
  static constexpr State failed = 0;   ///< no text that follows can match
  static constexpr State matched = 1;  ///< any text that follows does

  /// With `whole` the text must match from its start to its end, and otherwise any part of it. Throws as `Parser` does.
  [[gnu::cold]] Matcher(std::u32string_view pattern, bool whole) {
    const std::uint32_t end = whole ? add({.kind = Kind::not_followed_by, .other = add({{{0, last_code}}})}) : 0;
    std::uint32_t first = compile(Parser(pattern).parse(), end);
    if (!whole) {
      first = add({.kind = Kind::choice, .next = first});
      const std::uint32_t skip = add({.characters = {{0, last_code}}, .next = first});
      places_[first].other = skip;
    }
    intern({});
    intern({{0}});
    start_ = state_at(first, true);
  }

  [[nodiscard]] State start() const { return start_; }

  /// Throws `InputError` if the work passes its limit.
  [[gnu::cold]] State after(State state, char32_t code) {
    if (state <= matched) return state;
    Threads found;
    for (const Thread& thread : *states_[state]) {
      const Place& place = places_[thread[0]];
      spend(2 + place.characters.size());
      const auto has = [&](const CharRange& range) { return range.first <= code && code <= range.last; };
      if (thread[0] != 0 && !std::ranges::any_of(place.characters, has)) continue;
      Thread moved{place.next};
      bool lives = true;
      for (std::size_t at = 1; at < thread.size() && lives; ++at)
        lives = require(moved, after(thread[at] / 2, code), thread[at] % 2 != 0);
      if (lives) follow(std::move(moved), false, found);
    }
    return intern(std::move(found));
  }

  /// Whether a text that ends in this state matches.
  [[nodiscard, gnu::cold]] bool accepts(State state) const {
    for (const Thread& thread : *states_[state]) {
      bool holds = thread[0] == 0;
      for (std::size_t at = 1; at < thread.size() && holds; ++at)
        holds = accepts(thread[at] / 2) != (thread[at] % 2 != 0);
      if (holds) return true;
    }
    return false;
  }

  [[gnu::cold]] bool matches(std::u32string_view text) {
    State state = start_;
    for (const char32_t code : text) state = after(state, code);
    return accepts(state);
  }

  /// Adds each character at which `after` may give another result than for the one before.
  [[gnu::cold]] void add_borders(State state, std::set<char32_t>& borders) const {
    for (const Thread& thread : *states_[state]) {
      for (const auto& [first, last] : places_[thread[0]].characters) borders.insert({first, last + 1});
      for (std::size_t at = 1; at < thread.size(); ++at) add_borders(thread[at] / 2, borders);
    }
  }

 private:
  using Kind = Expression::Kind;
  using Thread = std::vector<std::uint32_t>;  // its place, and then twice each lookahead, plus 1 for a negative one
  using Threads = std::set<Thread>;

  static constexpr std::size_t max_steps = 8'000'000;  // about a second; zod's pattern for a host's name needs half
  static constexpr std::size_t step = 32;              // what one costs, where comparing a range costs 1

  /// Place 0 takes any text.
  struct Place {
    CharSet characters{};
    Kind kind = Kind::character;
    std::uint32_t next = 0;
    std::uint32_t other = 0;  // the second way of a choice, or the body of a lookahead
  };

  void spend(std::size_t cost = step) {
    work_ += cost;
    if (work_ > max_steps * step) fail<InputError>("it needs more than the limit of ", max_steps, " steps");
  }

  std::uint32_t add(Place place) {
    if (places_.size() > 200'000) fail<InputError>("its repeats make it longer than the limit of 200000 characters");
    spend(step * place.characters.size());
    places_.push_back(std::move(place));
    return static_cast<std::uint32_t>(places_.size() - 1);
  }

  /// Returns the place that takes the expression, and then goes on at `next`.
  [[gnu::cold]] std::uint32_t compile(const Expression& expression, std::uint32_t next) {
    spend();
    const std::vector<Expression>& parts = expression.parts;
    if (expression.kind == Kind::repeat) return compile_repeat(expression, next);
    if (expression.kind == Kind::sequence) {
      for (std::size_t at = parts.size(); at-- > 0;) next = compile(parts[at], next);
      return next;
    }
    if (expression.kind != Kind::choice)
      return add({expression.characters, expression.kind, next, parts.empty() ? 0 : compile(parts[0], 0)});
    std::uint32_t first = compile(parts[0], next);
    for (std::size_t at = 1; at < parts.size(); ++at) first = add({{}, Kind::choice, first, compile(parts[at], next)});
    return first;
  }

  [[gnu::cold]] std::uint32_t compile_repeat(const Expression& repeat, std::uint32_t next) {
    std::uint32_t first = next;
    if (repeat.most == unbounded) {
      first = add({.kind = Kind::choice, .next = next});
      const std::uint32_t again = compile(repeat.parts[0], first);
      places_[first].other = again;
    }
    for (std::size_t count = repeat.least; count < repeat.most && repeat.most != unbounded; ++count)
      first = add({{}, Kind::choice, next, compile(repeat.parts[0], first)});
    for (std::size_t count = 0; count < repeat.least; ++count) first = compile(repeat.parts[0], first);
    return first;
  }

  /// Gives the thread a lookahead, unless that is decided. Returns whether the thread lives on.
  static bool require(Thread& thread, State lookahead, bool negative) {
    if (lookahead <= matched) return (lookahead == matched) != negative;
    const std::uint32_t entry = 2 * lookahead + (negative ? 1 : 0);
    const auto place = std::lower_bound(thread.begin() + 1, thread.end(), entry);
    if (place == thread.end() || *place != entry) thread.insert(place, entry);
    return true;
  }

  /// Adds the threads that wait for a character, and that this one becomes without taking any.
  [[gnu::cold]] void follow(Thread first, bool at_start, Threads& found) {
    Threads seen;
    for (std::vector<Thread> open{std::move(first)}; !open.empty();) {
      Thread thread = std::move(open.back());
      open.pop_back();
      spend();
      const Place& place = places_[thread[0]];
      if (place.kind == Kind::character) found.insert(thread);
      if (place.kind == Kind::character || !seen.insert(thread).second) continue;
      thread[0] = place.next;
      if (place.kind == Kind::choice) {
        open.push_back(thread);
        thread[0] = place.other;
      } else if (place.kind == Kind::start
                     ? !at_start
                     : !require(thread, state_at(place.other, at_start), place.kind == Kind::not_followed_by)) {
        continue;
      }
      open.push_back(std::move(thread));
    }
  }

  State state_at(std::uint32_t place, bool at_start) {
    Threads found;
    follow({place}, at_start, found);
    return intern(std::move(found));
  }

  State intern(Threads threads) {
    if (threads.contains({0})) threads = {{0}};
    const auto [entry, is_new] = numbers_.try_emplace(std::move(threads), static_cast<State>(states_.size()));
    if (is_new) states_.push_back(&entry->first);
    return entry->second;
  }

  std::vector<Place> places_{1};
  std::map<Threads, State> numbers_;
  std::vector<const Threads*> states_;
  State start_ = failed;
  std::size_t work_ = 0;
};

}  // namespace gatefold::detail::regex
