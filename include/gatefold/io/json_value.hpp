// `Json`, the library's own variant of `nlohmann::json`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

namespace gatefold::detail {

/// Makes the type our own, so that the members below change nothing for a user's `nlohmann::json`.
struct OwnJson {};

using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t, std::uint64_t, double,
                                  std::allocator, nlohmann::adl_serializer, std::vector<std::uint8_t>, OwnJson>;

}  // namespace gatefold::detail

/// @cond
// nlohmann's own destructor allocates a list of the children, and so ends the program just when memory has run out.
// This one recurses, as far as `max_json_depth`.
template <>
[[gnu::noinline]] inline gatefold::detail::Json::basic_json::~basic_json() noexcept {
  if (auto* members = get_ptr<object_t*>()) members->clear();
  if (auto* items = get_ptr<array_t*>()) items->clear();
}

// A constructor that throws skips that destructor, unless it has delegated. Only this one can throw with children.
template <>
[[gnu::noinline]] inline gatefold::detail::Json::basic_json::basic_json(initializer_list_t init, bool type_deduction,
                                                                        value_t manual_type)
    : basic_json(nullptr) {
  const auto is_member = [](const auto& item) {
    return item->is_array() && item->size() == 2 && item->front().is_string();
  };
  if (type_deduction) manual_type = std::ranges::all_of(init, is_member) ? value_t::object : value_t::array;
  *this = manual_type;
  for (const auto& given : init) {
    basic_json item(given);
    if (is_array()) {
      push_back(std::move(item));
    } else {
      emplace(item.at(0).get_ref<const string_t&>(), std::move(item.at(1)));
    }
  }
}
/// @endcond
