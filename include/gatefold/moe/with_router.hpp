// The alias that swaps the router of every MoE layer in a type.
#pragma once

#include <cstddef>

#include "../nn/stack.hpp"
#include "moe.hpp"

namespace gatefold {
namespace detail {

template <class T, class NewRouter>
struct SwapRouter {
  using type = T;
  static constexpr bool found = false;
};

template <template <class...> class Whole, class... Parts, class NewRouter>
struct SwapRouter<Whole<Parts...>, NewRouter> {
  using type = Whole<typename SwapRouter<Parts, NewRouter>::type...>;
  static constexpr bool found = (SwapRouter<Parts, NewRouter>::found || ...);
};

template <std::size_t Count, class L, class NewRouter>
struct SwapRouter<Repeat<Count, L>, NewRouter> {
  using type = Repeat<Count, typename SwapRouter<L, NewRouter>::type>;
  static constexpr bool found = SwapRouter<L, NewRouter>::found;
};

template <class R, class Expert, class Shared, class Before, class After, class NewRouter>
struct SwapRouter<MoE<R, Expert, Shared, Before, After>, NewRouter> {
  using type = MoE<NewRouter, Expert, Shared, Before, After>;
  static constexpr bool found = true;
};

template <class Model, class NewRouter>
struct Swapped : SwapRouter<Model, NewRouter> {
  static_assert(SwapRouter<Model, NewRouter>::found, "gatefold: WithRouter finds no MoE layer in this type");
};

}  // namespace detail

/// The type `Model` with `NewRouter` in every MoE layer. It looks into our layers, and into templates of the
/// user's whose arguments are all types.
template <class Model, Router NewRouter>
using WithRouter = typename detail::Swapped<Model, NewRouter>::type;

}  // namespace gatefold
