// What all versions of a saved session share, and the migration of version 1's caches.
//
// Version 1 has a tensor "cache.N" for each KV cache, with its pages from position 0 on. If an endless session had
// outgrown a cache, the pages form a ring, whose size is in the metadata "rings", and "written" is the furthest
// position that the session had reached. The metadata "checksum" is a `Digest` of the positions, the lists and the
// caches.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../core/digest.hpp"
#include "../io/versioned_tensors.hpp"
#include "../runtime/session_plan.hpp"

namespace gatefold::detail {

/// The indices of the model's own states. A predictor's are not saved, so that any placing of the experts can go on.
inline std::vector<std::size_t> saved_states(const SessionPlan& plan) {
  std::vector<std::size_t> indices;
  for (std::size_t index = 0; index < plan.needs.states.size(); ++index) {
    if (!plan.needs.states[index].of_predictor) indices.push_back(index);
  }
  return indices;
}

inline std::uint64_t length_of(const StateSpec& state, const History& history) {
  return state.of_source && !state.of_encoder ? history.source_rows : history.position;
}

inline std::vector<std::int32_t> session_words(const VersionedTensors& file, std::string_view name) {
  return file.values<std::int32_t>(file.tensor(name, std::array{dynamic}));
}

/// For each cache, the positions in its ring, or 0. Those with the shortest windows were outgrown first.
[[gnu::cold]] inline std::vector<std::size_t> version_1_rings(const VersionedTensors& file, const SessionPlan& plan) {
  std::vector<std::size_t> sizes;
  const std::string text = file.text("rings");
  for (const char *at = text.data(), *end = at + text.size(); at < end; ++at) {
    at = std::from_chars(at, end, sizes.emplace_back()).ptr;
    if (at == end || *at != ' ' || sizes.back() == 0 || sizes.back() % cache_block != 0)
      fail<FileError>(file.subject(), ": its metadata has no valid rings");
  }
  std::vector<std::size_t> windows;
  for (const std::size_t index : saved_states(plan)) windows.push_back(plan.needs.states[index].window);
  std::vector<std::size_t> rings(windows.size());
  for (std::size_t cache = 0, next = 0; cache < windows.size() && next < sizes.size(); ++cache) {
    const auto shorter = std::ranges::count_if(windows, [&](std::size_t window) { return window < windows[cache]; });
    if (static_cast<std::size_t>(shorter) < sizes.size()) rings[cache] = sizes[next++];
  }
  return rings;
}

/// Calls `load` with each cache as version 2 has it.
[[gnu::cold]] inline void read_version_1_caches(const VersionedTensors& file, const SessionPlan& plan,
                                                const History& history,
                                                FunctionRef<void(std::size_t, std::span<const std::byte>)> load) {
  const std::uint64_t written = file.number("written");
  if (history.position > written || written > INT64_MAX / 2)
    fail<FileError>(file.subject(), ": is damaged: its positions do not agree");
  Digest digest;
  for (const std::uint64_t number : {history.position, written, std::uint64_t{history.source_rows}}) digest.add(number);
  digest.add(std::as_bytes(std::span(history.tokens)));
  digest.add(std::as_bytes(std::span(history.attention_mask)));
  digest.add(std::as_bytes(std::span(history.source_mask)));

  const std::vector<std::size_t> rings = version_1_rings(file, plan);
  for (std::size_t number = 0; const std::size_t index : saved_states(plan)) {
    const std::size_t ring = rings[number];
    const std::vector<std::int32_t> words = session_words(file, concat("cache.", number++));
    const std::span<const std::byte> stored = std::as_bytes(std::span(words));
    digest.add(stored);
    const StateSpec& state = plan.needs.states[index];
    if (state.of_encoder || state.type != nullptr) continue;

    const std::uint64_t length = length_of(state, history);
    const std::uint64_t first = ring != 0 && written > ring && length != 0 ? written - ring : 0;
    const std::size_t page = plan.caches[index].page_bytes();
    const std::uint64_t held = ring != 0 ? std::min<std::uint64_t>(length, ring) : length;
    if (stored.size() % page != 0 || stored.size() / page != (held + cache_block - 1) / cache_block)
      fail<FileError>(file.subject(), ": is damaged: a cache does not fit its positions");
    std::vector<std::byte> bytes(sizeof first);
    std::memcpy(bytes.data(), &first, sizeof first);
    for (std::uint64_t block = first / cache_block; block * cache_block < length; ++block) {
      const auto own =
          stored.subspan(static_cast<std::size_t>(ring != 0 ? block % (ring / cache_block) : block) * page, page);
      bytes.insert(bytes.end(), own.begin(), own.end());
    }
    load(index, bytes);
  }
  if (digest.text() != file.text("checksum")) fail<FileError>(file.subject(), ": is damaged: its checksum differs");
}

}  // namespace gatefold::detail
