// What a layer is given besides its rows: scratch, threads, and the sequences that the rows belong to.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "../core/function_ref.hpp"
#include "../core/inline.hpp"
#include "../tensor/tensor.hpp"
#include "pass_state.hpp"
#include "row_span.hpp"
#include "sequence_rows.hpp"
#include "sizes.hpp"

namespace gatefold {

class Pass;

namespace detail {
inline PassState& state_of(Pass& pass);
inline const PassState& state_of(const Pass& pass);

/// Room for what a pass knows of each of some rows.
struct RowFacts {
  std::span<std::uint64_t> positions;
  Token* tokens;
  Token* token_types;
  const LoraWeights** loras;
};

/// `Pass::subset`, in the caller's memory.
void keep_rows(Pass& pass, const RowFacts& room, FunctionRef<std::size_t(std::size_t)> row_of);
}  // namespace detail

/// One run through a model. A layer takes it by value and hands it on to its parts. The scratch that a layer takes is
/// free again when its `forward` returns.
class Pass {
 public:
  /// @private
  explicit Pass(const detail::PassState& state) : state_(state) {}

  /// Scratch of unspecified contents. Throws `InputError` if the layer's `plan` did not declare it.
  template <class T>
  std::span<T> take(std::size_t count) {
    return {state_.work.arena.take<T>(count), count};
  }

  /// Scratch, as rows. A dynamic width must be given.
  template <std::size_t Width>
  Output<Width> take_rows(std::size_t rows, std::size_t width = Width == dynamic ? 0 : Width) {
    return {take<float>(rows * width).data(), {rows, width}};
  }

  /// Runs a part on rows or tokens, and returns its output in scratch.
  template <class L, class In>
  Output<L::output_width> apply(const L& part, const In& in) {
    std::size_t rows = in.size();
    if constexpr (requires { in.shape(); }) rows = in.shape()[0];
    auto out = take_rows<L::output_width>(rows, sizes_of(part).output_width);
    const detail::PartScope scope(part, state_.observer);
    part.forward(in, out, *this);
    return out;
  }

  /// Cuts each row into `Count` pieces of equal width, as PyTorch's `chunk` does, and returns them in scratch.
  template <std::size_t Count, class In>
  auto split(const In& in) {
    constexpr std::size_t width = In::extents.back();
    if constexpr (width != dynamic) detail::check_divides<Count, width>();
    using Piece = Output<width == dynamic ? dynamic : width / Count>;
    const RowSpan<float> first = split_rows(in, Count);
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return std::array{Piece(first[Index * first.rows].data(), {first.rows, first.width})...};
    }(std::make_index_sequence<Count>());
  }

  /// The sequences of the pass, each with its rows and its own `L::State`:
  /// `for (auto [rows, state] : pass.sequences(*this))`. A layer may ask once in a pass, and must be given all its
  /// rows.
  template <class L>
  [[nodiscard]] auto sequences(const L& layer) const {
    static_assert(detail::HasState<L>,
                  "gatefold: a layer's State is a public struct of up to six Tensors, plain values or such structs");
    using State = typename L::State;
    return detail::SequenceRange<State>(state_.segments, state_.claim_state(&layer, &detail::state_type<State>));
  }

  /// The index of the running layer, as in `ExpertId`.
  [[nodiscard]] std::size_t layer() const { return state_.layer; }

  /// The token of each row that the layer is given; none in a model of rows.
  [[nodiscard]] std::span<const Token> tokens() const { return state_.tokens; }

  /// The type of each row's token, if `ForwardOptions` gave any.
  [[nodiscard]] std::span<const Token> token_types() const { return state_.token_types; }

  /// Where a row that the layer is given stands in its own sequence. Throws `InputError` if there is no such row.
  [[nodiscard]] std::uint64_t position(std::size_t row) const;

  /// Calls `body` with the rows of each sequence, for a layer that keeps no state but must not mix them.
  void for_each_sequence(FunctionRef<void(RowRange)> body) const;

  /// Sets the rows that `ForwardOptions::attention_mask` marks as padding to zeros. It must be given all rows.
  void zero_padding(RowSpan<float> rows) const;

  /// The rows themselves or, if some may be padding, a copy in scratch in which those are zeros.
  [[nodiscard]] RowSpan<const float> without_padding(RowSpan<const float> rows);

  /// The pass for parts that read these rows, one for each of the pass, beside their input.
  [[nodiscard]] Pass with_side_input(RowSpan<const float> rows) const {
    Pass inner = *this;
    inner.state_.side_input = rows;
    return inner;
  }

  /// What an outer layer has given to `with_side_input`. A part that is given only some rows has none.
  [[nodiscard]] RowSpan<const float> side_input() const { return state_.side_input; }

  /// The session's observer, or null.
  [[nodiscard]] Observer* observer() const { return state_.observer; }

  /// The same pass without the observer.
  [[nodiscard]] Pass unobserved() const {
    Pass quiet = *this;
    quiet.state_.observer = nullptr;
    return quiet;
  }

  /// Tells the observer which kind of work begins.
  void begin_work(std::string_view kind) const {
    if (state_.observer != nullptr) state_.observer->on_work(state_.layer, kind);
  }

  /// The most tasks that run at once.
  [[nodiscard]] std::size_t threads() const { return state_.work.workers; }

  /// Calls `body(task, pass)` for each task below `tasks`, on all threads. Each gets a pass of its own, which has one
  /// thread, no observer and an equal share of the scratch that is left: declare `Plan::threads` times what one takes.
  void parallel_for(std::size_t tasks, FunctionRef<void(std::size_t, Pass)> body) const;

  /// The same for tasks that each run the expert `expert_of(task)` of a MoE layer. Each goes first to the threads of
  /// the NUMA node that holds its expert.
  void parallel_for(std::size_t tasks, FunctionRef<std::size_t(std::size_t)> expert_of,
                    FunctionRef<void(std::size_t, Pass)> body) const;

  /// The pass for one expert of a MoE layer that runs on all threads. Its work goes first to those of the expert's
  /// node.
  [[nodiscard]] Pass for_expert(std::size_t expert) const {
    Pass own = *this;
    own.state_.work.node = state_.work.node_of_expert(expert);
    return own;
  }

  /// Calls `body(row)` for each row, on as many threads as rows of `width` values are worth. The body takes no scratch,
  /// and calls operations only on single rows.
  void for_each_row(std::size_t rows, std::size_t width, FunctionRef<void(std::size_t)> body) const {
    state_.work.for_rows(rows, width, body);
  }

  /// The pass for a part that is given only some rows, such as an expert: its row `i` is row `row_of(i)` of this one.
  [[nodiscard]] Pass subset(std::size_t rows, FunctionRef<std::size_t(std::size_t)> row_of) const;

  /// The `count` rows whose results the caller reads: in a prefill the last one, and in a batch the last of each
  /// sequence. They may be copied to scratch, which `Plan::take_rows` declares.
  template <class In>
  Input<In::extents.back()> wanted(const In& in, std::size_t count) {
    return {wanted_rows(in, count), {count, in.shape()[1]}};
  }

  /// The pass for a part that is given those `count` of `rows` rows.
  [[nodiscard]] Pass wanted_subset(std::size_t count, std::size_t rows) const;

  /// The pass for an embedding, a last norm or a head: a stack in there does not count among the model's layers.
  [[nodiscard]] Pass outside_layers() const {
    Pass outside = *this;
    outside.state_.inside_layer = true;
    return outside;
  }

 private:
  friend detail::PassState& detail::state_of(Pass& pass);
  friend const detail::PassState& detail::state_of(const Pass& pass);

  [[nodiscard]] Pass for_worker(std::size_t worker) const {
    Pass own = unobserved();
    own.state_.work = state_.work.for_worker(worker);
    return own;
  }

  RowSpan<float> split_rows(RowSpan<const float> in, std::size_t count);
  const float* wanted_rows(RowSpan<const float> in, std::size_t count);

  detail::PassState state_;
};

inline detail::PassState& detail::state_of(Pass& pass) { return pass.state_; }
inline const detail::PassState& detail::state_of(const Pass& pass) { return pass.state_; }

#ifndef GATEFOLD_COMPILED_CORE

GATEFOLD_INLINE std::uint64_t Pass::position(std::size_t row) const {
  if (row < state_.positions.size()) return state_.positions[row];
  for (std::size_t left = row; const detail::Segment& segment : state_.segments) {
    if (!state_.positions.empty()) break;
    if (left < segment.rows) return segment.position + left;
    left -= segment.rows;
  }
  fail<InputError>("the pass has no row ", row);
}

GATEFOLD_INLINE void Pass::for_each_sequence(FunctionRef<void(RowRange)> body) const {
  if (!state_.positions.empty()) fail<MismatchError>("an expert or a head is not given the whole of a sequence");
  for (std::size_t first = 0; const detail::Segment& segment : state_.segments)
    body({std::exchange(first, first + segment.rows), segment.rows});
}

GATEFOLD_INLINE void Pass::zero_padding(RowSpan<float> rows) const {
  const detail::Segment* segment = state_.segments.data();
  for_each_sequence([&](RowRange range) {
    const RowSpan<float> own = rows.slice(range);
    for (std::size_t row = 0; row < own.rows && segment->position + row < segment->attention_mask.size(); ++row) {
      if (segment->attention_mask[static_cast<std::size_t>(segment->position) + row] == 0)
        std::ranges::fill(own[row], 0.0F);
    }
    ++segment;
  });
}

GATEFOLD_INLINE RowSpan<const float> Pass::without_padding(RowSpan<const float> rows) {
  bool masked = false;
  for (const detail::Segment& segment : state_.segments) masked |= segment.position < segment.attention_mask.size();
  if (!masked) return rows;
  const RowSpan<float> copy = take_rows<dynamic>(rows.rows, rows.width);
  std::ranges::copy(rows.values(), copy.data);
  zero_padding(copy);
  return copy;
}

GATEFOLD_INLINE void Pass::parallel_for(std::size_t tasks, FunctionRef<void(std::size_t, Pass)> body) const {
  const auto run_task = [&](std::size_t task, std::size_t worker) { body(task, for_worker(worker)); };
  if (state_.work.node == detail::all_nodes) return state_.work.run(tasks, run_task);
  state_.work.run(tasks, [this](std::size_t /*task*/) { return state_.work.node; }, run_task);
}

GATEFOLD_INLINE void Pass::parallel_for(std::size_t tasks, FunctionRef<std::size_t(std::size_t)> expert_of,
                                        FunctionRef<void(std::size_t, Pass)> body) const {
  state_.work.run(
      tasks, [&](std::size_t task) { return state_.work.node_of_expert(expert_of(task)); },
      [&](std::size_t task, std::size_t worker) { body(task, for_worker(worker)); });
}

GATEFOLD_INLINE void detail::keep_rows(Pass& pass, const RowFacts& room, FunctionRef<std::size_t(std::size_t)> row_of) {
  const std::size_t rows = room.positions.size();
  const auto gather = [&]<class T>(std::span<const T> all, T* first) {
    const std::span some(first, all.empty() ? 0 : rows);
    for (std::size_t row = 0; row < some.size(); ++row) some[row] = all[row_of(row)];
    return some;
  };
  for (std::size_t row = 0; row < rows; ++row) room.positions[row] = pass.position(row_of(row));  // which checks it
  PassState& state = state_of(pass);
  state.positions = room.positions;
  state.tokens = gather(state.tokens, room.tokens);
  state.token_types = gather(state.token_types, room.token_types);
  state.row_loras = gather(state.row_loras, room.loras);
  state.wanted = {};
  state.side_input = {};
}

GATEFOLD_INLINE Pass Pass::subset(std::size_t rows, FunctionRef<std::size_t(std::size_t)> row_of) const {
  Pass part = *this;
  const auto room_for = [&]<class T>(std::span<const T> all) { return part.take<T>(all.empty() ? 0 : rows).data(); };
  const detail::RowFacts room{part.take<std::uint64_t>(rows), room_for(state_.tokens), room_for(state_.token_types),
                              room_for(state_.row_loras)};
  detail::keep_rows(part, room, row_of);
  return part;
}

GATEFOLD_INLINE Pass Pass::wanted_subset(std::size_t count, std::size_t rows) const {
  if (count == rows) return *this;
  return subset(count, [&](std::size_t index) { return state_.wanted_row(index, count, rows); });
}

GATEFOLD_INLINE const float* Pass::wanted_rows(RowSpan<const float> in, std::size_t count) {
  if (count <= in.rows && (count == 0 || state_.wanted_row(0, count, in.rows) == in.rows - count))
    return in[in.rows - count].data();
  const RowSpan<float> out(take<float>(count * in.width).data(), count, in.width);
  state_.copy_wanted(in, out);
  return out.data;
}

GATEFOLD_INLINE RowSpan<float> Pass::split_rows(RowSpan<const float> in, std::size_t count) {
  if (in.width % count != 0) fail<MismatchError>("rows of ", in.width, " cannot be split into ", count, " pieces");
  const RowSpan<float> first(take<float>(in.rows * in.width).data(), in.rows, in.width / count);
  for_each_row(in.rows, in.width, [&](std::size_t row) {
    for (std::size_t piece = 0; piece < count; ++piece)
      std::copy_n(in[row].data() + piece * first.width, first.width, first[piece * in.rows + row].data());
  });
  return first;
}

#endif

}  // namespace gatefold
