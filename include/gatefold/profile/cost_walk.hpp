// Follows a layer's `visit` functions to add up what a token costs: from its type while compiling, or from an object.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "../module/any_layer.hpp"
#include "../module/walk.hpp"
#include "../nn/functional/attend.hpp"
#include "../nn/latent_attention.hpp"
#include "tally.hpp"

namespace gatefold::detail {

template <class L>
  requires std::same_as<decltype(L::heads), const Heads>
constexpr CachedHeads declared_heads(const L* /*layer*/) {
  return {L::heads.query, L::heads.kv, L::heads.width, false};
}

template <std::size_t Width, LatentHeads H, class P>
constexpr CachedHeads declared_heads(const LatentAttention<Width, H, P>* /*layer*/) {
  return {H.query, 1, size_sum(H.kv_rank, H.rotary_width), true};
}

template <class L>
concept ReadsSource = decltype(L::mask)::role == AttentionRole::cross;

/// A pointer to a part is null where only its type is known.
class CostWalk {
 public:
  CostTally tally{};
  Format format = Format::f32;         ///< of the matrices of a type
  std::size_t context = 0;             ///< of the attentions of a type. An object's plan tells of its own.
  Format cache = Format::f32;          ///< likewise
  std::optional<std::size_t> top_k{};  ///< stands for each router's own

  template <class T>
  constexpr void add([[maybe_unused]] const T* item, [[maybe_unused]] bool table = false) {
    if constexpr (IsMatrix<T>) {
      add_matrix(item, table);
    } else if constexpr (is_owning_tensor<T>) {
      add_tensor(item, table);
    } else if constexpr (is_optional<T>) {
      if (item != nullptr && *item) add_tensor(&**item, table);
    } else if constexpr (std::same_as<T, AnyLayer>) {
      tally.add(item != nullptr ? tally_of(inventory_of(*item), top_k) : CostTally{.known = false});
    } else if constexpr (IsList<T>) {
      add_list(item, std::nullopt);
    } else if constexpr (std::is_class_v<T>) {
      add_part(item);
    }
  }

 private:
  template <class L>
  struct Visitor {
    CostWalk& walk;
    const L* layer;

    template <class Member, class Owner>
    [[nodiscard]] constexpr const Member* get(Member Owner::* member) const {
      return layer != nullptr ? &(layer->*member) : nullptr;
    }

    constexpr void operator()([[maybe_unused]] std::string_view name, auto member, auto... /*size*/) {
      if constexpr (ReadsSource<L>) {
        if (reads_source(name)) return;
      }
      constexpr bool table = is_table(traits_of<L>.kind);
      walk.add(get(member), table);
    }

    constexpr void outside_layers(std::string_view name, auto member) { (*this)(name, member); }
    constexpr void constant(std::string_view /*name*/, std::size_t /*value*/) {}
    constexpr void size(std::string_view /*name*/, auto /*of_layer*/) {}
    constexpr void layers(auto member) { walk.add_layers(get(member)); }

    /// An encoder runs once for a source, and not for each token.
    constexpr void decoder(std::string_view name, auto member) {
      walk.tally = walk.embedding_ = {};
      (*this)(name, member);
    }

    constexpr void experts(std::string_view /*name*/, auto member, auto router, auto /*bank*/) {
      std::optional<std::size_t> used = walk.top_k;
      if (!used && layer != nullptr) used = sizes_of(layer->*router).top_k;
      walk.add_list(get(member), used);
    }
  };

  template <class L>
  constexpr void add_part([[maybe_unused]] const L* part) {
    Visitor<L> visitor{*this, part};
    if constexpr (requires { L::visit(visitor); }) L::visit(visitor);
    if constexpr (TiedLayer<L> || traits_of<L>.kind == "TiedHead") tally.add(embedding_);
    if constexpr (requires { declared_heads(part); }) add_attention(declared_heads(part));
    if constexpr (requires { part->extra_operations(); }) {
      std::size_t extra = dynamic;
      if constexpr (requires { typename Constant<L::extra_operations()>; }) {
        extra = L::extra_operations();
      } else if (part != nullptr) {
        extra = part->extra_operations();
      }
      if (is_known(extra)) tally.add_operations(Arithmetic::f32, static_cast<double>(extra));
    }
  }

  template <std::size_t Rows, std::size_t Columns, Precision P>
  constexpr void add_matrix(const Matrix<Rows, Columns, P>* matrix, bool table) {
    if (matrix == nullptr) return add_matrix(Rows, Columns, P == Precision::kept ? Format::f32 : format, table);
    add_matrix(matrix->rows(), matrix->columns(), matrix->ref().matrix->format, table);
  }

  constexpr void add_matrix(std::size_t rows, std::size_t columns, Format stored, bool table) {
    if (!is_known(size_product(rows, columns))) return;
    const std::size_t bytes = matrix_bytes(stored, rows, columns);
    tally.add_weights(rows, columns, bytes, stored, table);
    if (table && embedding_.dense_bytes == 0) embedding_.add_weights(rows, columns, bytes, stored, false);
  }

  template <class T>
  constexpr void add_tensor(const T* tensor, bool table) {
    std::size_t size = 1;
    for (const std::size_t extent : T::extents) size = size_product(size, extent);
    if (tensor != nullptr) size = tensor->size();
    if (!is_known(size) || size == 0) return;
    const std::size_t columns = tensor != nullptr ? tensor->shape().back() : T::extents.back();
    tally.add_weights(size / columns, columns, size * sizeof(float), Format::f32, table);
  }

  constexpr void add_attention(const CachedHeads& heads) {
    if (context == 0 || !is_known(size_product(size_product(heads.query, heads.kv), heads.width))) return;
    tally.add_operations(Arithmetic::f32, static_cast<double>(context) * heads.operations());
    tally.dense_bytes += static_cast<double>(context) * heads.bytes(cache);
  }

  template <class... Parts>
  constexpr void add_layers(const std::tuple<Parts...>* parts) {
    if (parts == nullptr) return (add(static_cast<const Parts*>(nullptr)), ...);
    std::apply([this](const Parts&... each) { (this->add(&each), ...); }, *parts);
  }

  template <IsList List>
  constexpr void add_layers(const List* parts) {
    add_list(parts, std::nullopt);
  }

  template <class T, std::size_t Count>
  constexpr void add_list(const std::array<T, Count>* list, std::optional<std::size_t> used) {
    add_each(list != nullptr ? list->data() : nullptr, Count, used.value_or(Count));
  }

  template <class T, std::size_t Count, std::size_t Active>
  constexpr void add_list(const LayerList<T, Count, Active>* list, std::optional<std::size_t> used) {
    if (list == nullptr) return add_each(static_cast<const T*>(nullptr), Count, Active);
    add_each(&(*list)[0], list->size(), used.value_or(Active == dynamic ? list->size() : Active));
  }

  template <class T>
  constexpr void add_each(const T* first, std::size_t count, std::size_t used) {
    if (!is_known(size_product(count, used))) return;
    const CostTally before = tally;
    tally = {};
    for (std::size_t index = 0; index < (first != nullptr ? count : 1); ++index)
      add(first != nullptr ? first + index : nullptr);
    CostTally all;
    all.add(tally, first != nullptr ? 1 : static_cast<double>(count));
    tally = before;
    tally.add_some(all, used, count);
  }

  constexpr bool is_known(std::size_t size) {
    tally.known = tally.known && size != dynamic;
    return size != dynamic;
  }

  CostTally embedding_{};  // as a head that is tied to it uses it
};

}  // namespace gatefold::detail
