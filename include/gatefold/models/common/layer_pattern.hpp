// Turns a pattern of dense and sparse layers into a type.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "../../nn/decoder.hpp"
#include "../../nn/linear.hpp"
#include "../../nn/stack.hpp"
#include "../shapes.hpp"

namespace gatefold::detail {

/// Blocks with one of two FFNs, as a `Repeat` or, if both occur, a `Stack` with one for each run of like layers. With a
/// dynamic `Count`, the last run is sparse and has a dynamic length.
template <std::size_t Count, LayerSet Dense, template <class> class Block, class DenseFfn, class SparseFfn>
struct MixedLayers {
  static consteval std::size_t start_of(std::size_t run) {
    std::size_t layer = 0;
    while (run > 0 && ++layer < Count) {
      if (layer > LayerSet::limit) return Count;
      run -= Dense.contains(layer) != Dense.contains(layer - 1) ? 1U : 0U;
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
                     Block<std::conditional_t<Dense.contains(start_of(Index)), DenseFfn, SparseFfn>>>;

  template <std::size_t... Index>
  static auto join(std::index_sequence<Index...>)
      -> std::conditional_t<sizeof...(Index) == 1, Run<0>, Stack<Run<Index>...>>;

  using type = decltype(join(std::make_index_sequence<runs()>()));
};

template <bool Tied, std::size_t Width, std::size_t Vocabulary>
using HeadOf = std::conditional_t<Tied, TiedHead, Linear<Width, Vocabulary>>;

}  // namespace gatefold::detail
