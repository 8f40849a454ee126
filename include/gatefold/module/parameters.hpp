// Listing, setting, reading, seeding and converting the parameters of any layer, by name.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "../core/format.hpp"
#include "../core/inline.hpp"
#include "../core/random.hpp"
#include "../core/thread_pool.hpp"
#include "any_model.hpp"
#include "fill.hpp"
#include "walk.hpp"
#include "weight_format.hpp"

namespace gatefold {

/// One line of `list_parameters`.
struct ParameterInfo {
  std::string name;                ///< the path from the layer, such as "layers.0.attention.query.weight"
  std::vector<std::size_t> shape;  ///< a matrix is (outputs, inputs), as in PyTorch
  std::optional<Format> format;    ///< empty if it is not set
};

namespace detail {

const Parameter& find_parameter(const Inventory& inventory, std::string_view name);

void set_values(const Parameter& target, const float* values, Format format, KernelFinder finder);

void seed_all(const Inventory& inventory, std::uint64_t seed, Format format, KernelFinder finder);

void convert_all(const Inventory& inventory, Format format, KernelFinder finder);

#ifndef GATEFOLD_COMPILED_CORE
GATEFOLD_INLINE const Parameter& find_parameter(const Inventory& inventory, std::string_view name) {
  if (const Parameter* found = inventory.find(name)) return *found;
  fail<MismatchError>("the layer has no parameter \"", name, "\"", inventory.hint_for(name));
}

/// On all cores if there is enough to do.
inline void fill_now(std::span<const Fill> fills, KernelFinder finder) {
  std::size_t weights = 0;
  for (const Fill& fill : fills) weights += fill.target->size();
  fill_parameters(fills, finder, *choose_executor(nullptr, weights < (1U << 20U) ? 1 : 0));
}

[[gnu::cold]] GATEFOLD_INLINE void set_values(const Parameter& target, const float* values, Format format,
                                              KernelFinder finder) {
  const Fill fill{&target, format, [&](std::size_t first, std::size_t count, float* out) {
                    std::copy_n(values + first * target.columns(), count * target.columns(), out);
                  }};
  fill_now({&fill, 1}, finder);
}

[[gnu::cold]] GATEFOLD_INLINE void seed_all(const Inventory& inventory, std::uint64_t seed, Format format,
                                            KernelFinder finder) {
  std::vector<Fill> fills;
  for (const Parameter& target : inventory.parameters) {
    if (target.optional && !target.present()) continue;
    std::uint64_t stream = random_bits(seed, 0);
    for (const char letter : target.name) stream = random_bits(stream, static_cast<unsigned char>(letter));
    const bool vector = target.shape.size() == 1;
    const float middle = vector && !target.name.ends_with("bias") ? 1.0F : 0.0F;
    const float range = vector ? 0.125F : std::sqrt(3.0F / static_cast<float>(target.columns()));
    const auto draw = [=, columns = target.columns()](std::size_t first, std::size_t count, float* out) {
      for (std::size_t at = first * columns; at < (first + count) * columns; ++at) {
        const auto whole = static_cast<std::int32_t>(random_bits(stream, at) >> 40U) - (1 << 23);
        *out++ = middle + static_cast<float>(whole) * 0x1p-23F * range;
      }
    };
    fills.push_back({&target, format_for(inventory, target, format, Format::f32), draw});
  }
  fill_now(fills, finder);
}

[[gnu::cold]] GATEFOLD_INLINE void convert_all(const Inventory& inventory, Format format, KernelFinder finder) {
  std::vector<Fill> fills;
  for (const Parameter& target : inventory.parameters) {
    const Format own = format_for(inventory, target, format, target.format());
    if (target.keeps_format() || (target.present() && target.format() == own)) continue;
    fills.push_back({&target, own,
                     [&target](std::size_t first, std::size_t count, float* out) { target.read(first, count, out); }});
  }
  fill_now(fills, finder);
}
#endif

template <class L>
Inventory inventory_to_change(L& layer) {
  static_assert(!std::is_const_v<L>, "gatefold: a constant layer cannot be changed");
  return inventory_of(layer);
}

template <class L, class E>
void set_expression(L& layer, std::string_view name, const E& values, Format format, KernelFinder finder) {
  const Inventory inventory = inventory_to_change(layer);
  const Parameter& target = find_parameter(inventory, name);
  check_shape(name, target.shape, values.shape());
  const xt::xarray<float, xt::layout_type::row_major> floats = xt::cast<float>(values);
  set_values(target, floats.data(), format, finder);
}

}  // namespace detail

/// Every parameter of a layer, optional ones included, in the order of the type.
template <class L>
std::vector<ParameterInfo> list_parameters(const L& layer) {
  std::vector<ParameterInfo> list;
  for (const detail::Parameter& parameter : detail::inventory_to_read(layer).parameters) {
    list.push_back({parameter.name, parameter.shape, std::nullopt});
    if (parameter.present()) list.back().format = parameter.format();
  }
  return list;
}

/// Copies an xtensor expression into the parameter of that name, as f32. Throws `MismatchError` for an unknown name or
/// another shape, and then changes nothing.
template <class L, class E>
void set_parameter(L& layer, std::string_view name, const xt::xexpression<E>& values) {
  detail::set_expression(layer, name, values.derived_cast(), Format::f32, detail::find_kernels<false>);
}

/// The same, and a matrix of ours is stored in `format`.
template <class L, class E>
void set_parameter(L& layer, std::string_view name, const xt::xexpression<E>& values, Format format) {
  detail::set_expression(layer, name, values.derived_cast(), format, detail::find_kernels<true>);
}

/// A copy of the parameter of that name, with the values that its format holds. Throws `MismatchError` for an unknown
/// name, and `InputError` if it is not set.
template <class L>
auto get_parameter(const L& layer, std::string_view name) {
  const detail::Inventory inventory = detail::inventory_to_read(layer);
  const detail::Parameter& source = detail::find_parameter(inventory, name);
  auto values = xt::xarray<float, xt::layout_type::row_major>::from_shape(source.shape);
  source.read(0, source.rows(), values.data());
  return values;
}

/// Draws every parameter from a seed: matrices uniformly with variance 1 / inputs, biases near 0 and other vectors
/// near 1. A value depends on the seed, the parameter's name and its place alone. Absent optional parameters stay
/// absent. It takes every core for a large layer. Throws `UnsupportedError` for one of GGUF's formats, or for experts
/// that are streamed or spread.
template <class L>
void seed(L& layer, std::uint64_t seed, Format format) {
  detail::seed_all(detail::inventory_to_change(layer), seed, format, detail::find_kernels<true>);
}

/// The same in f32.
template <class L>
void seed(L& layer, std::uint64_t seed) {
  detail::seed_all(detail::inventory_to_change(layer), seed, Format::f32, detail::find_kernels<false>);
}

/// Stores the layer's matrices in another format, except those with `Precision::kept`, as in our routers. It takes
/// every core for a large layer, and throws as `seed` does, or `InputError` for a value that the format cannot hold.
/// The layer is then unchanged.
template <class L>
void convert(L& layer, Format format) {
  detail::convert_all(detail::inventory_to_change(layer), format, detail::find_kernels<true>);
}

}  // namespace gatefold
