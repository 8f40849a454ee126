// How an operation's shapes must fit. Each has one rule, which runs while compiling on the extents that the types
// state, and again at run time on the real ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "../../core/error.hpp"
#include "../shape.hpp"

namespace gatefold::detail::ops {

inline constexpr std::size_t max_axes = 8;

/// While compiling, an extent may be `dynamic`, and for an `xt::xarray` the rank is.
struct Shape {
  std::size_t rank = dynamic;
  std::size_t of[max_axes]{};

  static constexpr Shape from(std::initializer_list<std::size_t> extents) {
    Shape shape{0};
    for (const std::size_t extent : extents) shape.of[shape.rank++] = extent;
    return shape;
  }

  [[nodiscard]] constexpr bool ranked() const { return rank != dynamic; }
  [[nodiscard]] constexpr std::span<const std::size_t> span() const { return {of, rank}; }

  /// The extent so many axes before the last. An axis that is missing has 1, as in broadcasting.
  [[nodiscard]] constexpr std::size_t back(std::size_t before = 0) const {
    if (!ranked()) return dynamic;
    return before < rank ? of[rank - 1 - before] : 1;
  }

  /// The product of the extents from `first` up to `end`.
  [[nodiscard]] constexpr std::size_t count(std::size_t first, std::size_t end) const {
    std::size_t product = 1;
    for (std::size_t axis = first; axis < end; ++axis) {
      if (of[axis] == dynamic) return dynamic;
      product *= of[axis];
    }
    return product;
  }

  [[nodiscard]] constexpr std::size_t count() const { return ranked() ? count(0, rank) : dynamic; }

  [[nodiscard]] constexpr Shape with(std::size_t axis, std::size_t extent) const {
    Shape shape = *this;
    shape.of[axis] = extent;
    return shape;
  }

  [[nodiscard]] constexpr Shape without(std::size_t axis) const {
    Shape shape{0};
    for (std::size_t old = 0; old < rank; ++old) {
      if (old != axis) shape.of[shape.rank++] = of[old];
    }
    return shape;
  }
};

/// An axis that a rule has accepted. A negative one counts from the end.
constexpr std::size_t axis_of(int axis, std::size_t rank) {
  return axis < 0 ? rank - static_cast<std::size_t>(-axis) : static_cast<std::size_t>(axis);
}

enum class Clash : std::uint8_t { none, unequal, too_large, indivisible, other_rank, few_axes, many_axes };

/// What a rule finds: the shape of the result, or the first two numbers that clash.
struct Fit {
  Shape shape{};
  Clash clash = Clash::none;
  std::size_t one = 0;
  std::size_t other = 0;

  /// Notes a clash unless `holds`, or a number is not known yet. Returns whether all is well so far.
  constexpr bool require(bool holds, Clash kind, std::size_t a, std::size_t b) {
    if (!holds && a != dynamic && b != dynamic && clash == Clash::none) *this = {shape, kind, a, b};
    return clash == Clash::none;
  }

  constexpr std::size_t equal(std::size_t a, std::size_t b) {
    require(a == b, Clash::unequal, a, b);
    return a != dynamic ? a : b;
  }

  constexpr std::size_t broadcast(std::size_t a, std::size_t b) {
    if (a == 1) return b;
    return b == 1 ? a : equal(a, b);
  }

  constexpr bool at_most(std::size_t a, std::size_t b) { return require(a <= b, Clash::too_large, a, b); }

  constexpr std::size_t quotient(std::size_t total, std::size_t parts) {
    const bool known = total != dynamic && parts != dynamic;
    require(parts != 0 ? total % parts == 0 : total == 0, Clash::indivisible, parts, total);
    return known ? total / (parts != 0 ? parts : 1) : dynamic;
  }

  // The next three are false for a rank that is not known yet, too.

  constexpr bool has_rank(const Shape& x, std::size_t rank) {
    return require(x.rank == rank, Clash::other_rank, rank, x.rank) && x.ranked() && rank != dynamic;
  }

  constexpr bool has_axes(const Shape& x, std::size_t least) {
    return require(x.rank >= least, Clash::few_axes, least, x.rank) && x.ranked();
  }

  constexpr bool has_axis(const Shape& x, int axis) {
    return has_axes(x, static_cast<std::size_t>(axis < 0 ? -axis : axis + 1));
  }

  /// A weight or a bias with a value for each of `extent` channels. One that is left out has no axes.
  constexpr void per_channel(const Shape& x, std::size_t extent) {
    if (x.rank != 0 && has_rank(x, 1)) equal(extent, x.of[0]);
  }

  /// Adds a last axis to the result.
  constexpr void append(std::size_t extent) {
    if (!shape.ranked()) shape.rank = 0;
    if (require(shape.rank < max_axes, Clash::many_axes, shape.rank + 1, max_axes)) shape.of[shape.rank++] = extent;
  }

  [[nodiscard]] constexpr Fit gives(const Shape& result) const { return {result, clash, one, other}; }
};

/// A compiler prints the two sides of the comparison that fails, so each compares the numbers that clash.
template <Clash Kind, std::size_t One, std::size_t Other>
consteval void report() {
  constexpr auto if_is = [](Clash kind) { return kind == Kind ? One : Other; };
  static_assert(if_is(Clash::unequal) == Other, "gatefold: two extents that must be equal differ");
  static_assert(if_is(Clash::too_large) == Other, "gatefold: the first extent must not be larger than the second");
  static_assert(if_is(Clash::indivisible) == Other, "gatefold: the first extent must divide the second");
  static_assert(if_is(Clash::other_rank) == Other, "gatefold: two ranks that must be equal differ");
  static_assert(if_is(Clash::few_axes) == Other, "gatefold: the operation needs more axes than the tensor has");
  static_assert(if_is(Clash::many_axes) == Other, "gatefold: the result has more axes than an operation can take");
}

template <Fit F>
consteval Shape checked() {
  if constexpr (F.clash != Clash::none) report<F.clash, F.one, F.other>();
  return F.shape;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse(const char* name, const Fit& fit,
                                                          std::initializer_list<Shape> given) {
  std::string text = concat(name, " of ");
  for (const Shape& shape : given) {
    if (&shape == given.begin() || shape.rank != 0)
      text.append(&shape == given.begin() ? "" : " and ").append(shape_text(shape.span()));
  }
  const char* words[][2] = {{"", ""},
                            {": the extent ", " differs from "},
                            {": ", " is more than "},
                            {": ", " does not divide "},
                            {": expected the rank ", ", found "},
                            {": needs a rank of at least ", ", found "},
                            {": the result's rank of ", " is more than "}};
  const auto& [before, between] = words[static_cast<std::size_t>(fit.clash)];
  fail<MismatchError>(text, before, fit.one, between, fit.other);
}

/// The shape of the result. Throws `MismatchError` for a clash.
inline Shape checked(const char* name, const Fit& fit, std::initializer_list<Shape> given) {
  if (fit.clash != Clash::none) refuse(name, fit, given);
  return fit.shape;
}

/// A size that the caller gives at run time, where `dynamic` or a negative number is a mistake.
inline std::size_t given_size(const char* name, std::size_t size) {
  if (size > dynamic / 2) fail<InputError>(name, ": ", static_cast<std::ptrdiff_t>(size), " is not a size");
  return size;
}

/// The rule of an operation that keeps the shape.
struct SameShape {
  constexpr Fit operator()(const Shape& x) const { return {x}; }
};

/// The same along an axis, with weights for its channels.
struct Along {
  int axis;

  constexpr Fit operator()(const Shape& x, const Shape& weight = {0}, const Shape& bias = {0}) const {
    Fit fit{x};
    const std::size_t channels = fit.has_axis(x, axis) ? x.of[axis_of(axis, x.rank)] : dynamic;
    fit.per_channel(weight, channels);
    fit.per_channel(bias, channels);
    return fit;
  }
};

/// The rule of a destination, or of a view, whose type states `wanted`.
constexpr Fit same_shape(const Shape& wanted, const Shape& x) {
  Fit fit{x};
  if (!fit.has_rank(x, wanted.rank)) return fit;
  for (std::size_t axis = 0; axis < x.rank; ++axis) fit.shape.of[axis] = fit.equal(wanted.of[axis], x.of[axis]);
  return fit;
}

/// `x` must broadcast to `target`.
constexpr Fit broadcasts_to(const Shape& target, const Shape& x, Fit fit = {}) {
  if (!x.ranked() || !fit.has_axes(target, x.rank)) return fit;
  for (std::size_t before = 0; before < x.rank; ++before) {
    if (x.back(before) != 1) fit.equal(target.back(before), x.back(before));
  }
  return fit;
}

}  // namespace gatefold::detail::ops
