// Saves what a session holds of its sequence, and restores it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../layers/session.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../io/safetensors_writer.hpp"
#include "../io/versioned_tensors.hpp"
#include "model_digest.hpp"
#endif

namespace gatefold {
namespace detail {

template <class = void>
void write_session(const Runner<>& runner, const std::filesystem::path& path);

template <class = void>
void read_session(Runner<>& runner, const std::filesystem::path& path);

#ifndef GATEFOLD_COMPILED_IO
inline constexpr TensorFormat session_format{"gatefold_session", "saved session", 1};

/// The indices of the model's own caches. A predictor's are not saved, so that any placing of the experts can go on.
inline std::vector<std::size_t> saved_caches(const Runner<>& runner) {
  std::vector<std::size_t> indices;
  for (std::size_t index = 0; index < runner.plan().caches.size(); ++index) {
    if (!runner.plan().needs.caches[index].advisory) indices.push_back(index);
  }
  return indices;
}

/// The sizes of the rings that have come round, in which the slot of a position depends on that size.
inline std::string rings_of(const Runner<>& runner, const Sequence& sequence) {
  std::string sizes;
  for (const std::size_t index : saved_caches(runner)) {
    const std::size_t capacity = sequence.caches[index].capacity();
    if (runner.plan().context == endless && sequence.written > capacity) sizes += concat(capacity, " ");
  }
  return sizes;
}

/// A session that is not endless keeps nothing of what a rewind has dropped.
inline std::uint64_t written_of(const Runner<>& runner, const Sequence& sequence) {
  return runner.plan().context == endless ? sequence.written : sequence.position;
}

/// What a session must agree in with the one that was saved, by the metadata's keys.
inline std::map<std::string, std::string> session_facts(const Runner<>& runner) {
  const SessionPlan& plan = runner.plan();
  Digest routing;
  for (const RouterNeed& router : plan.needs.routers) routing.add(router.top_k);
  for (const ExpertId& id : plan.masked) routing.add(concat(id.layer, ":", id.expert));
  Digest caches;
  std::string format;
  for (const std::size_t index : saved_caches(runner)) {
    const CacheNeed& need = plan.needs.caches[index];
    caches.add(concat(need.heads, " ", need.width, " ", need.window));
    format = name_of(plan.caches[index].format);
  }
  const Program& program = runner.program();
  const Inventory model = program.inventory(program.model, nullptr);
  return {{"model", weights_digest(model)}, {"experts", experts_digest(model)}, {"settings", settings_of(model).dump()},
          {"attention", caches.text()},     {"cache_format", format},           {"top_k_and_masks", routing.text()}};
}

inline std::span<std::int32_t> as_words(std::span<std::byte> bytes) {
  return {reinterpret_cast<std::int32_t*>(bytes.data()), bytes.size() / sizeof(std::int32_t)};
}

inline std::string session_checksum(const Runner<>& runner, const Sequence& sequence, std::uint64_t written) {
  Digest digest;
  for (const std::uint64_t number : {sequence.position, written, std::uint64_t{sequence.source_rows}})
    digest.add(number);
  digest.add(std::as_bytes(std::span(sequence.tokens)));
  digest.add(std::as_bytes(std::span(sequence.attention_mask)));
  digest.add(std::as_bytes(std::span(sequence.source_mask)));
  for (const std::size_t index : saved_caches(runner)) digest.add(runner.filled(sequence, index));
  return digest.text();
}

template <class>
[[gnu::cold]] void write_session(const Runner<>& runner, const std::filesystem::path& path) {
  const Sequence& sequence = runner.sequence();
  const std::vector<std::size_t> caches = saved_caches(runner);
  const std::uint64_t written = written_of(runner, sequence);
  for (const std::size_t index : caches) {
    const Cache& cache = sequence.caches[index];
    const bool cross = runner.plan().needs.caches[index].remember_source != nullptr;
    if (written > cache.capacity()) continue;  // all of such a ring is this sequence's
    cache.clear_rest_of_block(cross ? sequence.source_rows : sequence.position, runner.plan().caches[index]);
  }
  std::map<std::string, std::string> facts = session_facts(runner);
  facts["rings"] = rings_of(runner, sequence);
  facts["position"] = concat(sequence.position);
  facts["written"] = concat(written);
  facts["source_rows"] = concat(sequence.source_rows);
  facts["checksum"] = session_checksum(runner, sequence, written);

  const std::vector<std::int32_t> mask(sequence.attention_mask.begin(), sequence.attention_mask.end());
  const std::vector<std::int32_t> source_mask(sequence.source_mask.begin(), sequence.source_mask.end());
  std::vector<TensorSpec> specs;
  std::vector<std::span<const std::int32_t>> parts;
  const auto add = [&](std::string name, std::span<const std::int32_t> words) {
    specs.push_back({std::move(name), Element::f32, {words.size()}, true});
    parts.push_back(words);
  };
  add("tokens", sequence.tokens);
  add("attention_mask", mask);
  add("source_mask", source_mask);
  for (std::size_t number = 0; const std::size_t index : caches) {
    add(concat("cache.", number++), as_words(runner.filled(sequence, index)));
  }
  SafetensorsWriter<> writer(path, std::move(specs), session_format.metadata(std::move(facts)));
  for (std::size_t index = 0; index < parts.size(); ++index) writer.append_to(index, parts[index]);
  writer.commit();
}

template <class>
[[gnu::cold]] void read_session(Runner<>& runner, const std::filesystem::path& path) {
  runner.check_usable();
  const VersionedTensors file(path, session_format);
  const std::map<std::string, std::string> facts = session_facts(runner);
  for (const char* key : {"model", "attention", "cache_format", "top_k_and_masks"}) {
    if (file.text(key) == facts.at(key)) continue;
    fail<MismatchError>(file.subject(), ": was saved with another ", key, ": ", excerpt(file.text(key)), ", not ",
                        facts.at(key));
  }
  if (!file.text("experts").empty() && !facts.at("experts").empty() && file.text("experts") != facts.at("experts")) {
    fail<MismatchError>(file.subject(), ": was saved with another model: its experts differ");
  }
  // A later release may have more settings than the file.
  const Json settings = parse_json_object(facts.at("settings"), "");
  const Json saved = parse_json_object(file.text("settings"), file.subject() + ": its settings");
  for (const auto& [name, bits] : saved.get_ref<const Json::object_t&>()) {
    if (settings.value(name, Json()) != bits)
      fail<MismatchError>(file.subject(), ": was saved with another model: ", excerpt(name), " differs");
  }
  const auto list = [&](const char* name) { return file.values<std::int32_t>(file.tensor(name, std::array{dynamic})); };
  Sequence sequence = runner.new_sequence();
  sequence.position = file.number("position");
  sequence.written = file.number("written");
  sequence.source_rows = static_cast<std::size_t>(file.number("source_rows"));
  sequence.tokens = list("tokens");
  for (const std::int32_t seen : list("attention_mask"))
    sequence.attention_mask.push_back(static_cast<std::uint8_t>(seen));
  for (const std::int32_t seen : list("source_mask")) sequence.source_mask.push_back(static_cast<std::uint8_t>(seen));
  if (sequence.position > sequence.written || sequence.written > INT64_MAX / 2 ||
      sequence.tokens.size() > sequence.position) {
    fail<FileError>(file.subject(), ": is damaged: its positions do not agree");
  }
  const std::uint64_t longest = std::max<std::uint64_t>(sequence.position, sequence.source_rows);
  if (runner.plan().context != endless && longest > runner.plan().context) {
    fail<ContextFullError>(file.subject(), ": holds ", longest, " positions, more than the context of ",
                           runner.plan().context);
  }
  check_tokens(sequence.tokens, runner.program().input.vocabulary);
  if (file.text("rings") != rings_of(runner, sequence)) {
    fail<MismatchError>(file.subject(), ": its cache does not fit; so long a sequence needs the context, or in an ",
                        "endless session the chunk, that it was saved with");
  }
  // The file's own size bounds its position, before any memory is set aside for that.
  const std::vector<std::size_t> caches = saved_caches(runner);
  const auto stored_cache = [&](std::size_t number) -> const StoredTensor& {
    return file.tensor(concat("cache.", number), std::array{as_words(runner.filled(sequence, caches[number])).size()});
  };
  for (std::size_t number = 0; number < caches.size(); ++number) stored_cache(number);
  runner.make_room(sequence, sequence.position);
  for (std::size_t number = 0; const std::size_t index : caches) {
    const std::span<std::int32_t> words = as_words(runner.filled(sequence, index));
    file.files().read(stored_cache(number++), 0, words);
  }
  if (session_checksum(runner, sequence, sequence.written) != file.text("checksum"))
    fail<FileError>(file.subject(), ": is damaged: its checksum differs");
  runner.adopt(std::move(sequence));
}
#endif

}  // namespace detail

/// Writes the session's positions, tokens, keys and values as one file, whole or not at all. Throws `FileError`.
template <Runnable Model>
void save_session(const Session<Model>& session, const std::filesystem::path& path) {
  detail::write_session(session.runner(), path);
}

/// Makes the session continue the saved sequence in place of its own, with the same bits. Throws `MismatchError` for
/// another model, cache format, `top_k` or masks, `ContextFullError`, `FileError`, or `UnsupportedError` for a later
/// version. The session is then unchanged.
template <Runnable Model>
void load_session(Session<Model>& session, const std::filesystem::path& path) {
  detail::read_session(session.runner(), path);
}

}  // namespace gatefold
