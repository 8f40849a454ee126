// Tells apart the members that a `visit` can show, and lists those that have no parts.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <span>

#include "inventory_builder.hpp"
#include "layer.hpp"

namespace gatefold::detail {

template <std::size_t Rows, std::size_t Columns, Precision P>
void as_matrix(const Matrix<Rows, Columns, P>&);
template <std::size_t N>
void as_size(const Size<N>&);
template <class T, std::size_t Count>
void as_list(const std::array<T, Count>&);
template <class T, std::size_t Count, std::size_t Active>
void as_list(const LayerList<T, Count, Active>&);

template <class T>
concept IsMatrix = requires(const T& member) { detail::as_matrix(member); };
template <class T>
concept IsSize = requires(const T& member) { detail::as_size(member); };
/// A list whose length the type tells, so that `Counted` agrees with the walk. A class with a `visit` is a part.
template <class T>
concept IsList =
    requires(const T& member) { detail::as_list(member); } && !requires(Counter& visitor) { T::visit(visitor); };

template <class L>
concept HasPlan = requires(const L& layer, Plan& plan) { layer.plan(plan); };

template <std::size_t N>
void add_size(InventoryBuilder& list, Size<N>& size) {
  if constexpr (N == dynamic) {
    if (size == 0) size = Size<N>(list.completed(0));
  }
  list.attribute("", std::size_t{size});
}

template <class T>
void add_setting(InventoryBuilder& list, T& setting) {
  static_assert(
      std::same_as<T, double> || std::same_as<T, float> || std::same_as<T, std::size_t> || std::same_as<T, bool>,
      "gatefold: a setting is a double, a float, a std::size_t or a bool");
  list.setting(
      &setting, [](const void* place) { return static_cast<double>(*static_cast<const T*>(place)); },
      [](void* place, double value) {
        // A file can hold any number, and converting one that is out of range is undefined.
        const bool fits = !std::same_as<T, std::size_t> || (value >= 0 && value < static_cast<double>(SIZE_MAX));
        *static_cast<T*>(place) = fits ? static_cast<T>(value) : static_cast<T>(SIZE_MAX);
      });
}

template <class T>
consteval auto parameter_extents() {
  static_assert(
      requires { requires std::same_as<typename T::value_type, float> && T::extents.size() > 0; },
      "gatefold: a parameter is a gatefold::Tensor of float with at least one axis; a scalar is Tensor<float, 1>");
  return T::extents;
}

template <class T>
void add_tensor(InventoryBuilder& list, T& tensor) {
  auto shape = parameter_extents<T>();
  if constexpr (std::count(T::extents.begin(), T::extents.end(), dynamic) != 0) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == dynamic) shape[axis] = tensor.shape()[axis];
    }
    list.complete(shape);
    if (shape != tensor.shape()) tensor = T(shape);
  }
  list.parameter(shape, tensor.size() != 0 ? tensor.data() : nullptr);
}

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

/// `extent` stands for each one that is dynamic.
template <class Optional>
void add_optional(InventoryBuilder& list, Optional& optional, std::size_t extent) {
  static_assert(requires { optional->data(); }, "gatefold: only a Tensor can be optional, not a part");
  using T = typename Optional::value_type;
  auto shape = parameter_extents<T>();
  for (std::size_t& own : shape) {
    if (own == dynamic) own = extent;
    if (own == dynamic) fail<InputError>("an optional parameter is dynamic, so visit must give its size too");
  }
  if (optional && optional->size() != 0) check_shape("an optional parameter", shape, optional->shape());
  list.parameter(shape, optional ? optional->data() : nullptr, &optional,
                 [](void* erased, std::span<const std::size_t> sizes) {
                   Optional& place = *static_cast<Optional*>(erased);
                   auto all = T::extents;
                   std::ranges::copy(sizes, all.begin());
                   return (place ? *place : place.emplace(all)).data();
                 });
}

}  // namespace gatefold::detail
