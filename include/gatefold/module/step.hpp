// Running a small layer one row at a time, as fixed-size code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "../core/function_ref.hpp"
#include "../core/inline.hpp"
#include "counted.hpp"
#include "fixed_row.hpp"
#include "pass.hpp"
#include "sizes.hpp"
#include "traits.hpp"

namespace gatefold {
namespace detail {

/// A layer's `State` in the sequence that is running.
struct StateSlot {
  const void* layer;
  const StateType* type;
  void* object;
};

/// Searches for a layer's `State` in the sequence of that row. With `claim`, it must not have been used in the pass.
void* state_of_row(const Pass& pass, std::size_t row, const void* layer, const StateType* type, bool claim);

/// A row of a pass, and how far the stacks have come since the pass was where it is.
struct RowPlace {
  const Pass* pass;
  std::size_t row;
  std::size_t layer = 0;
  bool inside_layer = false;
};

/// Calls `body` with a pass that has only that row.
void with_row(const RowPlace& place, FunctionRef<void(Pass)> body);

/// The weights that a core's L2 cache holds, and its L1 cache.
inline constexpr std::size_t fixed_size_parameters = 256 << 10;
inline constexpr std::size_t tiny_parameters = 8 << 10;

// Without optimisation, fixed-size code is slower than the table's kernels.
#if defined(__OPTIMIZE__) || (defined(_MSC_VER) && defined(NDEBUG))
constexpr bool optimised = true;
#else
constexpr bool optimised = false;
#endif

}  // namespace detail

/// Whether a layer or a router has the trait `step`, and widths that a `FixedRow` can have.
template <class L>
inline constexpr bool has_step = traits_of<L>.step && declared_sizes<L>.input_width <= max_fixed_width &&
                                 declared_sizes<L>.output_width <= max_fixed_width;

namespace detail {

/// It has a step, and its weights fit a core's cache.
template <class L>
inline constexpr bool is_fixed_size = false;

template <class L>
  requires has_step<L>
inline constexpr bool is_fixed_size<L> = Counted<L>::parameters <= fixed_size_parameters;

/// With more rows, the table's kernels read each weight once for several.
template <class L>
constexpr bool steps_are_faster(std::size_t rows) {
  return rows <= 2 || Counted<L>::active_parameters <= tiny_parameters;
}

}  // namespace detail

/// Whether the library compiles a layer to fixed-size code: it `has_step`, its weights take at most 1 MiB in f32, and
/// this file is compiled with optimisation.
template <class L>
constexpr bool runs_in_steps = detail::optimised && detail::is_fixed_size<L>;

/// What a layer's `step` is given besides its row.
class Step {
 public:
  /// @private
  Step(const Pass& pass, std::size_t row, bool plain, std::span<const detail::StateSlot> known = {})
      : place_{&pass, row}, known_(known), plain_(plain) {}

  /// The layer's `State` in the sequence that the row continues. A layer may ask once in a step.
  template <class L>
  typename L::State& state(const L& layer) {
    using State = typename L::State;
    const detail::StateType* type = &detail::state_type<State>;
    if (in_expert_) detail::PassState::refuse_some_rows(type);
    const std::size_t index = asked_++;
    if (index < known_.size() && known_[index].layer == &layer && known_[index].type == type) [[likely]]
      return *static_cast<State*>(known_[index].object);
    return *static_cast<State*>(find_state(*place_.pass, place_.row, &layer, type, index, known_.size()));
  }

  /// Whether all weights are f32, and the session has no observer, adapter, `top_k` or masked expert.
  [[nodiscard]] bool is_plain() const { return plain_; }

  /// @private
  [[nodiscard]] bool has_lora_for(const detail::MatrixData& matrix) const {
    return !plain_ && row_has_lora(*place_.pass, place_.row, matrix);
  }

  /// Runs the `step` of a part of a stack whose first layer has that index there, as `forward_in_stack` does.
  template <class L>
  FixedRow<L::output_width> in_stack(const L& part, std::size_t index, const FixedRow<L::input_width>& x) {
    const detail::RowPlace outside = place_;
    place_.layer += outside.inside_layer ? 0 : index;
    place_.inside_layer |= !traits_of<L>.stack;
    const FixedRow<L::output_width> y = part.step(x, *this);
    place_ = outside;
    return y;
  }

  /// Runs the `step` of an expert. That is not given every row, so it throws `MismatchError` if it has a `State`.
  template <class L>
  FixedRow<L::output_width> as_expert(const L& expert, const FixedRow<L::input_width>& x) const {
    Step own = *this;
    own.in_expert_ = true;
    return expert.step(x, own);
  }

  /// Calls `body(in, out, pass)` with the row as an `Input`, for a case that a `step` does not cover. Nothing in there
  /// may have a `State`.
  template <std::size_t Out, std::size_t In, class Body>
  FixedRow<Out> through_pass(const FixedRow<In>& x, const Body& body) const {
    return with_pass<Out>(
        // NOLINTNEXTLINE(readability-non-const-parameter): the body writes through it
        x, [body](const float* in, float* out, Pass pass) { body(Input<In>(in, 1), Output<Out>(out, 1), pass); });
  }

  /// The same with a layer's `forward`.
  template <class L>
  FixedRow<L::output_width> forward(const L& layer, const FixedRow<L::input_width>& x) const {
    return through_pass<L::output_width>(x, [&layer](auto in, auto out, Pass pass) { layer.forward(in, out, pass); });
  }

  /// @private
  template <std::size_t Out, std::size_t In, class Body>
  FixedRow<Out> with_pass(const FixedRow<In>& x, const Body& body) const {
    // Only the copies need a place in memory.
    const auto in = FixedRow<In>::from_vectors([&](std::size_t v) { return x.vectors[v]; });
    const detail::RowPlace place = place_;
    FixedRow<Out> out;
    run_slowly(place, in.floats(), out.floats(), body);
    return FixedRow<Out>::from_vectors([&](std::size_t v) { return out.vectors[v]; });
  }

 private:
  // These take copies, so that the step itself needs no place in memory, and at most six, which go in registers.

  [[gnu::cold, gnu::noinline]] static void* find_state(const Pass& pass, std::size_t row, const void* layer,
                                                       const detail::StateType* type, std::size_t asked,
                                                       std::size_t known) {
    if (known != 0 && asked >= known) detail::PassState::refuse_second_use(type);
    return detail::state_of_row(pass, row, layer, type, known == 0 && row == 0);
  }

  /// For a row that the pass does not have it says yes, and the slow way then refuses that row.
  [[gnu::cold, gnu::noinline]] static bool row_has_lora(const Pass& pass, std::size_t row,
                                                        const detail::MatrixData& matrix) {
    const detail::PassState& state = detail::state_of(pass);
    if (!state.has_lora_for(&matrix)) return false;
    if (!state.row_loras.empty() && row >= state.row_loras.size()) return true;
    return state.term_for(row, matrix) != nullptr;
  }

  template <class Body>
  [[gnu::cold, gnu::noinline]] static void run_slowly(const detail::RowPlace& place, const float* in, float* out,
                                                      Body body) {
    detail::with_row(place, [&](Pass own) { body(in, out, own); });
  }

  detail::RowPlace place_;
  std::span<const detail::StateSlot> known_;  // in the order of `visit`, which is nearly always the order of use
  std::size_t asked_ = 0;
  bool plain_;
  bool in_expert_ = false;
};

/// Whether so many rows of this pass are faster through the `step` of `L` than through its `forward`, with the same
/// bits.
template <class L>
bool steps_pay(std::size_t rows, const Pass& pass) {
  const detail::PassState& state = detail::state_of(pass);
  return runs_in_steps<L> && state.plain && detail::steps_are_faster<L>(rows) &&
         state.work.kernels->arithmetic == detail::simd::arithmetic<detail::simd::Native>;
}

/// y = body(x, step) for each row in turn, where `body` takes a `FixedRow<Width>` and returns one. All that it calls
/// is inlined. `y` may be `x`. Throws `MismatchError` if shapes disagree.
template <std::size_t Width, class Body>
[[gnu::noinline, gnu::flatten]] void for_each_step(RowSpan<const float> x, RowSpan<float> y, const Pass& pass,
                                                   const Body& body) {
  const auto write = [&]<std::size_t Out>(const FixedRow<Out>& result, std::size_t row) {
    if (y.width != Out) fail<MismatchError>("a step gives ", Out, " values, for rows of ", y.width);
    result.copy_to(std::span<float, Out>(y[row].data(), Out));
  };
  if (x.rows != y.rows || x.width != Width)
    fail<MismatchError>("a step takes ", y.rows, " rows of ", Width, ", not ", x.rows, " of ", x.width);
  for (std::size_t row = 0; row < x.rows; ++row) {
    Step step(pass, row, detail::state_of(pass).plain);
    write(body(FixedRow<Width>(std::span<const float, Width>(x[row].data(), Width)), step), row);
  }
}

/// A whole `forward` for a layer that has a `step`: `gf::forward_by_steps(*this, x, y, pass)`.
template <class L>
void forward_by_steps(const L& layer, RowSpan<const float> x, RowSpan<float> y, const Pass& pass) {
  for_each_step<L::input_width>(
      x, y, pass, [&layer](const FixedRow<L::input_width>& row, Step& step) { return layer.step(row, step); });
}

#ifndef GATEFOLD_COMPILED_CORE

[[gnu::noinline]] GATEFOLD_INLINE void* detail::state_of_row(const Pass& pass, std::size_t row, const void* layer,
                                                             const StateType* type, bool claim) {
  const PassState& state = state_of(pass);
  const std::size_t index = claim ? state.claim_state(layer, type) : state.find_state(layer, type);
  for (const Segment& segment : state.segments) {
    if (row < segment.rows) return segment.sequence->states[index]->object();
    row -= segment.rows;
  }
  fail<MismatchError>("a layer with a State is given more rows than the pass has");
}

[[gnu::cold]] GATEFOLD_INLINE void detail::with_row(const RowPlace& place, FunctionRef<void(Pass)> body) {
  Pass own = *place.pass;
  std::uint64_t position = 0;
  Token token = 0;
  Token type = 0;
  const LoraWeights* lora = nullptr;
  keep_rows(own, {{&position, 1}, &token, &type, &lora}, [&](std::size_t) { return place.row; });
  PassState& state = state_of(own);
  state.layer += state.inside_layer ? 0 : place.layer;
  state.inside_layer |= place.inside_layer;
  body(own);
}

#endif

}  // namespace gatefold
