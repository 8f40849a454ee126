// The protocol of a layer, and its parameter counts.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "../core/tensor.hpp"
#include "../core/token.hpp"
#include "matrix.hpp"
#include "pass.hpp"

namespace gatefold {

/// Maps rows to as many rows. `in` and `out` must not overlap.
///
/// A layer with any members shows its parameters, settings and parts in `static constexpr void visit(auto& visitor)`,
/// each as `visitor("name", &Type::member)`. A member is one of
/// - a parameter: a `Tensor<float, …>` of static extents, or a `std::optional` of one;
/// - a setting: a `double`, `float`, `std::size_t` or `bool`;
/// - a part: anything that has `visit` itself, or a `std::array` of such.
///
/// Only the library calls `visit` and `plan`, and that is all that a `visit` of yours may do with its visitor.
template <class L>
concept Layer =
    std::default_initializable<L> && requires(const L& layer, Input<L::input_width> in, Output<L::output_width> out,
                                              Pass pass) { layer.forward(in, out, pass); };

/// Maps tokens below `vocabulary` to rows.
template <class L>
concept TokenLayer = std::default_initializable<L> &&
                     requires(const L& layer, std::span<const Token> in, Output<L::output_width> out, Pass pass) {
                       { L::vocabulary } -> std::convertible_to<std::size_t>;
                       layer.forward(in, out, pass);
                     };

/// Stands for a part that a type does without, such as a shared expert.
struct NoLayer {};

namespace detail {

/// One of our classes, and not one that derives from it and may compute otherwise.
template <class L>
concept Exact = std::same_as<typename L::Exactly, L>;

template <class L>
concept StackOfLayers = requires { typename L::IsStack; };

/// For an embedding, a last norm or a head, in which a stack numbers no layers. `visit` shows it by the same name.
inline Pass beside_layers(Pass pass) {
  pass.state().inside_layer = true;
  return pass;
}

/// The rows of the input of a layer that can work in place, which its output must have too.
template <class In, class Out>
std::size_t same_rows(const In& in, const Out& out) {
  if (in.shape()[0] != out.shape()[0]) {
    fail<MismatchError>("a layer is given ", in.shape()[0], " rows, and room for ", out.shape()[0]);
  }
  return in.shape()[0];
}

/// The same for any other layer.
template <class In, class Out>
std::size_t row_count(const In& in, const Out& out) {
  if (overlap(std::as_bytes(std::span(in.data(), in.size())), std::as_bytes(std::span(out.data(), out.size()))))
    fail<InputError>("the input and the output of a layer overlap; take rows from the pass for one of them");
  return same_rows(in, out);
}

/// `Size` parts on the heap, of which a token uses `Active`.
template <class T, std::size_t Size, std::size_t Active = Size>
class Many {
 public:
  [[nodiscard]] T& operator[](std::size_t index) { return items_[checked(index)]; }
  [[nodiscard]] const T& operator[](std::size_t index) const { return items_[checked(index)]; }
  [[nodiscard]] auto begin() { return items_.begin(); }
  [[nodiscard]] auto begin() const { return items_.begin(); }
  [[nodiscard]] auto end() { return items_.end(); }
  [[nodiscard]] auto end() const { return items_.end(); }
  [[nodiscard]] static constexpr std::size_t size() { return Size; }
  [[nodiscard]] const MoveDetector& moves() const { return moves_; }

 private:
  [[nodiscard]] std::size_t checked(std::size_t index) const {
    if (items_.empty()) fail<InputError>("the layer was moved from");
    if (index >= Size) fail<InputError>("index ", index, " is out of range: there are ", Size);
    return index;
  }

  std::vector<T> items_ = std::vector<T>(Size);
  MoveDetector moves_;
};

/// Adds up parameters and layers from types alone.
struct Counter {
  std::size_t all = 0;
  std::size_t active = 0;
  std::size_t layers = 1;  ///< the numbers that a pass through it uses

  template <class T>
  static constexpr Counter of() {
    Counter counter;
    counter.add(static_cast<const T*>(nullptr));
    return counter;
  }

  template <class Member, class Owner>
  constexpr void operator()(std::string_view /*name*/, Member Owner::* /*member*/) {
    add(static_cast<const Member*>(nullptr));
  }

  constexpr void beside_layers(std::string_view name, auto member) {
    const std::size_t before = layers;
    (*this)(name, member);
    layers = before;
  }

  constexpr void kind(std::string_view /*name*/) {}
  constexpr void constant(std::string_view /*name*/, std::size_t /*value*/) {}
  constexpr void begin_decoder(std::size_t /*first_layer*/, bool /*shares_embedding*/) {}

 private:
  constexpr void add(std::size_t stored, std::size_t used) {
    all += stored;
    active += used;
  }

  template <class T>
  constexpr void add(const T* /*part*/) {
    [[maybe_unused]] const std::size_t before = layers;
    if constexpr (requires { T::visit(*this); }) T::visit(*this);
    if constexpr (StackOfLayers<T>) layers = std::max(before, T::depth);
  }

  template <std::size_t Rows, std::size_t Columns, Precision P>
  constexpr void add(const Matrix<Rows, Columns, P>* /*matrix*/) {
    add(Rows * Columns, Rows * Columns);
  }

  template <std::size_t... Extents>
  constexpr void add(const Tensor<float, Extents...>* /*tensor*/) {
    add((Extents * ...), (Extents * ...));
  }

  template <class T, std::size_t Size, std::size_t Active>
  constexpr void add(const Many<T, Size, Active>* /*parts*/) {
    add(Size * of<T>().all, Active * of<T>().active);
  }

  template <class T, std::size_t Size>
  constexpr void add(const std::array<T, Size>* /*parts*/) {
    add(Size * of<T>().all, Size * of<T>().active);
    layers = std::max(layers, of<T>().layers);
  }

  template <class... T>
  constexpr void add(const std::tuple<T...>* /*parts*/) {
    (add(static_cast<const T*>(nullptr)), ...);
  }
};

}  // namespace detail

/// A base class that gives a layer its parameter counts. Optional parameters, such as biases, are not counted: whether
/// they exist is known only at run time.
template <class Self>
struct Counted {
  /// All parameters.
  static constexpr std::size_t parameters = detail::Counter::of<Self>().all;

  /// Those that one token can use: all but the experts that it does not go to.
  static constexpr std::size_t active_parameters = detail::Counter::of<Self>().active;
};

}  // namespace gatefold
