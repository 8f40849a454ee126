// A mask without its type, as `attend` takes it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../../kernels/attention/job.hpp"
#include "../masks.hpp"

namespace gatefold {

/// Refers to any `Mask`, which must outlive it.
struct MaskRef {
  AttentionRole role;      ///< as the mask says
  std::size_t window = 0;  ///< likewise
  detail::OwnMask own{};   ///< @private

  /// Refers to that mask.
  template <Mask M>
  MaskRef(const M& mask) : role(M::role) {
    if constexpr (M::role != AttentionRole::cross) window = mask.window;
    if constexpr (traits_of<M>.kind.empty()) {
      static_assert(
          requires(std::uint64_t position) {
            { mask.sees(position, position) } -> std::convertible_to<bool>;
          }, "gatefold: a mask of your own needs a public `bool sees(query, key) const`");
    }
    if constexpr (requires { mask.sees(0, 0); }) {
      own = {&mask, [](const void* erased, std::uint64_t query, std::uint64_t key, std::span<float> scores) {
               for (float& score : scores) {
                 if (!static_cast<const M*>(erased)->sees(query, key++)) score = minus_infinity;
               }
             }};
    }
  }
};

}  // namespace gatefold
