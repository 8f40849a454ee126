// Rows of floats as a pointer and two sizes, which is how the operations of a pass take their arguments.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include "../core/error.hpp"
#include "../core/memory.hpp"
#include "../tensor/shape.hpp"

namespace gatefold {

/// Refers to `rows` rows of `width` values, without gaps. Any `Tensor` or `View` of one or two axes converts to it; one
/// axis is one row. `T` is `float` or `const float`.
template <class T>
struct RowSpan {
  T* data = nullptr;      ///< the first value
  std::size_t rows = 0;   ///< how many rows
  std::size_t width = 0;  ///< values in each

  /// No rows.
  RowSpan() = default;

  /// The rows at `first`.
  RowSpan(T* first, std::size_t row_count, std::size_t row_width) : data(first), rows(row_count), width(row_width) {}

  /// The rows of a tensor or a view.
  template <class E>
    requires(std::remove_cvref_t<E>::extents.size() <= 2 &&
             std::convertible_to<decltype(std::declval<E&>().data()), T*>)
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): a RowSpan has no extents
  RowSpan(E&& tensor)
      : RowSpan(tensor.data(), tensor.shape().size() == 2 ? tensor.shape().front() : 1, tensor.shape().back()) {}

  /// The rows of an optional parameter, or none.
  template <class E>
  RowSpan(const std::optional<E>& tensor) : RowSpan(tensor ? RowSpan(*tensor) : RowSpan()) {}

  /// The same rows, to read.
  template <std::same_as<float> U>
    requires std::is_const_v<T>
  RowSpan(const RowSpan<U>& other) : RowSpan(other.data, other.rows, other.width) {}

  /// The values of one row.
  [[nodiscard]] std::span<T> operator[](std::size_t index) const { return {data + index * width, width}; }

  /// One row, as rows.
  [[nodiscard]] RowSpan row(std::size_t index) const { return {data + index * width, 1, width}; }

  /// Some rows. Throws `MismatchError` if it has too few.
  [[nodiscard]] RowSpan slice(RowRange range) const {
    if (range.first + range.count > rows) fail<MismatchError>("a layer is given only ", rows, " of its pass's rows");
    return {data + range.first * width, range.count, width};
  }

  /// The same values as rows of another width, such as one for each head.
  [[nodiscard]] RowSpan with_width(std::size_t other) const {
    if (other == 0 || rows * width % other != 0) fail<MismatchError>("rows of ", width, " cannot be cut into ", other);
    return {data, rows * width / other, other};
  }

  /// All values.
  [[nodiscard]] std::span<T> values() const { return {data, rows * width}; }
};

namespace detail {

inline void check_rows_are(std::string_view what, RowSpan<const float> found, std::size_t rows, std::size_t width) {
  if (found.rows != rows || found.width != width)
    refuse_shape(what, std::array{rows, width}, std::array{found.rows, found.width});
}

}  // namespace detail

/// The rows of a layer's input. Throws `MismatchError` unless the output has as many, and `InputError` if they overlap.
inline std::size_t checked_rows(RowSpan<const float> in, RowSpan<const float> out) {
  if (detail::overlap(std::as_bytes(in.values()), std::as_bytes(out.values())))
    fail<InputError>("the input and the output of a layer overlap; take rows from the pass for one of them");
  if (in.rows != out.rows) fail<MismatchError>("a layer is given ", in.rows, " rows, and room for ", out.rows);
  return in.rows;
}

}  // namespace gatefold
