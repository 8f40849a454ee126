// Layers one after the other: many of one type, or several of unlike types.
#pragma once

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <utility>

#include "layer.hpp"
#include "unread_rows.hpp"
#include "walk.hpp"

namespace gatefold {
namespace detail {

template <class L>
inline constexpr std::size_t depth_of = 1;

template <StackOfLayers L>
inline constexpr std::size_t depth_of<L> = L::depth;

/// Runs a stack's part, whose first layer is number `index` of that stack. An observer gets a copy of the input to
/// edit.
template <class L>
void run_part(const L& part, std::size_t index, Input<L::input_width> in, Output<L::output_width> out, Pass pass,
              std::size_t unread) {
  PassState& state = pass.state();
  if (!state.inside_layer) {
    state.layer += index;
    state.inside_layer = !StackOfLayers<L>;
    if (state.inside_layer && state.observer != nullptr) {
      if (state.layer < state.entry_layer) return;
      Output<L::input_width> copy = pass.take_rows<L::input_width>(in.shape()[0]);
      if (state.layer != state.entry_layer) std::copy_n(in.data(), in.size(), copy.data());
      state.observer->on_input(state.layer, copy);
      return part.forward(copy, out, pass);
    }
  }
  forward_for_last_rows(part, in, out, pass, unread);
}

template <class First, class Second>
consteval bool follows() {
  static_assert(First::output_width == Second::input_width,
                "gatefold: a layer of a stack must take the width that the one before it gives");
  return true;
}

}  // namespace detail

/// `Count` layers of one type, each with its own parameters. They are named "0", "1" and so on.
template <std::size_t Count, Layer L>
class Repeat : public Counted<Repeat<Count, L>> {
  static_assert(Count > 0, "gatefold: Repeat needs at least one layer");
  static_assert(L::output_width == L::input_width, "gatefold: a repeated layer must give the width that it takes");
  static constexpr std::size_t width = L::input_width;

 public:
  using IsStack = void;  ///< @private
  static constexpr std::size_t input_width = width;
  static constexpr std::size_t output_width = width;
  static constexpr std::size_t depth = Count * detail::depth_of<L>;  ///< layers, counted through nested stacks

  /// The layer at that index. Throws `InputError` if there is none.
  [[nodiscard]] L& operator[](std::size_t index) { return parts_[index]; }
  /// @copydoc operator[]
  [[nodiscard]] const L& operator[](std::size_t index) const { return parts_[index]; }

  /// The layers as a range.
  [[nodiscard]] auto begin() { return parts_.begin(); }
  [[nodiscard]] auto begin() const { return parts_.begin(); }  ///< @copydoc begin
  [[nodiscard]] auto end() { return parts_.end(); }            ///< @copydoc begin
  [[nodiscard]] auto end() const { return parts_.end(); }      ///< @copydoc begin

  static constexpr void visit(auto& visitor) { visitor("", &Repeat::parts_); }

  /// @private
  static void for_each_part(Repeat& self, const auto& call) {
    for (L& part : self) call(part);
  }

  void plan(Plan& plan) const {
    plan.state().model.watch(parts_.moves());
    plan.take_rows<width>();
    plan.take_rows<width>();  // an observer's copy
  }

  /// Each layer in turn.
  void forward(Input<width> in, Output<width> out, Pass pass, detail::Unread<Repeat> unread = {}) const {
    const std::size_t rows = detail::row_count(in, out);
    float* spare = pass.take<float>(rows * width).data();
    const float* from = in.data();
    for (std::size_t index = 0; index < Count; ++index) {
      float* to = (Count - index) % 2 == 1 ? out.data() : spare;
      detail::run_part(parts_[index], index * detail::depth_of<L>, Input<width>(from, rows), Output<width>(to, rows),
                       pass, index + 1 == Count ? unread.rows : 0);
      from = to;
    }
  }

 private:
  detail::Many<L, Count> parts_;
};

/// Layers of unlike types and widths. They are named by number, and the layers of a nested stack count singly:
/// in `Stack<A, Repeat<2, B>, C>` the `C` is "3".
template <Layer... Parts>
class Stack : public Counted<Stack<Parts...>> {
  static_assert(sizeof...(Parts) > 0, "gatefold: a Stack needs at least one layer");
  static constexpr std::size_t last = sizeof...(Parts) - 1;

  template <std::size_t Index>
  using Part = std::tuple_element_t<Index, std::tuple<Parts...>>;

  template <std::size_t... Index>
  static consteval bool joined(std::index_sequence<Index...> /*indices*/) {
    return (detail::follows<Part<Index>, Part<Index + 1>>() && ...);
  }
  static_assert(joined(std::make_index_sequence<last>()));

 public:
  using IsStack = void;  ///< @private
  static constexpr std::size_t input_width = Part<0>::input_width;
  static constexpr std::size_t output_width = Part<last>::output_width;
  static constexpr std::size_t depth = (detail::depth_of<Parts> + ...);  ///< layers, counted through nested stacks

  /// The part that is template argument number `Index`.
  template <std::size_t Index>
  [[nodiscard]] Part<Index>& get() {
    return std::get<Index>(parts_);
  }
  /// The same, of a constant stack.
  template <std::size_t Index>
  [[nodiscard]] const Part<Index>& get() const {
    return std::get<Index>(parts_);
  }

  static constexpr void visit(auto& visitor) { visitor("", &Stack::parts_); }

  /// @private
  static void for_each_part(Stack& self, const auto& call) {
    std::apply([&](Parts&... parts) { (call(parts), ...); }, self.parts_);
  }

  void plan(Plan& plan) const {
    (plan.take_rows<Parts::input_width>(), ...);
    plan.take_rows<std::max({Parts::input_width...})>();  // an observer's copy
  }

  /// Each layer in turn.
  void forward(Input<input_width> in, Output<output_width> out, Pass pass, detail::Unread<Stack> unread = {}) const {
    run_from<0>(0, in, out, pass, unread.rows);
  }

 private:
  template <std::size_t Index>
  void run_from(std::size_t layer, Input<Part<Index>::input_width> in, Output<output_width> out, Pass pass,
                std::size_t unread) const {
    if constexpr (Index == last) {
      detail::run_part(get<Index>(), layer, in, out, pass, unread);
    } else {
      auto between = pass.take_rows<Part<Index>::output_width>(in.shape()[0]);
      detail::run_part(get<Index>(), layer, in, between, pass, 0);
      run_from<Index + 1>(layer + detail::depth_of<Part<Index>>, between, out, pass, unread);
    }
  }

  std::tuple<Parts...> parts_;
};

}  // namespace gatefold
