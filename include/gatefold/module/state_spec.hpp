// What a layer keeps for each sequence, as a session's plan records it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <vector>

#include "../core/erased.hpp"
#include "../core/function_ref.hpp"
#include "../tensor/tensor.hpp"

namespace gatefold::detail {

using FieldVisitor = FunctionRef<void(std::span<std::byte>)>;

/// A layer's `State`, without its type.
struct StateType {
  void (*for_each_field)(void* state, FieldVisitor visit);
};

/// Either a `State` of the layer's own, or a KV cache.
struct StateSpec {
  const void* layer;
  const StateType* type = nullptr;                             ///< null for a KV cache
  std::shared_ptr<void> (*make)(const void* layer) = nullptr;  ///< the `State` of a new sequence
  std::size_t heads = 0;
  std::size_t width = 0;
  std::size_t window = 0;
  bool keys_only = false;
  bool of_source = false;       ///< it holds the source's positions, not the sequence's
  bool of_encoder = false;      ///< nor is it needed once the source is read
  std::size_t layer_index = 0;  ///< of a KV cache, as in `ExpertId`
  bool of_predictor = false;    ///< a predictor's, on which no result depends
};

/// Converts to any type, and so counts the members of an aggregate.
struct AnyField {
  template <class T>
  operator T() const;
};

template <class T, class... Fields>
consteval std::size_t field_count() {
  if constexpr (sizeof...(Fields) <= 8 && requires { T{Fields{}..., AnyField{}}; }) {
    return field_count<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

template <class T>
auto fields_of(T& state) {
  constexpr std::size_t count = field_count<T>();
  if constexpr (count == 1) {
    auto& [a] = state;
    return std::tie(a);
  } else if constexpr (count == 2) {
    auto& [a, b] = state;
    return std::tie(a, b);
  } else if constexpr (count == 3) {
    auto& [a, b, c] = state;
    return std::tie(a, b, c);
  } else if constexpr (count == 4) {
    auto& [a, b, c, d] = state;
    return std::tie(a, b, c, d);
  } else if constexpr (count == 5) {
    auto& [a, b, c, d, e] = state;
    return std::tie(a, b, c, d, e);
  } else if constexpr (count == 6) {
    auto& [a, b, c, d, e, f] = state;
    return std::tie(a, b, c, d, e, f);
  } else {
    return std::tuple<void*>();  // which is no state
  }
}

template <class T>
inline constexpr bool is_owning_tensor = false;
template <class T, std::size_t... Extents>
inline constexpr bool is_owning_tensor<Tensor<T, Extents...>> = true;

template <class T>
inline constexpr bool is_plain_vector = false;
template <class T>
inline constexpr bool is_plain_vector<std::vector<T>> =
    std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_same_v<T, bool>;

/// Whether its bytes can be copied and saved.
template <class T>
consteval bool is_state() {
  if constexpr (is_owning_tensor<T> || is_plain_vector<T> || std::is_trivially_copyable_v<T>) {
    return !std::is_pointer_v<T>;
  } else if constexpr (std::is_aggregate_v<T> && std::is_class_v<T>) {
    return []<class... Fields>(std::tuple<Fields...>*) {
      return (is_state<std::remove_reference_t<Fields>>() && ...);
    }(static_cast<decltype(fields_of(std::declval<T&>()))*>(nullptr));
  } else {
    return false;
  }
}

template <class T>
void visit_fields(T& state, FieldVisitor visit) {
  if constexpr (is_owning_tensor<T> || is_plain_vector<T>) {
    visit(std::as_writable_bytes(std::span(state.data(), state.size())));
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    visit(std::as_writable_bytes(std::span(&state, 1)));
  } else {
    std::apply([&](auto&... fields) { (visit_fields(fields, visit), ...); }, fields_of(state));
  }
}

template <class L>
concept HasState = std::is_class_v<typename L::State> && is_state<typename L::State>();

template <class State>
inline constexpr StateType state_type{
    [](void* state, FieldVisitor visit) { visit_fields(*static_cast<State*>(state), visit); }};

template <HasState L>
StateSpec state_spec_of(const L& layer) {
  using State = typename L::State;
  return {&layer, &state_type<State>, []([[maybe_unused]] const void* erased) -> std::shared_ptr<void> {
            if constexpr (requires(const L& self) { self.initial_state(); }) {
              return make_erased<State>(static_cast<const L*>(erased)->initial_state());
            } else {
              return make_erased<State>();
            }
          }};
}

}  // namespace gatefold::detail
