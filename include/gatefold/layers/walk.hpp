// Visits a model once, to list what it is made of and to plan it.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "inventory.hpp"
#include "layer.hpp"

namespace gatefold::detail {

/// The lists whose length the type tells, so that `Counted` agrees with the walk.
template <class T>
inline constexpr bool is_list_of_parts = false;
template <class T, std::size_t Size>
inline constexpr bool is_list_of_parts<std::array<T, Size>> = true;
template <class T, std::size_t Size, std::size_t Active>
inline constexpr bool is_list_of_parts<Many<T, Size, Active>> = true;

/// Writes an inventory, each entry under the name that `enter` has built.
template <class = void>
class Lister {
 public:
  /// Adds a word to the name. Returns what `leave` needs to take it off again.
  std::size_t enter(const Piece& word);
  void leave(std::size_t length) { name_.resize(length); }

  void parameter(std::span<const std::size_t> shape, MatrixData* matrix, float* values = nullptr,
                 void* optional = nullptr, float* (*create)(void*) = nullptr);
  void setting(void* place, double (*load)(const void*), void (*store)(void*, double));
  void fact(std::string_view word, const Piece& value);

  /// A `visit` shows a member, after those from `first` on in `shown`. Throws `InputError` if it repeats one.
  void show(std::size_t first, std::string_view name, const void* member);

  /// The parameters from `first` to the latest are its experts'.
  void mixture(Mixture entry, std::size_t first);

  Inventory inventory;
  std::vector<std::pair<std::string_view, const void*>> shown;  ///< by the visits that are running

 private:
  std::string name_;
};

#ifndef GATEFOLD_COMPILED_CORE
template <class T>
[[gnu::noinline]] std::size_t Lister<T>::enter(const Piece& word) {
  const std::size_t length = name_.size();
  name_.append(length != 0 && !word.text().empty() ? "." : "").append(word.text());
  return length;
}

template <class T>
// NOLINTNEXTLINE(readability-non-const-parameter): the list writes through it
[[gnu::noinline]] void Lister<T>::parameter(std::span<const std::size_t> shape, MatrixData* matrix, float* values,
                                            void* optional, float* (*create)(void*)) {
  inventory.parameters.push_back({name_, shape, matrix, values, optional, create});
}

template <class T>
[[gnu::noinline]] void Lister<T>::setting(void* place, double (*load)(const void*), void (*store)(void*, double)) {
  inventory.settings.push_back({name_, place, load, store});
}

template <class T>
[[gnu::noinline]] void Lister<T>::fact(std::string_view word, const Piece& value) {
  inventory.structure[joined(name_, word)] = value.text();
}

template <class T>
[[gnu::noinline]] void Lister<T>::show(std::size_t first, std::string_view name, const void* member) {
  for (const auto& [earlier, its_member] : std::span(shown).subspan(first)) {
    if (earlier == name && !name.empty()) fail<InputError>("a visit shows two members as ", joined(name_, name));
    if (its_member == member && member != nullptr)
      fail<InputError>("a visit shows one member as ", joined(name_, earlier), " and as ", joined(name_, name));
  }
  shown.emplace_back(name, member);
}

template <class T>
[[gnu::noinline]] void Lister<T>::mixture(Mixture entry, std::size_t first) {
  entry.name = name_;
  entry.first_parameter = first;
  entry.end_parameter = inventory.parameters.size();
  for (Parameter& parameter : std::span(inventory.parameters).subspan(first)) {
    parameter.banked |= *entry.bank != nullptr;
    parameter.of_expert = true;
  }
  inventory.mixtures.push_back(std::move(entry));
}
#endif

/// The walk through a model. It plans the model as well, if it is given a plan.
class Walk {
 public:
  Walk(Lister<>& list, PlanState* plan) : list_(&list), plan_(plan) {}

  template <class T>
  [[gnu::noinline]] void add(const Piece& name, T& item) {
    const std::size_t outside = list_->enter(name);
    if constexpr (std::derived_from<T, MatrixData>) {
      list_->parameter(T::extents, &item);
    } else if constexpr (std::is_arithmetic_v<T>) {
      static_assert(
          std::same_as<T, double> || std::same_as<T, float> || std::same_as<T, std::size_t> || std::same_as<T, bool>,
          "gatefold: a setting is a double, a float, a std::size_t or a bool");
      list_->setting(
          &item, [](const void* place) { return static_cast<double>(*static_cast<const T*>(place)); },
          [](void* place, double value) {
            // A file can hold any number, and converting one that is out of range is undefined.
            const bool fits = !std::same_as<T, std::size_t> || (value >= 0 && value < static_cast<double>(SIZE_MAX));
            *static_cast<T*>(place) = fits ? static_cast<T>(value) : static_cast<T>(SIZE_MAX);
          });
    } else if constexpr (requires { typename T::expression_tag; }) {
      static_assert(std::same_as<typename T::value_type, float>, "gatefold: a parameter holds float");
      list_->parameter(shape_of<T>(), nullptr, item.size() != 0 ? item.data() : nullptr);
      if (plan_ != nullptr) plan_->model.watch_tensor(item);
    } else if constexpr (requires { item.has_value(); }) {
      static_assert(requires { item->data(); }, "gatefold: only a Tensor can be optional, not a part");
      list_->parameter(shape_of<typename T::value_type>(), nullptr, item ? item->data() : nullptr, &item,
                       [](void* erased) {
                         T& optional = *static_cast<T*>(erased);
                         return (optional ? *optional : optional.emplace()).data();
                       });
    } else if constexpr (is_list_of_parts<T>) {
      for (std::size_t index = 0; auto& part : item) add(index++, part);
    } else {
      std::size_t index = 0;
      add_part(item, index);
    }
    list_->leave(outside);
  }

 private:
  template <class L>
  struct Visitor {
    Walk& walk;
    L& layer;
    std::size_t first_shown = walk.list_->shown.size();
    bool ours = false;

    template <class Member, class Owner>
    void operator()(std::string_view name, Member Owner::* member) {
      if constexpr (!std::same_as<Member, NoLayer>) {
        const std::size_t first = walk.list_->inventory.parameters.size();
        walk.list_->show(first_shown, name, std::is_empty_v<Member> ? nullptr : &(layer.*member));
        walk.add(name, layer.*member);
        if constexpr (requires { layer.as_mixture(first); }) {
          if (name == "experts") walk.list_->mixture(layer.as_mixture(walk.layer_), first);
        }
      }
    }
    void beside_layers(std::string_view name, auto member) {
      const bool nested = std::exchange(walk.inside_layer_, true);
      (*this)(name, member);
      walk.inside_layer_ = nested;
    }
    void kind(std::string_view name) {
      // A class that derives from a layer of ours inherits its `visit`, but is the user's.
      constexpr bool derived = (requires { L::parameters; } && !std::derived_from<L, Counted<L>>) ||
                               (requires { typename L::Exactly; } && !Exact<L>);
      ours = !derived;
      walk.list_->fact("", ours ? name : "");
    }
    void constant(std::string_view name, std::size_t value) { walk.list_->fact(name, value); }
    void begin_decoder(std::size_t first_layer, bool shares_embedding) {
      walk.layer_ = first_layer;
      if (walk.plan_ != nullptr) walk.plan_->begin_decoder(first_layer, shares_embedding);
    }
  };

  template <class T>
  static std::span<const std::size_t> shape_of() {
    static_assert(
        requires { requires std::same_as<typename T::value_type, float> && T::extents.size() > 0; },
        "gatefold: a parameter is a gatefold::Tensor of float with at least one axis; a scalar is Tensor<float, 1>");
    static_assert(std::count(T::extents.begin(), T::extents.end(), dynamic) == 0,
                  "gatefold: a parameter's extents must be static");
    return T::extents;
  }

  /// Nested stacks share one `index`, so their layers are numbered as one list.
  template <class L>
  void add_part(L& part, std::size_t& index) {
    const std::size_t enclosing = plan_ != nullptr ? plan_->scratch : 0;
    if constexpr (requires(Plan& plan) { part.plan(plan); }) {
      static_assert(requires(Plan& plan) { std::as_const(part).plan(plan); }, "gatefold: a layer's plan must be const");
      if (plan_ != nullptr) {
        Plan plan(*plan_);
        std::as_const(part).plan(plan);
        plan_->peak_scratch = std::max(plan_->peak_scratch, plan_->scratch);
      }
    }
    if constexpr (StackOfLayers<L>) {
      list_->fact("", "Stack");
      L::for_each_part(part, [&](auto& layer) { add_layer(layer, index); });
      list_->fact("depth", index);
    } else {
      list_->fact("", "");
      Visitor<L> visitor{*this, part};
      if constexpr (requires { part.visit(visitor); }) {
        static_assert(requires { L::visit(visitor); }, "gatefold: a layer's visit must be static");
        L::visit(visitor);
      } else {
        static_assert(std::is_empty_v<L>,
                      "gatefold: visit shows Tensors, settings, parts and std::arrays, and a part with members has a "
                      "visit of its own, if only an empty one");
      }
      list_->shown.resize(visitor.first_shown);
      constexpr bool is_setting = requires { requires std::is_member_pointer_v<decltype(&L::top_k)>; };
      if constexpr (!is_setting && requires { L::experts + L::top_k; }) {
        if (!visitor.ours) list_->fact(users_top_k, L::top_k);
      }
    }
    if (plan_ != nullptr) plan_->scratch = enclosing;
  }

  template <class L>
  void add_layer(L& layer, std::size_t& index) {
    if constexpr (StackOfLayers<L>) {
      add_part(layer, index);
    } else {
      const bool nested = std::exchange(inside_layer_, true);
      const std::size_t first = layer_;
      if (!nested) set_layer(first + index);
      add(index++, layer);
      set_layer(first);
      inside_layer_ = nested;
    }
  }

  void set_layer(std::size_t layer) {
    layer_ = layer;
    if (plan_ != nullptr) plan_->layer = layer;
  }

  Lister<>* list_;
  PlanState* plan_;
  std::size_t layer_ = 0;
  bool inside_layer_ = false;
};

/// The list points into `model`. Whoever passes a constant model only reads through it.
template <class Model>
Inventory inventory_of(const Model& model, PlanState* plan = nullptr) {
  Lister<> list;
  Walk(list, plan).add("", const_cast<Model&>(model));
  return std::move(list.inventory);
}

}  // namespace gatefold::detail
