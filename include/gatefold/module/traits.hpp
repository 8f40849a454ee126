// The optional traits of a layer: all that it can tell the library besides its sizes, `visit` and `plan`.
#pragma once

#include <concepts>
#include <string_view>

namespace gatefold {

/// A layer or a router declares its traits as `static constexpr gf::Traits<Self> traits{…}`.
///
/// The first five describe its own `forward`, so a class that derives from it does not inherit them.
template <class Self>
struct Traits {
  /// What a checkpoint calls it, such as "Attention". Loading insists that kinds agree, except that a part with no kind
  /// may stand for any other.
  std::string_view kind{};
  /// An output row depends on its input row alone, and leaves no state. So rows that nobody reads need not be computed.
  bool row_wise = false;
  /// `forward` accepts an output with fewer rows than the input, and then writes only the rows of `Pass::wanted`.
  bool wanted_rows = false;
  /// `FeedForward network() const` describes all that `forward` does. A MoE layer runs such experts in one fused step.
  bool feed_forward = false;
  /// `FixedRow<output_width> step(const FixedRow<input_width>&, Step&) const` gives the bits of `forward` for one row.
  /// A router has `Choice<top_k> step(…)`. A small layer then compiles to fixed-size code; see `runs_in_steps`.
  bool step = false;

  /// The rows of one call must not be divided into chunks, as for a router that compares them with each other.
  bool whole_calls = false;
  /// Each call is a whole sequence, and continues none.
  bool whole_sequences = false;
  /// It has a `depth`, shows its layers with `visitor.layers`, and runs each with `forward_in_stack`.
  bool stack = false;
  /// It maps tokens to logits, and accepts an output with fewer rows, as with `wanted_rows`. Such a model can generate.
  bool language_model = false;
  /// It has a part `encoder`, and `Session::set_source` calls `encode(source, out, pass)`.
  bool encoder_decoder = false;
};

/// Stands for a part that a type does without, such as a shared expert.
struct NoLayer {
  static constexpr Traits<NoLayer> traits{.row_wise = true};  ///< it has no rows to mix
};

namespace detail {

template <class L, class Declarer>
consteval Traits<L> inherit(const Traits<Declarer>& declared) {
  if constexpr (std::same_as<L, Declarer>) {
    return declared;
  } else {
    return {.whole_calls = declared.whole_calls,
            .whole_sequences = declared.whole_sequences,
            .stack = declared.stack,
            .language_model = declared.language_model,
            .encoder_decoder = declared.encoder_decoder};
  }
}

template <class T>
inline constexpr bool is_traits = false;
template <class Self>
inline constexpr bool is_traits<const Traits<Self>> = true;

template <class L>
concept HasTraits = is_traits<decltype(L::traits)>;

template <class L>
consteval Traits<L> find_traits() {
  if constexpr (HasTraits<L>) {
    return inherit<L>(L::traits);
  } else {
    return {};
  }
}

}  // namespace detail

/// The traits that hold for a type: the defaults, if it declares none.
template <class L>
inline constexpr Traits<L> traits_of = detail::find_traits<L>();

}  // namespace gatefold
