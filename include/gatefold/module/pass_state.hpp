// What one run through a model carries along. A layer reaches it through `Pass`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "../core/error.hpp"
#include "../core/token.hpp"
#include "../kernels/workspace.hpp"
#include "observer.hpp"
#include "row_span.hpp"
#include "sequence.hpp"
#include "state_spec.hpp"

namespace gatefold {

/// One expert of one layer.
struct ExpertId {
  std::size_t layer;   ///< counted through nested stacks, a decoder's after its encoder's; 0 for a layer on its own
  std::size_t expert;  ///< the index in that layer

  /// By layer, then by expert.
  auto operator<=>(const ExpertId&) const = default;
};

namespace detail {

/// Those of `experts`, which are in order, that belong to a layer.
inline std::span<const ExpertId> experts_of_layer(std::span<const ExpertId> experts, std::size_t layer) {
  const ExpertId* last = experts.data() + experts.size();
  const ExpertId* first = std::lower_bound(experts.data(), last, ExpertId{layer, 0});
  return {first, std::lower_bound(first, last, ExpertId{layer + 1, 0})};
}

struct PassState {
  Workspace work;
  std::span<const Segment> segments;
  std::span<const StateSpec> states;
  std::span<bool> used_states;       ///< in this pass
  std::span<const ExpertId> masked;  ///< ordered
  std::optional<std::size_t> top_k;
  Observer* observer = nullptr;
  std::span<const Token> tokens{};        ///< for each row, or empty
  std::span<const Token> token_types{};   ///< for each row, or empty
  std::span<const std::size_t> wanted{};  ///< the rows whose results are read, rising; empty for the last ones
  /// For each row, if the rows are only some of those of `segments`. Otherwise it is empty.
  std::span<const std::uint64_t> positions{};
  /// If set, the observer writes this layer's input, so the layers before it do not run.
  std::optional<std::size_t> entry_layer{};
  bool shares_caches = false;         ///< then they run all the same, unobserved, since later layers read their caches
  RowSpan<const float> side_input{};  ///< see `Pass::side_input`
  std::size_t layer = 0;
  bool inside_layer = false;          ///< a stack within a layer has no indices of its own
  bool plain = false;                 ///< all weights are f32, and nothing watches or changes what the layers do
  const LoraWeights* lora = nullptr;  ///< of all rows, or of one of them if they differ; null if none has any
  std::span<const LoraWeights* const> row_loras{};  ///< for each row, if they differ

  /// Whether any row has a LoRA for that matrix, which may be null.
  [[nodiscard]] bool has_lora_for(const MatrixData* matrix) const {
    if (lora == nullptr) return false;
    const LoraWeights* checked = nullptr;
    for (const Segment& segment : segments) {
      const LoraWeights* own = segment.sequence->lora.get();
      if (own != nullptr && own != std::exchange(checked, own) && own->term_for(matrix) != nullptr) return true;
    }
    return false;
  }

  /// What that row's LoRA adds to the matrix, or null.
  [[nodiscard]] const LoraTerm* term_for(std::size_t row, const MatrixData& matrix) const {
    const LoraWeights* own = row_loras.empty() ? lora : row_loras[row];
    return own != nullptr ? own->term_for(&matrix) : nullptr;
  }

  /// Which of `rows` rows is number `index` of the `count` whose results are read.
  [[nodiscard]] std::size_t wanted_row(std::size_t index, std::size_t count, std::size_t rows) const {
    return wanted.size() == count ? wanted[index] : rows - count + index;
  }

  /// Copies as many of those rows as `out` has.
  void copy_wanted(RowSpan<const float> all, RowSpan<float> out) const {
    if (out.rows > all.rows || (out.rows != 0 && wanted_row(out.rows - 1, out.rows, all.rows) >= all.rows))
      fail<MismatchError>("a layer is given ", all.rows, " rows, and room for ", out.rows);
    for (std::size_t row = 0; row < out.rows; ++row)
      std::ranges::copy(all[wanted_row(row, out.rows, all.rows)], out[row].begin());
  }

  /// The index of a layer's state, which it may use once in a pass. `type` is as in `StateSpec`.
  [[nodiscard]] std::size_t claim_state(const void* owner, const void* type) const {
    const std::size_t index = find_state(owner, type);
    if (!states[index].of_source && std::exchange(used_states[index], true)) refuse_second_use(type);
    return index;
  }

  [[noreturn]] static void refuse_second_use(const void* type) {
    fail<InputError>(owner_kind(type), " has one cache, but runs twice in a pass");
  }

  [[noreturn]] static void refuse_some_rows(const void* type) {
    fail<MismatchError>(owner_kind(type), " needs every row, so it cannot be part of an expert or a head, ",
                        "or run through Step::forward");
  }

  static const char* owner_kind(const void* type) {
    return type == nullptr ? "an attention layer" : "a layer with a State";
  }

  [[nodiscard]] std::size_t find_state(const void* owner, const void* type) const {
    const char* what = owner_kind(type);
    if (!positions.empty()) refuse_some_rows(type);
    std::size_t index = 0;
    while (index < states.size() && (states[index].layer != owner || states[index].type != type)) ++index;
    if (index == states.size()) {
      fail<InputError>(what, " has no cache in this session: the model was moved or assigned to since, ",
                       "or the layer's owner does not show it in visit()");
    }
    return index;
  }
};

}  // namespace detail
}  // namespace gatefold
