// Layers one after the other: many of one type, or several of unlike types.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <tuple>

#include "../module/forward.hpp"
#include "../module/layer.hpp"

namespace gatefold {

/// `Count` layers of one type, each with its own parameters. They are named "0", "1" and so on.
template <std::size_t Count, Layer L>
class Repeat : public Counted<Repeat<Count, L>> {
  static_assert(Count > 0, "gatefold: Repeat needs at least one layer");
  static_assert(sizes_agree<L::output_width, L::input_width>,
                "gatefold: a repeated layer must give the width that it takes");
  static constexpr std::size_t width = L::input_width;

 public:
  static constexpr std::size_t input_width = width;
  static constexpr std::size_t output_width = width;
  static constexpr std::size_t depth = size_product(Count, depth_of<L>());  ///< layers, counted through nested stacks
  static constexpr Traits<Repeat> traits{.wanted_rows = true, .step = has_step<L>, .stack = true};

  Repeat() = default;

  /// So many copies of a layer.
  Repeat(std::size_t count, const L& layer) : layers_(count, layer) {}

  /// The layer at that index. Throws `InputError` if there is none.
  [[nodiscard]] L& operator[](std::size_t index) { return layers_[index]; }
  /// @copydoc operator[]
  [[nodiscard]] const L& operator[](std::size_t index) const { return layers_[index]; }

  /// The layers as a range.
  [[nodiscard]] auto begin() { return layers_.begin(); }
  [[nodiscard]] auto begin() const { return layers_.begin(); }  ///< @copydoc begin
  [[nodiscard]] auto end() { return layers_.end(); }            ///< @copydoc begin
  [[nodiscard]] auto end() const { return layers_.end(); }      ///< @copydoc begin

  static constexpr void visit(auto& visitor) { visitor.layers(&Repeat::layers_); }

  [[nodiscard]] Sizes sizes() const {
    const std::size_t own = sizes_of(layers_[0]).input_width;
    return {.input_width = own, .output_width = own, .depth = layers_.size() * depth_of(layers_[0])};
  }

  void plan(Plan& plan) const {
    plan.take_output(*this);
    plan.take_output(*this);
    plan.take_wanted(*this);
  }

  /// Each layer in turn.
  void forward(Input<width> x, Output<width> y, Pass pass) const {
    const auto [rows, columns] = x.shape();
    Output<width> between[] = {pass.take_rows<width>(rows, columns), pass.take_rows<width>(rows, columns)};
    const std::size_t step = depth_of(layers_[0]);
    for (std::size_t index = 0; index < layers_.size(); ++index) {
      Output<width>& out = index + 1 == layers_.size() ? y : between[index % 2];
      forward_in_stack(layers_[index], index * step, index == 0 ? x : Input<width>(between[1 - index % 2]), out, pass);
    }
  }

  /// See `Traits::step`.
  FixedRow<width> step(const FixedRow<width>& x, Step& step) const {
    FixedRow<width> row = x;
    for (std::size_t index = 0; const L& layer : layers_) row = step.in_stack(layer, index++ * depth_of(layer), row);
    return row;
  }

 private:
  LayerList<L, Count> layers_;
};

/// Layers of unlike types and widths. They are named by number, and the layers of a nested stack count singly:
/// in `Stack<A, Repeat<2, B>, C>` the `C` is "3".
template <Layer... Parts>
class Stack : public Counted<Stack<Parts...>> {
  static_assert(sizeof...(Parts) > 0, "gatefold: a Stack needs at least one layer");
  static constexpr std::size_t last = sizeof...(Parts) - 1;

  template <std::size_t Index>
  using Part = std::tuple_element_t<Index, std::tuple<Parts...>>;

  template <std::size_t Index>
  static consteval bool joined_from() {
    if constexpr (Index < last) {
      static_assert(sizes_agree<Part<Index>::output_width, Part<Index + 1>::input_width>,
                    "gatefold: a layer of a stack must take the width that the one before it gives");
      return joined_from<Index + 1>();
    }
    return true;
  }
  static_assert(joined_from<0>());

 public:
  static constexpr std::size_t input_width = Part<0>::input_width;
  static constexpr std::size_t output_width = Part<last>::output_width;
  /// Layers, counted through nested stacks.
  static constexpr std::size_t depth = ((depth_of<Parts>() == dynamic) || ...) ? dynamic : (depth_of<Parts>() + ...);
  static constexpr Traits<Stack> traits{.wanted_rows = true, .step = (has_step<Parts> && ...), .stack = true};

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

  static constexpr void visit(auto& visitor) { visitor.layers(&Stack::parts_); }

  [[nodiscard]] Sizes sizes() const {
    return {.input_width = sizes_of(get<0>()).input_width,
            .output_width = sizes_of(get<last>()).output_width,
            .depth = std::apply([](const Parts&... parts) { return (depth_of(parts) + ...); }, parts_)};
  }

  void plan(Plan& plan) const {
    for (int rows = 0; rows < 4; ++rows) plan.take_rows(widest());
    plan.take_subset();
  }

  /// Each layer in turn.
  void forward(Input<input_width> x, Output<output_width> y, Pass pass) const {
    const std::size_t size = x.shape()[0] * widest();
    forward_from<0>(0, x, y, {pass.take<float>(size).data(), pass.take<float>(size).data()}, pass);
  }

  /// See `Traits::step`.
  FixedRow<output_width> step(const FixedRow<input_width>& x, Step& step) const { return step_from<0>(0, x, step); }

 private:
  [[nodiscard]] std::size_t widest() const {
    const auto of = [](const Sizes& part) { return std::max(part.input_width, part.output_width); };
    return std::apply([&](const Parts&... parts) { return std::max({of(sizes_of(parts))...}); }, parts_);
  }

  template <std::size_t Index>
  FixedRow<output_width> step_from(std::size_t layer, const FixedRow<Part<Index>::input_width>& x, Step& step) const {
    if constexpr (Index == last) {
      return step.in_stack(get<Index>(), layer, x);
    } else {
      return step_from<Index + 1>(layer + depth_of(get<Index>()), step.in_stack(get<Index>(), layer, x), step);
    }
  }

  /// The rows between the parts take turns in two places of scratch.
  template <std::size_t Index>
  void forward_from(std::size_t layer, Input<Part<Index>::input_width> x, Output<output_width>& y,
                    std::array<float*, 2> places, const Pass& pass) const {
    if constexpr (Index == last) {
      forward_in_stack(get<Index>(), layer, x, y, pass);
    } else {
      Output<Part<Index>::output_width> between(places[Index % 2], {x.shape()[0], sizes_of(get<Index>()).output_width});
      forward_in_stack(get<Index>(), layer, x, between, pass);
      forward_from<Index + 1>(layer + depth_of(get<Index>()), between, y, places, pass);
    }
  }

  std::tuple<Parts...> parts_;
};

}  // namespace gatefold
