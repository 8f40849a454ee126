// Sizes that a type fixes or leaves `dynamic`, and how to ask a layer for them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "../core/error.hpp"
#include "../tensor/shape.hpp"

namespace gatefold {

/// Two sizes are equal, or one is `dynamic`. When it fails in a `static_assert`, the compiler prints both.
template <std::size_t A, std::size_t B>
inline constexpr bool sizes_agree = A == B || A == dynamic || B == dynamic;

/// `Total` is a multiple of `Part`, or one of them is `dynamic`.
template <std::size_t Part, std::size_t Total>
inline constexpr bool size_divides = Part == dynamic || Total == dynamic || (Part != 0 && Total % Part == 0);

/// a · b, or `dynamic` if either is.
constexpr std::size_t size_product(std::size_t a, std::size_t b) {
  return a == dynamic || b == dynamic ? dynamic : a * b;
}

/// a + b, or `dynamic` if either is.
constexpr std::size_t size_sum(std::size_t a, std::size_t b) { return a == dynamic || b == dynamic ? dynamic : a + b; }

/// A member that holds a size: `N` itself or, if that is `dynamic`, a number given at run time. If `visit` shows it,
/// loading compares it with the checkpoint's, or takes it from there.
template <std::size_t N>
class Size {
 public:
  constexpr Size() = default;

  /// Throws `MismatchError` unless the value is `N`.
  constexpr explicit Size(std::size_t value) {
    if (value != N) fail<MismatchError>("a size of ", value, " is given where the type has ", N);
  }

  /// The size.
  constexpr operator std::size_t() const { return N; }
};

/// @cond
template <>
class Size<dynamic> {
 public:
  constexpr Size() = default;
  constexpr explicit Size(std::size_t value) : value_(value) {}
  constexpr operator std::size_t() const { return value_; }

 private:
  std::size_t value_ = 0;
};
/// @endcond

/// The sizes of a layer or a router, under the names of its constants. One that it does not have is 0.
///
/// If one of a layer's constants is `dynamic`, the layer gives the real value through `Sizes sizes() const`.
struct Sizes {
  std::size_t input_width = 0;   ///< values in an input row
  std::size_t output_width = 0;  ///< values in an output row
  std::size_t vocabulary = 0;    ///< of a layer that takes tokens
  std::size_t experts = 0;       ///< of a router
  std::size_t top_k = 0;         ///< of a router
  std::size_t depth = 0;         ///< of a stack: its layers
};

namespace detail {

template <class Pointer>
concept Field = std::is_member_pointer_v<Pointer>;

template <std::size_t>
struct Constant;

// A member of such a name that is not static, as `MoE::experts`, is no size. g++ needs that ruled out first.
// clang-format off
template <class L>
consteval Sizes find_sizes() {
  Sizes sizes;
  if constexpr (!requires { { &L::input_width } -> Field; })
    if constexpr (requires { typename Constant<L::input_width>; }) sizes.input_width = L::input_width;
  if constexpr (!requires { { &L::output_width } -> Field; })
    if constexpr (requires { typename Constant<L::output_width>; }) sizes.output_width = L::output_width;
  if constexpr (!requires { { &L::vocabulary } -> Field; })
    if constexpr (requires { typename Constant<L::vocabulary>; }) sizes.vocabulary = L::vocabulary;
  if constexpr (!requires { { &L::experts } -> Field; })
    if constexpr (requires { typename Constant<L::experts>; }) sizes.experts = L::experts;
  if constexpr (!requires { { &L::top_k } -> Field; })
    if constexpr (requires { typename Constant<L::top_k>; }) sizes.top_k = L::top_k;
  if constexpr (!requires { { &L::depth } -> Field; })
    if constexpr (requires { typename Constant<L::depth>; }) sizes.depth = L::depth;
  return sizes;
}
// clang-format on

inline constexpr std::size_t Sizes::* size_fields[] = {&Sizes::input_width, &Sizes::output_width, &Sizes::vocabulary,
                                                       &Sizes::experts,     &Sizes::top_k,        &Sizes::depth};

consteval bool has_dynamic(const Sizes& sizes) {
  return std::ranges::any_of(size_fields, [&](auto field) { return sizes.*field == dynamic; });
}

constexpr Sizes completed(Sizes declared, const Sizes& real) {
  for (const auto field : size_fields) {
    if (declared.*field == dynamic) declared.*field = real.*field;
  }
  return declared;
}

}  // namespace detail

/// The sizes that a type declares as constants, which may be `dynamic`.
template <class L>
inline constexpr Sizes declared_sizes = detail::find_sizes<L>();

/// The sizes of a layer or a router, whether static or dynamic.
template <class L>
constexpr Sizes sizes_of([[maybe_unused]] const L& layer) {
  constexpr Sizes declared = declared_sizes<L>;
  if constexpr (detail::has_dynamic(declared)) {
    static_assert(requires { layer.sizes(); }, "gatefold: a layer with a dynamic size needs `gf::Sizes sizes() const`");
    return detail::completed(declared, layer.sizes());
  } else {
    return declared;
  }
}

}  // namespace gatefold
