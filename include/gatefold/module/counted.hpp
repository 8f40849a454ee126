// Counts a layer's parameters from its type.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <tuple>

#include "../tensor/tensor.hpp"
#include "layer_list.hpp"
#include "matrix.hpp"
#include "sizes.hpp"

namespace gatefold {

class AnyLayer;

namespace detail {

/// A visitor that adds up parameters. A sum is `dynamic` if any size in it is.
struct Counter {
  std::size_t all = 0;
  std::size_t active = 0;

  template <class T>
  static constexpr Counter of() {
    Counter counter;
    counter.add(static_cast<const T*>(nullptr), 0);
    return counter;
  }

  template <class Member, class Owner>
  constexpr void operator()(std::string_view /*name*/, Member Owner::* /*member*/, auto... /*more*/) {
    add(static_cast<const Member*>(nullptr), 0);
  }

  constexpr void outside_layers(std::string_view name, auto member) { (*this)(name, member); }
  constexpr void decoder(std::string_view name, auto member) { (*this)(name, member); }
  constexpr void experts(std::string_view name, auto member, auto /*router*/, auto /*bank*/) { (*this)(name, member); }
  constexpr void layers(auto member) { (*this)("", member); }
  constexpr void constant(std::string_view /*name*/, std::size_t /*value*/) {}
  constexpr void size(std::string_view /*name*/, auto /*of_layer*/) {}

 private:
  constexpr void count(std::size_t stored, std::size_t used) {
    all = size_sum(all, stored);
    active = size_sum(active, used);
  }

  // The `long` makes this the worst match, also for a class that derives from a list.
  template <class T>
  constexpr void add(const T* /*part*/, long /*rank*/)
    requires requires { T::visit(*this); }
  {
    T::visit(*this);
  }

  constexpr void add(const void* /*setting*/, ...) {}
  constexpr void add(const AnyLayer* /*layer*/, int /*rank*/) { count(dynamic, dynamic); }

  template <std::size_t Rows, std::size_t Columns, Precision P>
  constexpr void add(const Matrix<Rows, Columns, P>* /*matrix*/, int /*rank*/) {
    count(size_product(Rows, Columns), size_product(Rows, Columns));
  }

  template <std::size_t... Extents>
  constexpr void add(const Tensor<float, Extents...>* /*tensor*/, int /*rank*/) {
    std::size_t values = 1;
    ((values = size_product(values, Extents)), ...);
    count(values, values);
  }

  template <class T, std::size_t Count, std::size_t Active>
  constexpr void add(const LayerList<T, Count, Active>* /*parts*/, int /*rank*/) {
    count(size_product(Count, of<T>().all), size_product(Active, of<T>().active));
  }

  template <class T, std::size_t Count>
  constexpr void add(const std::array<T, Count>* /*parts*/, int /*rank*/) {
    count(size_product(Count, of<T>().all), size_product(Count, of<T>().active));
  }

  template <class... T>
  constexpr void add(const std::tuple<T...>* /*parts*/, int /*rank*/) {
    (add(static_cast<const T*>(nullptr), 0), ...);
  }
};

}  // namespace detail

/// A base class that gives a layer its parameter counts, which are `dynamic` if a size is. Optional parameters, such as
/// biases, are not counted: whether they exist is known only at run time.
template <class Self>
struct Counted {
  /// All parameters.
  static constexpr std::size_t parameters = detail::Counter::of<Self>().all;
  /// Those that one token can use: all but the experts that it does not go to.
  static constexpr std::size_t active_parameters = detail::Counter::of<Self>().active;
};

}  // namespace gatefold
