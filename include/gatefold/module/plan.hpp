// How a layer says, before the first pass, what it will need.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "../core/memory.hpp"
#include "../core/token.hpp"
#include "../tensor/tensor.hpp"
#include "pass.hpp"
#include "plan_state.hpp"
#include "sizes.hpp"

namespace gatefold {

class Plan;

namespace detail {

inline PlanState& state_of(const Plan& plan);

template <class L>
std::size_t plan_separately(const L& part, PlanState& plan);

}  // namespace detail

/// Collects what a model needs before its first pass. In `void plan(Plan&) const` a layer declares the scratch that its
/// own `forward` takes; the parts that `visit` shows declare theirs.
///
/// A layer without `plan` has room to `apply` each of its parts once, and to `split` each result.
class Plan {
 public:
  /// @private
  explicit Plan(detail::PlanState& state) : state_(&state) {}

  /// The most rows that one pass will have.
  [[nodiscard]] std::size_t rows() const { return state_->rows; }

  /// The most tasks of `Pass::parallel_for` that run at once.
  [[nodiscard]] std::size_t threads() const { return state_->workers; }

  /// The experts for each row: the session's number if it has one, and otherwise the router's `own`.
  [[nodiscard]] std::size_t top_k(std::size_t own) const { return state_->top_k.value_or(own); }

  /// Whether a sequence may come with a `Lora`, which keeps the steps of a feed-forward network apart.
  [[nodiscard]] bool has_loras() const { return state_->has_loras; }

  /// Declares one `Pass::take<T>(count)`.
  template <class T>
  void take(std::size_t count) {
    state_->scratch.own += detail::arena_bytes<T>(count);
  }

  /// Declares one `Pass::take_rows` or `Pass::split`, of as many rows as the pass has.
  void take_rows(std::size_t width) { take<float>(rows() * width); }

  /// The same for a static width.
  template <std::size_t Width>
    requires(Width != dynamic)
  void take_rows() {
    take_rows(Width);
  }

  /// Declares one `Pass::apply` of that part.
  template <class L>
  void take_output(const L& part) {
    take_rows(sizes_of(part).output_width);
  }

  /// Declares one `Pass::subset` or `Pass::wanted_subset`.
  void take_subset() {
    take<std::uint64_t>(rows());
    take<Token>(rows());
    take<Token>(rows());
    take<const void*>(has_loras() ? rows() : 0);
  }

  /// Declares one `forward_wanted` or `forward_in_stack` of that part.
  template <class L>
  void take_wanted(const L& part) {
    take_rows(sizes_of(part).input_width);
    take_output(part);
    take_subset();
  }

  /// Plans a part that the layer runs, but that its `visit` does not show.
  template <class L>
  void take_part(const L& part) {
    take<std::byte>(detail::plan_separately(part, *state_));
  }

  /// Declares the scratch for running any `at_once` parts of a list at the same time, as in `Pass::parallel_for`.
  template <class List>
  void take_largest_part(const List& parts, std::size_t at_once) {
    take<std::byte>(at_once * detail::plan_separately(parts, *state_));
  }

  /// Makes a session refuse sequences of more positions.
  void limit_positions(std::size_t length) { state_->limits.positions = std::min(state_->limits.positions, length); }

  /// Makes a session accept token types below `count`.
  void accept_token_types(std::size_t count) { state_->limits.token_types = count; }

  /// Makes `Session::set_source` call `layer.read_source(rows, pass)` for each chunk of the source, whose rows have
  /// that width.
  template <class L>
  void read_source(const L& layer, std::size_t width) {
    state_->source_readers.push_back({&layer, width, [](const void* erased, RowSpan<const float> rows, Pass pass) {
                                        const detail::PartScope scope(*static_cast<const L*>(erased), pass.observer());
                                        static_cast<const L*>(erased)->read_source({rows.data, {rows.rows, rows.width}},
                                                                                   pass);
                                      }});
  }

 private:
  friend detail::PlanState& detail::state_of(const Plan& plan);

  detail::PlanState* state_;
};

inline detail::PlanState& detail::state_of(const Plan& plan) { return *plan.state_; }

}  // namespace gatefold
