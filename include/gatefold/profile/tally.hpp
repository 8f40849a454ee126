// The rules by which weights and attention count as operations and bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "../core/format.hpp"
#include "../kernels/layout.hpp"
#include "../module/inventory.hpp"

namespace gatefold::detail {

/// The kinds of arithmetic that have peaks of their own.
enum class Arithmetic : std::uint8_t { f32, bf16, int8, int4 };

constexpr Arithmetic arithmetic_of(Format format) {
  if (has_spans(format)) return Arithmetic::int4;  // without VNNI, even q8 sums in 16 bits
  if (is_quantized(format)) return coding_of(format).bits == 8 ? Arithmetic::int8 : Arithmetic::int4;
  return format == Format::bf16 ? Arithmetic::bf16 : Arithmetic::f32;
}

/// Whether a token reads only a row of the parameters of such a layer.
constexpr bool is_table(std::string_view kind) {
  return kind == "Embedding" || kind == "LearnedPositions" || kind == "TokenTypes" || kind == "RelativeBias";
}

/// Whether it is a part of a cross-attention that runs once for a source, and not for each token.
constexpr bool reads_source(std::string_view member) {
  return member == "key" || member == "value" || member == "key_norm";
}

/// The heads of an attention, as its cache holds them.
struct CachedHeads {
  std::size_t query;
  std::size_t kv;
  std::size_t width;
  bool keys_are_values;

  /// For one token and one key: its score, and its share of the result.
  [[nodiscard]] constexpr double operations() const { return static_cast<double>(4 * query * width); }

  /// Of one position.
  [[nodiscard]] constexpr double bytes(Format cache) const {
    if (cache != Format::f32 && cache != Format::f16 && cache != Format::q8)
      fail<UnsupportedError>("a KV cache is stored as f32, f16 or q8, not as ", name_of(cache));
    const std::size_t head = cache == Format::q8 ? width + sizeof(float) * divide_up(width, panel_rows)
                                                 : width * (cache == Format::f16 ? 2 : 4);
    return static_cast<double>((keys_are_values ? 1 : 2) * kv * head);
  }
};

/// What one token costs. Its bytes are kept apart by how the rows of a call share them.
struct CostTally {
  std::array<double, 4> operations{};  ///< by `Arithmetic`
  double dense_bytes = 0;              ///< which all rows share
  double table_bytes = 0;              ///< which each row looks up for itself
  double chosen_bytes = 0;             ///< of the experts that a token goes to
  double expert_bytes = 0;             ///< of all experts
  bool known = true;                   ///< no size was `dynamic`

  constexpr void add_operations(Arithmetic kind, double count) { operations[static_cast<std::size_t>(kind)] += count; }

  /// A weight costs a multiplication and an addition. Of a table, one row is read and nothing is computed.
  constexpr void add_weights(std::size_t rows, std::size_t columns, std::size_t bytes, Format format, bool table) {
    if (table) {
      const std::size_t stored_rows = bytes == rows * columns * sizeof(float) ? rows : round_up(rows, panel_rows);
      table_bytes += static_cast<double>(bytes) / static_cast<double>(stored_rows);
      return;
    }
    add_operations(arithmetic_of(format), static_cast<double>(2 * rows * columns));
    dense_bytes += static_cast<double>(bytes);
  }

  constexpr void add(const CostTally& part, double times = 1) {
    for (std::size_t kind = 0; kind < operations.size(); ++kind) operations[kind] += times * part.operations[kind];
    dense_bytes += times * part.dense_bytes;
    table_bytes += times * part.table_bytes;
    chosen_bytes += times * part.chosen_bytes;
    expert_bytes += times * part.expert_bytes;
    known = known && part.known;
  }

  /// `all` is the sum of `count` parts, of which a token uses `used`.
  constexpr void add_some(CostTally all, std::size_t used, std::size_t count) {
    if (used >= count) return add(all);
    expert_bytes += all.dense_bytes + all.expert_bytes;
    all.chosen_bytes += all.dense_bytes;
    all.dense_bytes = all.expert_bytes = 0;
    add(all, static_cast<double>(used) / static_cast<double>(count));
  }

  [[nodiscard]] constexpr double all_operations() const {
    return operations[0] + operations[1] + operations[2] + operations[3];
  }
};

/// For a model whose type is hidden. `top_k` stands for each router's own.
[[gnu::cold]] inline CostTally tally_of(const Inventory& model, std::optional<std::size_t> top_k) {
  const auto owner = [](std::string_view name) {
    return name.substr(0, name.find('.') < name.size() ? name.rfind('.') : 0);
  };
  const auto add = [](CostTally& tally, const Parameter& parameter, bool table) {
    if (parameter.optional != nullptr && !parameter.present()) return;
    const Format format = parameter.format();
    tally.add_weights(parameter.rows(), parameter.columns(), parameter.bytes(format), format, table);
  };
  const bool two_stacks = model.structure.kind_of("") == "EncoderDecoder";
  const std::string_view head = model.structure.kind_of(two_stacks ? "decoder.head" : "head");
  bool tied = head == "TiedHead" || head == "MaskedLMHead";

  CostTally sum;
  for (const Parameter& parameter : model.parameters) {
    if (parameter.of_expert || (two_stacks && parameter.name.starts_with("encoder."))) continue;
    const std::string_view part = owner(parameter.name);
    const bool in_cross_attention = model.structure.kind_of(joined(owner(part), "mask")) == "Cross";
    if (in_cross_attention && reads_source(part.substr(part.rfind('.') + 1))) continue;
    const std::string_view kind = model.structure.kind_of(part);
    add(sum, parameter, is_table(kind));
    if (tied && kind == "Embedding") {
      add(sum, parameter, false);
      tied = false;
    }
  }
  for (const MoeLayer& moe : model.moe_layers) {
    if (two_stacks && moe.name.starts_with("encoder.")) continue;
    CostTally experts;
    for (std::size_t at = moe.first_parameter; at < moe.end_parameter; ++at) add(experts, model.parameters[at], false);
    sum.add_some(experts, top_k.value_or(moe.top_k), moe.experts);
  }
  return sum;
}

}  // namespace gatefold::detail
