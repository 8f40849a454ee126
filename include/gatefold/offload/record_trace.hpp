// Records a model's routing of texts to a file, for training predictors and for replays.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <stop_token>
#include <vector>

#include "../core/inline.hpp"
#include "../nn/embedding.hpp"
#include "../runtime/session.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "trace_writer.hpp"
#endif

namespace gatefold {

/// How a trace is recorded.
struct TraceOptions {
  /// So many tokens, evenly spread, also keep what each router was given: 2 bytes for each layer and channel. The
  /// linear predictor is fitted on them.
  std::size_t states = 0;

  SessionOptions session{};  ///< with no observer. Texts are cut into sequences of its `context`, by default 512.
  Progress progress{};       ///< counts tokens
  std::stop_token stop{};    ///< makes recording throw `Cancelled`
};

namespace detail {

void write_trace(const ModelRef& model, std::span<const std::vector<Token>> texts, const std::filesystem::path& path,
                 const TraceOptions& options);

#ifndef GATEFOLD_COMPILED_IO
[[gnu::cold]] GATEFOLD_INLINE void write_trace(const ModelRef& model, std::span<const std::vector<Token>> texts,
                                               const std::filesystem::path& path, const TraceOptions& options) {
  if (model.input.vocabulary == 0 || model.encode != nullptr) {
    fail<UnsupportedError>("a trace is of a Decoder or an Encoder");
  }
  const std::size_t length = tokens_in_window(options.session);
  std::vector<std::span<const Token>> windows;
  std::size_t total = 0;
  for (std::span<const Token> text : texts) {
    check_tokens(text, model.input.vocabulary);
    total += text.size();
    for (; !text.empty(); text = text.subspan(windows.back().size())) {
      windows.push_back(text.first(std::min(text.size(), length)));
    }
  }
  if (total == 0 || total > INT32_MAX) fail<InputError>("a trace has from 1 to ", INT32_MAX, " tokens, not ", total);

  SessionOptions own = options.session;
  own.context = std::min(length, total);
  plan_session(model, own, 1, true);  // refuses a top_k that the writer would believe
  const Inventory inventory = model.inventory();
  TraceWriter writer(inventory, windows, options.states, own.top_k, path);
  own.observer = &writer;
  Runner runner(model, own);
  for (std::size_t done = 0; const std::span<const Token> window : windows) {
    runner.rewind(runner.position());
    runner.forward(window.data(), window.size(), nullptr, 0, {.stop = options.stop});
    done += window.size();
    if (options.progress) options.progress(done, total);
  }
  writer.commit();
}
#endif

}  // namespace detail

/// Runs texts through a model, and writes their routing as safetensors. The file appears whole or not at all.
///
/// Throws `InputError` if there is no token or no router, `UnsupportedError` for routers that differ in size,
/// `FileError` or `Cancelled`.
template <Runnable Model>
void record_trace(const Model& model, std::span<const std::vector<Token>> texts, const std::filesystem::path& path,
                  const TraceOptions& options = {}) {
  detail::write_trace(detail::ref_to(model), texts, path, options);
}

}  // namespace gatefold
