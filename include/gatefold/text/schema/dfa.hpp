// A set of texts, as a deterministic automaton over characters. Patterns, formats, lengths and bounds all become one,
// so that they can be combined.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/function_ref.hpp"
#include "../../io/regex_matcher.hpp"

namespace gatefold::detail::schema {

using regex::CharSet;
using regex::last_code;
using regex::unbounded;

/// It begins in state 0. Some states may lead to no end.
struct Dfa {
  static constexpr std::size_t max_states = 250'000;

  /// Those of one state rise, and do not overlap.
  struct Step {
    char32_t first;
    char32_t last;
    std::uint64_t target;
  };

  struct State {
    std::vector<Step> steps{};
    bool accepts = false;
  };

  std::vector<State> states;

  /// Builds it from a rule that knows each state by a number of its own.
  [[gnu::cold]] static Dfa explore(std::uint64_t start, FunctionRef<State(std::uint64_t)> state_of) {
    Dfa dfa;
    std::map<std::uint64_t, std::uint64_t> indices{{start, 0}};
    for (std::vector<std::uint64_t> found{start}; dfa.states.size() < found.size();) {
      if (found.size() > max_states) fail<InputError>("it needs more than the limit of ", max_states, " states");
      for (Step& step : dfa.states.emplace_back(state_of(found[dfa.states.size()])).steps) {
        const auto [entry, is_new] = indices.try_emplace(step.target, found.size());
        if (is_new) found.push_back(step.target);
        step.target = entry->second;
      }
    }
    return dfa;
  }

  /// The arguments are those of `regex::Matcher`.
  [[gnu::cold]] static Dfa of_pattern(std::u32string_view pattern, bool whole) {
    regex::Matcher matcher(pattern, whole);
    return explore(matcher.start(), [&](std::uint64_t number) {
      const auto own = static_cast<regex::Matcher::State>(number);
      State state{.accepts = matcher.accepts(own)};
      std::set<char32_t> borders{0, last_code + 1};
      matcher.add_borders(own, borders);
      for (char32_t first = 0; const char32_t end : borders) {
        const std::uint64_t target = end != 0 ? matcher.after(own, first) : regex::Matcher::failed;
        if (!state.steps.empty() && state.steps.back().target == target && state.steps.back().last + 1 == first) {
          state.steps.back().last = end - 1;
        } else if (target != regex::Matcher::failed) {
          state.steps.push_back({first, end - 1, target});
        }
        first = end;
      }
      return state;
    });
  }

  /// Texts of so many characters, none of which is a surrogate.
  [[gnu::cold]] static Dfa of_length(std::size_t least, std::size_t most) {
    return explore(0, [&](std::uint64_t length) {
      const std::uint64_t next = most == unbounded ? std::min<std::uint64_t>(length + 1, least) : length + 1;
      State state{.accepts = length >= least};
      if (length < most) state.steps = {{0, 0xD7FF, next}, {0xE000, last_code, next}};
      return state;
    });
  }

  /// The texts that are in both.
  [[nodiscard, gnu::cold]] Dfa operator&(const Dfa& other) const {
    return explore(0, [&](std::uint64_t pair) {
      const State& a = states[static_cast<std::size_t>(pair >> 32U)];
      const State& b = other.states[static_cast<std::uint32_t>(pair)];
      State both{.accepts = a.accepts && b.accepts};
      for (std::size_t i = 0, j = 0; i < a.steps.size() && j < b.steps.size();) {
        const Step& x = a.steps[i];
        const Step& y = b.steps[j];
        const Step shared{std::max(x.first, y.first), std::min(x.last, y.last), x.target << 32U | y.target};
        if (shared.first <= shared.last) both.steps.push_back(shared);
        ++(x.last < y.last ? i : j);
      }
      return both;
    });
  }

  [[nodiscard]] bool is_empty() const { return std::ranges::none_of(states, &State::accepts); }

  [[nodiscard, gnu::cold]] bool matches(std::u32string_view text) const {
    const State* state = states.data();
    for (const char32_t code : text) {
      const auto step = std::ranges::lower_bound(state->steps, code, {}, &Step::last);
      if (step == state->steps.end() || step->first > code) return false;
      state = &states[static_cast<std::size_t>(step->target)];
    }
    return state->accepts;
  }

  /// Removes the steps after which no text can end.
  [[gnu::cold]] void trim() {
    std::vector<std::vector<std::size_t>> sources(states.size());
    std::vector<std::size_t> found;
    std::vector<bool> ends(states.size());
    for (std::size_t index = 0; index < states.size(); ++index) {
      for (const Step& step : states[index].steps) sources[static_cast<std::size_t>(step.target)].push_back(index);
      if (states[index].accepts) found.push_back(index);
    }
    while (!found.empty()) {
      const std::size_t index = found.back();
      found.pop_back();
      if (!ends[index]) found.insert(found.end(), sources[index].begin(), sources[index].end());
      ends[index] = true;
    }
    for (State& state : states)
      std::erase_if(state.steps, [&](const Step& step) { return !ends[static_cast<std::size_t>(step.target)]; });
  }
};

}  // namespace gatefold::detail::schema
