// Which keys a query sees.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "../kernels/attention/job.hpp"
#include "../module/sizes.hpp"
#include "../module/traits.hpp"

namespace gatefold {

/// A token sees itself and those before it.
struct Causal {
  static constexpr Traits<Causal> traits{.kind = "Causal"};
  static constexpr AttentionRole role = AttentionRole::causal;  ///< of a layer with this mask

  std::size_t window = 0;  ///< how many it sees at most, itself included; 0 for all

  static constexpr void visit(auto& visitor) { visitor("window", &Causal::window); }
};

/// A token sees those on both sides. So each call of a session is a whole sequence, and nothing of it is kept.
struct Bidirectional {
  static constexpr Traits<Bidirectional> traits{.kind = "Bidirectional"};
  static constexpr AttentionRole role = AttentionRole::bidirectional;  ///< of a layer with this mask

  std::size_t window = 0;  ///< how many it sees at most on each side, itself included; 0 for all

  static constexpr void visit(auto& visitor) { visitor("window", &Bidirectional::window); }
};

/// A token sees all rows of the session's source, and none of its own sequence.
template <std::size_t SourceWidth>
struct Cross {
  static constexpr Traits<Cross> traits{.kind = "Cross"};
  static constexpr AttentionRole role = AttentionRole::cross;  ///< of a layer with this mask
  static constexpr std::size_t source_width = SourceWidth;     ///< as given

  Size<SourceWidth> width{};  ///< of the source's rows

  static constexpr void visit(auto& visitor) { visitor("source_width", &Cross::width); }
};

/// One of the three above, or a class that derives from one and has
/// `bool sees(std::uint64_t query, std::uint64_t key) const`, which hides further keys by their positions. Several
/// threads call it at once. A query that sees no key gives zeros.
template <class M>
concept Mask = std::default_initializable<M> && (std::derived_from<M, Causal> || std::derived_from<M, Bidirectional> ||
                                                 std::derived_from<M, Cross<M::source_width>>);

}  // namespace gatefold
