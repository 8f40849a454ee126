// What a layer is.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "../core/token.hpp"
#include "../tensor/tensor.hpp"
#include "counted.hpp"
#include "layer_list.hpp"
#include "matrix.hpp"
#include "pass.hpp"
#include "plan.hpp"
#include "sizes.hpp"
#include "step.hpp"
#include "traits.hpp"

namespace gatefold {

/// Maps rows to as many rows. `in` and `out` must not overlap. A layer may also have `visit`, `plan`, `traits`, a
/// `State` with an `initial_state`, and `sizes`.
///
/// A layer with any members shows them in `static constexpr void visit(auto& visitor)`, each as
/// `visitor("name", &Type::member)`. A member is one of
/// - a parameter: a `Matrix`, a `Tensor<float, …>`, or a `std::optional` of such a tensor;
/// - a setting: a `double`, `float`, `std::size_t` or `bool`;
/// - a `Size` or an enumerator, which a checkpoint must agree with;
/// - a `std::shared_ptr<const Adapter>`;
/// - a part: anything that has `visit` itself, or a `std::array` or `LayerList` of such.
///
/// docs/own-layers.md lists the visitor's other calls. Only the library calls `visit` and `plan`.
template <class L>
concept Layer =
    std::default_initializable<L> && requires(const L& layer, Input<L::input_width> in, Output<L::output_width> out,
                                              Pass pass) { layer.forward(in, out, pass); };

/// A layer, or `NoLayer` for a part that a type does without.
template <class L>
concept OptionalLayer = std::same_as<L, NoLayer> || Layer<L>;

/// Maps tokens below `vocabulary` to rows.
template <class L>
concept TokenLayer = std::default_initializable<L> &&
                     requires(const L& layer, std::span<const Token> in, Output<L::output_width> out, Pass pass) {
                       { L::vocabulary } -> std::convertible_to<std::size_t>;
                       layer.forward(in, out, pass);
                     };

/// A head that multiplies by the embedding's matrix, which its `forward` takes as a fourth argument.
template <class L>
concept TiedLayer = std::default_initializable<L> &&
                    requires(const L& head, Input<L::input_width> in, Output<L::output_width> out, Pass pass,
                             LinearRef embedding) { head.forward(in, out, pass, embedding); };

}  // namespace gatefold
