// The file format of saved sessions, which docs/batches.md describes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../core/inline.hpp"
#include "../io/safetensors_writer.hpp"
#include "../io/versioned_tensors.hpp"
#include "model_digest.hpp"
#include "save_session.hpp"  // NOLINT(misc-header-include-cycle): so that this file compiles alone
#include "session_version_1.hpp"

namespace gatefold::detail {

inline constexpr TensorFormat session_format{"gatefold_session", "saved session", 2};

/// What a session must agree in with the one that was saved, by the metadata's keys.
[[gnu::cold]] inline std::map<std::string, std::string> session_metadata(const Runner& runner) {
  const SessionPlan& plan = runner.plan();
  Digest routing;
  for (const RouterSpec& router : plan.needs.routers) routing.add(router.top_k);
  for (const ExpertId& id : plan.masked) routing.add(concat(id.layer, ":", id.expert));
  Digest states;
  std::string format;
  for (const std::size_t index : saved_states(plan)) {
    const StateSpec& spec = plan.needs.states[index];
    states.add(concat(spec.heads, " ", spec.width, " ", spec.window));
    if (spec.type == nullptr) format = name_of(plan.caches[index].format);
  }
  const Inventory model = runner.model().inventory();
  Digest adapters;
  for (const std::string& name : model.adapters) adapters.add(name);
  const LoraWeights* lora = runner.sequence().lora.get();
  if (lora != nullptr) adapters.add(lora->digest);
  return {{"model", weights_digest(model)},
          {"experts", experts_digest(model)},
          {"settings", settings_of(model).dump()},
          {"attention", states.text()},
          {"cache_format", format},
          {"top_k_and_masks", routing.text()},
          {"set_of_adapters", model.adapters.empty() && lora == nullptr ? "" : adapters.text()}};
}

/// When version 1 was written, q8, q6 and q4 named what is now q8_32, q6_32 and q4_32. So the same checkpoint, loaded
/// the same way, now has other weights than the file's digests say.
[[gnu::cold]] inline bool is_rounded_anew(const VersionedTensors& file, const Runner& runner) {
  return file.number(session_format.key) == 1 &&
         std::ranges::any_of(runner.model().inventory().parameters,
                             [](const Parameter& parameter) { return has_spans(parameter.format()); });
}

[[gnu::cold]] inline void check_session_fits(const VersionedTensors& file, const Runner& runner, bool check_weights) {
  const std::map<std::string, std::string> facts = session_metadata(runner);
  for (const std::string key : {"model", "attention", "cache_format", "top_k_and_masks", "set_of_adapters"}) {
    if (file.text(key) == facts.at(key) || (key == "model" && !check_weights)) continue;
    fail<MismatchError>(file.subject(), ": was saved with another ", key, ": ", excerpt(file.text(key)), ", not ",
                        facts.at(key));
  }
  if (check_weights && !file.text("experts").empty() && !facts.at("experts").empty() &&
      file.text("experts") != facts.at("experts")) {
    fail<MismatchError>(file.subject(), ": was saved with another model: its experts differ");
  }
  // A later release may have more settings than the file.
  const Json settings = parse_json_object(facts.at("settings"), "");
  const Json saved = parse_json_object(file.text("settings"), file.subject() + ": its settings");
  for (const auto& [name, bits] : saved.get_ref<const Json::object_t&>()) {
    if (settings.value(name, Json()) != bits)
      fail<MismatchError>(file.subject(), ": was saved with another model: ", excerpt(name), " differs");
  }
}

[[gnu::cold]] inline void write_sequence(const Runner& runner, const std::filesystem::path& path) {
  const Sequence& sequence = runner.sequence();
  std::map<std::string, std::string> facts = session_metadata(runner);
  facts["position"] = concat(sequence.position);
  facts["source_rows"] = concat(sequence.source_rows);

  std::vector<TensorSpec> specs;
  std::vector<std::function<void(SequenceState::Writer)>> parts;
  const auto add = [&](std::string name, std::function<void(SequenceState::Writer)> part) {
    std::size_t bytes = 0;
    part([&](std::span<const std::byte> piece) { bytes += piece.size(); });
    specs.push_back({std::move(name), Element::f32, {bytes / sizeof(std::int32_t)}, true});
    parts.push_back(std::move(part));
  };
  const auto add_list = [&](const char* name, std::span<const std::byte> bytes) {
    add(name, [bytes](SequenceState::Writer write) { write(bytes); });
  };
  const auto until_position = [&](const auto& values) {
    return std::vector<std::int32_t>(
        values.begin(),
        values.begin() + std::min<std::ptrdiff_t>(std::ssize(values), static_cast<std::ptrdiff_t>(sequence.position)));
  };
  const std::vector<std::int32_t> mask = until_position(sequence.attention_mask);
  const std::vector<std::int32_t> types = until_position(sequence.token_types);
  const std::vector<std::int32_t> source_mask(sequence.source_mask.begin(), sequence.source_mask.end());
  add_list("tokens", std::as_bytes(std::span(sequence.tokens)));
  add_list("rows", std::as_bytes(std::span(sequence.rows)));
  add_list("attention_mask", std::as_bytes(std::span(mask)));
  add_list("token_types", std::as_bytes(std::span(types)));
  add_list("call_ends", std::as_bytes(std::span(sequence.call_ends)));
  add_list("source_mask", std::as_bytes(std::span(source_mask)));
  for (std::size_t number = 0; const std::size_t index : saved_states(runner.plan())) {
    if (runner.plan().needs.states[index].of_encoder) continue;
    const std::uint64_t length = length_of(runner.plan().needs.states[index], sequence);
    add(concat("state.", number++),
        [&state = *sequence.states[index], length](SequenceState::Writer write) { state.save(length, write); });
  }

  SafetensorsWriter writer(path, std::move(specs), session_format.metadata(std::move(facts)));
  std::vector<std::int32_t> words;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    parts[index]([&](std::span<const std::byte> piece) {
      words.resize(piece.size() / sizeof(std::int32_t));
      std::ranges::copy(piece, std::as_writable_bytes(std::span(words)).begin());
      writer.append_to(index, std::span<const std::int32_t>(words));
    });
  }
  writer.commit();
}

[[gnu::cold]] GATEFOLD_INLINE void write_session(const Runner& runner, const std::filesystem::path& path) {
  Runner replayed = runner.fork();  // after a rewind, the states are elsewhere than at the sequence's end
  replayed.replay({}, 0);
  write_sequence(replayed, path);
}

[[gnu::cold]] inline void read_history(const VersionedTensors& file, const Runner& runner, History& history) {
  history.position = file.number("position");
  history.source_rows = static_cast<std::size_t>(file.number("source_rows"));
  history.tokens = session_words(file, "tokens");
  for (const std::int32_t seen : session_words(file, "attention_mask"))
    history.attention_mask.push_back(static_cast<std::uint8_t>(seen));
  for (const std::int32_t seen : session_words(file, "source_mask"))
    history.source_mask.push_back(static_cast<std::uint8_t>(seen));
  if (file.number(session_format.key) > 1) {
    for (const std::int32_t bits : session_words(file, "rows")) history.rows.push_back(std::bit_cast<float>(bits));
    history.token_types = session_words(file, "token_types");
    history.call_ends = session_words(file, "call_ends");
  }

  const SessionPlan& plan = runner.plan();
  const InputKind input = runner.model().input;
  const auto is_bad_call = [&](std::int32_t end) {
    return end <= 0 || static_cast<std::uint64_t>(end) > history.position;
  };
  if (history.position > INT64_MAX / 2 || history.tokens.size() > (input.vocabulary != 0 ? history.position : 0) ||
      (!history.rows.empty() && (input.width == 0 || history.rows.size() % input.width != 0 ||
                                 history.rows.size() / input.width > history.position)) ||
      !std::ranges::is_sorted(history.call_ends) || std::ranges::any_of(history.call_ends, is_bad_call) ||
      (!history.call_ends.empty() && !plan.needs.whole_calls)) {
    fail<FileError>(file.subject(), ": is damaged: its positions do not agree");
  }
  const std::uint64_t longest = std::max<std::uint64_t>(history.position, history.source_rows);
  if (plan.context != endless && longest > plan.context)
    fail<ContextFullError>(file.subject(), ": holds ", longest, " positions, more than the context of ", plan.context);
  check_tokens(history.tokens, input.vocabulary);
  check_token_types(history.token_types, plan.needs.limits.token_types);
}

[[gnu::cold]] GATEFOLD_INLINE void read_session(Runner& runner, const std::filesystem::path& path) {
  runner.check_usable();
  const VersionedTensors file(path, session_format);
  const bool replays = is_rounded_anew(file, runner);
  check_session_fits(file, runner, !replays);
  const SessionPlan& plan = runner.plan();
  Sequence sequence = runner.new_sequence();
  read_history(file, runner, sequence);
  if (replays) {  // the next call computes the states from the tokens
    if (sequence.tokens.size() != sequence.position || sequence.source_rows != 0) {
      fail<MismatchError>(file.subject(), ": has version 1, and lacks the input from which to compute it anew; ",
                          "load the model as q8_32, q6_32 or q4_32, which were then called q8, q6 and q4");
    }
    return runner.adopt(std::move(sequence));
  }
  sequence.computed = sequence.position;

  const auto load = [&](std::size_t index, std::span<const std::byte> bytes) {
    if (!sequence.states[index]->load(length_of(plan.needs.states[index], sequence), bytes))
      fail<FileError>(file.subject(), ": is damaged: the state of a layer does not fit its positions");
  };
  if (file.number(session_format.key) == 1) {
    read_version_1_caches(file, plan, sequence, load);
  } else {
    for (std::size_t number = 0; const std::size_t index : saved_states(plan)) {
      if (plan.needs.states[index].of_encoder) continue;
      const std::vector<std::int32_t> words = session_words(file, concat("state.", number++));
      load(index, std::as_bytes(std::span(words)));
    }
  }
  runner.adopt(std::move(sequence));
}

}  // namespace gatefold::detail
