// Turns a pattern of layers of several kinds into a type.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "../../nn/decoder.hpp"
#include "../../nn/linear.hpp"
#include "../../nn/stack.hpp"
#include "../shapes.hpp"

namespace gatefold::detail {

/// `Count` blocks, as a `Repeat` or, if they differ, a `Stack` with one for each run of like layers. A layer is a
/// `Blocks::type<Kind>`, where bit i of its kind says whether it is in set i. With a dynamic `Count`, the last run has
/// a dynamic length.
template <std::size_t Count, class Blocks, LayerSet... Sets>
struct LayerRuns {
  static constexpr unsigned kind_of(std::size_t layer) {
    unsigned kind = 0;
    unsigned bit = 0;
    ((kind |= (Sets.contains(layer) ? 1U : 0U) << bit++), ...);
    return kind;
  }

  static consteval std::size_t start_of(std::size_t run) {
    std::size_t layer = 0;
    while (run > 0 && ++layer < Count) {
      if (layer > LayerSet::limit) return Count;
      run -= kind_of(layer) != kind_of(layer - 1) ? 1U : 0U;
    }
    return layer;
  }

  static consteval std::size_t runs() {
    std::size_t count = 1;
    while (start_of(count) < Count) ++count;
    return count;
  }

  template <std::size_t Index>
  using Run = Repeat<start_of(Index + 1) == dynamic ? dynamic : start_of(Index + 1) - start_of(Index),
                     typename Blocks::template type<kind_of(start_of(Index))>>;

  template <std::size_t... Index>
  static auto join(std::index_sequence<Index...>)
      -> std::conditional_t<sizeof...(Index) == 1, Run<0>, Stack<Run<Index>...>>;

  using type = decltype(join(std::make_index_sequence<runs()>()));
};

template <template <class> class Block, class DenseFfn, class SparseFfn>
struct DenseOrSparse {
  template <unsigned Dense>
  using type = Block<std::conditional_t<Dense != 0, DenseFfn, SparseFfn>>;
};

/// Blocks with one of two FFNs.
template <std::size_t Count, LayerSet Dense, template <class> class Block, class DenseFfn, class SparseFfn>
using MixedLayers = LayerRuns<Count, DenseOrSparse<Block, DenseFfn, SparseFfn>, Dense>;

template <bool Tied, std::size_t Width, std::size_t Vocabulary>
using HeadOf = std::conditional_t<Tied, TiedHead, Linear<Width, Vocabulary>>;

}  // namespace gatefold::detail
