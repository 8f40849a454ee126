// A tensor as text for a person to read.
#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <string>
#include <type_traits>

#include "../core/finite.hpp"
#include "loops/apply.hpp"

namespace gatefold {
namespace detail::ops {

template <class V>
std::string type_name() {
  if (std::same_as<V, bool>) return "bool";
  if (std::same_as<V, BFloat16>) return "bf16";
  if (Real<V>) return concat("f", 8 * sizeof(V));
  return concat(std::is_signed_v<V> ? "i" : "u", 8 * sizeof(V));
}

template <class T>
struct Printer {
  static constexpr std::size_t most_values = 1000;  // as in NumPy and PyTorch
  static constexpr std::size_t edge = 3;

  Values<T> values;
  bool truth;
  int digits;
  std::size_t width = 0;
  std::string text{};

  [[nodiscard]] std::string number(const std::byte* at) const {
    T value{};
    values.codec.load(at, 0, 1, &value);
    if constexpr (std::floating_point<T>) {
      if (is_nan(value)) return "nan";
      char buffer[64];
      return {buffer, std::to_chars(buffer, buffer + sizeof buffer, value, std::chars_format::general, digits).ptr};
    } else {
      if (truth) return value != 0 ? "true" : "false";
      return concat(value);
    }
  }

  void add(const std::byte* at, std::size_t axis) {
    if (axis == values.shape.rank) {
      const std::string shown = number(at);
      width = std::max(width, shown.size());
      text.append(width - shown.size(), ' ').append(shown);
      return;
    }
    const std::size_t extent = values.shape.of[axis];
    const std::size_t inner = values.shape.rank - 1 - axis;
    const std::string between = inner == 0 ? ", " : concat(",", std::string(inner, '\n'), std::string(axis + 1, ' '));
    text += '[';
    for (std::size_t index = 0; index < extent; ++index) {
      if (index != 0) text += between;
      if (index == edge && extent > 2 * edge && values.shape.count() > most_values) {
        text.append("...").append(between);
        index = extent - edge;
      }
      add(at + to_signed(index) * values.strides[axis], axis + 1);
    }
    text += ']';
  }

  std::string all() {
    if (digits < 1 || digits > 30) fail<InputError>("to_string takes 1 to 30 digits, not ", digits);
    if (values.shape.count() == 0) return "[]";
    add(values.data, 0);  // finds the width
    text.clear();
    add(values.data, 0);
    return text;
  }
};

}  // namespace detail::ops

/// A line with the type and the shape, and then the values in columns, with so many significant digits. Of more than
/// 1000 values it shows three at each end of an axis.
template <detail::ops::Argument X>
std::string to_string(const X& x, int digits = 5) {
  using namespace detail::ops;
  using V = ValueOf<X>;
  Call call("to_string", workspace_on(nullptr), true);
  Printer<Computed<V>> printer{input<Computed<V>, Heap>(call, x), std::same_as<V, bool>, digits};
  return detail::concat(type_name<V>(), " ", detail::shape_text(printer.values.shape.span()), "\n", printer.all());
}

}  // namespace gatefold
