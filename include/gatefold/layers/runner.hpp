// The work of a session, written once for all model types.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "../core/thread_pool.hpp"
#include "../kernels/paths.hpp"
#include "input_checks.hpp"
#include "program.hpp"
#include "session_plan.hpp"
#include "unread_rows.hpp"

namespace gatefold::detail {

template <class = void>
class Runner {
 public:
  /// With `shared`, that executor takes the place of the options' threads.
  Runner(const Program& program, const SessionOptions& options, std::shared_ptr<Executor> shared = {});
  Runner(Runner&&) noexcept;
  Runner& operator=(Runner&&) noexcept;
  ~Runner();

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] const Kernels& kernels() const { return *kernels_; }
  [[nodiscard]] const SessionPlan& plan() const { return plan_; }
  [[nodiscard]] Observer* observer() const { return options_.observer; }
  [[nodiscard]] std::uint64_t position() const { return sequence_.position; }
  [[nodiscard]] std::span<const Token> tokens() const { return sequence_.tokens; }

  /// Its threads and kernels, with no scratch.
  [[nodiscard]] Workspace work() const { return {kernels_, executor_.get(), plan_.needs.workers, {}}; }

  [[nodiscard]] const std::shared_ptr<Executor>& executor() const { return executor_; }

  /// Throws `InputError` if it was moved from, or if its model was.
  void check_usable() const;

  /// Throws likewise.
  [[nodiscard]] const Sequence& sequence() const;

  /// The positions that it can still take, or `endless`.
  [[nodiscard]] std::size_t room() const {
    const std::size_t limit = std::min(plan_.context, plan_.needs.limits.positions);
    return limit == endless ? endless : limit - static_cast<std::size_t>(position());
  }

  [[nodiscard]] Sequence new_sequence() const;

  /// Lets a sequence of `new_sequence` hold so many positions.
  void make_room(Sequence& sequence, std::uint64_t positions) const;

  /// The part of a sequence's cache that its further rows can depend on.
  [[nodiscard]] std::span<std::byte> filled(const Sequence& sequence, std::size_t cache) const;

  /// In place of its own. It comes from `new_sequence`.
  void adopt(Sequence sequence);

  [[nodiscard]] Runner fork() const;

  // The three steps of a pass. A batch takes the first and the last on each session's runner, and the second on its
  // own.
  Segment continue_with(std::size_t rows, std::span<const std::uint8_t> attention_mask);
  void run_model(const std::byte* in, std::size_t rows, float* out, std::size_t wanted, Pass pass) const;
  void advance(const std::byte* in, std::size_t rows);

  /// A pass over rows of any sequences that `new_sequence` made. The caller moves their positions on afterwards.
  [[nodiscard]] Pass pass_over(std::span<const Segment> segments) const;

  /// Throws unless `rows` more tokens or rows can be fed.
  void check_input(const void* in, std::size_t rows, const ForwardOptions& options) const;

  /// Feeds `rows` tokens or rows, and writes the results of the last `wanted`.
  void forward(const void* in, std::size_t rows, float* out, std::size_t wanted, const ForwardOptions& options);

  /// Starts anew, with the keys and values of this source. Of `kind` only the width counts.
  void set_source(InputKind kind, const void* source, std::size_t rows, const ForwardOptions& options);

  void rewind(std::uint64_t count);

  /// See `PassState::entry_layer`. The layers that are left out keep nothing, so such a sequence cannot be continued.
  void enter_at(std::optional<std::size_t> layer) { entry_layer_ = layer; }

 private:
  [[nodiscard]] std::size_t kept_tokens() const { return std::max(SessionPlan::default_context, plan_.needs.rows); }
  void reserve_tokens(Sequence& sequence) const;

  // These two choose the segments of the next pass, and return its rows.
  std::size_t continue_sequence(std::size_t left, std::size_t done, const ForwardOptions& options);
  std::size_t gather_sequences(std::span<const std::size_t>& lengths, std::size_t done, const ForwardOptions& options);

  Program program_;
  SessionOptions options_;
  const Kernels* kernels_;
  std::shared_ptr<Executor> executor_;
  SessionPlan plan_;
  Buffer scratch_;
  Sequence sequence_;
  std::vector<Segment> segments_;
  std::optional<std::size_t> entry_layer_;
};

#ifndef GATEFOLD_COMPILED_CORE
template <class T>
[[gnu::cold]] Runner<T>::Runner(const Program& program, const SessionOptions& options, std::shared_ptr<Executor> shared)
    : program_(program),
      options_(options),
      kernels_(&find_kernels(options.simd)),
      executor_(shared ? std::move(shared) : choose_executor(options.executor, options.threads)),
      plan_(plan_session(program, options, executor_->workers(), true)),
      scratch_(Buffer::on_demand(plan_.scratch)),
      sequence_(new_sequence()) {
  reserve_tokens(sequence_);
  segments_.reserve(plan_.needs.whole_sequences ? plan_.chunk : 1);
  if (plan_.context == endless &&
      program.input.vocabulary == 0) {  // a stream of rows, whose caller may have a deadline
    for (const Cache& cache : sequence_.caches) cache.commit();
    if (!sequence_.caches.empty()) scratch_.commit();
  }
}

template <class T>
void Runner<T>::reserve_tokens(Sequence& sequence) const {
  if (program_.input.vocabulary != 0)
    sequence.tokens.reserve(plan_.context == endless ? 2 * kept_tokens() : plan_.reserved);
}

template <class T>
Runner<T>::Runner(Runner&&) noexcept = default;

template <class T>
Runner<T>& Runner<T>::operator=(Runner&&) noexcept = default;

template <class T>
Runner<T>::~Runner() = default;

template <class T>
[[gnu::cold]] Sequence Runner<T>::new_sequence() const {
  Sequence sequence;
  for (std::size_t index = 0; index < plan_.caches.size(); ++index) {
    const bool cross = plan_.needs.caches[index].remember_source != nullptr;  // it is filled at once, and never grows
    sequence.caches.emplace_back(plan_.caches[index], cross ? plan_.context : plan_.reserved);
  }
  return sequence;
}

template <class T>
void Runner<T>::make_room(Sequence& sequence, std::uint64_t positions) const {
  if (positions <= plan_.reserved) return;
  for (Cache& cache : sequence.caches) cache.make_room(positions, sequence.position);
  if (program_.input.vocabulary != 0 && positions > sequence.tokens.capacity())
    sequence.tokens.reserve(static_cast<std::size_t>(2 * positions));
}

template <class T>
void Runner<T>::check_usable() const {
  if (!executor_) fail<InputError>("the session was moved from");
  plan_.needs.model.check();
}

template <class T>
const Sequence& Runner<T>::sequence() const {
  check_usable();
  return sequence_;
}

template <class T>
std::span<std::byte> Runner<T>::filled(const Sequence& sequence, std::size_t cache) const {
  const bool cross = plan_.needs.caches[cache].remember_source != nullptr;
  return sequence.caches[cache].blocks_of(cross ? sequence.source_rows : sequence.position);
}

template <class T>
void Runner<T>::adopt(Sequence sequence) {
  check_usable();
  reserve_tokens(sequence);
  if (plan_.context != endless) sequence.written = sequence.position;  // what a rewind had dropped did not come along
  sequence_ = std::move(sequence);
}

template <class T>
[[gnu::cold]] Runner<T> Runner<T>::fork() const {
  const Sequence& own = sequence();
  Runner twin(program_, options_, executor_);
  twin.make_room(twin.sequence_, own.position);
  Sequence copy{std::move(twin.sequence_.caches),
                own.position,
                own.written,
                own.tokens,
                own.attention_mask,
                own.source_rows,
                own.source_mask};
  for (std::size_t cache = 0; cache < own.caches.size(); ++cache)
    std::ranges::copy(filled(own, cache), twin.filled(copy, cache).begin());
  twin.adopt(std::move(copy));
  return twin;
}

template <class T>
Pass Runner<T>::pass_over(std::span<const Segment> segments) const {
  Arena arena(scratch_);
  const std::span<bool> used(arena.take<bool>(plan_.caches.size()), plan_.caches.size());
  std::fill(used.begin(), used.end(), false);
  return Pass({.work = {kernels_, executor_.get(), plan_.needs.workers, arena},
               .segments = segments,
               .caches = plan_.needs.caches,
               .used_caches = used,
               .masked = plan_.masked,
               .top_k = plan_.needs.top_k,
               .observer = options_.observer,
               .entry_layer = entry_layer_});
}

template <class T>
void Runner<T>::check_input(const void* in, std::size_t rows, const ForwardOptions& options) const {
  check_usable();
  check_rows(program_.input, plan_.needs.limits, in, rows, options);
  if (plan_.source_width != 0 && sequence_.source_rows == 0) {
    fail<InputError>("the model reads a source, and the session has none: call set_source first");
  }
  if (plan_.needs.whole_sequences) return check_sequences(plan_.context, plan_.needs.limits, rows, options.lengths);
  if (!options.lengths.empty()) fail<InputError>("lengths are for an encoder; this session holds one sequence");
  if (plan_.context == endless) return;
  check_table(plan_.needs.limits.positions, position(), rows);
  check_room(plan_.context, position(), rows);
}

template <class T>
void Runner<T>::forward(const void* in, std::size_t rows, float* out, std::size_t wanted,
                        const ForwardOptions& options) {
  check_input(in, rows, options);
  if (wanted > rows) fail<MismatchError>("the output has ", wanted, " rows, but the input only ", rows);
  const auto* bytes = static_cast<const std::byte*>(in);
  std::vector<Token> own_tokens;  // the input, if it lies in the history that this call rewrites
  const std::span history(sequence_.tokens.data(), sequence_.tokens.capacity());
  if (overlap({bytes, rows * program_.input.bytes()}, std::as_bytes(history))) {
    own_tokens.assign(static_cast<const Token*>(in), static_cast<const Token*>(in) + rows);
    bytes = std::as_bytes(std::span(own_tokens)).data();
  }
  if (overlap({bytes, rows * program_.input.bytes()}, std::as_bytes(std::span(out, wanted * program_.output_width))))
    fail<InputError>("the input and the output of a session overlap");
  std::span<const std::size_t> lengths = options.lengths.empty() ? std::span(&rows, 1) : options.lengths;
  for (std::size_t done = 0; done < rows;) {
    throw_if_stopped(options.stop, "the forward pass");
    const std::size_t count = plan_.needs.whole_sequences ? gather_sequences(lengths, done, options)
                                                          : continue_sequence(rows - done, done, options);
    const std::size_t results = std::min(count, wanted - std::min(wanted, rows - done - count));
    Pass pass = pass_over(segments_);
    pass.state().token_types = part_of(options.token_types, done, count);
    run_model(bytes + done * program_.input.bytes(), count, out, results, pass);
    if (!plan_.needs.whole_sequences) advance(bytes + done * program_.input.bytes(), count);
    out += results * program_.output_width;
    done += count;
    if (options.progress) options.progress(done, rows);
    if (done < rows) check_usable();
  }
}

template <class T>
void Runner<T>::set_source(InputKind kind, const void* source, std::size_t rows, const ForwardOptions& options) {
  check_usable();
  if (plan_.source_width == 0) fail<InputError>("the model has no cross-attention, and so takes no source");
  const InputKind wanted = program_.encode != nullptr ? program_.source : InputKind{.width = plan_.source_width};
  if (kind.width != wanted.width) {
    const auto text = [](std::size_t width) { return width == 0 ? "tokens" : concat("rows of the width ", width); };
    fail<MismatchError>("the source is ", text(kind.width), ", but the model takes ", text(wanted.width));
  }
  if (!options.lengths.empty()) fail<InputError>("lengths are for an encoder; a source is one sequence");
  check_rows(wanted, plan_.needs.source_limits(), source, rows, options);
  check_sequences(plan_.context, plan_.needs.source_limits(), rows, {});
  throw_if_stopped(options.stop, "the forward pass");

  rewind(position());
  sequence_.source_rows = 0;
  sequence_.source_mask.assign(options.attention_mask.begin(), options.attention_mask.end());
  const Segment segment{&sequence_, rows, options.attention_mask};
  Pass pass = pass_over({&segment, 1});
  const auto* encoded = static_cast<const float*>(source);
  if (program_.encode != nullptr) {
    float* out = pass.take<float>(rows * plan_.source_width).data();
    pass.state().token_types = options.token_types;
    if (wanted.vocabulary != 0) pass.state().tokens = {static_cast<const Token*>(source), rows};
    program_.encode(program_.model, source, rows, out, pass);
    encoded = out;
  }
  pass.begin_work("query, key, value");
  for (std::size_t index = 0; const CacheNeed& need : plan_.needs.caches) {
    const Cache& cache = sequence_.caches[index++];
    for (std::size_t done = 0; need.remember_source != nullptr && done < rows; done += plan_.needs.rows) {
      const CachedRows part{&cache, done, std::min(plan_.needs.rows, rows - done), rows, options.attention_mask};
      need.remember_source(need.layer, encoded + done * plan_.source_width, part, pass);
    }
  }
  sequence_.source_rows = rows;
  if (options.progress) options.progress(rows, rows);
}

template <class T>
void Runner<T>::rewind(std::uint64_t count) {
  if (count > position()) {
    fail<InputError>("cannot rewind by ", count, ": the session holds ", position(), " positions");
  }
  const std::uint64_t target = position() - count;
  for (std::size_t index = 0; target > 0 && index < sequence_.caches.size(); ++index) {
    const std::uint64_t oldest =
        sequence_.written - std::min<std::uint64_t>(sequence_.written, sequence_.caches[index].capacity());
    const std::size_t window = plan_.needs.caches[index].window;
    if (oldest > 0 && target + 1 < oldest + window && !plan_.needs.caches[index].advisory) {
      fail<InputError>("cannot rewind by ", count, ": this endless session can go back by ",
                       position() + 1 - oldest - window, " positions, or to its start");
    }
  }
  sequence_.tokens.resize(sequence_.tokens.size() -
                          static_cast<std::size_t>(std::min<std::uint64_t>(count, sequence_.tokens.size())));
  sequence_.position = target;
  if (target == 0) sequence_.written = 0;
}

template <class T>
std::size_t Runner<T>::continue_sequence(std::size_t left, std::size_t done, const ForwardOptions& options) {
  const std::size_t rows = plan_.needs.whole_calls ? left : std::min(plan_.chunk, left);
  segments_.assign(1, continue_with(rows, part_of(options.attention_mask, done, rows)));
  return rows;
}

template <class T>
Segment Runner<T>::continue_with(std::size_t rows, std::span<const std::uint8_t> attention_mask) {
  make_room(sequence_, position() + rows);
  std::vector<std::uint8_t>& mask = sequence_.attention_mask;
  if (mask.size() > position() || !attention_mask.empty()) mask.resize(static_cast<std::size_t>(position()), 1);
  for (const std::uint8_t seen : attention_mask) mask.push_back(seen);
  sequence_.written = std::max(sequence_.written, position() + rows);
  return {&sequence_, rows, mask};
}

template <class T>
std::size_t Runner<T>::gather_sequences(std::span<const std::size_t>& lengths, std::size_t done,
                                        const ForwardOptions& options) {
  // Causal layers among the others have caches for one sequence.
  const std::size_t room = plan_.caches.empty() ? plan_.chunk : 0;
  std::size_t rows = 0;
  segments_.clear();
  do {
    segments_.push_back({&sequence_, lengths.front(), part_of(options.attention_mask, done + rows, lengths.front())});
    rows += lengths.front();
    lengths = lengths.subspan(1);
  } while (!lengths.empty() && rows + lengths.front() <= room);
  return rows;
}

template <class T>
void Runner<T>::run_model(const std::byte* in, std::size_t rows, float* out, std::size_t wanted, Pass pass) const {
  if (program_.input.vocabulary != 0) pass.state().tokens = {reinterpret_cast<const Token*>(in), rows};
  if (program_.input.vocabulary != 0 && !entry_layer_) {
    for (const Prelude& prelude : plan_.needs.preludes) prelude.run(prelude.self, pass.tokens(), pass);
  }
  if (program_.gives_last_rows || wanted == rows) {
    program_.forward(program_.model, in, rows, out, wanted, pass);
  } else {
    float* all = pass.take<float>(rows * program_.output_width).data();
    program_.forward(program_.model, in, rows, all, rows, pass);
    move_to_end(pass.state().picks, all, rows, program_.output_width);
    std::copy_n(all + (rows - wanted) * program_.output_width, wanted * program_.output_width, out);
  }
}

template <class T>
void Runner<T>::advance(const std::byte* in, std::size_t rows) {
  sequence_.position += rows;
  if (program_.input.vocabulary == 0) return;
  const std::span tokens(reinterpret_cast<const Token*>(in), rows);
  if (sequence_.tokens.size() + tokens.size() > sequence_.tokens.capacity()) {
    sequence_.tokens.erase(sequence_.tokens.begin(),
                           sequence_.tokens.end() - static_cast<std::ptrdiff_t>(kept_tokens()));
  }
  for (const Token token : tokens) sequence_.tokens.push_back(token);
}
#endif

}  // namespace gatefold::detail
