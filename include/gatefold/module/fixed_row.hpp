// One row of a width that is known while compiling, as a value that lives in SIMD registers.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <iterator>
#include <type_traits>
#include <utility>

#include "../core/error.hpp"
#include "../kernels/native.hpp"
#include "../tensor/tensor.hpp"

namespace gatefold {

namespace detail {

template <class Values, class T>
concept Gapless = RangeOf<Values, T> || (IsTensor<std::remove_cvref_t<Values>>::value && requires(Values& values) {
                    { values.data() } -> std::convertible_to<T*>;
                  });

}  // namespace detail

/// The widest `FixedRow`.
inline constexpr std::size_t max_fixed_width = 1024;

/// The class behind `FixedRow`. The architecture is part of its type, so files with different flags share no code.
template <std::size_t Width, class Arch>
class BasicFixedRow {
  static_assert(Width > 0 && Width <= max_fixed_width, "gatefold: a FixedRow has a static width from 1 to 1024");

  using Vector = detail::simd::Floats<Arch>;
  static constexpr std::size_t lanes = detail::simd::lanes<Arch>;
  static constexpr std::size_t whole = Width / lanes;

 public:
  /// @private
  static constexpr std::size_t count = (Width + lanes - 1) / lanes;
  /// @private
  Vector vectors[count];  // the lanes after the last value hold anything

  /// Zeros.
  BasicFixedRow() : BasicFixedRow(0.0F) {}

  /// The same number everywhere. So a number can stand beside a row in arithmetic.
  BasicFixedRow(float value) : BasicFixedRow(from_vectors([value](std::size_t) { return Vector(value); })) {}

  /// A copy of a `Tensor`, `View`, `std::array` or `std::span`. Zeros follow if that is shorter. Throws `MismatchError`
  /// if it is longer.
  template <detail::Gapless<const float> Values>
  explicit BasicFixedRow(const Values& values) {
    const float* first = std::data(values);
    float padded[Width];
    if (std::size(values) != Width) [[unlikely]] {
      copy_part(first, std::size(values), padded, Width);
      first = padded;
    }
#pragma GCC unroll 12
    for (std::size_t v = 0; v != whole; ++v) vectors[v] = Vector::load_unaligned(first + v * lanes);
    if constexpr (whole != count) vectors[whole] = detail::simd::load_first<Arch, Width % lanes>(first + whole * lanes);
  }

  /// Writes the values there, or the first ones if it is shorter. Throws `MismatchError` if it is longer.
  template <detail::Gapless<float> Values>
  void copy_to(Values&& values) const {
    float* first = std::data(values);
    if (std::size(values) != Width) [[unlikely]] {
      const BasicFixedRow copy = *this;
      return copy_part(copy.floats(), std::size(values), first, std::size(values));
    }
#pragma GCC unroll 12
    for (std::size_t v = 0; v != whole; ++v) vectors[v].store_unaligned(first + v * lanes);
    if constexpr (whole != count) detail::simd::store_first<Arch, Width % lanes>(vectors[whole], first + whole * lanes);
  }

  /// One value. Throws `InputError` if there is none at that index.
  float operator[](std::size_t index) const {
    if (index >= Width) fail<InputError>("index ", index, " is out of range: a row has ", Width, " values");
    return floats()[index];
  }

  /// Value by value. Each operation rounds its result, whatever the compiler's flags.
  friend BasicFixedRow operator+(const BasicFixedRow& a, const BasicFixedRow& b) {
    return from_vectors([&](std::size_t v) { return a.vectors[v] + b.vectors[v]; });
  }

  /// Likewise.
  friend BasicFixedRow operator-(const BasicFixedRow& a, const BasicFixedRow& b) {
    return from_vectors([&](std::size_t v) { return a.vectors[v] - b.vectors[v]; });
  }

  /// Likewise.
  friend BasicFixedRow operator*(const BasicFixedRow& a, const BasicFixedRow& b) {
    return from_vectors([&](std::size_t v) { return a.vectors[v] * b.vectors[v]; });
  }

  /// Likewise.
  friend BasicFixedRow operator/(const BasicFixedRow& a, const BasicFixedRow& b) {
    return from_vectors([&](std::size_t v) { return detail::simd::quotient<Arch>(a.vectors[v], b.vectors[v]); });
  }

  /// @cond
  struct Unset {};
  explicit BasicFixedRow(Unset /*unset*/) {}

  template <class Make>
  static BasicFixedRow from_vectors(const Make& make) {
    BasicFixedRow row{Unset()};
#pragma GCC unroll 12
    for (std::size_t v = 0; v < count; ++v) row.vectors[v] = detail::simd::rounded<Arch>(make(v));
    return row;
  }

  [[nodiscard]] const float* floats() const { return reinterpret_cast<const float*>(vectors); }
  [[nodiscard]] float* floats() { return reinterpret_cast<float*>(vectors); }
  /// @endcond

 private:
  [[gnu::noinline]] static void copy_part(const float* from, std::size_t size, float* to, std::size_t room) {
    if (size > Width) fail<MismatchError>(size, " values do not fit a row of ", Width);
    for (std::size_t at = 0; at < room; ++at) to[at] = at < size ? from[at] : 0.0F;
  }
};

/// `Width` floats, for a layer's `step`. It is a value, with `+`, `-`, `*` and `/`.
template <std::size_t Width>
using FixedRow = BasicFixedRow<Width, detail::simd::Native>;

}  // namespace gatefold
