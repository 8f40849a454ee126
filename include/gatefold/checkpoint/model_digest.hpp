// Tells loaded models apart.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "../core/digest.hpp"
#include "../io/json.hpp"
#include "../module/inventory.hpp"

namespace gatefold::detail {

/// As bits, since JSON has no infinity.
inline Json settings_of(const Inventory& model) {
  Json all = Json::object();
  for (const Setting& setting : model.settings) all[setting.name] = std::bit_cast<std::uint64_t>(setting.get());
  return all;
}

/// Adds all of a parameter's bytes or, if those are more than so many pages, as many pages at even distances.
inline void add_sample(Digest& digest, const Parameter& parameter, std::size_t pages) {
  constexpr std::size_t page = 4096;
  if (!parameter.present()) return;
  const void* start =
      parameter.matrix != nullptr ? static_cast<const void*>(parameter.matrix->memory.get()) : parameter.values;
  const std::span bytes(static_cast<const std::byte*>(start), parameter.bytes(parameter.format()));
  digest.add(parameter.name);
  if (bytes.size() <= pages * page) return digest.add(bytes);
  for (std::size_t at = 0; at < pages; ++at) digest.add(bytes.subspan((bytes.size() - page) / (pages - 1) * at, page));
}

/// Of every parameter but the experts', for which their formats stand. Stored files hold it, so it must never change.
inline std::string weights_digest(const Inventory& model) {
  Digest digest;
  for (const Parameter& parameter : model.parameters) {
    if (parameter.is_expert_matrix()) digest.add(stored_name_of(parameter.format()));
    if (!parameter.of_expert) add_sample(digest, parameter, 64);
  }
  return digest.text();
}

/// The same of the experts. It is empty if they lie on a disk or on other machines.
inline std::string experts_digest(const Inventory& model) {
  Digest digest;
  for (const Parameter& parameter : model.parameters) {
    if (parameter.offloaded()) return "";
    if (parameter.of_expert) add_sample(digest, parameter, 4);
  }
  return digest.text();
}

}  // namespace gatefold::detail
