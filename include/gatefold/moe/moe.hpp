// The Mixture-of-Experts layer.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "../module/expert_bank.hpp"
#include "../module/layer.hpp"
#include "../nn/functional/fixed_rows.hpp"
#include "../nn/functional/rows.hpp"
#include "choice.hpp"
#include "experts.hpp"
#include "mix_experts.hpp"
#include "mix_in_step.hpp"
#include "routing.hpp"

namespace gatefold {

/// y = Σ weight · expert(x), over the experts that the router chooses for each row. An expert that no row chose, or
/// only with the weight 0, is neither run nor read. A `RoutingTrace` records the choices.
///
/// `Shared` is a layer that every row goes through as well, and whose output is added. With the layers `Before` and
/// `After`, the rest is after(Σ weight · expert(before(x))), and the router still reads x.
template <Router R, Layer Expert, OptionalLayer Shared = NoLayer, OptionalLayer Before = NoLayer,
          OptionalLayer After = NoLayer>
class MoE : public Counted<MoE<R, Expert, Shared, Before, After>> {
  using First = std::conditional_t<Layer<Before>, Before, Expert>;
  using Last = std::conditional_t<Layer<After>, After, Expert>;
  using Added = std::conditional_t<Layer<Shared>, Shared, Expert>;
  static_assert(!Layer<Before> || sizes_agree<First::output_width, Expert::input_width>,
                "gatefold: the part before the experts must give the width that they take");
  static_assert(!Layer<After> || sizes_agree<Last::input_width, Expert::output_width>,
                "gatefold: the part after the experts must take the width that they give");
  static_assert(!Layer<Shared> || sizes_agree<Added::input_width, First::input_width>,
                "gatefold: a shared expert must take the others' width");
  static_assert(!Layer<Shared> || sizes_agree<Added::output_width, Last::output_width>,
                "gatefold: a shared expert must give the others' width");
  static_assert(sizes_agree<R::input_width, First::input_width>,
                "gatefold: the router and the experts must take the same width");
  static_assert(R::top_k > 0, "gatefold: a router must choose at least one expert");
  static_assert((R::top_k == dynamic ? 1 : R::top_k) <= R::experts,
                "gatefold: a router cannot choose more experts than there are");

 public:
  static constexpr std::size_t input_width = First::input_width;
  static constexpr std::size_t output_width = Last::output_width;
  static constexpr Traits<MoE> traits{
      .kind = "MoE",
      .row_wise = traits_of<R>.row_wise && traits_of<Expert>.row_wise && traits_of<Shared>.row_wise &&
                  traits_of<Before>.row_wise && traits_of<After>.row_wise,
      .step = has_step<R> && has_step<Expert> && has_step<Added> && !Layer<Before> && !Layer<After>};

  R router;                                       ///< chooses the experts
  Experts<Expert, R::experts, R::top_k> experts;  ///< a range with `size` and `operator[]`
  Shared shared;                                  ///< the shared expert, if there is one
  Before before;                                  ///< gives the experts their input, if there is one
  After after;                                    ///< takes the sum of their results, if there is one
  std::shared_ptr<const ExpertBank> bank;         ///< if set, it runs in place of `experts`

  MoE() = default;

  /// From parts that have their sizes. Each expert starts as a copy of `expert`.
  MoE(R chooser, const Expert& expert, Shared added = {}, Before first = {}, After last = {})
      : router(std::move(chooser)),
        experts(sizes_of(router).experts, expert),
        shared(std::move(added)),
        before(std::move(first)),
        after(std::move(last)) {}

  static constexpr void visit(auto& visitor) {
    visitor("router", &MoE::router);
    visitor.experts("experts", &MoE::experts, &MoE::router, &MoE::bank);
    visitor("shared", &MoE::shared);
    visitor("before", &MoE::before);
    visitor("after", &MoE::after);
    visitor.size("expert_count", [](const MoE& self) { return self.experts.size(); });
  }

  [[nodiscard]] Sizes sizes() const {
    Sizes own = sizes_of(experts[0]);
    if constexpr (Layer<Before>) own.input_width = sizes_of(before).input_width;
    if constexpr (Layer<After>) own.output_width = sizes_of(after).output_width;
    return own;
  }

  void plan(Plan& plan) const {
    plan_mix_experts(plan, sizes_of(router), sizes_of(experts[0]).output_width);
    if constexpr (Layer<Shared>) plan.take_output(shared);
    if constexpr (Layer<Before>) plan.take_output(before);
    if constexpr (Layer<After>) plan.take_output(experts[0]);
    experts.plan_run(plan, plan.top_k(sizes_of(router).top_k));
    if (bank) bank->plan(plan);
  }

  /// Throws `InputError` for a route to an expert that is out of range, masked or chosen twice.
  void forward(Input<input_width> x, Output<output_width> y, Pass pass) const {
    if constexpr (Layer<After>) {
      auto sum = pass.take_rows<Expert::output_width>(x.shape()[0], sizes_of(experts[0]).output_width);
      mix(x, sum, pass);
      after.forward(sum, y, pass);
    } else {
      mix(x, y, pass);
    }
    if constexpr (Layer<Shared>) add_scaled(y, pass.apply(shared, x), 1, y, pass);
  }

  /// See `Traits::step`.
  FixedRow<output_width> step(const FixedRow<input_width>& x, Step& step) const {
    const FixedRow<output_width> y = mix(x, step);
    if constexpr (Layer<Shared>) return y + shared.step(x, step);
    return y;
  }

 private:
  FixedRow<output_width> mix(const FixedRow<input_width>& x, Step& step) const {
    if (bank || !step.is_plain())
      return step.through_pass<output_width>(x, [this](auto in, auto out, Pass pass) { this->mix(in, out, pass); });
    return mix_experts(router.step(x, step), experts, x, step);
  }

  void mix(const Input<input_width>& x, RowSpan<float> y, Pass pass) const {
    pass.begin_work("router");
    if (pass.observer() != nullptr) pass.observer()->on_router_input(pass.layer(), x);
    Routing routing(pass, checked_rows(x, y), sizes_of(router));
    router.route(x, routing, pass);
    routing.expert_count = experts.size();  // the router could have changed it

    pass.begin_work("experts");
    RowSpan<const float> in = x;
    if constexpr (Layer<Before>) in = pass.apply(before, x);
    const auto run = [&](std::span<const ExpertGroup> groups, RowSpan<float> results, Pass own) {
      if (!bank) return experts.run(in, groups, results, own);
      bank->run_routed(x, {in.data, {in.rows, in.width}}, groups, {results.data, {results.rows, results.width}}, own);
    };
    mix_experts(routing, run, y, pass);
  }
};

}  // namespace gatefold
