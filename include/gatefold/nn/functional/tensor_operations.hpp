// What the operations on tensors gain from layers: a `Pass` as their place, `linear` on a `Matrix`, and RoPE.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numbers>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "../../kernels/attention/rotation.hpp"
#include "../../kernels/gemm/gemm.hpp"
#include "../../module/matrix.hpp"
#include "../../module/pass.hpp"
#include "../../tensor/loops/kernels.hpp"
#include "../../tensor/matmul.hpp"
#include "linear.hpp"
#include "positions_ref.hpp"

namespace gatefold {
namespace detail::ops {

template <>
struct ScratchOf<Pass> {
  static Workspace& work(Pass& pass) { return state_of(pass).work; }
  static const Workspace& work(const Pass& pass) { return state_of(pass).work; }
  static std::shared_ptr<const void> owner(const Pass& /*pass*/) { return nullptr; }
};

/// The pass that a place is or has, or null.
template <class P>
const Pass* pass_of([[maybe_unused]] const P& place) {
  if constexpr (std::same_as<P, Pass>) return &place;
  if constexpr (requires { static_cast<const Pass*>(place.with); }) return place.with;
  return nullptr;
}

/// The kernels take f32 rows without gaps, so any others go through scratch. It is a template so that only a program
/// that calls it holds the kernels.
template <std::same_as<float> T>
void multiply_packed(Call& call, const Values<T>& x, const LinearRef& map, const Values<T>& out, const Pass* given) {
  if (map.adapter != nullptr && given == nullptr)
    fail<UnsupportedError>("linear needs a Pass for a layer with an adapter, which may take scratch from that");
  call.check_apart(Region::row_major(map.bias.data, sizeof(T), Shape::from({map.bias.values().size()})), InPlace::no);
  const auto plain = [&](const Values<T>& values) {
    return values.codec.native && values.is_row_major() ? values : values_at<T>(call.take(values.shape, sizeof(T)));
  };
  const Values<T> from = plain(x);
  const Values<T> to = plain(out);
  const std::size_t rows = x.shape.count(0, x.shape.rank - 1);
  PassState state = given != nullptr ? state_of(*given) : PassState{};
  state.work = call.work;
  state.work.kernels = kernels_for<T>(call);
  if (given == nullptr) {
    const Format format = map.packed().format;
    const bool rounds = is_quantized(format) || format == Format::bf16;
    const std::size_t rounded = rounds ? rows * rounded_input_bytes(map.inputs()) : 0;
    state.work.arena = call.room_for(arena_bytes<std::byte>(rounded) + arena_bytes<Partition>(1));
  }
  copy_values(call, x, from);
  gatefold::linear({reinterpret_cast<const T*>(from.data), rows, map.inputs()}, map,
                   {reinterpret_cast<T*>(to.data), rows, map.outputs()}, Pass(state));
  copy_values(call, to, out);
}

template <std::size_t Outputs, std::size_t Inputs, class X, class P>
auto linear_with(const X& x, const LinearRef& map, P& place) {
  static_assert(std::same_as<Computed<ValueOf<X>>, float>, "gatefold: a Matrix multiplies floats of up to 32 bits");
  static_assert(HasRoom<P>, "gatefold: a Matrix needs scratch; write into(out, scratch) or into(out, pass)");
  constexpr Shape known = checked<LinearRule{}(stated<X>, Shape::from({Outputs, Inputs}))>();
  if (map.matrix == nullptr) fail<InputError>("linear is given a LinearRef that refers to nothing");
  const Shape weight = Shape::from({map.outputs(), map.inputs()});
  const Shape shape = checked("linear", LinearRule{}(shape_of(x), weight), {shape_of(x), weight});
  Call call = call_at("linear", place);
  return produce<float, ValueOf<X>, known>(call, place, shape, [&](Call&, const Values<Computed<ValueOf<X>>>& out) {
    multiply_packed(call, input<float, P>(call, x), map, out, pass_of(place));
  });
}

struct RotateRule {
  constexpr Fit operator()(const Shape& x) const {
    Fit fit{x};
    if (fit.has_axes(x, 2)) fit.quotient(x.back(), 2);
    return fit;
  }
};

/// As `Rotation::table_at`, for either type.
template <class T>
void angles_at([[maybe_unused]] const Kernels* kernels, const Rotation& rotation, std::uint64_t position, T* table) {
  if constexpr (std::same_as<T, float>) {
    rotation.table_at(*kernels, position, table);
  } else {
    for (std::size_t pair = 0; pair < rotation.frequencies.size(); ++pair) {
      const T angle =
          2 * std::numbers::pi_v<T> * std::remainder(static_cast<T>(position) * rotation.frequencies[pair], 1);
      table[pair] = rotation.magnitude * std::cos(angle);
      table[rotation.frequencies.size() + pair] = rotation.magnitude * std::sin(angle);
    }
  }
}

/// A task is one position, whose angles then serve all heads.
template <class T>
void rotate_rows(Call& call, const Values<T>& x, PositionsRef positions, std::uint64_t first_position, Values<T> out) {
  constexpr std::size_t most_pairs = run_size / 2;
  const Kernels* kernels = kernels_for<T>(call);
  const std::size_t last = out.shape.rank - 1;
  double on_stack[most_pairs];
  std::span<double> turns(on_stack, smaller(out.shape.back() / 2, most_pairs));
  if (const std::size_t pairs = out.shape.back() / 2; pairs > most_pairs)
    turns = {reinterpret_cast<double*>(call.take(Shape::from({pairs}), sizeof(double)).data), pairs};
  const Rotation whole = positions.rotation(positions.self, turns);
  const std::size_t pairs = whole.frequencies.size();
  const std::size_t rows = out.shape.back(1);
  const std::size_t heads = out.shape.count(0, last - 1);
  copy_values(call, x, out);
  call.for_each(rows, (heads + 4) * out.shape.back(), [&](std::size_t row) {
    T table[2 * most_pairs];
    T values[2 * most_pairs];
    for (std::size_t first = 0; first < pairs; first += most_pairs) {
      const std::size_t count = smaller(most_pairs, pairs - first);
      Rotation some = whole;
      some.frequencies = whole.frequencies.subspan(first, count);
      angles_at(kernels, some, first_position + row, table);
      const std::size_t starts[2] = {whole.adjacent ? 2 * first : first,
                                     whole.adjacent ? 2 * first + count : pairs + first};
      for (std::size_t head = 0; head < heads; ++head) {
        const Lane<T> lane = out.lane(head * rows + row, last);
        for (std::size_t half = 0; half < 2; ++half) lane.copy_to(starts[half], count, values + half * count);
        if constexpr (std::same_as<T, float>) {
          some.apply(*kernels, table, values);
        } else {
          for (std::size_t pair = 0; pair < count; ++pair) {
            T& a = values[whole.adjacent ? 2 * pair : pair];
            T& b = values[whole.adjacent ? 2 * pair + 1 : count + pair];
            b = std::exchange(a, a * table[pair] - b * table[count + pair]) * table[count + pair] + b * table[pair];
          }
        }
        for (std::size_t half = 0; half < 2; ++half) lane.write(starts[half], count, values + half * count);
      }
    }
  });
}

}  // namespace detail::ops

/// x · Wᵀ + b for a `Matrix` in any format: (…, In) gives (…, Out). The bias is a vector of `float`s without gaps.
template <detail::ops::Argument X, std::size_t Out, std::size_t In, Precision Kept, detail::ops::OptionalArgument B,
          Place P = detail::ops::Heap>
auto linear(const X& x, const Matrix<Out, In, Kept>& weight, const B& bias, P&& place = {}) {
  if constexpr (detail::ops::Absent<B>) {
    return detail::ops::linear_with<Out, In>(x, weight.ref(), place);
  } else {
    const View<const float, Out> values(bias);
    return detail::ops::linear_with<Out, In>(x, weight.ref(values), place);
  }
}

/// The same without a bias.
template <detail::ops::Argument X, std::size_t Out, std::size_t In, Precision Kept, Place P = detail::ops::Heap>
auto linear(const X& x, const Matrix<Out, In, Kept>& weight, P&& place = {}) {
  return detail::ops::linear_with<Out, In>(x, weight.ref(), place);
}

/// The same with the weight and the bias of a `Linear` layer. One with an adapter needs a `Pass` as its place, and
/// throws `UnsupportedError` without.
template <detail::ops::Argument X, class L, Place P = detail::ops::Heap>
  requires requires(const L& layer) {
    { layer.ref() } -> std::same_as<LinearRef>;
    L::output_width;
  }
auto linear(const X& x, const L& layer, P&& place = {}) {
  return detail::ops::linear_with<L::output_width, L::input_width>(x, layer.ref(), place);
}

/// The same with what a `LinearRef` refers to. The last extent of the result is dynamic.
template <detail::ops::Argument X, Place P = detail::ops::Heap>
auto linear(const X& x, const LinearRef& map, P&& place = {}) {
  return detail::ops::linear_with<dynamic, dynamic>(x, map, place);
}

/// Rotates (…, T, D), whose rows stand at the positions from `first_position` on. It may write to its own argument.
/// Heads of more than 1024 channels need scratch.
template <detail::ops::Argument X, RotaryPositions R, Place P = detail::ops::Heap>
auto rotate(const X& x, const R& positions, std::uint64_t first_position = 0, P&& place = {}) {
  using namespace detail::ops;
  using T = ComputedReal<ValueOf<X>>;
  const auto fill = [&](Call& call, const Values<T>& out) {
    rotate_rows(call, input<T, P>(call, x, InPlace::yes), positions, first_position, out);
  };
  return apply_rule<T, ValueOf<X>, RotateRule{}>("rotate", place, fill, x);
}

}  // namespace gatefold
