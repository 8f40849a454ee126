// The work of a session, written once for all model types: it takes one sequence through passes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "input_checks.hpp"
#include "pass_runner.hpp"
#include "step_window.hpp"

namespace gatefold::detail {

class Runner : public PassRunner {
 public:
  Runner(const ModelRef& model, const SessionOptions& options, std::shared_ptr<Executor> shared = {});
  Runner(Runner&&) noexcept;
  Runner& operator=(Runner&&) noexcept;
  ~Runner();

  [[nodiscard]] std::uint64_t position() const { return sequence_.position + (steps_ ? steps_->taken : 0); }
  [[nodiscard]] std::span<const Token> tokens() const { return sequence_.tokens; }

  /// Throws as `check_usable` does.
  [[nodiscard]] const Sequence& sequence() const;

  /// The positions that it can still take, or `endless`.
  [[nodiscard]] std::size_t room() const {
    const std::size_t limit = std::min(plan().context, plan().needs.limits.positions);
    return limit == endless ? endless : limit - static_cast<std::size_t>(position());
  }

  [[nodiscard]] Sequence new_sequence() const;

  /// In place of its own. It comes from `new_sequence`.
  void adopt(Sequence sequence);

  [[nodiscard]] Runner fork() const;

  /// A fork for the same thread, which is quick to make as it shares the scratch too.
  [[nodiscard]] Runner sibling() const;

  /// For a sequence that is empty. The plan must have LoRAs, and this one must fit the model.
  void set_lora(const Lora& lora) { sequence_.lora = lora.weights; }

  /// The latest position, up to this one, to which a rewind needs no replay.
  [[nodiscard]] std::uint64_t resumable(std::uint64_t position) const;

  /// Throws unless `rows` more tokens or rows can be fed.
  void check_input(const void* in, std::size_t rows, const ForwardOptions& options) const;

  /// Feeds `rows` tokens or rows, and writes the results of the last `wanted`.
  void forward(const void* in, std::size_t rows, float* out, std::size_t wanted, const ForwardOptions& options);
  void forward(const void* in, std::size_t rows, float* out, std::size_t wanted);

  /// Starts anew, with the keys and values of this source. Of `kind` only the width counts.
  void set_source(InputKind kind, const void* source, std::size_t rows, const ForwardOptions& options);

  void rewind(std::uint64_t count);
  void snapshot_at(std::uint64_t at, std::size_t slot);

  /// Takes the snapshots that are due, and returns how many of the next `rows` come before another one.
  std::size_t take_snapshots(std::size_t rows);

  /// Brings the states to the sequence's end, after a rewind or a pass that threw. Progress stays at 0 of `total`.
  void replay(const ForwardOptions& options, std::size_t total);

  // What comes before and after a pass over new rows. A batch runs the pass itself.
  Segment begin_rows(std::size_t rows, std::span<const std::uint8_t> mask = {}, std::span<const Token> types = {});
  void end_rows(const std::byte* in, std::size_t rows, const Observer* observer);

  /// Writes the logits after each of these tokens, at most a chunk, and adds none of them to the sequence. Any call but
  /// `accept` then finds the session as it was.
  void look_ahead(std::span<const Token> tokens, float* out);

  /// Adds the next of those tokens to the sequence. Returns false if there is none, or another call came between.
  bool accept(Token token);

  /// For a predictor that is shown the next token ahead of its pass.
  Segment peek_row();

  [[nodiscard]] bool can_step(std::uint8_t arithmetic) const { return steps_ && steps_->arithmetic == arithmetic; }

  /// The window, if it has room for a row and a quick look shows that the model is still in its place.
  [[nodiscard]] StepWindow* ready_window() const {
    StepWindow* window = steps_.get();
    return window != nullptr && window->has_room() && plan().needs.model.surely_holds() ? window : nullptr;
  }

  /// A window with room, or null if the row must go through `forward`. Throws as `check_usable` does.
  StepWindow* open_steps(std::uint8_t arithmetic);

  /// Adds the window's rows to the sequence.
  void close_steps() const;

 private:
  explicit Runner(const PassRunner& shared);

  void take_sequence(Runner& other) noexcept;

  /// Chooses the whole sequences of the next pass, and returns their rows.
  std::size_t gather_sequences(std::span<const std::size_t>& lengths, std::size_t done, const ForwardOptions& options);

  void check_source(InputKind kind, const void* source, std::size_t rows, const ForwardOptions& options) const;

  mutable Sequence sequence_;  // whoever reads it closes the window first
  std::vector<Segment> segments_;
  std::unique_ptr<StepWindow> steps_;  // null unless the model can run in steps
};

}  // namespace gatefold::detail

#ifndef GATEFOLD_COMPILED_CORE
#include "runner-inl.hpp"
#endif
