// Visits a model once, and lists what it is made of. Everything that works on names works on this list.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "../core/error.hpp"
#include "layer.hpp"

namespace gatefold::detail {

/// A matrix for the kernels, or plain floats.
struct Parameter {
  std::string name;
  std::vector<std::size_t> shape;
  MatrixData* matrix = nullptr;
  float* values = nullptr;           ///< null while an optional parameter is absent
  std::function<float*()> create{};  ///< set for an optional one
  bool banked = false;               ///< a bank stands in for it

  [[nodiscard]] bool present() const { return matrix != nullptr ? matrix->memory != nullptr : values != nullptr; }
  [[nodiscard]] std::size_t columns() const { return shape.back(); }
  [[nodiscard]] std::size_t size() const {
    std::size_t product = 1;
    for (const std::size_t extent : shape) product *= extent;
    return product;
  }
  [[nodiscard]] std::size_t rows() const { return size() / columns(); }
  [[nodiscard]] Format format() const { return matrix != nullptr ? matrix->format : Format::f32; }
  [[nodiscard]] bool keeps_format() const { return matrix == nullptr || matrix->precise; }

  /// What it takes if matrices are stored as `format`.
  [[nodiscard]] std::size_t bytes(Format format) const {
    return matrix != nullptr ? matrix_bytes(format, rows(), columns()) : size() * sizeof(float);
  }

  /// Copies rows out, as floats.
  void read(std::size_t first, std::size_t count, float* out) const {
    if (!present()) fail<InputError>("the parameter ", name, " is not set");
    if (matrix == nullptr) std::copy_n(values + first * columns(), count * columns(), out);
    for (std::size_t row = 0; matrix != nullptr && row < count; ++row) {
      unpack_row(matrix->packed(), first + row, out + row * columns());
    }
  }
};

struct Setting {
  std::string name;
  std::variant<double*, float*, std::size_t*, bool*> place;

  [[nodiscard]] double get() const {
    return std::visit([](const auto* value) { return static_cast<double>(*value); }, place);
  }
  void set(double value) const {
    std::visit([value]<class T>(T* target) { *target = static_cast<T>(value); }, place);
  }
};

struct Inventory {
  std::vector<Parameter> parameters;
  std::vector<Setting> settings;

  /// What the type fixes. Under a part's name stands its kind if it is one of ours, and an empty text if it is the
  /// user's. Under that name and a further word stand its sizes.
  std::map<std::string, std::string, std::less<>> structure;
};

template <class L>
concept StackOfLayers = requires { typename L::IsStack; };

inline std::string joined(std::string_view path, std::string_view name) {
  return concat(path, path.empty() || name.empty() ? "" : ".", name);
}

/// The walk through a model. It plans the model as well, if it is given a plan.
class Walk {
 public:
  Walk(Inventory& inventory, PlanState* plan) : inventory_(&inventory), plan_(plan) {}

  template <class T>
  void add(const std::string& name, T& item) {
    if constexpr (std::derived_from<T, MatrixData>) {
      add_parameter({.name = name, .shape = {item.rows, item.columns}, .matrix = &item});
    } else if constexpr (std::is_arithmetic_v<T>) {
      static_assert(std::is_constructible_v<decltype(Setting::place), T*>,
                    "gatefold: a setting is a double, a float, a std::size_t or a bool");
      inventory_->settings.push_back({name, &item});
    } else if constexpr (Expression<T>) {
      add_parameter({.name = name, .shape = shape_of<T>(), .values = item.size() != 0 ? item.data() : nullptr});
    } else if constexpr (requires { item.has_value(); }) {
      add_parameter({.name = name,
                     .shape = shape_of<typename T::value_type>(),
                     .values = item ? item->data() : nullptr,
                     .create = [&item] { return (item ? *item : item.emplace()).data(); }});
    } else if constexpr (std::ranges::range<T> && !StackOfLayers<T>) {
      for (std::size_t index = 0; auto& part : item) add(joined(name, concat(index++)), part);
    } else {
      std::size_t index = 0;
      add_part(name, item, index);
    }
  }

 private:
  template <class L>
  struct Visitor {
    Walk& walk;
    const std::string& path;
    L& layer;

    template <class Member, class Owner>
    void operator()(std::string_view name, Member Owner::* member) {
      walk.add(joined(path, name), layer.*member);
    }
    void kind(std::string_view name) {
      // A class that derives from a layer of ours inherits its `visit`, but is the user's.
      constexpr bool derived = requires { L::parameters; } && !std::derived_from<L, Counted<L>>;
      walk.inventory_->structure[path] = derived ? "" : name;
    }
    void constant(std::string_view name, std::size_t value) {
      walk.inventory_->structure[joined(path, name)] = concat(value);
    }
  };

  template <class T>
  static std::vector<std::size_t> shape_of() {
    static_assert(
        requires { requires std::same_as<typename T::value_type, float> && T::extents.size() > 0; },
        "gatefold: a parameter is a gatefold::Tensor of float");
    static_assert(std::ranges::count(T::extents, dynamic) == 0, "gatefold: a parameter's extents must be static");
    return {T::extents.begin(), T::extents.end()};
  }

  void add_parameter(Parameter parameter) {
    parameter.banked = banked_;
    inventory_->parameters.push_back(std::move(parameter));
  }

  /// Nested stacks share one `index`, so their layers are numbered as one list.
  template <class L>
  void add_part(const std::string& path, L& part, std::size_t& index) {
    const std::size_t enclosing = plan_ != nullptr ? plan_->scratch : 0;
    if constexpr (requires(Plan& plan) { std::as_const(part).plan(plan); }) {
      if (plan_ != nullptr) {
        Plan plan(*plan_);
        std::as_const(part).plan(plan);
        plan_->peak_scratch = std::max(plan_->peak_scratch, plan_->scratch);
      }
    }
    if constexpr (StackOfLayers<L>) {
      inventory_->structure[path] = "Stack";
      L::for_each_part(part, [&](auto& layer) { add_layer(path, layer, index); });
      inventory_->structure[joined(path, "depth")] = concat(index);
    } else {
      inventory_->structure.try_emplace(path);
      const bool was_banked = banked_;
      if constexpr (requires { part.bank != nullptr; }) banked_ |= part.bank != nullptr;
      Visitor<L> visitor{*this, path, part};
      if constexpr (requires { part.visit(visitor); }) {
        static_assert(requires { L::visit(visitor); }, "gatefold: a layer's visit must be static");
        L::visit(visitor);
      }
      banked_ = was_banked;
    }
    if (plan_ != nullptr) plan_->scratch = enclosing;
  }

  template <class L>
  void add_layer(const std::string& stack, L& layer, std::size_t& index) {
    if constexpr (StackOfLayers<L>) {
      add_part(stack, layer, index);
    } else {
      const bool nested = std::exchange(inside_layer_, true);
      if (plan_ != nullptr && !nested) plan_->layer = index;
      add(joined(stack, concat(index++)), layer);
      inside_layer_ = nested;
    }
  }

  Inventory* inventory_;
  PlanState* plan_;
  bool inside_layer_ = false;
  bool banked_ = false;
};

/// The list points into `model`. Whoever passes a constant model only reads through it.
template <class Model>
Inventory inventory_of(const Model& model, PlanState* plan = nullptr) {
  Inventory inventory;
  Walk(inventory, plan).add("", const_cast<Model&>(model));
  return inventory;
}

}  // namespace gatefold::detail
