// The definitions of runner.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "../core/inline.hpp"
#include "runner.hpp"  // NOLINT(misc-header-include-cycle): so that this file compiles alone
#include "sequence_ops.hpp"

namespace gatefold::detail {

[[gnu::cold]] GATEFOLD_INLINE Runner::Runner(const ModelRef& model, const SessionOptions& options,
                                             std::shared_ptr<Executor> shared)
    : PassRunner(model, options, std::move(shared)), sequence_(new_sequence()) {
  segments_.reserve(plan().needs.whole_sequences ? plan().chunk : 1);
  if (model.fixed_size && plan().plain && !options.lora.weights && !plan().needs.whole_calls &&
      !plan().needs.whole_sequences && plan().source_width == 0) {
    steps_ = std::make_unique<StepWindow>();
    steps_->arithmetic = kernels().arithmetic;
    steps_->rows.resize(plan().kept_input != 0 ? plan().margin * model.input.width : 0);
    steps_->states.resize(sequence_.states.size());
  }
  if (plan().context != endless || model.input.vocabulary != 0) return;
  // This is a stream of rows, whose caller may have a deadline.
  for (const auto& state : sequence_.states) state->commit();
  commit_scratch();
  sequence_.rows.resize(sequence_.rows.capacity());
  sequence_.rows.clear();
}

GATEFOLD_INLINE Runner::Runner(const PassRunner& shared) : PassRunner(shared), sequence_(new_sequence()) {}

GATEFOLD_INLINE Runner::Runner(Runner&& other) noexcept : PassRunner(static_cast<PassRunner&&>(other)) {
  take_sequence(other);
}

GATEFOLD_INLINE Runner& Runner::operator=(Runner&& other) noexcept {
  PassRunner::operator=(static_cast<PassRunner&&>(other));
  take_sequence(other);
  return *this;
}

GATEFOLD_INLINE void Runner::take_sequence(Runner& other) noexcept {
  sequence_ = std::move(other.sequence_);
  segments_ = std::move(other.segments_);
  steps_ = std::move(other.steps_);
  if (steps_) steps_->segment.sequence = &sequence_;
}

GATEFOLD_INLINE Runner::~Runner() = default;

GATEFOLD_INLINE Sequence Runner::new_sequence() const {
  Sequence sequence = empty_sequence(plan(), model().input);
  if (const auto& lora = options().lora.weights; lora && !lora->terms.empty()) sequence.lora = lora;
  return sequence;
}

GATEFOLD_INLINE const Sequence& Runner::sequence() const {
  check_usable();
  close_steps();
  return sequence_;
}

GATEFOLD_INLINE void Runner::adopt(Sequence sequence) {
  check_usable();
  close_steps();
  reserve_history(plan(), model().input, sequence);
  sequence_ = std::move(sequence);
}

[[gnu::cold]] GATEFOLD_INLINE Runner Runner::fork() const {
  const Sequence& own = sequence();
  Runner copy(model(), options(), executor());
  copy_sequence(own, copy.sequence_);
  return copy;
}

GATEFOLD_INLINE Runner Runner::sibling() const {
  const Sequence& own = sequence();
  Runner copy(static_cast<const PassRunner&>(*this));
  copy_sequence(own, copy.sequence_);
  return copy;
}

GATEFOLD_INLINE std::uint64_t Runner::resumable(std::uint64_t position) const {
  return resume_point(plan(), sequence(), position);
}

GATEFOLD_INLINE void Runner::check_input(const void* in, std::size_t rows, const ForwardOptions& options) const {
  check_usable();
  const PlanState& needs = plan().needs;
  check_rows(model().input, needs.limits, in, rows, options);
  if (plan().source_width != 0 && sequence_.source_rows == 0) {
    fail<InputError>("the model reads a source, and the session has none: call set_source first");
  }
  if (needs.whole_sequences) return check_sequences(plan().context, needs.limits, rows, options.lengths);
  if (!options.lengths.empty()) fail<InputError>("lengths are for an encoder; this session holds one sequence");
  if (plan().context == endless) return;
  check_table(needs.limits.positions, position(), rows);
  check_room(plan().context, position(), rows);
}

GATEFOLD_INLINE void Runner::forward(const void* in, std::size_t rows, float* out, std::size_t wanted,
                                     const ForwardOptions& options) {
  check_input(in, rows, options);
  if (wanted > rows) fail<MismatchError>("the output has ", wanted, " rows, but the input only ", rows);
  const std::size_t row_bytes = model().input.bytes();
  std::span bytes(static_cast<const std::byte*>(in), rows * row_bytes);
  std::vector<std::byte> copy;  // of the input, if it lies in the history that this call rewrites
  if (overlap(bytes, std::as_bytes(std::span(sequence_.tokens.data(), sequence_.tokens.capacity())))) {
    copy.assign(bytes.begin(), bytes.end());
    bytes = copy;
  }
  if (overlap(bytes, std::as_bytes(std::span(out, wanted * model().output_width))))
    fail<InputError>("the input and the output of a session overlap");
  replay(options, rows);

  const PlanState& needs = plan().needs;
  std::span<const std::size_t> lengths = options.lengths.empty() ? std::span(&rows, 1) : options.lengths;
  for (std::size_t done = 0; done < rows;) {
    throw_if_stopped(options.stop, "the forward pass");
    std::size_t count = needs.whole_calls ? rows - done : std::min(plan().chunk, rows - done);
    if (needs.whole_sequences) {
      count = gather_sequences(lengths, done, options);
    } else {
      count = take_snapshots(count);
      segments_.assign(1, begin_rows(count, part_of(options.attention_mask, done, count),
                                     part_of(options.token_types, done, count)));
    }
    const std::size_t results = std::min(count, wanted - std::min(wanted, rows - done - count));
    run_with_progress(pass_over(segments_), options, done, count, rows, [&](Pass& pass) {
      state_of(pass).token_types = part_of(options.token_types, done, count);
      run_model(&bytes[done * row_bytes], count, out, results, pass);
    });
    if (!needs.whole_sequences) end_rows(&bytes[done * row_bytes], count, this->options().observer);
    out += results * model().output_width;
    done += count;
    if (options.progress) options.progress(done, rows);
    if (done < rows) check_usable();
  }
}

[[gnu::noinline]] GATEFOLD_INLINE void Runner::forward(const void* in, std::size_t rows, float* out,
                                                       std::size_t wanted) {
  forward(in, rows, out, wanted, {});
}

GATEFOLD_INLINE Segment Runner::begin_rows(std::size_t rows, std::span<const std::uint8_t> mask,
                                           std::span<const Token> types) {
  close_steps();
  keep_by_position<std::uint8_t>(sequence_.attention_mask, position(), mask, 1);
  keep_by_position<Token>(sequence_.token_types, position(), types, 0);
  return prepare(plan(), sequence_, rows);
}

GATEFOLD_INLINE void Runner::end_rows(const std::byte* in, std::size_t rows, const Observer* observer) {
  advance(plan(), model().input, sequence_, in, rows);
  if (observer != options().observer) sequence_.observed_end = position();
}

GATEFOLD_INLINE void Runner::look_ahead(std::span<const Token> tokens, float* out) {
  check_input(tokens.data(), tokens.size(), {});
  replay({}, 0);
  const Segment segment = begin_rows(tokens.size());
  run_model(std::as_bytes(tokens).data(), tokens.size(), out, tokens.size(), pass_over({&segment, 1}));
  sequence_.computed += tokens.size();
}

GATEFOLD_INLINE bool Runner::accept(Token token) {
  check_usable();
  const std::uint64_t computed = sequence_.computed;
  if (computed <= sequence_.position) return false;
  end_rows(reinterpret_cast<const std::byte*>(&token), 1, options().observer);
  sequence_.computed = computed;
  return true;
}

[[gnu::noinline]] GATEFOLD_INLINE StepWindow* Runner::open_steps(std::uint8_t arithmetic) {
  if (!can_step(arithmetic)) return nullptr;
  check_usable();
  StepWindow& window = *steps_;
  if (window.has_room()) return &window;
  if (window.unfinished) close_steps();
  const std::size_t size = std::min(room(), window.rows.empty() ? endless : plan().margin);
  if (size == 0) return nullptr;
  if (window.size != 0) {  // it is full, and the states are where the next one begins
    close_steps();
    window.segment = prepare(plan(), sequence_, size);
  } else {
    replay({}, 1);
    window.segment = begin_rows(size);
    window.pass.emplace(pass_over({&window.segment, 1}));
    for (std::size_t index = 0; const StateSpec& spec : plan().needs.states) {
      window.states[index] = {spec.layer, spec.type, sequence_.states[index]->object()};
      ++index;
    }
  }
  window.size = size;
  return &window;
}

[[gnu::noinline]] GATEFOLD_INLINE void Runner::close_steps() const {
  if (!steps_ || steps_->size == 0) return;
  const std::size_t rows = std::exchange(steps_->taken, 0);
  const std::size_t begun = rows + (std::exchange(steps_->unfinished, false) ? 1 : 0);
  if (begun != std::exchange(steps_->size, 0)) prepare(plan(), sequence_, begun);
  advance(plan(), model().input, sequence_, reinterpret_cast<const std::byte*>(steps_->rows.data()), rows);
}

GATEFOLD_INLINE Segment Runner::peek_row() { return prepare(plan(), sequence_, 1, true); }

GATEFOLD_INLINE std::size_t Runner::gather_sequences(std::span<const std::size_t>& lengths, std::size_t done,
                                                     const ForwardOptions& options) {
  // Layers with state among the others have it for one sequence.
  const std::size_t room = sequence_.states.empty() ? plan().chunk : 0;
  roll_back(plan(), sequence_, 0);
  prepare(plan(), sequence_, lengths.front());
  std::size_t rows = 0;
  segments_.clear();
  do {
    segments_.push_back(
        {&sequence_, 0, lengths.front(), part_of(options.attention_mask, done + rows, lengths.front())});
    rows += lengths.front();
    lengths = lengths.subspan(1);
  } while (!lengths.empty() && rows + lengths.front() <= room);
  return rows;
}

GATEFOLD_INLINE void Runner::rewind(std::uint64_t count) {
  if (count > position())
    fail<InputError>("cannot rewind by ", count, ": the session holds ", position(), " positions");
  if (count == 0) return;
  close_steps();
  const std::uint64_t target = position() - count;
  check_replay(plan(), model().input, sequence_, resume_point(plan(), sequence_, target), target);
  truncate_sequence(model().input, sequence_, target);
}

GATEFOLD_INLINE std::size_t Runner::take_snapshots(std::size_t rows) {
  return detail::take_snapshots(plan(), sequence_, rows);
}

GATEFOLD_INLINE void Runner::snapshot_at(std::uint64_t at, std::size_t slot) {
  check_usable();
  if (slot >= snapshot_slots)
    fail<InputError>("a session has ", snapshot_slots, " slots for snapshots, so none is ", slot);
  if (at < position())
    fail<InputError>("a snapshot at ", at, " comes too late: the session holds ", position(), " positions");
  bool forgets = plan().has_own_state;
  for (const CacheShape& cache : plan().caches) forgets |= cache.positions < plan().context;
  if (forgets) sequence_.planned_snapshots.at(slot) = at;
}

GATEFOLD_INLINE void Runner::replay(const ForwardOptions& options, std::size_t total) {
  close_steps();
  const std::uint64_t start = resume_point(plan(), sequence_, position());
  const std::uint64_t first = first_kept(sequence_, model().input);
  check_replay(plan(), model().input, sequence_, start, position());
  roll_back(plan(), sequence_, start);
  const bool tokens = model().input.vocabulary != 0;
  const auto kept = tokens ? std::as_bytes(std::span(sequence_.tokens)) : std::as_bytes(std::span(sequence_.rows));
  while (sequence_.computed < position()) {
    const std::uint64_t at = sequence_.computed;
    const auto call =
        std::upper_bound(sequence_.call_ends.begin(), sequence_.call_ends.end(), static_cast<std::int64_t>(at));
    const std::uint64_t end = call != sequence_.call_ends.end() ? static_cast<std::uint64_t>(*call) : at + plan().chunk;
    const auto rows = static_cast<std::size_t>(std::min(end, position()) - at);
    const Segment segment = prepare(plan(), sequence_, rows);
    if (!sequence_.token_types.empty()) sequence_.token_types.resize(static_cast<std::size_t>(position()));
    run_with_progress(pass_over({&segment, 1}), options, 0, 0, total, [&](Pass& pass) {
      state_of(pass).token_types = part_of<Token>(sequence_.token_types, static_cast<std::size_t>(at), rows);
      run_model(&kept[static_cast<std::size_t>(at - first) * model().input.bytes()], rows, nullptr, 0, pass);
    });
    sequence_.computed += rows;
  }
}

GATEFOLD_INLINE void Runner::check_source(InputKind kind, const void* source, std::size_t rows,
                                          const ForwardOptions& options) const {
  check_usable();
  if (plan().source_width == 0) fail<InputError>("the model has no cross-attention, and so takes no source");
  const InputKind wanted = model().encode != nullptr ? model().source : InputKind{.width = plan().source_width};
  if (kind.width != wanted.width) {
    const auto text = [](std::size_t width) { return width == 0 ? "tokens" : concat("rows of the width ", width); };
    fail<MismatchError>("the source is ", text(kind.width), ", but the model takes ", text(wanted.width));
  }
  if (!options.lengths.empty()) fail<InputError>("lengths are for an encoder; a source is one sequence");
  check_rows(wanted, plan().needs.source_limits, source, rows, options);
  check_sequences(plan().context, plan().needs.source_limits, rows, {});
  throw_if_stopped(options.stop, "the forward pass");
}

GATEFOLD_INLINE void Runner::set_source(InputKind kind, const void* source, std::size_t rows,
                                        const ForwardOptions& options) {
  check_source(kind, source, rows, options);
  truncate_sequence(model().input, sequence_, 0);
  sequence_.source_rows = 0;
  sequence_.source_mask.assign(options.attention_mask.begin(), options.attention_mask.end());
  const PlanState& needs = plan().needs;
  for (std::size_t index = 0; index < needs.states.size(); ++index) {
    if (needs.states[index].type != nullptr) sequence_.states[index] = new_state(plan(), index);
    sequence_.states[index]->roll_back(0);
    if (needs.states[index].of_source) sequence_.states[index]->prepare(0, rows);
  }

  Segment segment{&sequence_, 0, rows, options.attention_mask};
  Pass start = pass_over({&segment, 1});
  state_of(start).layer = 0;
  run_with_progress(start, options, 0, rows, rows, [&](Pass& pass) {
    RowSpan encoded(static_cast<const float*>(source), rows, plan().source_width);
    if (model().encode != nullptr) {
      const RowSpan<float> out(pass.take<float>(rows * encoded.width).data(), rows, encoded.width);
      state_of(pass).token_types = options.token_types;
      if (kind.width == 0) state_of(pass).tokens = {static_cast<const Token*>(source), rows};
      model().encode(model().model, source, rows, model().source, out, pass);
      encoded = out;
    }
    pass.begin_work("query, key, value");
    for (std::size_t done = 0; done < rows; done += needs.rows) {
      segment = {&sequence_, done, std::min(needs.rows, rows - done), options.attention_mask};
      std::ranges::fill(state_of(pass).used_states, false);
      for (const SourceReader& reader : needs.source_readers)
        reader.read(reader.layer, {encoded[done].data(), segment.rows, encoded.width}, pass);
    }
  });
  for (const auto& state : sequence_.states) state->keep_as_start();
  sequence_.source_rows = rows;
  if (options.progress) options.progress(rows, rows);
}

}  // namespace gatefold::detail
