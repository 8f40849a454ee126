// Follows a model's `visit` functions once, to list what it is made of and to plan it.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "../core/erased.hpp"
#include "../kernels/gemm/gemm.hpp"
#include "adapter.hpp"
#include "expert_bank.hpp"
#include "forward.hpp"
#include "inventory_builder.hpp"
#include "layer.hpp"
#include "state_spec.hpp"
#include "walk_members.hpp"

namespace gatefold::detail {

template <class Model>
Inventory inventory_of(const Model& model, PlanState* plan = nullptr, const KnownSizes* sizes = nullptr);

/// A bank that runs a copy of a layer's experts, and so outlives the layer.
class CopiedExperts final : public ExpertBank {
 public:
  using Run = void (*)(const void* experts, Input<dynamic>& in, std::span<const ExpertGroup> groups,
                       Output<dynamic>& out, Pass& pass);

  CopiedExperts(std::shared_ptr<void> experts, Run run_experts) : experts_(std::move(experts)), run_(run_experts) {}

  void run(Input<dynamic> in, std::span<const ExpertGroup> groups, Output<dynamic> out, Pass pass) const override {
    run_(experts_.get(), in, groups, out, pass);
  }

  template <class Experts>
  static void run_as(const void* experts, Input<dynamic>& in, std::span<const ExpertGroup> groups, Output<dynamic>& out,
                     Pass& pass) {
    static_cast<const Experts*>(experts)->run(in, groups, out, pass);
  }

 private:
  std::shared_ptr<void> experts_;
  Run run_;
};

/// See `MoeLayer::copy_experts`.
template <class Experts>
[[gnu::cold]] std::shared_ptr<const ExpertBank> copy_experts(const void* original, Inventory& listed) {
  if constexpr (std::copy_constructible<std::remove_cvref_t<decltype(std::declval<Experts&>()[0])>>) {
    std::shared_ptr<void> copy = make_erased<Experts>(*static_cast<const Experts*>(original));
    listed = inventory_of(*static_cast<const Experts*>(copy.get()));
    return std::make_shared<CopiedExperts>(std::move(copy), &CopiedExperts::run_as<Experts>);
  } else {
    return nullptr;
  }
}

/// It plans the model only if it is given a plan.
class Walk {
 public:
  Walk(InventoryBuilder& list, PlanState* plan) : list_(&list), plan_(plan) {}

  template <class T>
  [[gnu::noinline]] void add(const MessagePart& name, T& item) {
    const std::size_t outside = list_->enter(name);
    if constexpr (IsMatrix<T>) {
      add_matrix(item.storage());
    } else if constexpr (IsSize<T>) {
      add_size(*list_, item);
    } else if constexpr (std::is_enum_v<T>) {
      list_->attribute("", static_cast<std::size_t>(item));
    } else if constexpr (std::is_arithmetic_v<T>) {
      add_setting(*list_, item);
    } else if constexpr (is_owning_tensor<T>) {
      add_tensor(*list_, item);
      if (plan_ != nullptr) plan_->model.watch_tensor(item);
    } else if constexpr (is_optional<T>) {
      add_optional(*list_, item, dynamic);
    } else if constexpr (std::same_as<T, std::shared_ptr<const Adapter>>) {
      add_adapter(item);
    } else if constexpr (std::same_as<T, AnyLayer>) {
      item.walk(*this);
    } else if constexpr (IsList<T>) {
      open_list(item, 0, 1);
      for (std::size_t index = 0; auto& part : item) add(index++, part);
    } else {
      std::size_t index = 0;
      add_part(item, index);
    }
    list_->leave(outside);
  }

  /// Lists the layer of an `AnyLayer`, under the name of that.
  template <class L>
  void add_held(L& layer, const MoveDetector& holder) {
    if (plan_ == nullptr) return add("", layer);
    const Scratch outer = std::exchange(plan_->scratch, {});
    add("", layer);
    Plan(*plan_).take_wanted(layer);
    plan_->model.watch(holder);
    end_part(outer);
  }

 private:
  /// What a layer's `visit` is given.
  template <class L>
  struct Visitor {
    Walk& walk;
    L& layer;
    std::size_t& index;  // of the next layer, if `layer` is a stack
    std::size_t first_shown;

    template <class Member, class Owner>
    void operator()(std::string_view name, Member Owner::* member) {
      if constexpr (!std::same_as<Member, NoLayer>) {
        walk.list_->show(first_shown, name, std::is_empty_v<Member> ? nullptr : &(layer.*member));
        walk.add(name, layer.*member);
        if constexpr (!HasPlan<L>) walk.plan_by_default(layer.*member);
      }
    }

    template <class Member, class Owner>
    void operator()(std::string_view name, std::optional<Member> Owner::* member, auto extent) {
      walk.list_->show(first_shown, name, &(layer.*member));
      const std::size_t outside = walk.list_->enter(name);
      add_optional(*walk.list_, layer.*member, std::invoke(extent, layer));
      walk.list_->leave(outside);
    }

    template <IsMatrix Member, class Owner>
    void operator()(std::string_view name, Member Owner::* member, auto taps) {
      walk.list_->show(first_shown, name, &(layer.*member));
      const std::size_t outside = walk.list_->enter(name);
      walk.add_matrix((layer.*member).storage(), std::invoke(taps, layer));
      walk.list_->leave(outside);
    }

    void constant(std::string_view name, std::size_t value) { walk.list_->attribute(name, value); }
    void size(std::string_view name, auto of_layer) { constant(name, std::invoke(of_layer, layer)); }

    void outside_layers(std::string_view name, auto member) {
      const bool nested = std::exchange(walk.inside_layer_, true);
      (*this)(name, member);
      walk.inside_layer_ = nested;
    }

    void decoder(std::string_view name, auto member) {
      walk.layer_ = walk.layers_++;
      if (walk.plan_ != nullptr) walk.plan_->begin_decoder(walk.layer_);
      (*this)(name, member);
    }

    void layers(auto member) {
      auto& parts = layer.*member;
      if constexpr (IsList<std::remove_reference_t<decltype(parts)>>) {
        walk.open_list(parts, index, depth_of<std::remove_reference_t<decltype(parts[0])>>());
        for (auto& part : parts) walk.add_layer(part, index);
      } else {
        std::apply([this](auto&... each) { (walk.add_layer(each, index), ...); }, parts);
      }
      walk.name_kind("Stack");
      walk.list_->attribute("depth", index);
    }

    template <class Experts, class Owner>
    void experts(std::string_view name, Experts Owner::* member, auto router, auto bank) {
      const Sizes routes = sizes_of(layer.*router);
      if (PlanState* plan = walk.plan_) {
        plan->routers.push_back({walk.layer_, routes.experts, plan->top_k.value_or(routes.top_k)});
        plan->model.keep(layer.*bank);
      }
      const std::size_t first = walk.list_->inventory.parameters.size();
      (*this)(name, member);
      if (routes.experts != (layer.*member).size())
        fail<MismatchError>("a router chooses among ", routes.experts, " experts, of ", (layer.*member).size());
      walk.list_->moe_layer({{},
                             walk.layer_,
                             routes.experts,
                             routes.top_k,
                             routes.input_width,
                             &(layer.*bank),
                             &(layer.*member),
                             copy_experts<Experts>},
                            first);
    }
  };

  /// Nested stacks share one `index`, so their layers are numbered as one list.
  template <class L>
  void add_part(L& part, std::size_t& index) {
    static_assert(HasPlan<L> || !requires(Plan& plan) { part.plan(plan); }, "gatefold: a layer's plan must be const");
    const OpenPart opened = open_part(traits_of<L>.whole_calls, traits_of<L>.whole_sequences);
    if (plan_ != nullptr) {
      if constexpr (HasState<L>) plan_->add_state(state_spec_of<L>(part));
      if constexpr (HasPlan<L>) {
        Plan plan(*plan_);
        static_cast<const L&>(part).plan(plan);
      }
    }
    Visitor<L> visitor{*this, part, index, opened.first_shown};
    if constexpr (requires { part.visit(visitor); }) {
      static_assert(requires { L::visit(visitor); }, "gatefold: a layer's visit must be static");
      L::visit(visitor);
    } else {
      static_assert(std::is_empty_v<L>,
                    "gatefold: visit shows Tensors, settings, parts and std::arrays, and a part with members has a "
                    "visit of its own, if only an empty one");
    }
    if constexpr (HasTraits<L> && !traits_of<L>.stack) name_kind(traits_of<L>.kind);
    if constexpr (traits_of<L>.kind.empty() && declared_sizes<L>.experts != 0 && declared_sizes<L>.top_k != 0)
      list_->attribute(users_top_k, sizes_of(part).top_k);
    close_part(opened);
  }

  // Each type of layer compiles `add_part` and `add_layer` anew, so these hold what needs no type.

  struct OpenPart {
    Scratch outer;
    std::size_t first_shown;
  };

  [[gnu::noinline]] OpenPart open_part(bool whole_calls, bool whole_sequences) {
    name_kind("");
    if (plan_ == nullptr) return {{}, list_->shown.size()};
    plan_->whole_calls |= whole_calls;
    plan_->whole_sequences |= whole_sequences;
    return {std::exchange(plan_->scratch, {}), list_->shown.size()};
  }

  [[gnu::noinline]] void close_part(const OpenPart& opened) {
    list_->shown.resize(opened.first_shown);
    if (plan_ != nullptr) end_part(opened.outer);
  }

  [[gnu::noinline]] void name_kind(std::string_view kind) { list_->attribute("", kind); }

  [[gnu::noinline]] void number_layer(std::size_t index) {
    if (!std::exchange(inside_layer_, true)) layer_ += index;
    layers_ = std::max(layers_, layer_ + 1);
    if (plan_ == nullptr) return;
    plan_->layer = layer_;
    plan_->layers = std::max(plan_->layers, layers_);
  }

  template <class L>
  void add_layer(L& layer, std::size_t& index) {
    if constexpr (traits_of<L>.stack) {
      add_part(layer, index);
    } else {
      const bool nested = inside_layer_;
      const std::size_t first = layer_;
      number_layer(index);
      add(index++, layer);
      layer_ = first;
      inside_layer_ = nested;
    }
  }

  /// Gives an empty list of dynamic length the checkpoint's. Its parts are numbered from `first`, `depth` apart.
  template <class List>
  void open_list([[maybe_unused]] List& list, [[maybe_unused]] std::size_t first, [[maybe_unused]] std::size_t depth) {
    if constexpr (requires { list.resize(0); }) {
      const std::size_t known = list.size() == 0 ? list_->known_parts(first) : 0;
      if (known != 0) list.resize(depth == dynamic ? 1 : known / depth);
    }
    if constexpr (requires { list.moves(); }) {
      if (plan_ != nullptr) plan_->model.watch(list.moves());
    }
  }

  [[gnu::noinline]] void add_matrix(MatrixData& matrix, std::size_t taps = 0) {
    list_->matrix(matrix, taps);
    if (plan_ != nullptr) reserve_for_part(multiply_scratch(plan_->rows, matrix.columns, max_projections));
  }

  [[gnu::noinline]] void add_adapter(const std::shared_ptr<const Adapter>& adapter) {
    if (adapter) list_->adapter();
    if (!adapter || plan_ == nullptr) return;
    const Scratch outer = std::exchange(plan_->scratch, {});
    Plan plan(*plan_);
    adapter->plan(plan);
    plan_->model.keep(adapter);
    end_part(outer);
  }

  /// Room to apply a part, and to split the result.
  template <class T>
  void plan_by_default([[maybe_unused]] const T& member) {
    if constexpr (IsList<T>) {
      for (const auto& part : member) plan_by_default(part);
    } else if constexpr (declared_sizes<T>.output_width != 0) {
      for (int copy = 0; plan_ != nullptr && copy < 2; ++copy) Plan(*plan_).take_output(member);
    }
  }

  void reserve_for_part(std::size_t bytes) { plan_->scratch.parts = std::max(plan_->scratch.parts, bytes); }
  void end_part(const Scratch& outer) { reserve_for_part(std::exchange(plan_->scratch, outer).total()); }

  InventoryBuilder* list_;
  PlanState* plan_;
  std::size_t layer_ = 0;
  std::size_t layers_ = 1;  // numbered so far
  bool inside_layer_ = false;
};

/// The inventory points into `model`. Whoever passes a constant model only reads through it, and gives no `sizes`.
template <class Model>
Inventory inventory_of(const Model& model, PlanState* plan, const KnownSizes* sizes) {
  InventoryBuilder list(sizes);
  Walk(list, plan).add("", const_cast<Model&>(model));
  return std::move(list.inventory);
}

/// Plans a part outside the numbered layers, and returns its scratch.
template <class L>
std::size_t plan_separately(const L& part, PlanState& plan) {
  const Scratch outer = std::exchange(plan.scratch, {});
  const std::size_t routers = plan.routers.size();
  const std::pair layers(plan.layer, plan.layers);
  inventory_of(part, &plan);
  plan.routers.resize(routers);
  std::tie(plan.layer, plan.layers) = layers;
  return std::exchange(plan.scratch, outer).total();
}

}  // namespace gatefold::detail
