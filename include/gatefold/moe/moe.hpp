// The Mixture-of-Experts layer, and the alias that swaps its router.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

#include "../layers/layer.hpp"
#include "../layers/stack.hpp"
#include "bank.hpp"
#include "dispatch.hpp"
#include "router.hpp"

namespace gatefold {

/// y = Σ weight · expert(x), over the experts that the router chooses for each row. An expert that no row chose, or
/// only with the weight 0, is neither run nor read. A `RoutingTrace` records the choices.
///
/// `Shared` is a layer that every row goes through as well, and whose output is added.
template <Router R, Layer Expert, class Shared = NoLayer>
  requires Layer<Shared> || std::same_as<Shared, NoLayer>
class MoE : public Counted<MoE<R, Expert, Shared>> {
  using Added = std::conditional_t<Layer<Shared>, Shared, Expert>;
  static_assert(Added::input_width == Expert::input_width, "gatefold: a shared expert must take the others' width");
  static_assert(Added::output_width == Expert::output_width, "gatefold: a shared expert must give the others' width");
  static_assert(R::input_width == Expert::input_width, "gatefold: the router and the experts must take the same width");
  static_assert(R::top_k > 0, "gatefold: a router must choose at least one expert");
  static_assert(R::top_k <= R::experts, "gatefold: a router cannot choose more experts than there are");

 public:
  static constexpr std::size_t input_width = Expert::input_width;
  static constexpr std::size_t output_width = Expert::output_width;

  R router;                                            ///< chooses the experts
  detail::Many<Expert, R::experts, R::top_k> experts;  ///< a range with `size` and `operator[]`
  Shared shared;                                       ///< the shared expert, if there is one
  std::shared_ptr<const ExpertBank> bank;              ///< if set, it runs in place of `experts`

  static constexpr void visit(auto& visitor) {
    visitor.kind("MoE");
    visitor.constant("expert_count", R::experts);
    visitor("router", &MoE::router);
    visitor("experts", &MoE::experts);
    visitor("shared", &MoE::shared);
  }

  void plan(Plan& plan) const {
    detail::PlanState& state = plan.state();
    const std::size_t k = state.top_k.value_or(R::top_k);
    state.routers.push_back({.layer = state.layer, .experts = R::experts, .top_k = k});
    state.model.watch(experts.moves());
    state.model.keep(bank);
    detail::plan_dispatch(plan, plan.rows() * k, R::experts, output_width);
    resident().plan_uses(plan, plan.rows() * k);
    if (bank) bank->plan(plan);
  }

  /// @private
  detail::Mixture as_mixture(std::size_t layer) {
    return {{}, layer, R::experts, R::top_k, input_width, &bank, this, copy_experts};
  }

  /// Throws `InputError` for a route to an expert that is out of range, masked or chosen twice.
  void forward(Input<input_width> in, Output<output_width> out, Pass pass) const {
    mix(in, out, pass);
    if constexpr (Layer<Shared>) {
      Output<output_width> added = pass.take_rows<output_width>(in.shape()[0]);
      shared.forward(in, added, pass);
      const detail::Workspace& work = pass.state().work;
      work.for_rows(in.shape()[0], output_width, [&](std::size_t row) {
        float* sum = out.data() + row * output_width;
        work.kernels->add_scaled(sum, added.data() + row * output_width, 1, sum, output_width);
      });
    }
  }

 private:
  [[gnu::cold]] static std::shared_ptr<const ExpertBank> copy_experts(const void* self, detail::Inventory& listed) {
    if constexpr (std::copy_constructible<Expert>) {
      const auto copy =
          std::make_shared<detail::CopiedExperts<decltype(experts), Expert>>(static_cast<const MoE*>(self)->experts);
      listed = detail::inventory_of(copy->experts);
      return {copy, &copy->bank};
    } else {
      return nullptr;
    }
  }

  void mix(const Input<input_width>& in, Output<output_width>& out, Pass pass) const {
    pass.begin_work("router");
    if (Observer* observer = pass.state().observer) observer->on_router_input(pass.layer(), in);
    Routing routing = detail::blank_routing(pass, detail::row_count(in, out), R::top_k, R::experts);
    router.route(in, routing, pass);
    routing.expert_count = R::experts;  // the router could have changed it
    pass.begin_work("experts");
    const detail::ResidentBank<Expert> own = resident();
    detail::mix_experts(routing, bank ? *bank : own, in, out, pass);
  }

  [[nodiscard]] detail::ResidentBank<Expert> resident() const {
    return detail::ResidentBank<Expert>({&experts[0], R::experts});
  }
};

namespace detail {

template <class R, class Expert, class Shared>
// NOLINTNEXTLINE(misc-redundant-expression): it takes the three for one
inline constexpr bool row_by_row<MoE<R, Expert, Shared>> = row_by_row<R> && row_by_row<Expert> && row_by_row<Shared>;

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

template <class R, class Expert, class Shared, class NewRouter>
struct SwapRouter<MoE<R, Expert, Shared>, NewRouter> {
  using type = MoE<NewRouter, Expert, Shared>;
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
